"""Request records as a table, and AgentX's metrics from it."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from m3gate.artifacts.layout import RunDirectory
from m3gate.client.records import RequestPhase, RequestRecord, RunSummary, read_records
from m3gate.load.agentx_export import read_export

LOCATION_COLUMN = "place"  # a request's file and line; `tables.load` documents this name
NUMERIC_COLUMNS = ["start_s", "end_s", "ttft_s", "latency_s", "prompt_tokens", "completion_tokens", "cached_tokens"]
COLUMNS = ["id", LOCATION_COLUMN, "phase", "body_sha256", *NUMERIC_COLUMNS, "succeeded"]
GRACE_PERIOD_S = 30  # AgentX counts no response that ends later than this after the run's duration
PERCENTILES = (50, 90, 99)
QUANTILE_COUNT = 41


def _build_row(file_name: str, line_number: int, record: RequestRecord) -> tuple[Any, ...]:
    response = record.response
    return (
        record.id,
        f"{file_name}:{line_number}",
        str(record.phase),
        record.body_sha256,
        record.start_s,
        record.end_s,
        record.ttft_s,
        record.latency_s,
        response.prompt_tokens,
        response.completion_tokens,
        response.cached_tokens,
        response.done and not record.failed,
    )


def _build_table(file_name: str, records: Iterable[tuple[int, RequestRecord]]) -> pd.DataFrame:
    rows = [_build_row(file_name, line_number, record) for line_number, record in records]
    column_types = dict.fromkeys(NUMERIC_COLUMNS, float) | {"succeeded": bool, LOCATION_COLUMN: str}
    return pd.DataFrame(rows, columns=COLUMNS).astype(column_types)


def _count_decode_steps(requests: pd.DataFrame) -> "pd.Series[float]":
    """NaN for a response of a single token."""
    return (requests.completion_tokens - 1).where(requests.completion_tokens > 1)


def load_request_table(directory: RunDirectory) -> pd.DataFrame:
    """Includes the requests of the official harness."""
    records = read_records(directory.requests) if directory.requests.exists() else []
    table = _build_table(directory.requests.name, records)
    raw_export = directory.harness_exports[0]
    if raw_export.exists():
        harness_table = _build_table(raw_export.relative_to(directory.root).as_posix(), read_export(raw_export))
        harness_table[["start_s", "end_s"]] -= harness_table.start_s.min()
        table = pd.concat([harness_table, table], ignore_index=True)
    return table.assign(tpot_s=(table.latency_s - table.ttft_s) / _count_decode_steps(table))


def select_measured(table: pd.DataFrame) -> pd.DataFrame:
    """The successful requests of the measured phase, indexed by id."""
    return table[(table.phase == RequestPhase.PROFILE) & table.succeeded].set_index("id")


def _compute_statistics(seconds: "pd.Series[float]") -> dict[str, float]:
    percentiles = {f"p{percentile}": float(seconds.quantile(percentile / 100)) for percentile in PERCENTILES}
    return {"mean": seconds.mean(), **percentiles}


def _compute_latencies(requests: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    full_itl_s = (requests.end_s - requests.start_s - requests.ttft_s) / _count_decode_steps(requests)
    latencies = {"ttft": requests.ttft_s, "e2e": requests.latency_s, "tpot": requests.tpot_s, "full_itl": full_itl_s}
    for name, seconds in latencies.items():
        for statistic, value in _compute_statistics(seconds).items():
            yield f"{name}_{statistic}_ms", value * 1000
    token_times = {
        "interactivity": requests.tpot_s,
        "e2e_interactivity": requests.latency_s / requests.completion_tokens,
    }
    for name, seconds in token_times.items():
        for statistic, value in _compute_statistics(seconds).items():
            if value > 0:
                yield f"{name}_{statistic}", 1 / value


def _compute_rates(requests: pd.DataFrame, gpu_count: int) -> Iterator[tuple[str, Any]]:
    duration_s = requests.end_s.max() - requests.start_s.min()
    if not duration_s > 0:  # NaN if there is no request
        return
    input_tokens = requests.prompt_tokens.sum()
    output_tokens = requests.completion_tokens.sum()
    yield "input_tokens_per_s", input_tokens / duration_s
    yield "output_tokens_per_s", output_tokens / duration_s
    yield "tokens_per_s_per_gpu", (input_tokens + output_tokens) / duration_s / gpu_count
    if input_tokens and requests.cached_tokens.notna().any():
        yield "cache_hit_rate", requests.cached_tokens.sum() / input_tokens


def compute_metrics(
    table: pd.DataFrame, summary: RunSummary, compared_requests: pd.DataFrame | None, gpu_count: int
) -> dict[str, float]:
    """A gate takes latencies on `compared_requests`, since a faster arm advances to a different mix of requests."""
    requests = select_measured(table)
    if summary.window_s:
        requests = requests[requests.end_s <= summary.window_s[1] + GRACE_PERIOD_S]
    latencies = _compute_latencies(requests if compared_requests is None else compared_requests)
    metrics = [*latencies, *_compute_rates(requests, gpu_count), *msgspec.structs.asdict(summary.cache).items()]
    return {name: float(value) for name, value in metrics if pd.notna(value) and np.isfinite(value)}


def compute_quantiles(requests: pd.DataFrame) -> dict[str, list[float]]:
    """Evenly spaced quantiles of TTFT and TPOT, in milliseconds."""
    quantiles = {}
    for name in ("ttft", "tpot"):
        seconds = requests[f"{name}_s"].dropna()
        if len(seconds):
            quantiles[name] = (np.quantile(seconds, np.linspace(0, 1, QUANTILE_COUNT)) * 1000).round(3).tolist()
    return quantiles
