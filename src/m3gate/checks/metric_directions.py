"""The table of known metric names, which says whether a higher or a lower value is better."""

import re
from typing import NamedTuple

# A statistic does not change a metric's direction. A standard deviation does, so it is not listed.
STATISTIC = re.compile(r"(?<![^_])(mean|median|avg|average|min|max|p\d{1,4}(\.\d+)?)(?![^_])")
TIME_UNITS = ("s", "sec", "secs", "seconds", "ms", "msec", "milliseconds", "us", "µs", "microseconds", "ns")
SIZE_UNITS = ("bytes", "kb", "mb", "gb", "kib", "mib", "gib")
PERCENT_UNITS = ("pct", "percent")
PER_SECOND = ("s", "per_s", "per_sec", "per_second")
TOKEN_RATES = tuple(f"{noun}_{unit}" for noun in ("tok", "toks", "token", "tokens") for unit in PER_SECOND)
REQUEST_RATES = tuple(f"{noun}_{unit}" for noun in ("req", "reqs", "requests") for unit in PER_SECOND)
RATE_UNITS = (*TOKEN_RATES, *REQUEST_RATES, "tps", "qps", "rps")
RATE_DIVISORS = ("per_gpu", "per_user", "gpu", "user")


class MetricFamily(NamedTuple):
    higher_is_better: bool
    names: tuple[str, ...]
    suffixes: tuple[str, ...]  # optional


FAMILIES = (
    MetricFamily(
        higher_is_better=False,
        names=(
            *("ttft", "tpot", "itl", "full_itl", "e2e", "e2el", "latency", "duration", "time"),
            *("time_to_first_token", "time_to_second_token", "time_to_first_output_token", "time_per_output_token"),
            *("e2e_latency", "request_latency", "inter_token_latency", "inter_chunk_latency"),
            *("prefill_latency", "decode_latency", "kernel_latency", "prefill_time", "decode_time", "kernel_time"),
            *("step_time", "wall_time", "elapsed_time", "queue_time", "startup_time", "benchmark_duration"),
        ),
        suffixes=TIME_UNITS,
    ),
    MetricFamily(
        higher_is_better=False,
        names=("memory", "peak_memory", "gpu_memory", "peak_gpu_memory", "memory_usage", "memory_used", "peak_rss"),
        suffixes=SIZE_UNITS,
    ),
    MetricFamily(
        higher_is_better=False,
        names=("errors", "error_count", "error_rate", "request_error_rate", "failed_requests", "failure_rate"),
        suffixes=(*PER_SECOND, *PERCENT_UNITS),
    ),
    MetricFamily(
        higher_is_better=True,
        names=(
            *("throughput", "input_throughput", "output_throughput", "total_throughput", "request_throughput"),
            *("token_throughput", "input_token_throughput", "output_token_throughput", "total_token_throughput"),
            *("prefill_throughput", "decode_throughput", "tput", "input_tput", "output_tput", "total_tput"),
            *("goodput", "request_goodput", "interactivity", "e2e_interactivity", "intvty"),
        ),
        suffixes=(*RATE_UNITS, *RATE_DIVISORS),
    ),
    MetricFamily(
        higher_is_better=True,
        names=(
            *RATE_UNITS,
            *(f"{part}_{rate}" for part in ("input", "output", "total", "prefill", "decode") for rate in TOKEN_RATES),
        ),
        suffixes=RATE_DIVISORS,
    ),
    MetricFamily(
        higher_is_better=True,
        names=(
            *("hit_rate", "cache_hit_rate", "prefix_cache_hit_rate", "server_hit_rate", "accuracy", "speedup"),
            *("acceptance_rate", "acceptance_length", "accept_rate", "accept_length"),
            *("spec_decode_acceptance_rate", "spec_decode_acceptance_length"),
        ),
        suffixes=PERCENT_UNITS,
    ),
)
HIGHER_IS_BETTER = {
    full_name: family.higher_is_better
    for family in FAMILIES
    for name in family.names
    for full_name in (name, *(f"{name}_{suffix}" for suffix in family.suffixes))
}


def _normalize_name(metric: str) -> str:
    """`Mean TTFT (ms)` becomes `ttft_ms`, and `tok/s` becomes `tok_per_s`."""
    name = metric.lower().replace("/", "_per_")
    name = re.sub(r"[\s()\[\]%]|(?<=\w)-", "_", name)
    name = STATISTIC.sub("", name)
    return re.sub("_+", "_", name).strip("_")


def get_known_direction(metric: str) -> bool | None:
    """Returns whether higher is better, or None unless the whole name is in the table."""
    return HIGHER_IS_BETTER.get(_normalize_name(metric))
