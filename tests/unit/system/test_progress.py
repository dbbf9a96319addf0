import logging
import os
import pty
import subprocess
import sys
from types import SimpleNamespace

import pytest

from m3gate.system import progress
from m3gate.system.progress import Progress, attach_job_log


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(logging.getLogger("m3gate"), "handlers", [])
    return clock


def test_messages_are_redacted_in_stderr_and_in_the_latest_job_log(clock, tmp_path, capsys):
    attach_job_log(tmp_path / "previous.log")
    job_log = attach_job_log(tmp_path / "job.log")
    Progress("build").log("50%s done with --api-key CANARY_1")
    job_log.error(OSError("Bearer CANARY_2"))
    expected_line = "[build 0s] 50%s done with --api-key [redacted]\n"
    assert capsys.readouterr().err == expected_line
    assert (tmp_path / "job.log").read_text() == expected_line + "Bearer [redacted]\n"
    assert not (tmp_path / "previous.log").exists()


def test_throttle_interval_grows_with_elapsed_time(clock, capsys):
    reporter = Progress("load")
    for elapsed_s in (9, 10, 19, 1000, 1099, 1100):
        clock.now = elapsed_s
        reporter.log_throttled("x")
    assert capsys.readouterr().err.splitlines() == ["[load 10s] x", "[load 1000s] x", "[load 1100s] x"]


def test_terminal_output_is_highlighted_and_not_parsed_as_markup():
    script = "from m3gate.system.progress import Progress; Progress('a').log('[/b] 12 with Bearer CANARY_1')"
    reader, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "100"}
    subprocess.run([sys.executable, "-c", script], stderr=terminal, env=env, check=True)
    output = os.read(reader, 4096)
    os.close(terminal)
    os.close(reader)
    assert b"\x1b[" in output
    assert b"redacted" in output
    assert b"CANARY" not in output
