"""Upgrades a results directory that an earlier release wrote, when a new run starts in it."""

import contextlib

from msgspec.structs import replace

from m3gate.artifacts import store
from m3gate.artifacts.context import Settings
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.attempts import ATTEMPT_FILE, Attempt, create_attempt_path, list_attempts, record_timing_failures
from m3gate.checks.judgement import Judgement
from m3gate.kernel_runner.contracts import ContractReport
from m3gate.pipeline.archive import SETTINGS_FILE, list_stored_pairs, save_pair_settings
from m3gate.system.outcome import InputError


def _migrate_contract_failures(results: ResultsDirectory, settings: Settings) -> None:
    report_path = results.earlier / "check-candidate.json"
    report = store.load(report_path, ContractReport)
    if report.key == settings.keys["check/candidate"]:
        directory = create_attempt_path(results, "check-candidate")
        store.save(directory / ATTEMPT_FILE, Attempt([], [], identity={}, contracts=report))
        report_path.rename(directory / "contracts.json")


def migrate_results_without_identity(results: ResultsDirectory) -> None:
    """The failures that counted under the stored settings go on counting until they are cleared.

    Call it while `results.settings` is still that of the previous run.
    """
    try:
        settings = store.load(results.settings, Settings)
    except InputError:
        return
    if settings.identity:
        return
    for pair in list_stored_pairs(results):
        if not (results.get_pair_directory(pair) / SETTINGS_FILE).exists():
            save_pair_settings(results, pair)
    for directory in list_attempts(results):
        with contextlib.suppress(InputError):  # the verdict reports a damaged attempt
            attempt = store.load(directory / ATTEMPT_FILE, Attempt)
            if attempt.identity is None and attempt.key in settings.keys.values():
                store.save(directory / ATTEMPT_FILE, replace(attempt, identity={}))
    with contextlib.suppress(InputError):
        _migrate_contract_failures(results, settings)
    with contextlib.suppress(InputError):
        record_timing_failures(results, store.load(results.verdict, Judgement), {})
