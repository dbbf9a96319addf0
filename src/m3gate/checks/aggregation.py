"""Combines the checks of each arm, the stored evaluation of each pair and the earlier attempts into a verdict."""

import datetime

from m3gate import __version__
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.file_records import list_changed_files
from m3gate.artifacts.ids import VERDICT, Artifact, StageName
from m3gate.artifacts.layout import ARMS
from m3gate.checks.attempts import judge_earlier_attempts
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.judgement import PROBE_DISABLED, Judgement, PairEvaluation
from m3gate.checks.recorder import Recorder
from m3gate.checks.registry import create_checks
from m3gate.config.pairs import PairId
from m3gate.config.schema import Config
from m3gate.engines.base import Capability
from m3gate.system import digests
from m3gate.system.outcome import Verdict

MAX_ERROR_LENGTH = 1000


def _list_limitations(config: Config) -> list[str]:
    limitations = []
    if config.model.is_tiny:
        limitations.append("The model has tiny, random weights: this says nothing of answer quality.")
    if config.engine.device == "cpu" and config.arms.candidate.impl:
        limitations.append("The engine ran on a CPU, so no GPU kernel and no CUDA graph ran.")
    if any(Capability.SERVER_LOG not in arm.engine.capabilities for _, arm in config.arms):
        limitations.append("An arm's server was already running, so it was not fresh and its log was not read.")
    if not config.probe.enabled:
        limitations.append(f"Wrong but finite output would pass: {PROBE_DISABLED}.")
    return limitations


def _record_job_errors(gate: GateContext, judgement: Judgement) -> None:
    recorder = Recorder(gate, judgement, CheckName.JOB)
    for path in sorted(gate.results.errors.glob("*.txt")):
        detail = " ".join(path.read_text().split())[:MAX_ERROR_LENGTH]
        recorder.record(path.stem, Verdict.INCONCLUSIVE, ReasonCode.JOB_FAILED, detail, path)


def find_stop_reason(config: Config, judgement: Judgement) -> str | None:
    """Why fail-fast starts no more pairs."""
    if not config.fail_fast:
        return None
    if any(result.verdict == Verdict.FAIL for result in judgement.checks):
        return "the candidate had already failed"
    if any(result.code == ReasonCode.SCORING_UNSUPPORTED for result in judgement.checks):
        return "the preflight could not check the tokens"
    return None


def aggregate(gate: GateContext, evaluations: dict[PairId, PairEvaluation]) -> Judgement:
    """Omits the pairs without an evaluation, so this alone is no verdict."""
    judgement = Judgement(gate.config.name, key=gate.get_key(VERDICT), not_checked=_list_limitations(gate.config))
    checks = create_checks(gate.config)
    _record_job_errors(gate, judgement)
    for arm in ARMS:
        for check in checks:
            check.evaluate_arm(arm, Recorder(gate, judgement, check.name))
    judgement.pairs = list(evaluations)
    for evaluation in evaluations.values():
        judgement.merge(evaluation.judgement)
    for check in checks:
        check.evaluate_gate(Recorder(gate, judgement, check.name))
    judgement.checks = judge_earlier_attempts(Recorder(gate, judgement, CheckName.PAIR)) + judgement.checks
    return judgement


def load_evaluations(gate: GateContext) -> dict[PairId, PairEvaluation]:
    """The stored evaluations that are fresh."""
    evaluations = {}
    for pair in gate.config.list_pairs():
        if evaluation := gate.try_load(Artifact(StageName.EVALUATE, pair=pair), PairEvaluation):
            evaluations[pair] = evaluation
    return evaluations


def _require_all_pairs(evaluations: dict[PairId, PairEvaluation], recorder: Recorder) -> None:
    gate = recorder.gate
    stop_reason = find_stop_reason(gate.config, recorder.judgement) or "the run ended before it"
    for pair in gate.config.list_pairs():
        directory = gate.results.get_pair_directory(pair)
        if pair in evaluations:
            for path in list_changed_files(directory, evaluations[pair].files):
                detail = f"{path.name} is lost or changed"
                recorder.record(str(pair), Verdict.INCONCLUSIVE, ReasonCode.EVIDENCE_INVALID, detail, path)
        elif directory.exists():
            detail = "it has no evaluation under the present settings"
            recorder.record(str(pair), Verdict.INCONCLUSIVE, ReasonCode.EVIDENCE_MISSING, detail, directory)
        elif pair.index < gate.config.pairs:  # the timing check shows whether sequential mode needed more
            detail = f"not started: {stop_reason}"
            recorder.record(str(pair), Verdict.INCONCLUSIVE, ReasonCode.NOT_STARTED, detail, gate.results.settings)


def judge_gate(gate: GateContext, evaluations: dict[PairId, PairEvaluation]) -> Judgement:
    judgement = aggregate(gate, evaluations)
    _require_all_pairs(evaluations, Recorder(gate, judgement, CheckName.PAIR))
    plan_paths = [gate.results.get_path(Artifact(StageName.PLAN, pair=pair)) for pair in gate.config.list_load_pairs()]
    judgement.provenance |= {
        "plans": {path.stem: digests.digest_file(path) for path in plan_paths if path.exists()},
        "m3gate": __version__,
        "judged_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "config": gate.config.model_dump(mode="json"),
    }
    judgement.conclude()
    return judgement
