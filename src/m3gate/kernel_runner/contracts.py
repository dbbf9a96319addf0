"""Runs the contracts in a child process. A case that hangs or kills the process fails, and a new process continues."""

import shlex
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

from m3gate.artifacts import store
from m3gate.system.credentials import redact
from m3gate.system.outcome import InputError, Verdict
from m3gate.system.processes import read_tail, supervise_process
from m3gate.system.progress import Progress

CASE_TIMEOUT_S = 300  # allows for a first compilation
POLL_INTERVAL_S = 0.2
SERVING_OPS = ("index_score", "select_blocks", "sparse_decode", "sparse_prefill")
ENGINE_IMPL = "vllm"  # serves with vLLM's own functions, which the contracts call through adapters


class CaseStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    WAIVED = "waived"


class EventType(StrEnum):
    """The `event` field of each JSON line that `m3kernels.contracts` writes."""

    REFUSED = "refused"  # the arguments or the implementation are invalid
    LISTED = "listed"
    STARTED = "started"
    ENDED = "ended"


class CaseResult(msgspec.Struct):
    name: str
    op: str
    status: CaseStatus
    detail: str
    seconds: float
    tolerance_used: float | None = None
    repeat: str | None = None  # the command that reproduces a failure
    compares_output: bool = True  # False if it only checks that invalid arguments are rejected
    uncapturable: bool = False  # skipped because the op cannot be captured in a CUDA graph


class Provider(msgspec.Struct):
    """The module whose code an op runs."""

    module: str
    file: str | None = None
    fallback: bool = False  # the implementation omits the op, so the default kernel runs
    from_source: bool = False  # `file` came from the arm's `source`


class ContractReport(store.Stored):
    impl: str
    device: str | None  # None if the contracts were disabled
    cases: list[CaseResult]
    providers: dict[str, Provider] = {}  # by op; empty in results that predate this field

    def filter_by_status(self, status: str) -> list[CaseResult]:
        return [case for case in self.cases if case.status == status]

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases of each status. WAIVED is present only if a case has that status."""
        zero_counts: dict[str, int] = {CaseStatus.PASSED: 0, CaseStatus.FAILED: 0, CaseStatus.SKIPPED: 0}
        return zero_counts | Counter(case.status for case in self.cases)

    @property
    def verdict(self) -> Verdict:
        if self.filter_by_status(CaseStatus.FAILED):
            return Verdict.FAIL
        return Verdict.PASS if self.filter_by_status(CaseStatus.PASSED) else Verdict.INCONCLUSIVE


class _Listing(msgspec.Struct):
    """The LISTED event, which each child process writes before its first case."""

    case_count: int = msgspec.field(name="total")
    device: str | None
    providers: dict[str, Provider]
    package_directory: str = msgspec.field(name="package")


@dataclass
class ContractSuite:
    python: str | Path
    env: Mapping[str, str]
    impl: str
    log: Path
    ops: Sequence[str] = ()
    cases: Sequence[str] = ()  # selects the cases whose name contains any of these strings
    seed: int = 0
    poison: bool = False
    timeout_s: float = CASE_TIMEOUT_S
    runs_cases: bool = True  # if False, only identifies the providers
    _listing: _Listing | None = field(default=None, init=False)
    _results: list[CaseResult] = field(default_factory=list, init=False)

    def run(self) -> ContractReport:
        progress = Progress(f"check {self.impl}")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        while self._listing is None or len(self._results) < self._listing.case_count:
            previous_result_count = len(self._results)
            with tempfile.NamedTemporaryFile() as event_file:
                self._run_child(Path(event_file.name), progress)
            has_no_cases = self._listing is not None and self._listing.case_count == 0
            if len(self._results) == previous_result_count and not has_no_cases:
                raise InputError(f"the contracts could not start on {self.impl}:\n{read_tail(self.log)}")
        for result in self._results:
            if result.status == CaseStatus.FAILED:
                result.repeat = f"m3gate check {shlex.join(self._build_arguments([result.name]))}"
        return ContractReport(self.impl, self._listing.device, self._results, self._listing.providers)

    @property
    def harness_directory(self) -> Path:
        """The `m3kernels` package that the child process imported."""
        if self._listing is None:
            raise RuntimeError("harness_directory is available only after run()")
        return Path(self._listing.package_directory)

    def _build_arguments(self, cases: Sequence[str]) -> list[str]:
        """Returns the options that `m3gate check` and `m3kernels.contracts` have in common."""
        arguments = [f"--impl={self.impl}", *(f"--case={case}" for case in cases), f"--seed={self.seed}"]
        if self.poison:
            arguments.append("--poison")
        return arguments

    def _build_command(self, event_path: Path) -> list[str]:
        command = [str(self.python), "-m", "m3kernels.contracts", *self._build_arguments(self.cases)]
        command += [f"--op={op}" for op in self.ops]
        command += [f"--events={event_path}", f"--start={len(self._results)}"]
        if not self.runs_cases:
            command.append("--no-cases")
        return command

    def _run_child(self, event_path: Path, progress: Progress) -> None:
        """Runs the remaining cases until the child process exits or times out."""
        running_case = None
        exit_status = None
        partial_line = b""
        last_event_time = time.monotonic()
        with (
            self.log.open("ab") as log,
            event_path.open("rb") as event_stream,
            supervise_process(self._build_command(event_path), self.env, log) as child,
        ):
            while exit_status is None:
                timeout_s = self.timeout_s if running_case else CASE_TIMEOUT_S
                if time.monotonic() - last_event_time >= timeout_s:
                    break
                try:
                    exit_status = child.wait(POLL_INTERVAL_S)
                except subprocess.TimeoutExpired:
                    total = self._listing.case_count if self._listing else "all"
                    progress.log_throttled(f"{len(self._results)} of {total} cases")
                *lines, partial_line = (partial_line + event_stream.read()).split(b"\n")
                for line in lines:
                    running_case = self._handle_event(msgspec.json.decode(line))
                    last_event_time = time.monotonic()
        if running_case:
            self._record_unfinished_case(running_case, exit_status, time.monotonic() - last_event_time)

    def _handle_event(self, event: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the STARTED event of the case that is now running, or None if no case is running."""
        match event["event"]:
            case EventType.REFUSED:
                raise InputError(event["detail"])
            case EventType.LISTED:
                self._listing = msgspec.convert(event, _Listing)
            case EventType.STARTED:
                return event
            case EventType.ENDED:
                self._results.append(msgspec.convert(event | {"detail": redact(event["detail"])}, CaseResult))
        return None

    def _record_unfinished_case(self, start_event: dict[str, Any], exit_status: int | None, elapsed_s: float) -> None:
        if exit_status is None:
            detail = f"it hung for {self.timeout_s:g} s"
        else:
            detail = f"it ended the process with status {exit_status}"
        self._results.append(CaseResult(start_event["name"], start_event["op"], CaseStatus.FAILED, detail, elapsed_s))
