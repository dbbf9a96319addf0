"""Requires that both arms received the same request bytes, and tokenized them alike."""

from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.pair_evidence import PairEvidence
from m3gate.checks.recorder import Recorder
from m3gate.config.schema import Driver
from m3gate.system.outcome import Verdict


class MatchingCheck(Check):
    name = CheckName.MATCHING

    def evaluate_pair(self, pair: PairEvidence, recorder: Recorder) -> None:
        if not pair.is_intact:
            return
        self._compare_prompt_tokens(pair, recorder)
        if not pair.has_load:
            return
        if self.config.profiles[pair.id.profile].driver == Driver.AGENTX:
            recorder.record_not_checked(
                f"In {pair.id.profile}, the official harness sent each arm other bytes, so no request was matched."
            )
        else:
            self._compare_request_bytes(pair, recorder)

    def _compare_request_bytes(self, pair: PairEvidence, recorder: Recorder) -> None:
        from m3gate.checks.latency import select_measured

        baseline = select_measured(pair.runs["baseline"].requests)
        candidate = select_measured(pair.runs["candidate"].requests)
        matched_ids = baseline.index.intersection(candidate.index)
        differing_count = int((baseline.body_sha256[matched_ids] != candidate.body_sha256[matched_ids]).sum())
        subject = str(pair.id)
        if differing_count:
            detail = f"{differing_count} of {len(matched_ids)} requests differed between the arms"
            recorder.record(subject, Verdict.INCONCLUSIVE, ReasonCode.REQUESTS_DIFFER, detail, pair.path)
        elif matched_ids.empty:
            detail = "no measured request was finished by both arms"
            recorder.record(subject, Verdict.INCONCLUSIVE, ReasonCode.NO_MATCHED_REQUEST, detail, pair.path)
        else:
            detail = f"both arms finished {len(matched_ids)} requests with the same bytes"
            recorder.record(subject, Verdict.PASS, ReasonCode.OK, detail, pair.path)

    def _compare_prompt_tokens(self, pair: PairEvidence, recorder: Recorder) -> None:
        """Warm-up and probe requests count too. The scan reports a missing count."""
        candidate = pair.runs["candidate"]
        matched = pair.runs["baseline"].requests.merge(
            candidate.requests, on=["phase", "id", "body_sha256"], suffixes=("_baseline", "_candidate")
        )
        matched = matched[matched.succeeded_baseline & matched.succeeded_candidate & (matched.body_sha256 != "")]
        counted = matched.dropna(subset=["prompt_tokens_baseline", "prompt_tokens_candidate"])
        differing = counted[counted.prompt_tokens_baseline != counted.prompt_tokens_candidate]
        if differing.empty:
            return
        first = differing.iloc[0]
        detail = (
            f"prompt_tokens differs on {len(differing)} of {len(matched)} identical requests; for {first.id} the "
            f"baseline counted {first.prompt_tokens_baseline:.0f} and the candidate {first.prompt_tokens_candidate:.0f}"
        )
        recorder.record(
            str(pair.id), Verdict.FAIL, ReasonCode.PROMPT_TOKENS_DIFFER, detail, candidate.directory.requests
        )
