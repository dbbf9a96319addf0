"""The whole workflow, on real vLLM."""

import json
import re

import pytest
import yaml

from m3gate import tables
from m3kernels.faults.late import HEALTHY_CALLS
from support import ROOT, request, run_cli, run_cli_json, write_trace

pytestmark = pytest.mark.engine

SPARSE_LAYER_COUNT = 3  # of the tiny model; each makes one decode call for a token


def write_config(directory, candidate, **settings):
    config = yaml.safe_load((ROOT / "configs" / "smoke.yaml").read_text()) | {"pairs": 1} | settings
    config["arms"]["candidate"] |= candidate
    config["arms"]["baseline"]["contracts"] = False
    (directory / "gate.yaml").write_text(yaml.safe_dump(config))
    return directory / "results" / "gate"


def run_gate(directory):
    return run_cli_json("run", "gate.yaml", cwd=directory)


def count_planned_jobs(directory):
    listing = run_cli("run", "gate.yaml", "--", "--dry-run", cwd=directory).stderr
    return {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", listing, re.MULTILINE) if rule != "total"}


def test_a_users_correct_kernel_passes_and_an_edit_reruns_what_depends_on_it(tmp_path):
    (project := tmp_path / "mine").mkdir()
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (project / "mine.py").write_text(
        "from m3kernels import reference\n"
        "def sparse_decode(*args, **options):\n"
        "    reference.sparse_decode(*args, **options)\n"
    )
    results = write_config(tmp_path, {"source": "mine", "impl": "mine"})
    status, verdict = run_gate(tmp_path)
    assert (status, verdict["verdict"]) == (0, "PASS"), verdict
    runs = tables.load(results)["runs"]
    assert set(runs.arm[runs["kernel_calls.sparse_decode.mine"] > 0]) == {"candidate"}
    provider = json.loads((results / "check" / "candidate.json").read_text())["providers"]["sparse_decode"]
    assert (provider["module"], provider["from_source"]) == ("mine", True)
    assert run_cli("scan", results).returncode == 0

    assert count_planned_jobs(tmp_path) == {"all": 1}
    (project / "mine.py").write_text("# edited")
    rerun = {"build": 1, "check": 1, "pair": 2, "scan": 4, "evaluate": 2, "judge": 1, "report": 1, "all": 1}
    assert count_planned_jobs(tmp_path) == rerun


@pytest.mark.parametrize(
    ("fault", "evidence"),
    [
        ("late_nan", ["a run of token 0", "corrupted_requests_total"]),
        ("late_crash", ["an error in the middle of a response", "sparse decode failed (injected)"]),
    ],
)
@pytest.mark.slow
def test_a_fault_that_only_serving_shows(tmp_path, fault, evidence):
    """The first request always runs to its end, and alone outlasts the fault's healthy calls on any machine."""
    token_count = HEALTHY_CALLS // SPARSE_LAYER_COUNT + 24
    requests = [request(index, range(index + 2), out=token_count) for index in range(2)]
    trace = write_trace(tmp_path / "trace.json", requests)
    profile = {"traces": [str(trace)], "concurrency": 1, "duration_s": 1, "start_range": [0, 0], "max_context": 2048}
    settings = {"probe": {"enabled": False}, "profiles": {"agentx": profile}}
    results = write_config(tmp_path, {"impl": f"fault:{fault}"}, **settings)
    assert run_gate(tmp_path)[0] == 1
    assert all(text in (results / "report.html").read_text() for text in evidence)
    checks = tables.load(results)["checks"].set_index(["stage", "subject"]).verdict
    assert checks["contracts", "candidate"] == checks["serving", "agentx-0 baseline"] == "PASS"
    assert checks["serving", "agentx-0 candidate"] == "FAIL"


@pytest.mark.slow
def test_the_stride_bug_fails_its_contract_before_any_server_starts(tmp_path):
    status, verdict = run_cli_json("run", ROOT / "configs" / "stride_bug.yaml", cwd=tmp_path)
    assert status == 1
    assert "strides" in verdict["reasons"][0]
    assert not list(tmp_path.rglob("server.log"))


def test_the_stride_bug_fails_by_cross_scoring_alone(tmp_path):
    results = write_config(tmp_path, {"impl": "fault:stride_blind", "contracts": False})
    assert run_gate(tmp_path)[0] == 1
    verdict = json.loads((results / "verdict.json").read_text())
    assert [reason.partition(":")[0] for reason in verdict["reasons"]] == ["cross-scoring, preflight-0"]
    assert verdict["findings"] == []
    assert {divergence["phase"] for score in verdict["cross_scores"] for divergence in score["partings"]} == {"decode"}
    assert not (results / "pairs" / "agentx-0" / "candidate" / "server.log").exists()
