"""Judges the report of an arm's kernel contracts."""

from m3gate.artifacts.ids import Artifact, StageName
from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.cuda_graphs import serves_with_graphs
from m3gate.checks.recorder import Recorder
from m3gate.kernel_runner.contracts import SERVING_OPS, CaseStatus, ContractReport
from m3gate.system.outcome import Verdict
from m3gate.test_lists.waivers import apply_waivers, read_waivers

CODES_BY_VERDICT = {
    Verdict.PASS: ReasonCode.OK,
    Verdict.FAIL: ReasonCode.CONTRACT_FAILED,
    Verdict.INCONCLUSIVE: ReasonCode.CONTRACT_COVERAGE,
}


class ContractsCheck(Check):
    name = CheckName.CONTRACTS

    def evaluate_arm(self, arm: str, recorder: Recorder) -> None:
        arm_config = self.config.get_arm(arm)
        if not arm_config.impl:
            recorder.record_not_checked(
                f"The {arm} runs its engine's own kernels, so they were neither checked nor counted."
            )
            return
        report = recorder.require_artifact(arm, Artifact(StageName.CHECK, arm), ContractReport)
        if report and arm_config.contracts:
            self._evaluate_cases(arm, report, recorder)
        elif report:
            recorder.record_not_checked(f"The {arm}'s contracts were disabled.")

    def _evaluate_cases(self, arm: str, report: ContractReport, recorder: Recorder) -> None:
        recorder.judgement.contracts[arm] = report
        recorder.judgement.waivers += apply_waivers(report, read_waivers(self.config.waivers), arm)
        if waived_cases := report.filter_by_status(CaseStatus.WAIVED):
            recorder.record_not_checked(f"{len(waived_cases)} of the {arm}'s contract cases failed under a waiver.")
        if skipped_cases := report.filter_by_status(CaseStatus.SKIPPED):
            recorder.record_not_checked(f"{len(skipped_cases)} of the {arm}'s contract cases were skipped.")

        detail = ", ".join(f"{count} {status}" for status, count in report.counts.items())
        if failed_cases := report.filter_by_status(CaseStatus.FAILED):
            detail += f"; first {failed_cases[0].name}: {failed_cases[0].detail}"
        if arm == "baseline" and failed_cases:  # the candidate may be the fix for it
            recorder.record_not_checked(f"The baseline breaks contracts itself, which does not count: {detail}")
            return
        verdict = report.verdict
        if arm == "candidate" and verdict == Verdict.PASS and (gaps := self._list_coverage_gaps(arm, report)):
            verdict = Verdict.INCONCLUSIVE
            detail = "; ".join([detail, *gaps])
        path = recorder.gate.results.get_path(Artifact(StageName.CHECK, arm))
        recorder.record(arm, verdict, CODES_BY_VERDICT[verdict], detail, path)

    def _list_coverage_gaps(self, arm: str, report: ContractReport) -> list[str]:
        """Describes what the server relies on and no passed case covers."""
        gaps = []
        verified_ops = {case.op for case in report.filter_by_status(CaseStatus.PASSED) if case.compares_output}
        for op, provider in report.providers.items():
            if op not in SERVING_OPS or op in verified_ops:
                continue
            if not provider.fallback:
                gaps.append(f"{op} from {provider.module} passed no case that compares its output")
            elif provider.from_source:
                gaps.append(f"{op} serves from the source's {provider.module} unchecked; export it from {report.impl}")
        uncapturable_cases = [case for case in report.cases if case.uncapturable]
        if uncapturable_cases and serves_with_graphs(self.config, arm):
            case = uncapturable_cases[0]
            gaps.append(f"the server uses CUDA graphs (no --enforce-eager), but {case.name} {case.detail}")
        return gaps
