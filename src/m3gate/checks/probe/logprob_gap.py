"""Compares the logprobs that an arm reported with the baseline's, relative to the baseline's own noise."""

import numpy as np
from numpy.typing import NDArray

from m3gate.checks.codes import ReasonCode
from m3gate.checks.judgement import CrossScore, Divergence, TokenPhase
from m3gate.checks.pair_record import Sample
from m3gate.checks.probe.batches import Batch, Outcome, select_batch
from m3gate.config.schema import Probe
from m3gate.system.outcome import Verdict

MAX_TOKEN_GAP = 0.5  # healthy bf16 servers occasionally differ by 3 on one token, which must not dominate the mean
NOISE_FACTOR = 2.0
THRESHOLD_OFFSET = 0.004  # in float32 the baseline's noise is about 1e-6, and any reordering of sums would double it
DIVERGENCE_FACTOR = 3


def _compute_gaps(sample: Sample) -> NDArray[np.float64]:
    return np.abs(np.subtract(sample.logprobs, sample.baseline_logprobs or []))


def _compute_mean_gap(samples: list[Sample]) -> float:
    gaps = np.concatenate([_compute_gaps(sample) for sample in samples])
    return float(gaps.clip(max=MAX_TOKEN_GAP).mean())


def _find_first_divergence(sample: Sample, threshold: float) -> Divergence:
    gaps = _compute_gaps(sample)
    token_index = int(np.argmax(gaps >= min(DIVERGENCE_FACTOR * threshold, gaps.max())))
    phase = TokenPhase.DECODE if token_index else TokenPhase.PREFILL
    position = sample.prompt_tokens + token_index
    return Divergence(sample.request, sample.prompt_tokens, position, phase, float(gaps[token_index]))


def compare_logprobs(pair: str, baseline: list[Sample], candidate: list[Sample], probe: Probe) -> list[CrossScore]:
    """Returns a score for each batch in which both arms have logprobs for every request."""
    baseline = [sample for sample in baseline if sample.logprobs]
    candidate = [sample for sample in candidate if sample.logprobs]
    scores = []
    for batch in Batch:
        baseline_samples = select_batch(baseline, batch)
        candidate_samples = select_batch(candidate, batch)
        if min(len(baseline_samples), len(candidate_samples)) < probe.requests:
            continue
        baseline_gap = _compute_mean_gap(baseline_samples)
        candidate_gap = _compute_mean_gap(candidate_samples)
        threshold = NOISE_FACTOR * max(baseline_gap, _compute_mean_gap(baseline)) + THRESHOLD_OFFSET
        divergences = []
        if candidate_gap > threshold:
            divergent_samples = [sample for sample in candidate_samples if _compute_mean_gap([sample]) > threshold]
            divergences = [_find_first_divergence(sample, threshold) for sample in divergent_samples]
        token_count = probe.requests * probe.new_tokens
        scores.append(CrossScore(pair, batch, token_count, baseline_gap, candidate_gap, threshold, divergences))
    return scores


def judge_logprobs(scores: list[CrossScore], probe: Probe) -> Outcome:
    worst_score = max(scores, key=lambda score: score.candidate_gap / score.threshold)
    detail = (
        f"in the {worst_score.batch} batch the candidate's logprobs are {worst_score.candidate_gap:.2g} from the "
        f"baseline's; its own noise is {worst_score.baseline_gap:.2g}, and the threshold {worst_score.threshold:.2g}"
    )
    if worst_score.candidate_gap > worst_score.threshold:
        return Outcome(Verdict.FAIL, ReasonCode.LOGPROB_GAP, detail)
    for score in scores:
        if score.threshold > probe.max_threshold:
            detail = f"the baseline's noise in the {score.batch} batch, {score.baseline_gap:.3g}, could hide a fault"
            return Outcome(Verdict.INCONCLUSIVE, ReasonCode.PROBE_NOISY, detail)
    return Outcome(Verdict.PASS, ReasonCode.OK, detail)
