"""Records a user's reason why the candidate's failures so far should no longer count."""

import contextlib
import datetime
import getpass
from pathlib import Path

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.attempts import ATTEMPT_FILE, CLEARANCE_FILE, Attempt, is_same_candidate, list_attempts
from m3gate.checks.codes import CheckName
from m3gate.checks.judgement import Clearance
from m3gate.kernel_runner.contracts import CaseStatus, ContractReport
from m3gate.pipeline.archive import archive_pairs, has_passed, list_stored_pairs
from m3gate.pipeline.migration import migrate_results_without_identity
from m3gate.system.credentials import redact
from m3gate.system.locks import acquire_lock
from m3gate.system.outcome import InputError


def _is_counted(gate: GateContext, directory: Path) -> bool:
    if (directory / CLEARANCE_FILE).exists():
        return False
    with contextlib.suppress(InputError):
        attempt = store.load(directory / ATTEMPT_FILE, Attempt)
        return bool(attempt.checks or attempt.contracts) and is_same_candidate(attempt, gate)
    return True


def _archive_failed_evidence(gate: GateContext) -> None:
    """The next run has to produce this evidence again."""
    results = gate.results
    timing_attempts = [path for path in list_attempts(results) if path.parent.name == CheckName.TIMING]
    has_timing_failure = any(_is_counted(gate, path) for path in timing_attempts)
    pairs = [pair for pair in list_stored_pairs(results) if has_timing_failure or not has_passed(results, pair)]
    archive_pairs(results, pairs)
    report_path = results.get_path(Artifact(StageName.CHECK, "candidate"))
    with contextlib.suppress(InputError):
        if store.load(report_path, ContractReport).filter_by_status(CaseStatus.FAILED):
            report_path.unlink()  # `earlier/` has a copy


def clear_failures(results: ResultsDirectory, reason: str) -> list[Clearance]:
    """Keeps all evidence, and withdraws the verdict, so a PASS needs a new run."""
    gate = GateContext.open(results.root)
    with acquire_lock(results.get_lock_path("run"), str(results.root)):
        migrate_results_without_identity(results)
        _archive_failed_evidence(gate)
        time = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        clearances = []
        for directory in list_attempts(results):
            if _is_counted(gate, directory):
                attempt_path = results.get_relative_path(directory)
                clearances.append(Clearance(attempt_path, redact(reason), getpass.getuser(), time))
                store.save(directory / CLEARANCE_FILE, clearances[-1])
                results.withdraw_verdict()
    return clearances
