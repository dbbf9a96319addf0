"""Checks the tokens themselves: each arm decodes a probe, and the baseline scores both arms' tokens."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from m3gate.artifacts.layout import ARMS
from m3gate.checks.base import Check, ServerHandle
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.judgement import combine_verdicts
from m3gate.checks.pair_evidence import PairEvidence
from m3gate.checks.pair_record import PairRecord, Sample
from m3gate.checks.probe.batches import Batch, Outcome, Sequence, select_batch, were_decoded_together
from m3gate.checks.recorder import Recorder
from m3gate.config.schema import Config
from m3gate.engines.base import Capability
from m3gate.system.outcome import Verdict

if TYPE_CHECKING:
    from m3gate.client.endpoint import Endpoint
    from m3gate.system.progress import Progress


class CrossScoringCheck(Check):
    """It detects what each server supports, so it requires no capability of the engine."""

    name = CheckName.CROSS_SCORING

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._sequences: dict[str, list[Sequence]] = {}
        self._is_scorable = True

    def is_enabled(self) -> bool:
        return self.config.probe.enabled

    def _record_refusal(self, server: ServerHandle, cause: str) -> None:
        self._is_scorable = False
        server.record.unscorable_arms.append(server.arm)
        server.record.scoring_error = server.record.scoring_error or f"the {server.arm}'s server {cause}"

    async def collect(self, server: ServerHandle) -> None:
        from m3gate.checks.probe.capabilities import detect_capabilities
        from m3gate.checks.probe.generate import generate_sequences

        server.progress.log("probing")
        requires_logprobs = Capability.LOGPROBS in self.config.get_arm(server.arm).engine.capabilities
        timeout_s = self.config.probe.stall_timeout_s
        capabilities = await detect_capabilities(server.client, server.plan, timeout_s, requires_logprobs)
        if capabilities.token_refusal:
            self._record_refusal(server, f"returns no token ids: {capabilities.token_refusal}")
        elif server.arm == "baseline" and capabilities.scoring_refusal:
            self._record_refusal(server, f"cannot score tokens: {capabilities.scoring_refusal}")
        if capabilities.token_options is not None:
            sequences = await generate_sequences(server, self.config, capabilities.token_options)
            self._sequences[server.arm] = sequences
            server.record.samples[server.arm] = [sample for sequence in sequences for sample in sequence.samples]

    def needs_baseline_server(self) -> bool:
        return self._is_scorable and "candidate" in self._sequences

    async def collect_from_baseline(self, endpoint: "Endpoint", record: PairRecord, progress: "Progress") -> None:
        from m3gate.checks.probe.score import score_sequences

        sequences = [sequence for arm in ARMS for sequence in self._sequences.get(arm, [])]
        if cause := await score_sequences(endpoint, sequences, self.config.probe.stall_timeout_s, progress):
            record.scoring_error = f"the baseline failed to score them: {cause}"

    def has_evidence(self, record: PairRecord, arm: str) -> bool:
        return True  # `evaluate_pair` names the samples that are missing

    def _find_coverage_gaps(self, baseline: list[Sample], candidate: list[Sample]) -> Iterator[str]:
        request_count = self.config.probe.requests
        for batch in Batch:
            scored_count = min(len(select_batch(samples, batch)) for samples in (baseline, candidate))
            if scored_count < request_count:
                yield f"only {scored_count} of {request_count} {batch} requests were scored"
            elif not were_decoded_together(select_batch(candidate, batch)):
                yield f"the {batch} requests were not decoded together"
        for arm, samples in zip(ARMS, (baseline, candidate), strict=True):
            if len({bool(sample.logprobs) for sample in samples}) > 1:
                yield f"the {arm} returned logprobs for only some requests"

    def _run_tests(self, pair: PairEvidence, recorder: Recorder) -> list[Outcome]:
        from m3gate.checks.probe.likelihood import compare_likelihoods, judge_likelihoods
        from m3gate.checks.probe.logprob_gap import compare_logprobs, judge_logprobs

        baseline = [sample for sample in pair.record.samples.get("baseline", []) if sample.baseline_logprobs]
        candidate = [sample for sample in pair.record.samples.get("candidate", []) if sample.baseline_logprobs]
        gaps = self._find_coverage_gaps(baseline, candidate)
        outcomes = [Outcome(Verdict.INCONCLUSIVE, ReasonCode.PROBE_INCOMPLETE, gap) for gap in gaps]

        if cross_scores := compare_logprobs(str(pair.id), baseline, candidate, self.config.probe):
            recorder.judgement.cross_scores += cross_scores
            outcomes.append(judge_logprobs(cross_scores, self.config.probe))
        elif not outcomes:
            recorder.record_not_checked("An arm returns no logprobs, so only the likelihood of its tokens was checked.")

        likelihoods = compare_likelihoods(str(pair.id), baseline, candidate)
        recorder.judgement.likelihoods += likelihoods
        outcomes.append(judge_likelihoods(likelihoods))
        if likelihoods and not any(sample.cached_tokens for sample in select_batch(candidate, Batch.CACHED)):
            recorder.record_not_checked(f"{pair.id}: the probe's follow-ups reused no prefix-cache block.")
        return outcomes

    def evaluate_pair(self, pair: PairEvidence, recorder: Recorder) -> None:
        record = pair.record
        if record.unscorable_arms:
            cause = record.scoring_error or f"the {record.unscorable_arms[0]}'s server does not support cross-scoring"
            detail = f"the tokens could not be checked: {cause}. Only probe.enabled: false passes without that check"
            recorder.record(str(pair.id), Verdict.INCONCLUSIVE, ReasonCode.SCORING_UNSUPPORTED, detail, pair.path)
            return
        outcomes = self._run_tests(pair, recorder)
        verdict = combine_verdicts([outcome.verdict for outcome in outcomes])
        deciding_outcomes = [outcome for outcome in outcomes if outcome.verdict == verdict]
        details = [outcome.detail for outcome in deciding_outcomes]
        if verdict == Verdict.INCONCLUSIVE:
            details = [details[0], record.scoring_error] if record.scoring_error else details[:1]
        recorder.record(str(pair.id), verdict, deciding_outcomes[0].code, "; ".join(details), pair.path)
