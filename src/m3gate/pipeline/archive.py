"""Moves a pair's evidence to `earlier/` before anything replaces it, judged under the settings that produced it."""

import contextlib
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.attempts import ATTEMPT_FILE, Attempt, create_attempt_path, mark_earlier
from m3gate.checks.codes import CheckName, ReasonCode
from m3gate.checks.judgement import CheckResult, Judgement, PairEvaluation
from m3gate.config.pairs import PairId
from m3gate.system.files import write_atomically
from m3gate.system.locks import acquire_lock
from m3gate.system.outcome import InputError, Verdict

SETTINGS_FILE = "config.json"  # a pair's copy of the settings under which it ran


def list_stored_pairs(results: ResultsDirectory) -> list[PairId]:
    return [PairId.parse(path.name) for path in sorted(results.pairs.glob("*-*[0-9]")) if path.is_dir()]


def save_pair_settings(results: ResultsDirectory, pair: PairId) -> None:
    write_atomically(results.get_pair_directory(pair) / SETTINGS_FILE, results.settings.read_bytes())


def load_stored_pair(results: ResultsDirectory, pair: PairId) -> tuple[Judgement, dict[str, str]]:
    """Returns the pair's judgement, and the identity of the candidate that ran."""
    directory = results.get_pair_directory(pair)
    try:
        gate = GateContext.from_settings(results, directory / SETTINGS_FILE)
    except InputError as error:
        path = results.get_relative_path(directory)
        code = ReasonCode.SETTINGS_UNREADABLE
        result = CheckResult(CheckName.PAIR, str(pair), Verdict.INCONCLUSIVE, str(error), path, code)
        return Judgement(results.root.name, checks=[result]), {}
    with contextlib.suppress(InputError):
        evaluation_path = results.get_path(Artifact(StageName.EVALUATE, pair=pair))
        return store.load(evaluation_path, PairEvaluation).judgement, gate.identity
    if not gate.get_key(Artifact(StageName.PAIR, pair=pair)):  # it predates even those settings
        return Judgement(results.root.name), {}

    from m3gate.checks.evaluation import evaluate_pair  # it imports pandas, which most runs do not need here

    gate.config.log_rules[:] = filter(Path.exists, gate.config.log_rules)  # they may have moved since
    return evaluate_pair(gate, pair).judgement, gate.identity


def _counts_against_candidate(result: CheckResult) -> bool:
    return result.verdict == Verdict.FAIL or result.code == ReasonCode.SETTINGS_UNREADABLE


def archive_pair(results: ResultsDirectory, pair: PairId) -> None:
    """The caller holds the pair's lock. A directory without any run's files is deleted."""
    directory = results.get_pair_directory(pair)
    if not any(directory.glob("*/*")):
        shutil.rmtree(directory, ignore_errors=True)
        return
    destination = create_attempt_path(results, str(pair))
    old_prefix = results.get_relative_path(directory)
    new_prefix = results.get_relative_path(destination)

    def relocate(path: str) -> str:
        return new_prefix + path.removeprefix(old_prefix) if path.startswith(old_prefix) else path

    judgement, identity = load_stored_pair(results, pair)
    failures = filter(_counts_against_candidate, judgement.checks)
    checks = [mark_earlier(result, relocate(result.evidence)) for result in failures]
    findings = [replace(finding, path=relocate(finding.path)) for finding in judgement.findings]
    store.save(directory / ATTEMPT_FILE, Attempt(checks, findings, identity))
    destination.parent.mkdir(parents=True, exist_ok=True)
    directory.rename(destination)


def archive_pairs(results: ResultsDirectory, pairs: Iterable[PairId]) -> None:
    for pair in pairs:
        with acquire_lock(results.get_lock_path(str(pair)), str(results.get_pair_directory(pair))):
            archive_pair(results, pair)


def has_passed(results: ResultsDirectory, pair: PairId) -> bool:
    judgement, _ = load_stored_pair(results, pair)
    return judgement.verdict == Verdict.PASS


def list_removed_pairs(gate: GateContext) -> list[PairId]:
    """Stored pairs that the config no longer has, so that nothing would judge them. A PASS stays for later reuse."""
    configured_pairs = set(gate.config.list_pairs())
    removed_pairs = [pair for pair in list_stored_pairs(gate.results) if pair not in configured_pairs]
    return [pair for pair in removed_pairs if not has_passed(gate.results, pair)]
