"""A non-inferiority test on paired log-ratios, with Student's t distribution."""

import bisect
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from m3gate.checks.judgement import Comparison
from m3gate.system.outcome import Verdict

ALPHA = 0.05
MIN_PAIRS = 3  # two close values would give a narrow interval by chance
MAX_PAIRS_ESTIMATE = 1000
MAX_LOG_HALF_WIDTH = 100  # keeps the reported bounds finite


def _compute_half_width(std: float, pair_count: int, alpha: float) -> float:
    return float(stdtrit(pair_count - 1, 1 - alpha)) * std / math.sqrt(pair_count)


def count_looks(min_pair_count: int, max_pair_count: int) -> int:
    """Returns the number of analyses in sequential mode: one for each pair count that can give a verdict."""
    return max(max_pair_count - max(min_pair_count, MIN_PAIRS) + 1, 1)


def compare_ratios(
    metric: str,
    ratios: Sequence[float],
    higher_is_better: bool,
    margin: float | None,
    metric_count: int = 1,
    look_count: int = 1,
) -> Comparison:
    """Tests the candidate-to-baseline `ratios`, one for each pair, against `margin`.

    PASS means significantly better than the margin, and FAIL significantly worse. Without a margin there is no verdict.
    A gate passes only if every metric passes, so PASS needs no correction for `metric_count`. Any one metric can fail
    the gate, so FAIL has a Bonferroni correction. Both have one for the `look_count` analyses of sequential mode.
    """
    log_ratios = np.log(ratios)
    pair_count = len(ratios)
    mean = float(log_ratios.mean())
    std = float(log_ratios.std(ddof=1)) if pair_count > 1 else math.nan
    alpha = ALPHA / look_count
    comparison = Comparison(
        metric, higher_is_better, pair_count, ratio=math.exp(mean), low=None, high=None, margin=margin, verdict=None
    )
    if pair_count > 1:
        half_width = min(_compute_half_width(std, pair_count, alpha), MAX_LOG_HALF_WIDTH)
        comparison.low = math.exp(mean - half_width)
        comparison.high = math.exp(mean + half_width)
    if margin is None:
        return comparison

    # Positive if the mean is on the acceptable side of the margin.
    distance_to_margin = mean - math.log1p(-margin) if higher_is_better else math.log1p(margin) - mean
    test_alpha = alpha if distance_to_margin >= 0 else alpha / metric_count

    def is_significant(count: int) -> bool:
        return count >= MIN_PAIRS and _compute_half_width(std, count, test_alpha) < abs(distance_to_margin)

    if is_significant(pair_count):
        comparison.verdict = Verdict.PASS if distance_to_margin > 0 else Verdict.FAIL
        return comparison
    comparison.verdict = Verdict.INCONCLUSIVE
    larger_counts = range(pair_count + 1, MAX_PAIRS_ESTIMATE)
    if larger_counts and is_significant(larger_counts[-1]):
        comparison.pairs_needed = larger_counts[bisect.bisect_left(larger_counts, True, key=is_significant)]
    return comparison


def describe_comparison(comparison: Comparison) -> str:
    text = f"ratio {comparison.ratio:.3f}"
    if comparison.low:
        text += f" ({comparison.low:.3f} to {comparison.high:.3f})"
    text += f" over {comparison.pairs} pairs"
    if comparison.margin is not None:
        text += f", margin {comparison.margin:.1%}"
    if comparison.verdict != Verdict.INCONCLUSIVE:
        return text
    if comparison.pairs_needed:
        return f"{text}; about {comparison.pairs_needed} pairs in total are needed"
    return f"{text}; more pairs are needed"
