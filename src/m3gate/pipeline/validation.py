"""Finds stored artifacts that Snakemake would take for up to date, but that must be produced again.

It only reads what earlier jobs stored, and judges nothing. Each invalid artifact gets a new random token, which is a
parameter of its rule, so that the rule reruns.
"""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext, Settings
from m3gate.artifacts.file_records import FileIndex, list_changed_files
from m3gate.artifacts.ids import MODEL, REPORTS, VERDICT, Artifact, StageName
from m3gate.builders.model import ModelRecord
from m3gate.checks.judgement import Judgement, PairEvaluation
from m3gate.config.pairs import PairId
from m3gate.pipeline.stages import ARM_ARTIFACTS, BUILDS, STAGES, list_arm_artifacts
from m3gate.system import digests
from m3gate.system.outcome import InputError, Verdict


@dataclass(frozen=True)
class Validation:
    invalid_artifacts: list[Artifact]
    is_up_to_date: bool  # the stored verdict is final, and nothing behind it has changed


def _is_damaged_or_stale(gate: GateContext, artifact: Artifact) -> bool:
    return gate.results.get_path(artifact).exists() and not gate.try_load(artifact, store.Stored)


def _find_lost_directories(gate: GateContext) -> Iterator[Artifact]:
    """Some records describe a directory, which Snakemake does not track."""
    results = gate.results
    for build in BUILDS:
        is_built = gate.config.get_arm(build.arm).impl and results.get_path(build).exists()
        if is_built and not results.get_site_directory(build.arm).exists():
            yield build
    model = gate.try_load(MODEL, ModelRecord)
    if model and model.files:
        directory = model.get_tiny_directory(results.get_path(MODEL))
        if not directory.exists() or digests.digest_tree(directory) != model.files:
            yield MODEL


def _find_invalid_pair_artifacts(gate: GateContext, pair: PairId) -> list[Artifact]:
    directory = gate.results.get_pair_directory(pair)
    if not directory.exists():
        return []
    pair_artifact = Artifact(StageName.PAIR, pair=pair)
    evaluation_artifact = Artifact(StageName.EVALUATE, pair=pair)
    scans = list_arm_artifacts(StageName.SCAN, pair)
    evaluation = gate.try_load(evaluation_artifact, PairEvaluation)
    if not evaluation:
        if not gate.try_load(pair_artifact, store.Stored):
            return [pair_artifact]
        return [evaluation_artifact, *(scan for scan in scans if _is_damaged_or_stale(gate, scan))]

    changed_paths = list_changed_files(directory, evaluation.files)
    changed_scans = [scan for scan in scans if gate.results.get_path(scan) in changed_paths]
    if evaluation.judgement.verdict == Verdict.INCONCLUSIVE or len(changed_paths) > len(changed_scans):
        return [pair_artifact]
    return [evaluation_artifact, *changed_scans] if changed_scans else []


def _is_verdict_final(gate: GateContext) -> bool:
    judgement = gate.try_load(VERDICT, Judgement)
    reports = gate.try_load(REPORTS, FileIndex)
    if not judgement or not reports or judgement.is_interim or list_changed_files(gate.results.root, reports.files):
        return False
    required_artifacts = [*ARM_ARTIFACTS, *(Artifact(StageName.EVALUATE, pair=pair) for pair in judgement.pairs)]
    return all(gate.results.get_path(artifact).exists() for artifact in required_artifacts)


def validate_results(gate: GateContext) -> Validation:
    invalid_artifacts = [artifact for artifact in (*ARM_ARTIFACTS, MODEL) if _is_damaged_or_stale(gate, artifact)]
    invalid_artifacts += _find_lost_directories(gate)
    for pair in gate.config.list_pairs():
        invalid_artifacts += _find_invalid_pair_artifacts(gate, pair)
    if not invalid_artifacts and _is_verdict_final(gate):
        return Validation([], is_up_to_date=True)
    plans = STAGES[StageName.PLAN].list_targets(gate.config)  # they are large, so only now
    invalid_artifacts += [plan for plan in plans if _is_damaged_or_stale(gate, plan)]
    return Validation([*invalid_artifacts, VERDICT, REPORTS], is_up_to_date=False)


def create_rerun_tokens(gate: GateContext, invalid_artifacts: list[Artifact]) -> dict[str, str]:
    """Keeps the earlier tokens, since dropping one would rerun its rule again."""
    tokens: dict[str, str] = {}
    with contextlib.suppress(InputError):
        tokens = store.load(gate.results.settings, Settings).rerun_tokens
    return tokens | {artifact.name: secrets.token_hex(4) for artifact in invalid_artifacts}
