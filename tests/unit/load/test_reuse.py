"""Prefix cache hit rates, on a trace whose first prompt has 4 blocks of 16 tokens and whose second adds 4."""

import pytest

from m3gate.client.records import CacheRates, RequestPhase
from m3gate.load.reuse import compute_cache_rates


@pytest.fixture
def plan(build_plan, build_turn):
    first_turn = build_turn(0, [0, 1, 2, 3], system_block_count=1)
    second_turn = build_turn(4, [4, 5, 6, 7], recorded_hits=4)
    return build_plan([[first_turn, second_turn]])


@pytest.fixture
def compute_rates(plan, build_record):
    def compute(metrics="", **first_record_fields):
        records = [
            build_record("0.0.0.1", start_s=1, prompt_tokens=128),  # records are stored in order of completion
            build_record("0.0.0.0", start_s=0, prompt_tokens=64, **first_record_fields),
            build_record("capability.chat", RequestPhase.PROBE, prompt_tokens=99),
        ]
        return compute_cache_rates(plan, records, "", metrics)

    return compute


def test_the_second_turn_hits_the_first_prompt(compute_rates):
    assert compute_rates() == CacheRates(theoretical_hit_rate=4 / 12, expected_hit_rate=64 / 192)


def test_a_warmup_request_fills_the_cache_and_is_not_measured(compute_rates):
    assert compute_rates(phase=RequestPhase.WARMUP) == CacheRates(4 / 8, 64 / 128)


def test_a_failed_request_does_not_fill_the_cache(compute_rates):
    assert compute_rates(error="engine dead") == CacheRates(4 / 8, 0)


@pytest.mark.parametrize(
    ("labels", "cached_tokens"),
    [
        ('block_size="48"', 48),
        ('mamba_block_size="7",block_size="48",engine="0"', 48),
        ('block_size="128"', 0),
        ('block_size="None"', 64),
        ("block_size=", 64),
    ],
)
def test_hits_are_rounded_down_to_the_servers_block_size(compute_rates, labels, cached_tokens):
    assert compute_rates(f"vllm:cache_config_info{{{labels}}} 1.0").expected_hit_rate == cached_tokens / 192


def test_sessions_share_only_the_system_message(plan, build_record):
    records = [build_record(f"0.{index}.0.0", start_s=index, prompt_tokens=64) for index in range(2)]
    assert compute_cache_rates(plan, records, "", "").expected_hit_rate == 16 / 128


def test_the_last_block_of_a_repeated_prompt_is_recomputed(plan, build_record):
    records = [build_record(phase=RequestPhase.WARMUP), build_record(start_s=1, prompt_tokens=64)]
    assert compute_cache_rates(plan, records, "", "").expected_hit_rate == 48 / 64


def test_rates_are_absent_without_measurements(plan):
    assert compute_cache_rates(plan, [], "", "") == CacheRates(None, None, None)


def format_counters(hit_count, query_count, **tokens_by_source):
    lines = [f"vllm:prefix_cache_hits_total {hit_count}", f"vllm:prefix_cache_queries_total {query_count}"]
    for source, token_count in tokens_by_source.items():
        lines.append(f'vllm:prompt_tokens_by_source_total{{source="{source}"}} {token_count}')
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("metrics_after", "expected"),
    [
        (format_counters(40, 140), 30 / 40),
        (format_counters(40, 140, local_cache_hit=20, external_kv_transfer=30, local_compute=50), 50 / 100),
        (format_counters(10, 100), None),
        (format_counters("many", 140), None),
    ],
    ids=["hits_and_queries", "by_source", "no_increase", "malformed"],
)
def test_the_server_rate_uses_the_increase_of_its_counters(plan, metrics_after, expected):
    assert compute_cache_rates(plan, [], format_counters(10, 100), metrics_after).server_hit_rate == expected
