"""Compares the arms' latency and throughput over each profile's pairs."""

from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.judgement import Comparison, RunRow
from m3gate.checks.recorder import Recorder
from m3gate.system.outcome import Verdict

HIGHER_IS_BETTER = {
    "ttft_p50_ms": False,
    "ttft_p90_ms": False,
    "tpot_p50_ms": False,
    "tpot_p90_ms": False,
    "output_tokens_per_s": True,
}
CODES_BY_VERDICT = {
    Verdict.PASS: ReasonCode.OK,
    Verdict.FAIL: ReasonCode.MARGIN_EXCEEDED,
    Verdict.INCONCLUSIVE: ReasonCode.TIMING_UNDECIDED,
}
MAX_MEAN_LAG_S = 0.005
# Without margins, these medians and this rate still may not be worse by this factor in every pair.
MAX_SLOWDOWN = 2
MIN_SLOW_PAIR_COUNT = 2
SLOWDOWN_METRICS = ("ttft_p50_ms", "tpot_p50_ms", "output_tokens_per_s")
TTFT_RESOLUTION_MS = 10  # a shorter time to the first token is scheduling noise


def _list_paired_values(runs: list[RunRow], metric: str) -> list[tuple[float, float]]:
    """The baseline's and the candidate's value, for each pair in which both are positive."""
    values = {(run.pair, run.arm): run.metrics.get(metric, 0) for run in runs}
    pairs = dict.fromkeys(run.pair for run in runs)
    paired_values = [(values.get((pair, "baseline"), 0), values.get((pair, "candidate"), 0)) for pair in pairs]
    return [(baseline, candidate) for baseline, candidate in paired_values if baseline > 0 and candidate > 0]


def _compute_slowdown(metric: str, baseline: float, candidate: float) -> float:
    if HIGHER_IS_BETTER[metric]:
        return baseline / candidate
    if metric == "ttft_p50_ms":
        return candidate / max(baseline, TTFT_RESOLUTION_MS)
    return candidate / baseline


def _evaluate_slowdown(scope: str, runs: list[RunRow], recorder: Recorder) -> None:
    for metric in SLOWDOWN_METRICS:
        slowdowns = [_compute_slowdown(metric, *values) for values in _list_paired_values(runs, metric)]
        if len(slowdowns) >= MIN_SLOW_PAIR_COUNT and min(slowdowns) > MAX_SLOWDOWN:
            detail = (
                f"the candidate is at least {min(slowdowns):.1f} times as slow in each of {len(slowdowns)} pairs; "
                "set timing.margins to judge its speed"
            )
            path = recorder.gate.results.verdict
            recorder.record(f"{scope} {metric}", Verdict.INCONCLUSIVE, ReasonCode.SLOWDOWN, detail, path)


class TimingCheck(Check):
    name = CheckName.TIMING

    def evaluate_gate(self, recorder: Recorder) -> None:
        margins: dict[str, float] = {str(metric): margin for metric, margin in self.config.timing.margins.items()}
        if not margins:
            recorder.record_not_checked("Timings are shown, and were not judged against margins.")
            if self.config.pairs < MIN_SLOW_PAIR_COUNT:  # only the profiles together can have enough pairs
                _evaluate_slowdown("all profiles", recorder.judgement.runs, recorder)
        for profile in self.config.profiles:
            runs = [run for run in recorder.judgement.runs if run.profile == profile]
            if not margins:
                _evaluate_slowdown(profile, runs, recorder)
            for metric in HIGHER_IS_BETTER:
                comparison = self._compare(profile, runs, metric, margins.get(metric))
                if comparison:
                    recorder.judgement.timings.append(comparison)
                if metric in margins:
                    verdict, code, detail = self._judge(comparison, runs)
                    recorder.record(f"{profile} {metric}", verdict, code, detail, recorder.gate.results.verdict)

    def _compare(self, profile: str, runs: list[RunRow], metric: str, margin: float | None) -> Comparison | None:
        ratios = [candidate / baseline for baseline, candidate in _list_paired_values(runs, metric)]
        if not ratios:
            return None
        from m3gate.checks.statistics import compare_ratios, count_looks  # scipy stays out of the jobs that serve

        test_count = len(self.config.timing.margins) * len(self.config.profiles)
        look_count = count_looks(self.config.pairs, self.config.max_pair_count)
        comparison = compare_ratios(metric, ratios, HIGHER_IS_BETTER[metric], margin, test_count, look_count)
        comparison.profile = profile
        return comparison

    def _judge(self, comparison: Comparison | None, runs: list[RunRow]) -> tuple[Verdict, ReasonCode, str]:
        """Sets `comparison.verdict` to INCONCLUSIVE if the measurement is invalid."""
        if comparison is None:
            return Verdict.INCONCLUSIVE, ReasonCode.TIMING_UNDECIDED, "no pair measured it"
        from m3gate.checks.statistics import describe_comparison

        if comparison.pairs < self.config.pairs:  # an unplanned interim analysis would raise the error rate
            comparison.verdict = Verdict.INCONCLUSIVE
            detail = f"only {comparison.pairs} of {self.config.pairs} pairs measured it"
            return Verdict.INCONCLUSIVE, ReasonCode.TIMING_UNDECIDED, detail
        lag_s = max(run.mean_lag_s for run in runs)
        if lag_s > MAX_MEAN_LAG_S:
            comparison.verdict = Verdict.INCONCLUSIVE
            detail = f"the client's event loop lagged by {lag_s * 1000:.0f} ms, so it limited the load"
            return Verdict.INCONCLUSIVE, ReasonCode.CLIENT_LAG, detail
        verdict = Verdict(comparison.verdict or Verdict.INCONCLUSIVE)
        return verdict, CODES_BY_VERDICT[verdict], describe_comparison(comparison)
