"""What each stage's job does. Each function imports its own dependencies, since most jobs need few of them."""

import os

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import VERDICT, Artifact, StageName
from m3gate.system.locks import acquire_lock

COMPACT_JSON = -1  # the indent of large records
PAIRS_PER_SEED = 1000
WAVE_SIZE_VARIABLE = "M3GATE_WAVE_SIZE"  # how many pairs the executor can run at once


def prepare_engine(gate: GateContext, target: Artifact) -> None:
    from m3gate.builders import engine

    gate.save_artifact(target, engine.prepare_engine(gate.config, target.arm))


def build_kernels(gate: GateContext, target: Artifact) -> None:
    from m3gate.builders import kernels
    from m3gate.builders.engine import EngineRecord

    engine = gate.load_fresh_artifact(Artifact(StageName.ENGINE, target.arm), EngineRecord)
    arm = gate.config.get_arm(target.arm)
    log_path = gate.results.get_log_path(target.job_name)
    gate.save_artifact(
        target,
        kernels.build_kernels(arm, engine, gate.results.get_site_directory(target.arm), log_path, gate.config.folder),
    )


def run_contracts(gate: GateContext, target: Artifact) -> None:
    from m3gate.pipeline.contracts import create_contract_report

    gate.save_artifact(target, create_contract_report(gate, target))


def prepare_model(gate: GateContext, target: Artifact) -> None:
    from m3gate.builders import model
    from m3gate.serving.launch import get_arm_python

    python = get_arm_python(gate, "baseline")
    log_path = gate.results.get_log_path(target.job_name)
    gate.save_artifact(target, model.prepare_model(gate.config.model, python, gate.results.get_path(target), log_path))


def create_plan(gate: GateContext, target: Artifact) -> None:
    from m3gate.builders.environments import ensure_environment
    from m3gate.config.schema import Driver
    from m3gate.serving.launch import get_tokenizer_location
    from m3gate.traffic import export, planner
    from m3gate.traffic.tokenizer import load_tokenizer

    pair = target.require_pair()
    profile = gate.config.get_profile(pair.profile)
    tokenizer_location = get_tokenizer_location(gate)
    seed = gate.config.seed * PAIRS_PER_SEED + pair.index
    plan = planner.build_plan(profile, load_tokenizer(tokenizer_location), seed)
    if profile.driver == Driver.AGENTX:
        ensure_environment("agentx")  # here, since the pair's node may have no network
        export.write_harness_input(profile, plan, tokenizer_location, gate.results.get_harness_input(pair))
    gate.save_artifact(target, plan, COMPACT_JSON)


def run_pair(gate: GateContext, target: Artifact) -> None:
    """Keeps a finished pair, even if Snakemake has lost its own record of it."""
    from m3gate.builders.kernels import Manifest
    from m3gate.checks.pair_record import PairRecord
    from m3gate.pipeline.archive import archive_pair, save_pair_settings
    from m3gate.serving.pair import PairRunner

    pair = target.require_pair()
    directory = gate.results.get_pair_directory(pair)
    for arm, _ in gate.config.arms:
        gate.load_fresh_artifact(Artifact(StageName.BUILD, arm), Manifest)
    # A Slurm job can outlive the run that submitted it.
    with acquire_lock(gate.results.get_lock_path(str(pair)), str(directory)):
        if not gate.try_load(target, PairRecord):
            archive_pair(gate.results, pair)
            save_pair_settings(gate.results, pair)
            gate.save_artifact(target, PairRunner(gate, pair).run(), COMPACT_JSON)
        gate.results.get_output_path(target).touch()


def scan_run(gate: GateContext, target: Artifact) -> None:
    from m3gate.scanning.run_directory import scan_run_directory

    directory = gate.results.get_run_directory(target.require_pair(), target.arm)
    gate.save_artifact(target, scan_run_directory(directory, gate.config.log_rules))


def evaluate_pair(gate: GateContext, target: Artifact) -> None:
    from m3gate.checks import evaluation

    gate.save_artifact(target, evaluation.evaluate_pair(gate, target.require_pair()), COMPACT_JSON)


def schedule_wave(gate: GateContext, target: Artifact) -> None:
    from m3gate.pipeline.scheduling import plan_next_wave

    gate.save_artifact(target, plan_next_wave(gate, int(os.environ[WAVE_SIZE_VARIABLE])))


def judge_gate(gate: GateContext, target: Artifact = VERDICT, is_interim: bool = False) -> None:
    """An interim verdict follows a failed job, and also evaluates the pairs that were interrupted."""
    from m3gate.checks import aggregation
    from m3gate.checks.attempts import record_timing_failures

    evaluations = aggregation.load_evaluations(gate)
    if is_interim:
        from m3gate.checks import evaluation

        for pair in gate.config.list_pairs():
            if pair not in evaluations and gate.results.get_pair_directory(pair).exists():
                evaluations[pair] = evaluation.evaluate_pair(gate, pair)
    judgement = aggregation.judge_gate(gate, evaluations)
    judgement.is_interim = is_interim
    record_timing_failures(gate.results, judgement, gate.identity)
    store.save(gate.results.get_path(target), judgement)


def write_reports(gate: GateContext, target: Artifact) -> None:
    from m3gate.artifacts.file_records import FileIndex, record_files
    from m3gate.checks.judgement import Judgement
    from m3gate.reports import render

    render.write_reports(gate.load_fresh_artifact(VERDICT, Judgement), gate.results)
    files = record_files(gate.results.root, [gate.results.verdict, *gate.results.reports])
    gate.save_artifact(target, FileIndex(files))
