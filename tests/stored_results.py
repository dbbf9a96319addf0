"""Edits the `stored` fixture, a real passing run, and judges it again."""

import json

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.judgement import Judgement
from m3gate.client.records import RunSummary
from m3gate.config.pairs import PairId
from m3gate.load.run import finalize_run
from m3gate.pipeline.stages import STAGES


def run_stage(directory, stage, **fields):
    STAGES[stage].run(GateContext.open(directory), Artifact(stage, **fields))


def evaluate_pairs(directory):
    for pair in GateContext.open(directory).config.list_pairs():
        run_stage(directory, StageName.EVALUATE, pair=pair)


def judge_evaluations(directory):
    run_stage(directory, StageName.JUDGE)
    return store.load(ResultsDirectory(directory).verdict, Judgement)


def judge_again(directory):
    evaluate_pairs(directory)
    return judge_evaluations(directory)


def write_reports(directory):
    run_stage(directory, StageName.REPORT)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def rewrite_evidence(directory, arm, file_name, change, pair_index=0):
    """Seals and scans the changed file, as if the server had written it."""
    pair = PairId("agentx", pair_index)
    run = ResultsDirectory(directory).get_run_directory(pair, arm)
    path = run.root / file_name
    path.write_text(change(path.read_text()))
    finalize_run(run, store.load(run.summary, RunSummary))
    run_stage(directory, StageName.SCAN, arm=arm, pair=pair)
