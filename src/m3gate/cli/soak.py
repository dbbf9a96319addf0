"""`m3gate soak`."""

import secrets
import tempfile
from pathlib import Path

import click

from m3gate.cli.options import IMPL_OPTION, PYTHON_OPTION
from m3gate.cli.output import JSON_OPTION, print_and_exit
from m3gate.system.outcome import Verdict

ALPHA = 0.05
MAX_LISTED_FAILURES = 5


@click.command()
@click.argument("test")
@click.option("--repeat", "repeat_count", default=20, type=click.IntRange(1, 100_000), help="The number of repeats.")
@IMPL_OPTION
@PYTHON_OPTION
@JSON_OPTION
def soak(test: str, repeat_count: int, impl: str, python: Path | None, as_json: bool) -> None:
    """Repeat the contract cases whose name contains TEST, in fresh processes with new seeds and poisoned memory."""
    from m3gate.kernel_runner.contracts import CaseStatus, ContractSuite
    from m3gate.kernel_runner.torch_python import select_python
    from m3gate.system.progress import Progress

    python, env = select_python(python, impl)
    first_seed = secrets.randbits(24)
    progress = Progress("soak")
    reports = []
    with tempfile.TemporaryDirectory() as log_directory:
        log = Path(log_directory, "log")
        for index in range(repeat_count):
            progress.log_throttled(f"{index} of {repeat_count}")
            suite = ContractSuite(python, env, impl, log, cases=[test], seed=first_seed + index, poison=True)
            reports.append(suite.run())

    failures = [case for report in reports for case in report.filter_by_status(CaseStatus.FAILED)]
    failed_count = sum(report.verdict == Verdict.FAIL for report in reports)
    passed_count = sum(report.counts[CaseStatus.PASSED] == len(report.cases) for report in reports)
    max_failure_rate = None
    if failed_count:
        verdict = Verdict.FAIL
        advice = "Keep the waiver."
    elif passed_count < repeat_count:
        verdict = Verdict.INCONCLUSIVE
        advice = "Keep the waiver: some of its cases were skipped on this device."
    else:
        verdict = Verdict.PASS
        max_failure_rate = 1 - ALPHA ** (1 / repeat_count)  # the Clopper-Pearson upper bound for zero failures
        advice = (
            f"The failure rate is below {max_failure_rate:.1%} ({1 - ALPHA:.0%} confidence). "
            "Remove the waiver if that bound is sufficient."
        )

    lines = [f"{case.name}: {case.detail}; repeat with: {case.repeat}" for case in failures[:MAX_LISTED_FAILURES]]
    lines += [advice, f"{passed_count} repeats passed, {failed_count} failed"]
    result = {
        "verdict": verdict.name,
        "passed": passed_count,
        "failed": failed_count,
        "rate_ruled_out": max_failure_rate,
        "failures": failures,
    }
    print_and_exit(as_json, result, lines, verdict)
