"""`m3gate lists`."""

from pathlib import Path

import click

from m3gate.cli.output import JSON_OPTION, PATH, print_and_exit
from m3gate.system.outcome import InputError, Verdict


@click.command()
@click.argument("files", type=PATH, nargs=-1, required=True)
@click.option("--source", type=PATH, help="A source tree, in which each entry must name a test.")
@JSON_OPTION
def lists(files: tuple[Path, ...], source: Path | None, as_json: bool) -> None:
    """Validate TensorRT-LLM's waiver files and test lists."""
    from m3gate.test_lists.validate import validate_list

    if source and not source.is_dir():
        raise InputError(f"{source}: not a directory")
    reports = [validate_list(path, source) for path in files]
    verdict = Verdict.FAIL if any(report.problems for report in reports) else Verdict.PASS
    lines = [
        f"{report.path}:{problem.line_number}: {problem.name}: {problem.cause}"
        for report in reports
        for problem in report.problems
    ]
    lines += [f"{report.path}: {report.entry_count} entries, {len(report.problems)} problems" for report in reports]
    print_and_exit(as_json, {"verdict": verdict.name, "files": reports}, lines, verdict)
