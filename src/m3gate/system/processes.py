"""Child processes that cannot outlive this process."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from m3gate.system.outcome import InputError
from m3gate.system.redacted_log import open_redacted_log

GUARD_SCRIPT = Path(__file__).with_name("guard.py")
GRACE_PERIOD_S = 20  # between SIGTERM and SIGKILL; `docker stop` alone allows a container 10 s
NO_TELEMETRY = {
    "VLLM_NO_USAGE_STATS": "1",
    "TRTLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
PR_SET_PDEATHSIG = 1
TAIL_BYTES = 8192

Command = Sequence[str | Path]


@contextmanager
def supervise_process(
    command: Command,
    env: Mapping[str, str],
    log: IO[bytes] | int,
    cwd: Path | None = None,
    grace_period_s: float = GRACE_PERIOD_S,
) -> Iterator[subprocess.Popen[bytes]]:
    """Terminates the command's process group on exit. Output is redacted if `log` is a file, not a descriptor."""
    with ExitStack() as stack:
        if not isinstance(log, int):
            log = stack.enter_context(open_redacted_log(log)).descriptor
        guard_command = [sys.executable, "-I", "-S", str(GUARD_SCRIPT), str(grace_period_s)]
        guard = stack.enter_context(subprocess.Popen(guard_command, stdin=subprocess.PIPE, process_group=0))
        try:
            child = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=guard.pid
            )
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from error
        try:
            yield child
        finally:
            guard.communicate()
            _stop_child(child, grace_period_s)


def _stop_child(child: subprocess.Popen[bytes], grace_period_s: float) -> None:
    """The guard does not reach a child that has left its process group."""
    child.terminate()
    try:
        child.wait(grace_period_s)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def run_interruptibly(command: Command, env: Mapping[str, str]) -> int:
    """Returns the exit status. Output goes to standard error. SIGINT and SIGTERM are forwarded as SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore it
    # No grace period: after SIGTERM, Snakemake would keep the lock of the results. Each server has its own guard.
    with supervise_process(command, env, sys.stderr.fileno(), grace_period_s=0) as child:
        group_id = os.getpgid(child.pid)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: os.killpg(group_id, signal.SIGINT))
        return child.wait()


def die_with_parent() -> None:
    """Asks the kernel to send SIGKILL to this process when its parent exits."""
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def read_tail(log: Path, line_count: int = 12) -> str:
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        return "\n".join(stream.read().decode(errors="replace").splitlines()[-line_count:])


def run_logged(description: str, command: Command, log: Path, env: Mapping[str, str] | None = None) -> None:
    """Appends the output to `log`. Raises `InputError`, which starts with `description`, if the command fails."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as stream, supervise_process(command, env or os.environ, stream) as child:
        status = child.wait()
    if status:
        raise InputError(f"{description} failed with status {status}. The end of {log}:\n{read_tail(log)}")


def build_python_env(*import_paths: Path) -> dict[str, str]:
    """Returns the current environment, with `import_paths` at the front of PYTHONPATH."""
    paths = [str(path.resolve()) for path in import_paths]
    if inherited_path := os.environ.get("PYTHONPATH"):
        paths.append(inherited_path)
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1"}
