"""`m3gate clear`."""

from pathlib import Path

import click

from m3gate.artifacts.layout import ResultsDirectory
from m3gate.cli.output import JSON_OPTION, PATH, print_and_exit
from m3gate.system.outcome import InputError


@click.command()
@click.argument("results", type=PATH)
@click.option("--reason", required=True, help="Why the failures do not count. Later reports show it.")
@JSON_OPTION
def clear(results: Path, reason: str, as_json: bool) -> None:
    """Record why the candidate's failures so far should not count. The next run repeats what failed."""
    from m3gate.pipeline.clearance import clear_failures

    if not reason.strip():
        raise InputError("--reason must not be empty")
    clearances = clear_failures(ResultsDirectory(results), reason.strip())
    if not clearances:
        raise InputError(f"{results}: no failure counts against the candidate")
    print_and_exit(as_json, {"cleared": clearances}, [f"Cleared {results / item.attempt}" for item in clearances])
