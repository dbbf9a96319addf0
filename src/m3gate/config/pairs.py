"""Identifies a pair: one plan, run on both arms."""

from dataclasses import dataclass

PREFLIGHT_PROFILE = "preflight"


@dataclass(frozen=True)
class PairId:
    profile: str
    index: int

    def __str__(self) -> str:
        return f"{self.profile}-{self.index}"

    @classmethod
    def parse(cls, name: str) -> "PairId":
        profile, _, index = name.rpartition("-")
        return cls(profile, int(index))


PREFLIGHT = PairId(PREFLIGHT_PROFILE, 0)  # the pair that sends no load, and only probes
