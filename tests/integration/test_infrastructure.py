"""What goes wrong around a gate. `test_slurm.py` has `scancel`."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from fake_gate import wait_until
from support import ROOT, run_cli

pytestmark = [pytest.mark.workflow, pytest.mark.slow]


def test_ctrl_c_leaves_no_stale_verdict(gate):
    gate.configure(pairs=1)
    assert gate.run()[0] == 0
    gate.configure(pairs=2)
    gate.hold_servers(after=2)
    with gate.start() as running:
        gate.wait_for_second_pair()
        running.send_signal(signal.SIGINT)
    assert running.returncode == 3
    gate.assert_rerun_completes()


@pytest.mark.parametrize("killed_process", ["m3gate", "snakemake", "pair"])
def test_sigkill_in_mid_pair(gate, killed_process):
    snakemake_command = (
        sys.executable,
        "-m",
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "--cores=2",
        "--configfile=gate.yaml",
    )
    gate.hold_servers(after=2)
    with gate.start(*(snakemake_command if killed_process == "snakemake" else ())) as running:
        gate.wait_for_second_pair()
        os.kill(psutil.Process(gate.servers[-1]).ppid() if killed_process == "pair" else running.pid, signal.SIGKILL)
    assert running.returncode == (3 if killed_process == "pair" else -signal.SIGKILL)
    gate.assert_rerun_completes()


@pytest.mark.parametrize(("arm", "fault"), [("baseline", "hang"), ("candidate", "machine")])
def test_a_hung_baseline_or_a_bad_machine_is_not_the_candidates_fault(gate, arm, fault):
    gate.configure(pairs=1)
    gate.configure_profile(stall_timeout_s=5)
    gate.inject_fault(arm, fault)
    status, result = gate.run()
    assert status == 3
    assert {"hang": "no token for 5 s", "machine": "the machine was at fault"}[fault] in result["reasons"][0]
    gate.inject_fault(arm, "")
    gate.assert_rerun_completes()


def test_a_hung_candidate_fails_and_no_retry_erases_that(gate):
    gate.configure_profile(stall_timeout_s=5)
    gate.inject_fault("candidate", "hang")
    assert gate.run()[0] == 1
    gate.wait_for_servers_to_end()
    assert len(gate.servers) == 2  # the other pair did not start
    gate.inject_fault("candidate", "")
    status, result = gate.run("--", "--forcerun", "pair")
    assert status == 1
    assert "in an earlier attempt: serving_error" in result["reasons"][0]


def test_a_finding_survives_the_death_of_its_job(gate):
    gate.configure(pairs=1)
    gate.hold_servers(after=1)
    gate.inject_fault("candidate", "nul")
    records = gate.results / "pairs/load-0/candidate/requests.jsonl"
    with gate.start() as running:
        wait_until(lambda: records.exists() and records.stat().st_size)
        running.kill()
    gate.wait_for_servers_to_end()
    gate.release_servers()
    gate.inject_fault("candidate", "")
    status, result = gate.run()
    assert status == 1
    assert "in an earlier attempt: nonfinite" in result["reasons"][0]


def test_a_full_disk(gate):
    (disk := gate.directory / "results").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    gate.hold_servers(after=2)
    try:
        with gate.start() as running:
            gate.wait_for_second_pair()
            with contextlib.suppress(OSError):
                (disk / "filler").write_bytes(bytes(16 << 20))
            gate.release_servers()
        assert running.returncode == 3
        assert "No space left" in (gate.directory / "gate.log").read_text()
        (disk / "filler").unlink()
        gate.assert_rerun_completes()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_truncated_files_are_made_again(gate):
    assert gate.run()[0] == 0
    for names, new_servers in (
        (["report.html"], 0),
        (["verdict.json", "config.json", "check/candidate.json", "pairs/load-1/candidate/requests.jsonl"], 2),
        (["pairs/load-0/pair.json", "pairs/load-1/baseline/findings.json"], 2),
    ):
        before = len(gate.servers)
        for name in names:
            os.truncate(gate.results / name, 40)
        assert gate.run()[0] == 0
        assert len(gate.servers) == before + new_servers
        assert all((gate.results / name).stat().st_size > 40 for name in names)
    assert "rule pair" not in run_cli("run", "gate.yaml", "--", "--dry-run", cwd=gate.directory).stderr


def test_two_runs_in_one_directory(gate):
    with gate.start() as first:
        wait_until(lambda: gate.servers)
        snakemake = next(child for child in psutil.Process(first.pid).children() if "snakemake" in child.cmdline())
        snakemake.suspend()  # so that it cannot finish first
        second = run_cli("run", "gate.yaml", cwd=gate.directory)
        assert gate.verdict is None
        snakemake.resume()
    assert second.returncode == 2
    assert "another run is using" in second.stderr
    assert (first.returncode, gate.verdict, len(gate.servers)) == (0, "PASS", 4)
