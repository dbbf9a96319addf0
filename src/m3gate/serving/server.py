"""The lifecycle of one server: start, wait until it is ready, count its kernel calls, stop."""

import contextlib
import functools
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import aiohttp
import uvloop

from m3gate.artifacts.context import GateContext
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import ServerRecord
from m3gate.serving.launch import build_launch_spec
from m3gate.system.locks import LOOPBACK, reserve_port
from m3gate.system.processes import GRACE_PERIOD_S, supervise_process
from m3gate.system.progress import Progress
from m3gate.system.redacted_log import RedactedLog, open_redacted_log

HEALTH_TIMEOUT_S = 20  # SGLang generates a token for each health check
MIN_POLL_INTERVAL_S = 0.05
MAX_POLL_INTERVAL_S = 1.0

HealthCheck = Callable[[float], bool]  # takes a timeout in seconds


async def _request_health(endpoint: Endpoint, path: str, timeout_s: float) -> bool:
    try:
        async with (
            endpoint.create_session(aiohttp.ClientTimeout(total=timeout_s)) as session,
            session.get(endpoint.url + path, allow_redirects=False) as response,
        ):
            return response.status == 200
    except (aiohttp.ClientError, OSError):
        return False


def _is_healthy(endpoint: Endpoint, path: str, timeout_s: float) -> bool:
    return uvloop.run(_request_health(endpoint, path, timeout_s))


def _read_kernel_counts(directory: Path) -> Counter[tuple[str, str]]:
    """Reads the files that the vLLM plugin writes, by op and module."""
    counts: Counter[tuple[str, str]] = Counter()
    for path in directory.iterdir():
        op, module, _ = path.name.split("@")
        counts[op, module] += int.from_bytes(path.read_bytes(), sys.byteorder)
    return counts


def wait_until_ready(
    child: subprocess.Popen[bytes], is_healthy: HealthCheck, timeout_s: float, progress: Progress
) -> bool:
    """Polls less often as time passes. Returns False if the server exits or `timeout_s` passes first."""
    start_time = time.monotonic()
    while not is_healthy(min(HEALTH_TIMEOUT_S, timeout_s)):
        elapsed_s = time.monotonic() - start_time
        if child.poll() is not None or elapsed_s > timeout_s:
            return False
        progress.log_throttled("waiting for the server")
        time.sleep(min(max(elapsed_s / 50, MIN_POLL_INTERVAL_S), MAX_POLL_INTERVAL_S))
    return True


def _record_failed_start(record: ServerRecord, child: subprocess.Popen[bytes], timeout_s: float) -> None:
    record.start_timed_out = child.returncode is None
    if record.start_timed_out:
        record.failure = f"the server was not ready after {timeout_s:g} s"
    else:
        record.failure = f"the server exited with status {child.returncode} before it was ready"


def _stop_server(
    record: ServerRecord, child: subprocess.Popen[bytes], is_healthy: HealthCheck, log: RedactedLog
) -> None:
    if not is_healthy(HEALTH_TIMEOUT_S):
        record.failure = "the server failed its health check after the load"
    if child.poll() is not None:  # vLLM exits with 0 after its engine dies, so any status is a fault
        record.failure = f"the server exited unexpectedly, with status {child.returncode}"
    if not record.failure:
        record.stop_offset = log.copy_lines()
    child.terminate()  # before its process group, so that it stops its workers in order
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_PERIOD_S)


@contextlib.contextmanager
def run_server(
    gate: GateContext, arm: str, log_path: Path, progress: Progress
) -> Iterator[tuple[Endpoint | None, ServerRecord]]:
    """Yields no endpoint if the server did not start. The record is complete once the block has ended."""
    config = gate.config
    arm_config = config.get_arm(arm)
    if arm_config.url:
        endpoint = Endpoint(arm_config.url, config.model.served_name, arm_config.api_key_env)
        uvloop.run(endpoint.fetch_context_limit(config.model.max_context))
        yield endpoint, ServerRecord(command=[], host=arm_config.url, start_s=0)
        return

    with contextlib.ExitStack() as stack:
        port = stack.enter_context(reserve_port())
        counts_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        spec = build_launch_spec(gate, arm, port, counts_directory)
        devices = spec.variables.get("CUDA_VISIBLE_DEVICES")
        record = ServerRecord(command=list(spec.command), host=socket.gethostname(), devices=devices)
        log = stack.enter_context(open_redacted_log(stack.enter_context(log_path.open("wb"))))
        start_time = time.monotonic()
        child = stack.enter_context(supervise_process(spec.command, spec.variables, log.descriptor, config.folder))

        endpoint = Endpoint(f"http://{LOOPBACK}:{port}", config.model.served_name)
        is_healthy = functools.partial(_is_healthy, endpoint, arm_config.health_path)
        if not wait_until_ready(child, is_healthy, config.engine.start_timeout_s, progress):
            _record_failed_start(record, child, config.engine.start_timeout_s)
            yield None, record
            return
        record.start_s = time.monotonic() - start_time
        record.ready_offset = log.copy_lines()
        progress.log("the server is ready")
        startup_counts = _read_kernel_counts(counts_directory)
        yield endpoint, record

        serving_counts = _read_kernel_counts(counts_directory) - startup_counts
        for (op, module), call_count in sorted(serving_counts.items()):
            record.kernel_calls.setdefault(op, {})[module] = call_count
        _stop_server(record, child, is_healthy, log)
