"""Judges the scan of each run: non-finite output and serving errors."""

from pathlib import Path

from msgspec.structs import replace

from m3gate.artifacts.ids import Artifact, StageName
from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.pair_evidence import PairEvidence, RunEvidence
from m3gate.checks.recorder import Recorder
from m3gate.client.records import read_records
from m3gate.engines.base import Capability
from m3gate.scanning.findings import Finding, FindingKind, ScanReport
from m3gate.system.outcome import InputError, Verdict


def _get_finding_path(run: RunEvidence, finding: Finding) -> Path:
    """The results directory may have moved since the scan."""
    return run.directory.root / finding.path.rpartition(f"/{run.arm}/")[2]


def _describe_findings(findings: list[Finding]) -> str:
    description = f"{findings[0].kind}: {findings[0].excerpt}"
    other_count = sum(finding.count for finding in findings) - 1
    return f"{description} (and {other_count} more)" if other_count else description


class ServingCheck(Check):
    name = CheckName.SERVING

    def evaluate_pair(self, pair: PairEvidence, recorder: Recorder) -> None:
        for run in pair.runs.values():
            self._evaluate_scan(run, self._load_scan(run, recorder), recorder)

    def evaluate_interrupted_run(self, run: RunEvidence, recorder: Recorder) -> None:
        """The pair's job ended early. What the server had done by then still counts."""
        if not run.summary.server or run.summary.server.start_s is None:
            return  # a baseline might not have started here either
        scan = self._load_scan(run, recorder)
        if scan.findings and not run.summary.is_complete:
            # Whatever stopped the job may have stopped the server first, so an error counts only before a success.
            records = read_records(run.directory.requests, allow_truncated=True)
            success_lines = [line for line, record in records if record.response.done and not record.failed]
            last_success_line = max(success_lines, default=0)
            scan.findings = [
                finding
                for finding in scan.findings
                if finding.kind == FindingKind.NONFINITE
                or (_get_finding_path(run, finding) == run.directory.requests and finding.line <= last_success_line)
            ]
        if scan.findings:
            self._evaluate_scan(run, scan, recorder)

    def _load_scan(self, run: RunEvidence, recorder: Recorder) -> ScanReport:
        """Scans the run itself if the `scan` stage has not, as after an interruption."""
        if scan := recorder.gate.try_load(Artifact(StageName.SCAN, run.arm, run.pair), ScanReport):
            return scan
        from m3gate.scanning.run_directory import scan_run_directory

        try:
            return scan_run_directory(run.directory, self.config.log_rules)
        except InputError as error:
            return ScanReport(incomplete=[str(error)])

    def _list_scan_gaps(self, run: RunEvidence, scan: ScanReport, recorder: Recorder) -> list[str]:
        has_nan_counter = Capability.NAN_COUNTER in self.config.get_arm(run.arm).engine.capabilities
        if scan.lacks_nan_counter and not has_nan_counter:
            recorder.record_not_checked(
                f"The {run.arm}'s server has no NaN counter, so only its output could show NaN."
            )
            if len(scan.unchecked) == 1:
                return scan.incomplete
        return scan.incomplete + scan.unchecked

    def _evaluate_scan(self, run: RunEvidence, scan: ScanReport, recorder: Recorder) -> None:
        findings = sorted(scan.findings, key=lambda finding: finding.kind)
        gaps = self._list_scan_gaps(run, scan, recorder)
        path = run.directory.findings
        if scan.is_machine_fault:
            detail = f"the machine was at fault: {scan.machine_fault}"
            recorder.record(run.subject, Verdict.INCONCLUSIVE, ReasonCode.MACHINE_FAULT, detail, path)
        elif findings:
            # A faulty baseline shows nothing about the candidate.
            verdict = Verdict.FAIL if run.arm == "candidate" else Verdict.INCONCLUSIVE
            code = ReasonCode(findings[0].kind)
            recorder.record(
                run.subject, verdict, code, _describe_findings(findings), _get_finding_path(run, findings[0])
            )
        elif gaps or not scan.checked:
            detail = "; ".join(gaps) or "nothing was scanned"
            recorder.record(run.subject, Verdict.INCONCLUSIVE, ReasonCode.SCAN_INCOMPLETE, detail, path)
        else:
            detail = f"no finding in {scan.checked} responses, logs and counters"
            recorder.record(run.subject, Verdict.PASS, ReasonCode.OK, detail, path)
        for finding in findings:
            relative_path = recorder.gate.results.get_relative_path(_get_finding_path(run, finding))
            recorder.judgement.findings.append(replace(finding, path=relative_path))
