"""Compares how likely the baseline finds each arm's tokens.

A faulty sampler or draft verifier returns wrong tokens with their true logprobs, so the logprob gap cannot show it.
Both arms sample the same prompts at temperature 1, so for a correct candidate each request's difference in mean
log-likelihood is symmetric about zero.
"""

import math

import numpy as np
from scipy.special import stdtrit

from m3gate.checks.codes import ReasonCode
from m3gate.checks.judgement import LikelihoodScore
from m3gate.checks.pair_record import Sample
from m3gate.checks.probe.batches import Batch, Outcome
from m3gate.system.outcome import Verdict

ALL_BATCHES = "all"
ALPHA = 1e-4  # for each pair, with a Bonferroni correction over the batches and their union
MIN_THRESHOLD = 0.05  # nats for each token; arms that draw the same tokens differ only by rounding
OUTLIER_LIMIT_RANGE = (0.5, 2.0)  # nats for each token


def _get_critical_value(sample_count: int) -> float:
    test_count = len(Batch) + 1
    return float(stdtrit(sample_count - 1, 1 - ALPHA / test_count / 2))


def _compute_means(samples: list[Sample]) -> dict[tuple[str, int], float]:
    return {(sample.batch, sample.request): float(np.mean(sample.baseline_logprobs or [])) for sample in samples}


def compare_likelihoods(pair: str, baseline: list[Sample], candidate: list[Sample]) -> list[LikelihoodScore]:
    """A paired t-test over requests, for each batch and for all of them. The samples must have been scored."""
    baseline_means = _compute_means(baseline)
    candidate_means = _compute_means(candidate)
    matched = [request for request in baseline_means if request in candidate_means]
    scores = []
    for batch in (ALL_BATCHES, *Batch):
        requests = [request for request in matched if batch in (ALL_BATCHES, request[0])]
        if len(requests) < 2:
            continue
        baseline_values = np.array([baseline_means[request] for request in requests])
        candidate_values = np.array([candidate_means[request] for request in requests])
        standard_error = (candidate_values - baseline_values).std(ddof=1) / math.sqrt(len(requests))
        threshold = max(_get_critical_value(len(requests)) * float(standard_error), MIN_THRESHOLD)
        # A few very unlikely answers inflate that standard error, and would hide behind it. They cannot inflate this.
        baseline_error = float(np.std(list(baseline_means.values()), ddof=1)) * math.sqrt(2 / len(requests))
        outlier_limit = float(np.clip(_get_critical_value(len(baseline_means)) * baseline_error, *OUTLIER_LIMIT_RANGE))
        means = float(baseline_values.mean()), float(candidate_values.mean())
        scores.append(LikelihoodScore(pair, batch, len(requests), *means, threshold, outlier_limit))
    return scores


def _describe_score(score: LikelihoodScore) -> str:
    batch = "all batches" if score.batch == ALL_BATCHES else f"the {score.batch} batch"
    return (
        f"in {batch} the baseline gives the candidate's tokens a mean logprob of {score.candidate_mean:.3g}, "
        f"and its own tokens {score.baseline_mean:.3g}"
    )


def judge_likelihoods(scores: list[LikelihoodScore]) -> Outcome:
    """Tokens that are too likely fail as well, as when a sampler is greedy."""
    if not scores:
        return Outcome(Verdict.INCONCLUSIVE, ReasonCode.PROBE_INCOMPLETE, "too few requests were scored")
    for score in scores:
        if score.gap > score.threshold:
            detail = f"{_describe_score(score)}; chance explains a difference of {score.threshold:.2g}"
            return Outcome(Verdict.FAIL, ReasonCode.LIKELIHOOD_GAP, detail)
    for score in scores:
        if score.gap > score.outlier_limit:
            detail = f"{_describe_score(score)}, but the requests vary too much; raise probe.requests"
            return Outcome(Verdict.INCONCLUSIVE, ReasonCode.PROBE_NOISY, detail)
    return Outcome(Verdict.PASS, ReasonCode.OK, _describe_score(scores[0]))
