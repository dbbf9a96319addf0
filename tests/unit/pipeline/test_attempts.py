"""No run deletes a finding, and a candidate's failure counts until it changes or a user clears it."""

import shutil

import pytest

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.layout import ResultsDirectory
from m3gate.checks.attempts import record_contract_failures, record_timing_failures
from m3gate.checks.judgement import CheckResult
from m3gate.config.pairs import PairId
from m3gate.kernel_runner.contracts import ContractReport
from m3gate.pipeline.archive import archive_pair, archive_pairs, list_removed_pairs
from m3gate.pipeline.clearance import clear_failures
from m3gate.pipeline.migration import migrate_results_without_identity
from m3gate.system.outcome import Verdict
from stored_results import edit_json, judge_again, rewrite_evidence
from support import run_cli, run_cli_json


def set_identity(directory, **identity):
    edit_json(directory / "config.json", lambda settings: settings.update(identity=identity))


def retry_after_finding(directory, arm, identity):
    """The first pair gives a finding on `arm`, and its retry is clean."""
    results, pair_directory = ResultsDirectory(directory), directory / "pairs/agentx-0"
    clean_copy = shutil.copytree(pair_directory, directory.parent / "clean")
    rewrite_evidence(directory, arm, "server.log", lambda log: log + "NaN detected\n")
    migrate_results_without_identity(results)
    edit_json(pair_directory / "config.json", lambda settings: settings.update(identity=identity))
    archive_pair(results, PairId("agentx", 0))
    clean_copy.rename(pair_directory)


def test_a_failure_counts_for_the_candidate_that_failed(stored):
    retry_after_finding(stored, "candidate", {"kernels": "first"})
    verdicts = []
    for identity in ({"kernels": "first", "watch": "added"}, {"kernels": "second"}, {"kernels": "first"}):
        set_identity(stored, **identity)
        verdicts.append(judge_again(stored).verdict)
    assert verdicts == ["FAIL", "PASS", "FAIL"]
    judgement = judge_again(stored)
    assert "in an earlier attempt" in judgement.reasons[0]
    assert "NaN detected" in (stored / judgement.findings[0].path).read_text()


def test_a_failure_stored_without_an_identity_counts_until_it_is_cleared(stored):
    retry_after_finding(stored, "candidate", {})
    set_identity(stored, kernels="after an upgrade")
    assert judge_again(stored).verdict == "FAIL"
    shutil.copy(stored / "config.json", stored / "pairs/agentx-0")
    clear_failures(ResultsDirectory(stored), "the node's memory was faulty")
    assert not (stored / "verdict.json").exists()
    judgement = judge_again(stored)
    assert judgement.verdict == "PASS"
    assert "the node's memory was faulty" in judgement.reasons[1]
    assert "NaN detected" in next(stored.glob("earlier/*/*/candidate/server.log")).read_text()


def test_a_finding_of_the_baseline_is_kept_and_named(stored):
    retry_after_finding(stored, "baseline", {})
    judgement = judge_again(stored)
    assert judgement.verdict == "PASS"
    assert any(line.startswith("earlier/agentx-0/") for line in judgement.not_checked)
    assert "NaN detected" in next(stored.glob("earlier/*/*/baseline/server.log")).read_text()


def test_a_damaged_attempt_never_passes(stored):
    retry_after_finding(stored, "candidate", {})
    next(stored.glob("earlier/*/*/attempt.json")).write_text("{")
    assert judge_again(stored).verdict == "INCONCLUSIVE"


def test_removing_a_failed_pair_from_the_config_does_not_erase_it(stored):
    rewrite_evidence(stored, "candidate", "server.log", lambda log: log + "NaN detected\n", pair_index=1)
    migrate_results_without_identity(ResultsDirectory(stored))
    edit_json(stored / "config.json", lambda settings: settings["config"].update(pairs=1))
    edit_json(stored / "config.json", lambda settings: settings["keys"].pop("pair/agentx-1"))
    archive_pairs(ResultsDirectory(stored), list_removed_pairs(GateContext.open(stored)))
    assert "agentx-1 candidate, in an earlier attempt" in judge_again(stored).reasons[0]


def load_failed_report(directory):
    report = store.load(directory / "check/candidate.json", ContractReport)
    report.cases[0].status = "failed"
    return report


def test_a_contract_that_failed_once_counts_until_the_candidate_changes(stored):
    set_identity(stored, kernels="first")
    record_contract_failures(GateContext.open(stored), "candidate", load_failed_report(stored))
    assert "contracts, candidate, in an earlier attempt: 1 failed" in judge_again(stored).reasons[0]
    edit_json(stored / "config.json", lambda settings: settings["config"]["arms"]["candidate"].update(contracts=False))
    assert judge_again(stored).verdict == "FAIL"
    set_identity(stored, kernels="second")
    assert judge_again(stored).verdict == "PASS"


@pytest.mark.parametrize(("is_current", "verdict"), [(True, "FAIL"), (False, "PASS")])
def test_failures_that_counted_before_an_upgrade_still_count(stored, is_current, verdict):
    report = load_failed_report(stored)
    report.key = report.key if is_current else "of an older candidate"
    store.save(stored / "earlier/check-candidate.json", report)
    migrate_results_without_identity(ResultsDirectory(stored))
    set_identity(stored, kernels="after an upgrade")
    assert judge_again(stored).verdict == verdict


def test_a_timing_failure_survives_new_measurements(stored):
    judgement = judge_again(stored)
    judgement.checks.append(CheckResult("timing", "agentx tpot_p50_ms", Verdict.FAIL, "ratio 1.5", "verdict.json"))
    record_timing_failures(ResultsDirectory(stored), judgement, {})
    assert "timing, agentx tpot_p50_ms, in an earlier attempt: ratio 1.5" in judge_again(stored).reasons[0]


@pytest.mark.workflow
@pytest.mark.slow
def test_a_failure_survives_a_move_and_new_timeouts_until_it_is_cleared(gate):
    del gate.config["arms"]["candidate"]["watch"]
    gate.configure(pairs=1)
    gate.inject_fault("candidate", "nul")
    assert gate.run()[0] == 1

    gate.inject_fault("candidate", "")
    gate.configure(engine={"start_timeout_s": 800})
    directory = shutil.copytree(gate.directory, gate.directory.with_name(f"{gate.directory.name}-moved"))
    shutil.rmtree(directory / ".snakemake")  # as if only the results had been copied
    status, result = run_cli_json("run", "gate.yaml", cwd=directory)
    assert status == 1
    assert "in an earlier attempt: nonfinite" in result["reasons"][0]

    assert run_cli("clear", "results/gate", "--reason= ", cwd=directory).returncode == 2
    assert run_cli("clear", "results/gate", "--reason=a faulty driver", cwd=directory).returncode == 0
    assert run_cli_json("run", "gate.yaml", cwd=directory)[0] == 0
    assert "a faulty driver" in (directory / "results/gate/report.html").read_text()
    assert "\\u0000" in next(directory.glob("results/gate/earlier/*/*/candidate/requests.jsonl")).read_text()
