"""Requires that an arm's own kernels served: its source provides an op, and each op was called from its provider."""

from m3gate.artifacts.ids import Artifact, StageName
from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.pair_evidence import PairEvidence, RunEvidence
from m3gate.checks.recorder import Recorder
from m3gate.engines.base import Capability
from m3gate.kernel_runner.contracts import ENGINE_IMPL, SERVING_OPS, ContractReport
from m3gate.system.outcome import Verdict


class KernelsCheck(Check):
    """`ContractsCheck` reports a missing contract report."""

    name = CheckName.KERNELS

    def evaluate_arm(self, arm: str, recorder: Recorder) -> None:
        artifact = Artifact(StageName.CHECK, arm)
        report = recorder.gate.try_load(artifact, ContractReport)
        if not (report and self.config.get_arm(arm).source):
            return
        path = recorder.gate.results.get_path(artifact)
        providers = {op: provider for op, provider in report.providers.items() if op in SERVING_OPS}
        source_ops = [f"{op} from {provider.module}" for op, provider in providers.items() if provider.from_source]
        if source_ops:
            recorder.record(arm, Verdict.PASS, ReasonCode.OK, f"the source provides {', '.join(source_ops)}", path)
            return
        modules = ", ".join(sorted({provider.module for provider in providers.values()})) or "unrecorded modules"
        detail = f"no op of the source serves: all serving ops come from {modules}"
        recorder.record(arm, Verdict.INCONCLUSIVE, ReasonCode.SOURCE_UNUSED, detail, path)

    def evaluate_pair(self, pair: PairEvidence, recorder: Recorder) -> None:
        for arm, run in pair.runs.items():
            if Capability.KERNEL_PLUGIN in self.config.get_arm(arm).engine.capabilities:
                self._evaluate_calls(run, recorder)

    def _get_expected_modules(self, arm: str, recorder: Recorder) -> dict[str, str]:
        report = recorder.gate.try_load(Artifact(StageName.CHECK, arm), ContractReport)
        if not report or self.config.get_arm(arm).impl == ENGINE_IMPL:
            return {}
        return {op: provider.module for op, provider in report.providers.items()}

    def _evaluate_calls(self, run: RunEvidence, recorder: Recorder) -> None:
        calls = run.summary.server.kernel_calls if run.summary.server else {}
        expected_modules = self._get_expected_modules(run.arm, recorder)
        problems = []
        descriptions = []
        for op in SERVING_OPS:
            call_counts = {module: count for module, count in calls.get(op, {}).items() if count > 0}
            modules = ", ".join(call_counts)
            if not call_counts:
                problems.append(f"{op} never ran")
            elif op in expected_modules and set(call_counts) != {expected_modules[op]}:
                problems.append(f"{op} ran from {modules}, but its provider is {expected_modules[op]}")
            else:
                descriptions.append(f"{op} ran {sum(call_counts.values())} times from {modules}")
        path = run.directory.summary
        if problems:
            recorder.record(run.subject, Verdict.INCONCLUSIVE, ReasonCode.KERNEL_NOT_CALLED, "; ".join(problems), path)
        else:
            recorder.record(run.subject, Verdict.PASS, ReasonCode.OK, "; ".join(descriptions), path)
