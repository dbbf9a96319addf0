"""Termination of a supervised process group."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from fake_gate import wait_until
from m3gate.system.processes import supervise_process

PARENT_SCRIPT = """
import os, sys, time
from m3gate.system.processes import supervise_process
with supervise_process(["sh", "-c", sys.argv[1]], os.environ, sys.stdout.fileno()):
    time.sleep(600)
"""
# The outer shell exits immediately on SIGTERM. The launcher inside it needs time to clean up, as `docker run` does.
LAUNCHER = "sh -c \"trap 'sleep 0.3; touch cleaned; exit' TERM; touch ready; while :; do sleep 0.05; done\"; true"


@pytest.mark.parametrize("parent_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_launcher_cleans_up_after_any_signal_to_its_parent(tmp_path, parent_signal):
    with subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT, LAUNCHER], cwd=tmp_path, stdout=subprocess.PIPE
    ) as parent:
        wait_until((tmp_path / "ready").exists)
        parent.send_signal(parent_signal)
        parent.stdout.read()  # returns once the last holder of the pipe has ended
    assert (tmp_path / "cleaned").exists()


def test_child_that_ignores_sigterm_is_killed_after_the_grace_period(tmp_path):
    command = ["sh", "-c", "trap '' TERM; touch ready; sleep 600"]
    with supervise_process(command, os.environ, subprocess.DEVNULL, tmp_path, grace_period_s=0.1) as child:
        wait_until((tmp_path / "ready").exists)
    assert child.returncode == -signal.SIGKILL


def test_descendants_exit_when_the_parent_is_killed():
    command = [sys.executable, "-c", PARENT_SCRIPT, "sleep 600 & echo started; wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        assert parent.stdout.read() == b""  # returns once the last holder of the pipe has exited
    assert len(descendants) == 3
