"""The workflow's last step, which prints the verdict and exits with its status.

    python -m m3gate.pipeline.announcement RESULTS KEY

It runs even when nothing else does, so it imports as little as it can.
"""

import os
import sys
from pathlib import Path

from m3gate.artifacts import store
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.judgement import Judgement
from m3gate.scanning.findings import escape_unprintable
from m3gate.system.outcome import BAD_INPUT, DRY_RUN, VERDICT_PATH_VARIABLE, InputError


def _notify_run_command(message: str) -> None:
    if path := os.environ.get(VERDICT_PATH_VARIABLE):
        Path(path).write_text(message)


def announce_dry_run() -> None:
    _notify_run_command(DRY_RUN)


def announce_verdict(results: ResultsDirectory, expected_key: str) -> int:
    """`expected_key` is that of the present sources and settings, whatever Snakemake took for up to date."""
    judgement = store.load(results.verdict, Judgement)
    if judgement.key != expected_key:
        results.withdraw_verdict()
        raise InputError(f"{results.root} was made from other sources or settings; run with --forceall")
    reasons = [f"  {escape_unprintable(reason)}" for reason in judgement.reasons]
    print("", judgement.headline, *reasons, f"  Report: {results.reports[0]}", "", sep="\n", file=sys.stderr)
    _notify_run_command(str(results.verdict.resolve()))
    return judgement.verdict.exit_status


def main(directory: str, expected_key: str) -> int:
    try:
        return announce_verdict(ResultsDirectory(Path(directory)), expected_key)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
