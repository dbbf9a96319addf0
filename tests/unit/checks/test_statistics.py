import numpy as np
import pytest
from scipy import stats

from m3gate.checks.statistics import compare_ratios, count_looks


def test_interval_matches_students_t():
    ratios = [1.02, 0.99, 1.05, 1.01, 1.0]
    expected = np.exp(stats.ttest_1samp(np.log(ratios), 0).confidence_interval(0.9))
    result = compare_ratios("m", ratios, False, 0.05)
    assert (result.low, result.high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ratios", "higher_is_better", "verdict"),
    [
        ([1.0, 1.01, 0.99], False, "PASS"),
        ([1.2, 1.21, 1.19], False, "FAIL"),
        ([1.2, 1.21, 1.19], True, "PASS"),
        ([0.8, 0.81, 0.79], True, "FAIL"),
        ([0.8, 1.0, 1.2], True, "INCONCLUSIVE"),
        ([1.0, 1.0], True, "INCONCLUSIVE"),
        ([1.0], True, "INCONCLUSIVE"),
    ],
)
def test_verdict_depends_on_the_interval_and_the_direction(ratios, higher_is_better, verdict):
    assert compare_ratios("m", ratios, higher_is_better, 0.05).verdict == verdict


def simulate_ratios_at_margin(pair_count, trial_count):
    """Each run drifts from the one before, order alternates, and one run in ten is an outlier."""
    rng = np.random.default_rng(pair_count)
    runs = rng.normal(0, 0.02, (trial_count, pair_count, 2)) + 0.01 * np.arange(2 * pair_count).reshape(pair_count, 2)
    runs += (rng.random(runs.shape) < 0.1) * rng.exponential(0.2, runs.shape)
    return 1.05 * np.exp((runs[..., 1] - runs[..., 0]) * (-1) ** np.arange(pair_count))


@pytest.mark.parametrize(("min_pairs", "max_pairs"), [(3, 3), (5, 5), (12, 12), (3, 6), (5, 15)])
def test_error_rates_at_the_margin_are_at_most_alpha(min_pairs, max_pairs):
    def run_sequential_test(ratios):
        look_count = count_looks(min_pairs, max_pairs)
        for pair_count in range(min_pairs, max_pairs + 1):
            verdict = compare_ratios("m", ratios[:pair_count], False, 0.05, look_count=look_count).verdict
            if verdict != "INCONCLUSIVE":
                return verdict
        return None

    verdicts = list(map(run_sequential_test, simulate_ratios_at_margin(max_pairs, trial_count=4000)))
    rates = [verdicts.count(verdict) / len(verdicts) for verdict in ("PASS", "FAIL")]
    assert 0 < min(rates) <= max(rates) <= 0.05
