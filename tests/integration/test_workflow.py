"""The workflow's options, on servers that are quick to start."""

import json
import os
import re
import subprocess
import sys

import pytest

from fake_server import FakeServer
from m3gate import tables
from m3gate.bundle import SNAKEFILE
from m3gate.checks.timing import MAX_MEAN_LAG_S
from m3gate.system.digests import digest_tree
from support import ROOT, install, needs_agentx_python, run_cli

pytestmark = pytest.mark.workflow

OUTER_SNAKEFILE = """\
from m3gate.bundle import SNAKEFILE
from m3gate.workflow import Flow

gate = Flow.load(workflow, "gate.yaml")

rule release:
    default_target: True
    input: gate.results.passed
    output: touch("released")

module m3gate:
    snakefile: str(SNAKEFILE)
    config: gate.as_module_config

use rule * from m3gate as gate_*

onstart: gate.begin(workflow)
onerror: gate.conclude_after_error()
"""


def test_snakemake_lints(tmp_path):
    command = [sys.executable, "-m", "snakemake", "--snakefile", SNAKEFILE, "--lint"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    titles = set(re.findall(r"\* (.*):", report))
    # Rules run in the gate's own Python, and build the engines' environments with uv.
    assert titles == {"Specify a conda environment or container for each rule."}


@pytest.mark.slow
def test_an_install_from_a_git_url_gives_a_verdict(gate, tmp_path):
    python = install("git", tmp_path)
    gate.configure(pairs=1)
    assert gate.run(python=python)[0] == 0
    bundled = next(tmp_path.glob("env/lib/*/site-packages/m3gate/bundle"))
    assert all(
        digest_tree(bundled / name) == digest_tree(ROOT / name) for name in ("kernels", "envs", "workflow", "configs")
    )


def test_another_workflow_uses_the_gate_as_a_module(gate):
    (gate.directory / "Snakefile").write_text(OUTER_SNAKEFILE)
    for seed, fault, verdict in ((0, "", "PASS"), (1, "nul", "FAIL")):
        (gate.directory / "released").unlink(missing_ok=True)
        gate.configure(pairs=1, seed=seed)
        gate.inject_fault("candidate", fault)
        subprocess.run([sys.executable, "-m", "snakemake", "--cores=2"], cwd=gate.directory)
        assert gate.verdict == verdict
        assert (gate.directory / "released").exists() == (verdict == "PASS")


@pytest.mark.slow
def test_sequential_mode_stops_once_the_timings_are_decided(gate):
    for arm, token_s in (("baseline", 0.002), ("candidate", 0.05)):
        gate.config["arms"][arm]["env"]["TOKEN_S"] = token_s
    gate.configure(pairs=2, fail_fast=False, timing={"margins": {"tpot_p50_ms": 0.05}, "max_pairs": 6})
    status, result = gate.run()
    assert [reason.partition(":")[0] for reason in result["reasons"]] == ["timing, load tpot_p50_ms"]
    loaded = tables.load(gate.results)
    code = loaded["checks"].set_index("stage").code["timing"]
    pair_count = len(gate.servers) // 2
    if loaded["runs"].mean_lag_s.max() > MAX_MEAN_LAG_S:  # a very busy machine invalidates the timings
        assert (status, code, pair_count) == (3, "client_lag", 6)
    else:
        assert (status, code) == (1, "margin_exceeded")
        assert 3 <= pair_count < 6
        assert len(list(gate.results.glob("logs/pair-*.log"))) == pair_count  # no job ran for the other pairs


@pytest.mark.slow
def test_running_servers_are_measured_again_and_their_key_stays_secret(gate):
    env = os.environ | {"MY_KEY": "sk-very-secret"}
    with FakeServer().running() as baseline_url, (server := FakeServer()).running() as candidate_url:
        gate.configure(
            pairs=1,
            arms={"baseline": {"url": baseline_url}, "candidate": {"url": candidate_url, "api_key_env": "MY_KEY"}},
        )
        assert gate.run(env=env)[0] == 0
        assert "was already running" in (gate.results / "summary.md").read_text()
        server.fault = "http_500"
        assert gate.run(env=env)[0] == 1
    assert "Bearer [API key]" in tables.load(gate.results)["findings"].excerpt[0]
    assert not any(b"very-secret" in path.read_bytes() for path in gate.directory.rglob("*") if path.is_file())


@needs_agentx_python
@pytest.mark.parametrize(("fault", "evidence"), [("nul", "a run of token 0"), ("one_hang", "still unanswered")])
@pytest.mark.slow
def test_faults_that_the_official_harness_lets_through(gate, fault, evidence):
    gate.configure(pairs=1)
    gate.configure_profile(driver="agentx", duration_s=3, system_idle_cap_s=0.05, stall_timeout_s=5)
    gate.inject_fault("candidate", fault)
    status, result = gate.run()
    assert status == 1, result
    assert evidence in result["reasons"][0]
    checks = tables.load(gate.results)["checks"].set_index(["stage", "subject"]).verdict
    assert checks["serving", "load-0 baseline"] == "PASS"


def test_a_url_that_redirects_is_bad_input_before_any_server_starts(gate):
    with FakeServer("redirect").running() as url:
        gate.configure(arms=gate.config["arms"] | {"candidate": {"url": url}})
        process = run_cli("run", "gate.yaml", cwd=gate.directory)
    assert process.returncode == 2
    assert "redirects with status 308 to '/new/v1/models'" in process.stderr
    assert gate.servers == []


def test_a_run_that_ends_without_a_verdict_is_inconclusive(gate):
    assert run_cli("run", "gate.yaml", "--", "--until", "engine", cwd=gate.directory).returncode == 3


@pytest.mark.slow
def test_forced_acceptance_never_passes(gate):
    gate.config["arms"]["candidate"]["env"]["SGLANG_SIMULATE_ACC_LEN"] = 2.78
    gate.configure(pairs=1)
    assert gate.run()[0] == 3
    assert "accepts drafts unverified" in json.loads((gate.results / "verdict.json").read_text())["reasons"][0]
