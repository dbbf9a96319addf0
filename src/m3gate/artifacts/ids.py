"""Identifies each artifact that a stage produces."""

from dataclasses import dataclass
from enum import StrEnum

from m3gate.config.pairs import PairId


class StageName(StrEnum):
    """Each value is also the name of the stage's Snakemake rule."""

    ENGINE = "engine"
    BUILD = "build"
    CHECK = "check"
    MODEL = "model"
    PLAN = "plan"
    PAIR = "pair"
    SCAN = "scan"
    EVALUATE = "evaluate"
    SCHEDULE = "schedule"
    JUDGE = "judge"
    REPORT = "report"


@dataclass(frozen=True)
class Artifact:
    stage: StageName
    arm: str = ""
    pair: PairId | None = None
    wave: int | None = None

    @property
    def name(self) -> str:
        """As in `Settings.keys`, such as `scan/agentx-0/baseline`."""
        prefix = "verdict" if self.stage == StageName.JUDGE else self.stage
        parts = (prefix, self.pair, self.arm, self.wave)
        return "/".join(str(part) for part in parts if part not in (None, ""))

    @property
    def job_name(self) -> str:
        """Names the job's log and its error file."""
        return "-".join([self.stage, *self.wildcards.values()])

    @property
    def wildcards(self) -> dict[str, str]:
        values = {"pair": self.pair, "arm": self.arm, "wave": self.wave}
        return {name: str(value) for name, value in values.items() if value not in (None, "")}

    @classmethod
    def from_wildcards(cls, stage: StageName, wildcards: dict[str, str]) -> "Artifact":
        pair = PairId.parse(wildcards["pair"]) if "pair" in wildcards else None
        wave = int(wildcards["wave"]) if "wave" in wildcards else None
        return cls(stage, wildcards.get("arm", ""), pair, wave)

    def require_pair(self) -> PairId:
        if self.pair is None:
            raise ValueError(f"{self.name} belongs to no pair")
        return self.pair


MODEL = Artifact(StageName.MODEL)
VERDICT = Artifact(StageName.JUDGE)
REPORTS = Artifact(StageName.REPORT)
