"""Output that all commands share: `--json`, text tables and the exit status."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec

from m3gate.scanning.findings import ScanReport, escape_unprintable
from m3gate.system.outcome import Verdict

JSON_OPTION = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
PATH = click.Path(path_type=Path)


def format_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Returns one line for the headings and one for each row. A cell that is None is shown as `-`."""
    from tabulate import tabulate

    cells = [["-" if cell is None else escape_unprintable(str(cell)) for cell in row] for row in rows]
    return tabulate(cells, headings, tablefmt="plain", disable_numparse=True).split("\n")


def print_and_exit(
    as_json: bool, result: dict[str, Any], lines: Iterable[str], verdict: Verdict = Verdict.PASS
) -> NoReturn:
    """Prints `result` as JSON or `lines` as text, and exits with the status of `verdict`."""
    if as_json:
        print(msgspec.json.encode(result).decode())
    else:
        print("\n".join(escape_unprintable(line) for line in lines))
    sys.exit(verdict.exit_status)


def serialize_scan_report(report: ScanReport) -> dict[str, Any]:
    return {
        "verdict": report.verdict.name,
        "findings": report.findings,
        "checked": report.checked,
        "incomplete": report.incomplete,
        "unchecked": report.unchecked,
    }


def format_scan_report(report: ScanReport) -> list[str]:
    lines = [
        f"{finding.path}:{finding.line}: {finding.kind} x{finding.count}: {finding.excerpt}"
        for finding in report.findings
    ]
    lines += [f"incomplete: {reason}" for reason in report.incomplete]
    lines += [f"unchecked: {reason}" for reason in report.unchecked]
    summary = f"{len(report.findings)} findings in {report.checked} responses, logs and counters"
    return [*lines, f"{report.verdict.name}: {summary}"]
