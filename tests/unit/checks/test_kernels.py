"""A PASS needs evidence that the candidate's own code was checked and served."""

import sys

import pytest

from m3gate.artifacts import store
from m3gate.artifacts.context import GateContext
from m3gate.artifacts.ids import Artifact, StageName
from m3gate.builders.engine import EngineRecord
from m3gate.bundle import KERNELS
from m3gate.checks.cuda_graphs import serves_with_graphs
from m3gate.config.loader import validate_config
from m3gate.kernel_runner.contracts import SERVING_OPS, ContractReport, Provider
from m3gate.system.outcome import InputError
from stored_results import edit_json, judge_again, run_stage


def configure(results, candidate, engine=()):
    def edit(settings):
        settings["config"]["arms"]["candidate"].update(candidate)
        settings["config"]["engine"].update(engine)

    edit_json(results / "config.json", edit)
    return GateContext.open(results)


def count_decode_calls_as(results, module):
    for path in results.glob("pairs/*/candidate/run.json"):
        edit_json(path, lambda run: run["server"]["kernel_calls"].update(sparse_decode={module: 100}))


@pytest.fixture
def report(stored):
    """The contract report of a stored run, as if the source's module `mine` had provided `sparse_decode`."""
    report = store.load(stored / "check/candidate.json", ContractReport)
    report.providers = {op: Provider("m3kernels.reference", fallback=True) for op in SERVING_OPS}
    report.providers["sparse_decode"] = Provider("mine", from_source=True)
    for case in report.cases:
        case.compares_output = "view_extent" not in case.name
    configure(stored, {"impl": "mine", "source": str(stored)})
    count_decode_calls_as(stored, "mine")
    return report


def require_verdict(results, report, verdict, reason=""):
    store.save(results / "check/candidate.json", report)
    judgement = judge_again(results)
    assert judgement.verdict == verdict, judgement.reasons
    assert reason in judgement.reasons[0]


@pytest.mark.parametrize("contracts", [True, False])
def test_calls_must_come_from_the_provider(stored, report, contracts):
    configure(stored, {"contracts": contracts})
    require_verdict(stored, report, "PASS")
    count_decode_calls_as(stored, "m3kernels.reference")
    require_verdict(stored, report, "INCONCLUSIVE", "ran from m3kernels.reference, but its provider is mine")


@pytest.mark.parametrize("status", ["skipped", "waived"])
def test_a_provided_op_needs_a_passed_case_that_compares_output(stored, report, status):
    for case in report.cases:
        if case.op == "sparse_decode" and case.compares_output:
            case.status = status
    require_verdict(stored, report, "INCONCLUSIVE", "sparse_decode from mine passed no case")


def test_a_fallback_op_from_the_source_needs_cases_too(stored, report):
    report.cases = [case for case in report.cases if case.op == "sparse_decode"]
    require_verdict(stored, report, "PASS")
    report.providers["index_score"].from_source = True
    require_verdict(stored, report, "INCONCLUSIVE", "index_score serves from the source's")


@pytest.mark.parametrize(
    ("engine", "verdict"),
    [({}, "PASS"), ({"device": "cuda", "args": ["--enforce-eager"]}, "PASS"), ({"device": "cuda"}, "INCONCLUSIVE")],
)
def test_an_uncapturable_op_counts_only_under_graphs(stored, report, engine, verdict):
    configure(stored, {}, engine)
    require_verdict(stored, report, "PASS")
    next(case for case in report.cases if case.name == "sparse_decode[bf16-graph_replay]").uncapturable = True
    require_verdict(stored, report, verdict, "CUDA graphs" if verdict == "INCONCLUSIVE" else "")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--enforce_eager"], False),
        (["--enforce-eager", "--no-enforce-eager"], True),
        (["-O0"], False),
        (["--optimization-level=2"], True),
        (["-cc.cudagraph_mode=NONE"], False),
        (['--compilation-config={"cudagraph_mode": "NONE"}'], False),
        (["-O0", '--compilation-config={"cudagraph_mode": "FULL"}'], True),
        (['--speculative-config={"enforce_eager": true}'], True),
    ],
)
def test_flags_that_disable_graphs(tmp_path, flags, expected):
    arms = {"baseline": {"impl": "triton"}, "candidate": {"impl": "triton", "args": flags}}
    config = validate_config({"arms": arms, "engine": {"device": "cuda"}}, tmp_path / "gate.yaml")
    assert serves_with_graphs(config, "candidate") == expected
    assert serves_with_graphs(config, "baseline")


@pytest.mark.slow
def test_the_check_stage_finds_which_ops_come_from_the_source(stored, tmp_path, monkeypatch):
    project = tmp_path / "mine"
    project.mkdir()
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (project / "mine.py").write_text("from m3kernels.reference import sparse_decode\ndef fp8_indexer(*args): pass\n")
    gate = configure(stored, {"impl": "mine", "source": str(project), "contracts": False})
    engine = EngineRecord(sys.executable, {}, {})
    gate.save_artifact(Artifact(StageName.ENGINE, "candidate"), engine)
    run_stage(stored, StageName.BUILD, arm="candidate")
    run_stage(stored, StageName.CHECK, arm="candidate")

    report = store.load(stored / "check/candidate.json", ContractReport)
    assert report.providers["fp8_indexer"] == Provider("mine", "mine.py", from_source=True)
    assert report.providers["sparse_decode"] == Provider("m3kernels.reference", "m3kernels/reference.py")
    assert report.providers["index_score"].fallback
    require_verdict(stored, report, "INCONCLUSIVE", "no op of the source serves")

    monkeypatch.setenv("PYTHONPATH", str(KERNELS))
    site = gate.results.get_site_directory("candidate")
    (site / "m3kernels/__init__.py").unlink()  # the package on PYTHONPATH now takes precedence
    with pytest.raises(InputError, match="not the build in"):
        run_stage(stored, StageName.CHECK, arm="candidate")
