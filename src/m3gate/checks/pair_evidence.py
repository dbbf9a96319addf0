"""A finished pair's files, as the checks read them."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from m3gate.artifacts.layout import ARMS, RunDirectory
from m3gate.checks.pair_record import PairRecord
from m3gate.client.records import RunSummary
from m3gate.config.pairs import PREFLIGHT, PairId

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class RunEvidence:
    """One arm's half of a pair."""

    pair: PairId
    arm: str
    directory: RunDirectory
    summary: RunSummary
    is_intact: bool  # every file still has the digest that `summary` holds

    @property
    def subject(self) -> str:
        return f"{self.pair} {self.arm}"

    @functools.cached_property
    def requests(self) -> "pd.DataFrame":
        from m3gate.checks.latency import load_request_table  # pandas stays out of the jobs that serve

        return load_request_table(self.directory)


@dataclass
class PairEvidence:
    id: PairId
    path: Path  # of `record`
    record: PairRecord
    runs: dict[str, RunEvidence]  # by arm; an arm without a valid `run.json` is absent

    @property
    def is_intact(self) -> bool:
        return all(arm in self.runs and self.runs[arm].is_intact for arm in ARMS)

    @property
    def has_load(self) -> bool:
        return self.id != PREFLIGHT
