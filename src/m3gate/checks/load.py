"""Requires that each server was under load, and lists the load's deviations from the AgentX protocol."""

from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.pair_evidence import PairEvidence
from m3gate.checks.recorder import Recorder
from m3gate.config.schema import Driver
from m3gate.system.outcome import Verdict


class LoadCheck(Check):
    name = CheckName.LOAD

    def evaluate_pair(self, pair: PairEvidence, recorder: Recorder) -> None:
        if pair.has_load and pair.is_intact and self.config.profiles[pair.id.profile].driver == Driver.AGENTX:
            self._require_finished_requests(pair, recorder)
        for run in pair.runs.values():
            if run.summary.ended_idle:
                detail = "the server produced no first token and finished no response near the end of the load"
                recorder.record(
                    run.subject, Verdict.INCONCLUSIVE, ReasonCode.SERVER_IDLE, detail, run.directory.summary
                )
            if deviations := run.summary.protocol_deviations:
                recorder.record_not_checked(f"{pair.id.profile} is no valid AgentX run: {'; '.join(deviations)}.")

    def _require_finished_requests(self, pair: PairEvidence, recorder: Recorder) -> None:
        """With the built-in replayer, `MatchingCheck` requires more than this."""
        from m3gate.checks.latency import select_measured

        baseline_count = len(select_measured(pair.runs["baseline"].requests))
        candidate_count = len(select_measured(pair.runs["candidate"].requests))
        detail = f"the arms finished {baseline_count} and {candidate_count} requests"
        if baseline_count and candidate_count:
            recorder.record(str(pair.id), Verdict.PASS, ReasonCode.OK, detail, pair.path)
        else:
            recorder.record(str(pair.id), Verdict.INCONCLUSIVE, ReasonCode.SERVER_IDLE, detail, pair.path)
