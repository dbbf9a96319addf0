import pytest

from m3gate.checks.metric_directions import get_known_direction


@pytest.mark.parametrize(
    ("metric", "higher_is_better"),
    [
        *((name, False) for name in ("ttft_p50_ms", "Mean TTFT (ms)", "p99.9_e2el_ms", "failed_requests_per_sec")),
        *((name, True) for name in ("output_throughput", "tok/s", "tokens_per_s_per_gpu", "interactivity_p90")),
        *((name, None) for name in ("memory_bandwidth_gbps", "tok/ms", "ttft_slo_attainment", "latency_speedup")),
        *((name, None) for name in ("std_throughput", "throughput_drop", "retries_per_sec", "s/tok", "1/ttft", "p50")),
    ],
)
def test_only_a_whole_known_name_has_a_direction(metric, higher_is_better):
    assert get_known_direction(metric) is higher_is_better
