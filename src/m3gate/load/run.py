"""Replays a plan against a running server, and writes the run directory."""

import asyncio
import contextlib
import itertools
import resource
import time
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from pathlib import Path

import aiohttp
from msgspec.structs import replace

from m3gate.artifacts import store
from m3gate.artifacts.layout import RunDirectory
from m3gate.client.client import Client
from m3gate.client.endpoint import Endpoint
from m3gate.client.records import RequestRecord, RunSummary, read_records
from m3gate.load.lane import Lane
from m3gate.load.pacing import Pacer
from m3gate.load.reuse import compute_cache_rates
from m3gate.load.validity import find_protocol_deviations, is_idle_at_end
from m3gate.system import digests
from m3gate.system.credentials import redact
from m3gate.system.files import write_atomically
from m3gate.system.outcome import InputError
from m3gate.system.progress import Progress
from m3gate.traffic.model import Plan
from m3gate.traffic.prompts import TokenPool

MONITOR_INTERVAL_S = 0.05
MIN_FAILURES_TO_STOP = 8
MAX_FAILURE_RATE = 0.1
INTERRUPTED = "it was interrupted"


def _raise_open_file_limit() -> None:
    """Each stream needs a socket, so the usual soft limit of 1,024 is too low for 1,024 streams."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


@contextlib.asynccontextmanager
async def open_client(
    endpoint: Endpoint, directory: RunDirectory, plan: Plan, summary: RunSummary
) -> AsyncIterator[Client]:
    """Yields a client that records into `directory`, and saves the server's metrics on entry and on exit."""
    _raise_open_file_limit()
    # `finalize_run` replaces this summary, so it remains only if the process is killed.
    store.save(directory.summary, replace(summary, is_complete=False, stop_reason=INTERRUPTED))
    with directory.requests.open("ab") as records_file:
        client = Client(endpoint, records_file, plan.stall_timeout_s)
        try:
            async with client.session:
                await _save_metrics(client, directory.metrics_before)
                yield client
                await _save_metrics(client, directory.metrics)
        finally:
            summary.requests += client.request_count


async def _fetch_metrics(client: Client) -> str:
    """Returns "" if the server has no metrics or is down. The scan reports missing metrics."""
    with contextlib.suppress(aiohttp.ClientError, OSError):
        status, body = await client.fetch_path("/metrics")
        if status == 200:
            return body.decode(errors="replace")
    return ""


async def _save_metrics(client: Client, path: Path) -> None:
    if metrics := await _fetch_metrics(client):
        write_atomically(path, redact(metrics).encode())


def _describe_progress(client: Client) -> str:
    return f"{client.request_count} requests, {client.failure_count} failed"


def find_early_stop_reason(client: Client) -> str | None:
    """Returns which failure limit the client's requests have reached, if any."""
    if client.consecutive_failure_count >= MIN_FAILURES_TO_STOP:
        return f"{MIN_FAILURES_TO_STOP} requests in a row failed"
    if client.failure_count >= MIN_FAILURES_TO_STOP and client.failure_count > MAX_FAILURE_RATE * client.request_count:
        return f"over {MAX_FAILURE_RATE:.0%} of the requests failed"
    return None


async def _monitor_replay(client: Client, pacer: Pacer, summary: RunSummary, progress: Progress) -> None:
    """Measures the event loop's lag, and applies the idle caps and the failure limits, until it is cancelled."""
    for sample_count in itertools.count(1):
        sleep_start_time = time.perf_counter()
        await asyncio.sleep(MONITOR_INTERVAL_S)
        lag_s = max(time.perf_counter() - sleep_start_time - MONITOR_INTERVAL_S, 0)
        summary.mean_lag_s += (lag_s - summary.mean_lag_s) / sample_count
        pacer.apply_idle_caps()
        progress.log_throttled(_describe_progress(client))
        if stop_reason := find_early_stop_reason(client):
            pacer.stop(stop_reason)


async def _run_concurrently(coroutines: Iterable[Coroutine[None, None, None]]) -> None:
    """Starts one task in each event loop iteration, so that the first request is sent before the last is built."""
    async with asyncio.TaskGroup() as group:
        for coroutine in coroutines:
            group.create_task(coroutine)
            await asyncio.sleep(0)


async def _create_warm_lanes(plan: Plan, client: Client, pacer: Pacer) -> list[Lane]:
    pool = TokenPool(plan.pool)
    lanes: list[Lane] = []

    async def add_lane(index: int) -> None:
        lane = Lane(index, plan, pool, client, pacer)
        lanes.append(lane)
        await lane.session.warm_cache(plan.warmup_requests)

    await _run_concurrently(add_lane(index) for index in range(len(plan.lane_start_times)))
    return lanes


def _get_first_exception(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _read_requests(directory: RunDirectory) -> Iterator[RequestRecord]:
    return (record for _, record in read_records(directory.requests))


async def replay_plan(
    plan: Plan, client: Client, directory: RunDirectory, summary: RunSummary, progress: Progress
) -> None:
    """Runs the warm-up and the measured phase of `plan`, and fills in `summary`."""
    pacer = Pacer(plan.system_idle_cap_s, plan.trace_idle_cap_s, plan.max_think_s)
    monitor = asyncio.create_task(_monitor_replay(client, pacer, summary, progress))
    try:
        lanes = await _create_warm_lanes(plan, client, pacer)
        metrics_before = await _fetch_metrics(client)
        window_start_s = client.get_elapsed_s()
        window_end_s = window_start_s + plan.duration_s
        summary.window_s = (window_start_s, window_end_s)
        asyncio.get_running_loop().call_later(plan.duration_s, pacer.stop)
        skipped_delay_s = min(lane.session.first_delay_s for lane in lanes)
        await _run_concurrently(lane.replay_traces(skipped_delay_s) for lane in lanes)
    except* (InputError, OSError) as client_errors:  # such as a full disk
        raise _get_first_exception(client_errors) from None
    finally:
        monitor.cancel()
    progress.log(_describe_progress(client))
    summary.stop_reason = pacer.stop_reason
    metrics_after = await _fetch_metrics(client)
    summary.cache = compute_cache_rates(plan, _read_requests(directory), metrics_before, metrics_after)
    summary.ended_idle = is_idle_at_end(plan, _read_requests(directory), window_end_s)
    summary.protocol_deviations = find_protocol_deviations(plan, summary.ended_idle)


def finalize_run(directory: RunDirectory, summary: RunSummary) -> None:
    """Saves `summary` with a digest of each evidence file, so that the scan detects a later change or deletion."""
    evidence_paths = (
        directory.requests,
        directory.log,
        directory.metrics_before,
        directory.metrics,
        directory.harness_log,
        *directory.harness_exports,
    )
    summary.files = {
        str(path.relative_to(directory.root)): digests.digest_file(path) for path in evidence_paths if path.exists()
    }
    store.save(directory.summary, summary)
