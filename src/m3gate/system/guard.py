"""Leads a process group, and terminates it when standard input closes:  python guard.py GRACE_PERIOD_S

Standard input also closes when the parent receives SIGKILL. The group receives SIGTERM, and SIGKILL after the grace
period. This file runs as a script, so it imports only the standard library.
"""

import os
import signal
import sys
import time

POLL_INTERVAL_S = 0.02


def is_running_member(pid: int) -> bool:
    """Returns whether `pid` is another process of this group that is not a zombie."""
    try:
        if pid == os.getpid() or os.getpgid(pid) != os.getpid():
            return False
        with open(f"/proc/{pid}/stat", "rb") as stream:  # noqa: PTH123  # pathlib would double the start-up time
            state = stream.read().rpartition(b")")[2].split()[0]
    except (OSError, IndexError):
        return False
    return state != b"Z"


def has_running_member() -> bool:
    names = os.listdir("/proc")  # noqa: PTH208
    return any(is_running_member(int(name)) for name in names if name.isdigit())


def guard_group(grace_period_s: float) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    deadline = time.monotonic() + grace_period_s
    os.killpg(os.getpid(), signal.SIGTERM)
    while has_running_member() and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_S)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    guard_group(float(sys.argv[1]))
