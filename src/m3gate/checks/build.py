"""Requires a fresh build of each arm, and records its provenance."""

from m3gate.artifacts.ids import Artifact, StageName
from m3gate.builders.engine import EngineRecord
from m3gate.builders.kernels import Manifest
from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.recorder import Recorder
from m3gate.engines.registry import SERVER_ENGINES
from m3gate.system import digests
from m3gate.system.outcome import Verdict

KERNEL_PACKAGES = ("torch", "triton")


def digest_sources(manifest: Manifest) -> str:
    return digests.digest_values(manifest.bundled, manifest.source)


class BuildCheck(Check):
    name = CheckName.BUILD

    def evaluate_arm(self, arm: str, recorder: Recorder) -> None:
        arm_config = self.config.get_arm(arm)
        provenance = {"runs": arm_config.label}
        recorder.judgement.provenance[arm] = provenance
        artifact = Artifact(StageName.BUILD, arm)
        manifest = recorder.require_artifact(arm, artifact, Manifest)
        if not manifest:
            return

        reported_packages = [*(engine.package for engine in SERVER_ENGINES.values()), *KERNEL_PACKAGES]
        provenance |= {name: version for name, version in manifest.packages.items() if name in reported_packages}
        if arm_config.impl:
            provenance["sources"] = digest_sources(manifest)
            detail = f"sources {provenance['sources'][:12]}"
            recorder.record(arm, Verdict.PASS, ReasonCode.OK, detail, recorder.gate.results.get_path(artifact))
        engine = recorder.gate.try_load(Artifact(StageName.ENGINE, arm), EngineRecord)
        if engine and engine.content_digest:
            provenance["engine_digest"] = engine.content_digest
        if arm_config.engine.package:
            provenance["environment"] = manifest.environment
        provenance |= manifest.patches
