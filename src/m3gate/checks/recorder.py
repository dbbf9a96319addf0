"""What a check writes its results to."""

from dataclasses import dataclass
from pathlib import Path

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact
from m3gate.checks.codes import ReasonCode
from m3gate.checks.judgement import CheckResult, Judgement
from m3gate.system.outcome import InputError, Verdict


@dataclass(frozen=True)
class Recorder:
    gate: GateContext
    judgement: Judgement
    check_name: str

    def record(self, subject: str, verdict: Verdict, code: str, detail: str, evidence_path: Path) -> None:
        """`evidence_path` lies within the results directory."""
        relative_path = self.gate.results.get_relative_path(evidence_path)
        self.judgement.checks.append(CheckResult(self.check_name, subject, verdict, detail, relative_path, code))

    def record_not_checked(self, description: str) -> None:
        """Adds a line to the report's "Not checked". It does not affect the verdict."""
        if description not in self.judgement.not_checked:
            self.judgement.not_checked.append(description)

    def require_artifact[S: store.Stored](
        self, subject: str, artifact: Artifact, record_type: type[S], path: Path | None = None
    ) -> S | None:
        """Records INCONCLUSIVE and returns None if the artifact is missing, damaged or stale."""
        path = path or self.gate.results.get_path(artifact)
        try:
            return self.gate.load_fresh_artifact(artifact, record_type, path)
        except InputError as error:
            if path.exists():
                self.record(subject, Verdict.INCONCLUSIVE, ReasonCode.EVIDENCE_INVALID, str(error), path)
            else:
                self.record(subject, Verdict.INCONCLUSIVE, ReasonCode.EVIDENCE_MISSING, "it did not finish", path)
            return None
