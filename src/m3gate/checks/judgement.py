"""`verdict.json`: all that the reports show."""

from enum import StrEnum
from typing import Any

import msgspec

from m3gate.artifacts import store
from m3gate.artifacts.file_records import FileRecord
from m3gate.config.pairs import PairId
from m3gate.kernel_runner.contracts import ContractReport
from m3gate.scanning.findings import Finding
from m3gate.system.outcome import Verdict
from m3gate.test_lists.waivers import WaiverUse

PROBE_DISABLED = "tokens not checked, since probe.enabled is false"


class TokenPhase(StrEnum):
    PREFILL = "prefill"
    DECODE = "decode"


class CheckResult(msgspec.Struct):
    stage: str  # the check's name
    subject: str
    verdict: Verdict
    detail: str
    evidence: str  # a path within the results directory
    code: str = ""  # a `ReasonCode`, or an installed check's own; empty in results that predate codes
    is_earlier: bool = False  # from an earlier attempt


class FindingMarker(msgspec.Struct):
    finding: int  # its index in `Judgement.findings`
    at_s: float


class Timeline(msgspec.Struct):
    seconds: float
    in_flight: list[int]  # the number of requests at evenly spaced times
    finding_markers: list[FindingMarker] = msgspec.field(name="marks")


class RunRow(msgspec.Struct):
    pair: str
    profile: str
    arm: str
    position: int  # 1 if it ran first
    requests: int
    start_s: float | None
    kernel_calls: dict[str, dict[str, int]]
    mean_lag_s: float
    matched: int = 0  # requests that both arms finished, on which latencies are taken
    metrics: dict[str, float] = msgspec.field(default_factory=dict, name="figures")
    latency_quantiles: dict[str, list[float]] = msgspec.field(default_factory=dict, name="spread")
    timeline: Timeline | None = None


class Divergence(msgspec.Struct):
    """The first token at which a request's logprobs diverge from the baseline's."""

    request: int
    prompt_tokens: int
    position: int
    phase: TokenPhase
    gap: float


class CrossScore(msgspec.Struct):
    pair: str
    batch: str
    tokens: int
    baseline_gap: float
    candidate_gap: float
    threshold: float
    divergences: list[Divergence] = msgspec.field(name="partings")


class LikelihoodScore(msgspec.Struct):
    """The mean logprob that the baseline gives each arm's tokens."""

    pair: str
    batch: str
    requests: int
    baseline_mean: float
    candidate_mean: float
    threshold: float  # a larger gap fails
    outlier_limit: float  # a larger gap that does not fail is inconclusive

    @property
    def gap(self) -> float:
        return abs(self.candidate_mean - self.baseline_mean)


class Clearance(store.Stored):
    """A user's reason why a failed attempt does not count."""

    attempt: str  # a path within the results directory
    reason: str
    user: str
    time: str


class Comparison(msgspec.Struct):
    """The candidate over the baseline, with a 90% interval: each end is a one-sided 95% bound."""

    metric: str
    higher_is_better: bool
    pairs: int
    ratio: float
    low: float | None
    high: float | None
    margin: float | None
    verdict: str | None  # None: shown, not judged
    pairs_needed: int | None = None
    profile: str | None = None


class Judgement(store.Stored):
    name: str
    verdict: Verdict = Verdict.INCONCLUSIVE
    reasons: list[str] = []
    checks: list[CheckResult] = []
    findings: list[Finding] = []
    not_checked: list[str] = []
    contracts: dict[str, ContractReport] = {}
    waivers: list[WaiverUse] = []
    runs: list[RunRow] = []
    cross_scores: list[CrossScore] = []
    timings: list[Comparison] = []
    provenance: dict[str, Any] = {}
    likelihoods: list[LikelihoodScore] = []
    clearances: list[Clearance] = []
    pairs: list[PairId] = []  # those whose evaluation it includes
    is_interim: bool = False  # written after a job failed, so a rerun has work to do

    @property
    def is_probe_disabled(self) -> bool:
        return self.provenance.get("config", {}).get("probe", {}).get("enabled") is False

    @property
    def headline(self) -> str:
        return f"{self.verdict} ({PROBE_DISABLED})" if self.is_probe_disabled else self.verdict

    def merge(self, other: "Judgement") -> None:
        """Appends one pair's results."""
        for run in other.runs:
            markers = run.timeline.finding_markers if run.timeline else []
            for marker in markers:
                marker.finding += len(self.findings)
        self.checks += other.checks
        self.findings += other.findings
        self.not_checked += [line for line in other.not_checked if line not in self.not_checked]
        self.runs += other.runs
        self.cross_scores += other.cross_scores
        self.likelihoods += other.likelihoods

    def conclude(self) -> None:
        self.verdict = combine_verdicts([result.verdict for result in self.checks])
        deciding_results = [result for result in self.checks if result.verdict == self.verdict]
        if self.verdict != Verdict.PASS:
            self.reasons = [f"{result.stage}, {result.subject}: {result.detail}" for result in deciding_results]
            return
        check_names = dict.fromkeys(result.stage for result in deciding_results)
        self.reasons = [f"All {len(deciding_results)} checks hold: {', '.join(check_names)}."]
        if self.is_probe_disabled:
            self.reasons.append(f"Wrong but finite output would pass: {PROBE_DISABLED}.")
        self.reasons += [f"{item.user} cleared {item.attempt}: {item.reason}" for item in self.clearances]


class PairEvaluation(store.Stored):
    """`evaluation.json`."""

    judgement: Judgement
    files: dict[str, FileRecord]  # the evidence as it was evaluated, relative to the pair's directory


def combine_verdicts(verdicts: list[Verdict]) -> Verdict:
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL
    return Verdict.PASS if set(verdicts) == {Verdict.PASS} else Verdict.INCONCLUSIVE
