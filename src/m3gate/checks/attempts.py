"""Earlier attempts, which are never deleted. A failure among them counts until the candidate changes or is cleared."""

import time
from pathlib import Path

from msgspec.structs import replace

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.judgement import CheckResult, Clearance, Judgement
from m3gate.checks.recorder import Recorder
from m3gate.kernel_runner.contracts import CaseStatus, ContractReport
from m3gate.scanning.findings import Finding
from m3gate.system import digests
from m3gate.system.outcome import InputError, Verdict
from m3gate.test_lists.waivers import apply_waivers, read_waivers

ATTEMPT_FILE = "attempt.json"
CLEARANCE_FILE = "clearance.json"
EARLIER = "in an earlier attempt"
HINT = "it counts until the candidate changes, or until `m3gate clear` records why it should not"


class Attempt(store.Stored):
    checks: list[CheckResult]  # those that count against the candidate
    findings: list[Finding]  # of both arms
    identity: dict[str, str] | None = None  # the candidate's; None if the attempt predates identities
    contracts: ContractReport | None = None  # the candidate's, before waivers


def create_attempt_path(results: ResultsDirectory, name: str) -> Path:
    return results.earlier / name / str(time.time_ns())


def mark_earlier(check: CheckResult, evidence_path: str) -> CheckResult:
    return replace(check, subject=f"{check.subject}, {EARLIER}", evidence=evidence_path, is_earlier=True)


def record_contract_failures(gate: GateContext, arm: str, report: ContractReport) -> None:
    """A case that fails only intermittently must not pass by being run again."""
    if report.filter_by_status(CaseStatus.FAILED):
        directory = create_attempt_path(gate.results, f"check-{arm}")
        store.save(directory / "contracts.json", report)
        store.save(directory / ATTEMPT_FILE, Attempt([], [], gate.identity, report if arm == "candidate" else None))


def record_timing_failures(results: ResultsDirectory, judgement: Judgement, identity: dict[str, str]) -> None:
    """No single pair holds such a failure, so the whole verdict is kept."""
    failures = [
        check
        for check in judgement.checks
        if check.stage == CheckName.TIMING and check.verdict == Verdict.FAIL and not check.is_earlier
    ]
    directory = results.earlier / CheckName.TIMING / digests.digest_values(failures, identity)[:16]
    if failures and not (directory / ATTEMPT_FILE).exists():
        path = directory / results.verdict.name
        store.save(path, judgement)
        checks = [mark_earlier(check, results.get_relative_path(path)) for check in failures]
        store.save(directory / ATTEMPT_FILE, Attempt(checks, [], identity))


def list_attempts(results: ResultsDirectory) -> list[Path]:
    return sorted(path for path in results.earlier.glob("*/*") if path.is_dir())


def is_same_candidate(attempt: Attempt, gate: GateContext) -> bool:
    """Only a component that both identities have can show a change. With none, m3gate cannot tell, and assumes none."""
    if attempt.identity is None:
        return attempt.key in gate.keys.values()
    return all(gate.identity.get(name, digest) == digest for name, digest in attempt.identity.items())


def _find_contract_failure(
    recorder: Recorder, report: ContractReport, path: Path, reported: set[str]
) -> list[CheckResult]:
    apply_waivers(report, read_waivers(recorder.gate.config.waivers), "candidate")
    failed_cases = [case for case in report.filter_by_status(CaseStatus.FAILED) if case.name not in reported]
    if not failed_cases:
        return []
    reported.update(case.name for case in failed_cases)
    detail = f"{len(failed_cases)} failed; first {failed_cases[0].name}: {failed_cases[0].detail}"
    result = CheckResult(CheckName.CONTRACTS, "candidate", Verdict.FAIL, detail, "", ReasonCode.CONTRACT_FAILED)
    return [mark_earlier(result, recorder.gate.results.get_relative_path(path))]


def _judge_attempt(recorder: Recorder, directory: Path, reported: set[str]) -> list[CheckResult]:
    """`reported` holds the contract cases and the timing subjects that have a result already."""
    judgement = recorder.judgement
    if (directory / CLEARANCE_FILE).exists():
        judgement.clearances.append(store.load(directory / CLEARANCE_FILE, Clearance))
        return []
    attempt = store.load(directory / ATTEMPT_FILE, Attempt)
    if not is_same_candidate(attempt, recorder.gate):
        return []
    if attempt.contracts:
        return _find_contract_failure(recorder, attempt.contracts, directory / ATTEMPT_FILE, reported)
    results = [
        result for result in attempt.checks if result.stage != CheckName.TIMING or result.subject not in reported
    ]
    reported.update(result.subject for result in results if result.stage == CheckName.TIMING)
    if results:
        judgement.findings += attempt.findings
    elif attempt.findings:
        relative_path = recorder.gate.results.get_relative_path(directory)
        recorder.record_not_checked(f"{relative_path} holds findings of the baseline or of a faulty machine.")
    return results


def judge_earlier_attempts(recorder: Recorder) -> list[CheckResult]:
    """Call it last: a contract case or a timing that fails again now is reported only once."""
    judgement = recorder.judgement
    reported = {mark_earlier(result, "").subject for result in judgement.checks if result.verdict == Verdict.FAIL}
    if report := judgement.contracts.get("candidate"):
        reported.update(case.name for case in report.filter_by_status(CaseStatus.FAILED))
    results = []
    for directory in list_attempts(recorder.gate.results):
        try:
            results += _judge_attempt(recorder, directory, reported)
        except InputError as error:
            path = recorder.gate.results.get_relative_path(directory)
            code = ReasonCode.EVIDENCE_INVALID
            results.append(
                CheckResult(CheckName.PAIR, "an earlier attempt", Verdict.INCONCLUSIVE, str(error), path, code)
            )
    return [replace(result, detail=f"{result.detail} ({HINT})", is_earlier=True) for result in results]
