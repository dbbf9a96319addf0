"""`m3gate check`."""

import tempfile
from pathlib import Path

import click

from m3gate.cli.options import IMPL_OPTION, PYTHON_OPTION
from m3gate.cli.output import JSON_OPTION, PATH, print_and_exit
from m3gate.system.outcome import InputError

OPS = (
    "build_kv_page_indices",
    "index_score",
    "select_blocks",
    "sparse_decode",
    "sparse_prefill",
    "fp8_indexer",
    "fp8_kv_insert",
    "fp8_horizontal",
    "dense_attention",
)


@click.command()
@IMPL_OPTION
@click.option("--op", "ops", type=click.Choice(OPS), multiple=True, help="Only this op's cases; repeatable.")
@click.option("--case", "cases", multiple=True, help="Only cases whose name contains this text; repeatable.")
@click.option("--list", "list_paths", type=PATH, multiple=True, help="Only this list's cases; repeatable.")
@click.option("--stage", type=click.Choice(["pre_merge", "post_merge"]), help="Only the list's blocks of this stage.")
@click.option("--waivers", "waiver_paths", type=PATH, multiple=True, help="A waiver file; repeatable.")
@click.option("--seed", default=0, help="The seed of the cases' random inputs.")
@click.option("--timeout", "timeout_s", default=300, type=click.FloatRange(1), help="Each case's timeout, in seconds.")
@click.option("--poison", is_flag=True, help="Fill each tensor that torch.empty returns with NaN.")
@PYTHON_OPTION
@JSON_OPTION
def check(
    impl: str,
    ops: tuple[str, ...],
    cases: tuple[str, ...],
    list_paths: tuple[Path, ...],
    stage: str | None,
    waiver_paths: tuple[Path, ...],
    seed: int,
    timeout_s: float,
    poison: bool,
    python: Path | None,
    as_json: bool,
) -> None:
    """Run the kernel contracts on an implementation."""
    from m3gate.kernel_runner.contracts import CaseStatus, ContractSuite
    from m3gate.kernel_runner.torch_python import select_python
    from m3gate.test_lists.validate import read_valid_entries
    from m3gate.test_lists.waivers import apply_waivers, read_waivers

    cases += tuple(entry.name for path in list_paths for entry in read_valid_entries(path, stage))
    if list_paths and not cases:
        raise InputError(f"{', '.join(map(str, list_paths))}: lists no case for {stage or 'any stage'}")
    waivers = read_waivers(waiver_paths)
    python, env = select_python(python, impl)
    with tempfile.TemporaryDirectory() as log_directory:
        log = Path(log_directory, "log")
        suite = ContractSuite(
            python, env, impl, log, ops=ops, cases=cases, seed=seed, poison=poison, timeout_s=timeout_s
        )
        report = suite.run()
    waiver_uses = apply_waivers(report, waivers)

    lines = []
    for case in report.filter_by_status(CaseStatus.FAILED):
        lines += [f"{case.name}: {case.detail}", f"  {case.repeat}"]
    lines += [f"{use.location}: {use.name} {use.state}" for use in waiver_uses]
    counts = ", ".join(f"{count} {status}" for status, count in report.counts.items())
    lines.append(f"{report.verdict.name}: {impl} on {report.device}: {counts}")
    result = {
        "verdict": report.verdict.name,
        "impl": impl,
        "device": report.device,
        **report.counts,
        "cases": report.cases,
        "waivers": waiver_uses,
    }
    print_and_exit(as_json, result, lines, report.verdict)
