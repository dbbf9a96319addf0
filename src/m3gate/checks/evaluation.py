"""Evaluates one pair with every check. The `evaluate` stage stores the result."""

from pathlib import Path

from m3gate.artifacts.context import GateContext
from m3gate.artifacts.file_records import record_files
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ARMS
from m3gate.checks.base import Check
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.judgement import Judgement, PairEvaluation
from m3gate.checks.pair_evidence import PairEvidence, RunEvidence
from m3gate.checks.pair_record import PairRecord
from m3gate.checks.recorder import Recorder
from m3gate.checks.registry import create_checks
from m3gate.checks.run_rows import build_run_row
from m3gate.checks.serving import ServingCheck
from m3gate.client.records import RunSummary
from m3gate.config.pairs import PairId
from m3gate.scanning.run_directory import list_altered_files
from m3gate.system.credentials import redact
from m3gate.system.outcome import Verdict


def _load_run(pair: PairId, arm: str, recorder: Recorder) -> RunEvidence | None:
    directory = recorder.gate.results.get_run_directory(pair, arm)
    subject = f"{pair} {arm}"
    summary = recorder.require_artifact(subject, Artifact(StageName.PAIR, pair=pair), RunSummary, directory.summary)
    if not summary:
        return None
    altered_paths = list_altered_files(directory, summary)
    for path in altered_paths:
        recorder.record(
            subject, Verdict.INCONCLUSIVE, ReasonCode.EVIDENCE_INVALID, f"{path.name} is lost or changed", path
        )
    return RunEvidence(pair, arm, directory, summary, is_intact=not altered_paths)


def _run_check(check: Check, pair: PairEvidence, recorder: Recorder) -> None:
    """A check that cannot run gives INCONCLUSIVE."""
    subject = str(pair.id)
    for arm in ARMS:
        if capabilities := check.find_missing_capabilities(arm):
            detail = f"the {arm}'s engine lacks {', '.join(sorted(capabilities))}"
            recorder.record(subject, Verdict.INCONCLUSIVE, ReasonCode.CAPABILITY_MISSING, detail, pair.path)
            return
        if not check.has_evidence(pair.record, arm):
            detail = f"nothing was collected from the {arm}"
            recorder.record(subject, Verdict.INCONCLUSIVE, ReasonCode.EVIDENCE_MISSING, detail, pair.path)
            return
    try:
        check.evaluate_pair(pair, recorder)
    except Exception as error:  # it must not discard the results of the other checks
        recorder.record(subject, Verdict.INCONCLUSIVE, ReasonCode.CHECK_CRASHED, redact(repr(error)), pair.path)


def _evaluate_finished_pair(gate: GateContext, pair: PairId, record: PairRecord, judgement: Judgement) -> None:
    serving_recorder = Recorder(gate, judgement, CheckName.SERVING)
    runs = {arm: run for arm in ARMS if (run := _load_run(pair, arm, serving_recorder))}
    evidence = PairEvidence(pair, gate.results.get_path(Artifact(StageName.PAIR, pair=pair)), record, runs)
    for check in create_checks(gate.config):
        _run_check(check, evidence, Recorder(gate, judgement, check.name))
    for server in record.retried_starts:
        serving_recorder.record_not_checked(
            f"{pair}: the {server}'s first start timed out, and {server}-timeout.log was not judged."
        )
    judgement.runs = [build_run_row(gate, evidence, run, judgement.findings) for run in runs.values() if run.is_intact]


def _evaluate_interrupted_pair(gate: GateContext, pair: PairId, judgement: Judgement) -> None:
    directory = gate.results.get_run_directory(pair, "candidate")
    if summary := gate.try_load(Artifact(StageName.PAIR, pair=pair), RunSummary, directory.summary):
        run = RunEvidence(pair, "candidate", directory, summary, is_intact=False)
        ServingCheck(gate.config).evaluate_interrupted_run(run, Recorder(gate, judgement, CheckName.SERVING))


def _list_evidence_files(gate: GateContext, pair: PairId) -> list[Path]:
    paths = [gate.results.get_path(Artifact(StageName.PAIR, pair=pair))]
    for arm in ARMS:
        paths += gate.results.get_run_directory(pair, arm).list_files()
    return paths


def evaluate_pair(gate: GateContext, pair: PairId) -> PairEvaluation:
    judgement = Judgement(gate.config.name)
    files = record_files(gate.results.get_pair_directory(pair), _list_evidence_files(gate, pair))
    recorder = Recorder(gate, judgement, CheckName.PAIR)
    if record := recorder.require_artifact(str(pair), Artifact(StageName.PAIR, pair=pair), PairRecord):
        _evaluate_finished_pair(gate, pair, record, judgement)
    else:
        _evaluate_interrupted_pair(gate, pair, judgement)
    judgement.conclude()
    return PairEvaluation(judgement, files)
