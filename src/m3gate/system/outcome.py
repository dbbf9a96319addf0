"""Verdicts, exit statuses and the error for bad input."""

from enum import StrEnum


class Verdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    INCONCLUSIVE = "INCONCLUSIVE"

    @property
    def exit_status(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}[self]


BAD_INPUT = 2
# This environment variable names a file that receives the path of the run's verdict. Snakemake's exit status only
# distinguishes PASS from all other outcomes.
VERDICT_PATH_VARIABLE = "M3GATE_ANNOUNCE_TO"
DRY_RUN = "dry run"  # the content of that file when the run is not meant to produce a verdict


class InputError(Exception):
    """An error that the user can correct. The message names the file or the key, and the cause."""

    def __str__(self) -> str:
        from m3gate.system.credentials import redact  # deferred, since its patterns take milliseconds to compile

        return redact(super().__str__())
