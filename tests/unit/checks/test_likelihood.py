"""The error rates and the power of the token likelihood test."""

import numpy as np
import pytest

from m3gate.checks.pair_record import Sample
from m3gate.checks.probe.batches import Batch
from m3gate.checks.probe.likelihood import compare_likelihoods, judge_likelihoods
from m3gate.system.outcome import Verdict


def create_samples(mean_logprobs):
    """`mean_logprobs` has a row for each batch and a column for each request."""
    return [
        Sample(batch, request, 1, 0, (0, 1), [], [], [mean])
        for batch, row in zip(Batch, mean_logprobs, strict=True)
        for request, mean in enumerate(row)
    ]


def judge_means(baseline, candidate):
    return judge_likelihoods(compare_likelihoods("pair", create_samples(baseline), create_samples(candidate))).verdict


@pytest.mark.parametrize("request_count", [4, 8, 12])
def test_independent_samples_of_one_skewed_distribution_do_not_fail(request_count):
    rng = np.random.default_rng(request_count)
    arms = -rng.lognormal(0, 0.5, (500, 2, len(Batch), request_count))
    verdicts = [judge_means(*pair) for pair in arms]
    assert Verdict.FAIL not in verdicts
    assert verdicts.count(Verdict.INCONCLUSIVE) <= 5


@pytest.mark.parametrize(
    ("requests", "shift", "verdict"),
    [
        (np.s_[:], -0.6, Verdict.FAIL),
        (np.s_[:], 0.6, Verdict.FAIL),  # too likely, as from a greedy sampler
        (np.s_[1], -2, Verdict.FAIL),
        (np.s_[1, 0], -12, Verdict.INCONCLUSIVE),
    ],
)
def test_a_shift_in_likelihood_does_not_pass(requests, shift, verdict):
    baseline, candidate = np.random.default_rng(0).normal(-2.2, 0.2, (2, len(Batch), 8))
    candidate[requests] += shift
    assert judge_means(baseline, candidate) == verdict
