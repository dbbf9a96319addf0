import socket
import subprocess
import sys

import pytest

from m3gate.system import locks
from m3gate.system.directories import RUN_LOCK, is_results_directory
from m3gate.system.locks import acquire_lock, reserve_port
from m3gate.system.outcome import InputError

HOLD_LOCK_SCRIPT = """
import pathlib, sys
from m3gate.system.locks import acquire_lock
lock = acquire_lock(pathlib.Path(sys.argv[1]), "results")
print("acquired", flush=True)
sys.stdin.read()
"""


def test_lock_is_exclusive_and_its_file_outlives_it(tmp_path):
    path = tmp_path / RUN_LOCK
    with acquire_lock(path, "results"), pytest.raises(InputError, match="another run is using results"):
        acquire_lock(path, "results")
    assert is_results_directory(tmp_path)
    with acquire_lock(path, "results"):
        pass


def test_lock_is_released_when_its_holder_is_killed(tmp_path):
    path = tmp_path / RUN_LOCK
    command = [sys.executable, "-c", HOLD_LOCK_SCRIPT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"acquired\n"
        with pytest.raises(InputError):
            acquire_lock(path, "results")
        holder.kill()
    with acquire_lock(path, "results"):
        pass


def test_reserved_port_can_be_bound_but_not_reserved_again(monkeypatch):
    with reserve_port() as port:
        monkeypatch.setattr(locks, "PORT_RANGE", range(port, port + 1))
        monkeypatch.setattr(locks, "MAX_PORT_ATTEMPTS", 1)
        with pytest.raises(InputError, match="no free port"), reserve_port():
            pass
        with socket.socket() as server_socket:
            server_socket.bind((locks.LOOPBACK, port))
