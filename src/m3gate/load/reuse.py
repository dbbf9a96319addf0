"""Computes prefix cache hit rates: those that the sent requests allow, and the one that the server reports."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from m3gate.client.prometheus import PrometheusParseError, parse_samples
from m3gate.client.records import CacheRates, RequestPhase, RequestRecord
from m3gate.traffic.model import Plan, Turn
from m3gate.traffic.prompts import RoleSpans

CACHE_CONFIG_METRIC = "vllm:cache_config_info"
TOKENS_BY_SOURCE_COUNTER = "vllm:prompt_tokens_by_source_total"
HITS_COUNTER = "vllm:prefix_cache_hits_total"
QUERIES_COUNTER = "vllm:prefix_cache_queries_total"
CACHED_SOURCES = ("local_cache_hit", "external_kv_transfer")


class _SentRequest(NamedTuple):
    start_s: float
    stream_index: int
    turn_index: int
    is_measured: bool
    prompt_tokens: int  # as counted by the server


class _CacheLookup(NamedTuple):
    """The result of one measured request in an unlimited cache."""

    turn: Turn
    prompt_tokens: int
    block_size: int
    hit_block_count: int


@dataclass
class _PrefixHashes:
    """Holds a chained hash for each block of a stream's current prompt, as a prefix cache does."""

    turns: list[Turn]
    session_marker: str
    next_turn_index: int = 0
    roles: RoleSpans = field(default_factory=RoleSpans)
    hashes: list[int] = field(default_factory=list)

    @property
    def system_block_count(self) -> int:
        return dict(self.roles.spans).get("system", 0)

    def advance_to_turn(self, turn_index: int) -> None:
        for turn in self.turns[self.next_turn_index : turn_index + 1]:
            self.roles.advance(turn)
            del self.hashes[turn.reused_block_count :]
            pool_offsets = iter(turn.new_block_offsets)
            for role, end_block in self.roles.spans:
                salt = None if role == "system" else self.session_marker
                for _ in range(len(self.hashes), end_block):
                    parent_hash = self.hashes[-1] if self.hashes else 0
                    self.hashes.append(hash((parent_hash, role, salt, next(pool_offsets))))
        self.next_turn_index = turn_index + 1


def _group_by_session(records: Iterable[RequestRecord]) -> dict[tuple[int, int], list[_SentRequest]]:
    """Groups the successful replay requests by lane index and session index, all in order of start time."""
    sessions = defaultdict(list)
    for record in records:
        if record.phase == RequestPhase.PROBE or record.failed:
            continue
        lane_index, session_index, stream_index, turn_index = map(int, record.id.split("."))
        is_measured = record.phase == RequestPhase.PROFILE
        request = _SentRequest(
            record.start_s, stream_index, turn_index, is_measured, record.response.prompt_tokens or 0
        )
        sessions[lane_index, session_index].append(request)
    for requests in sessions.values():
        requests.sort()
    return dict(sorted(sessions.items(), key=lambda item: item[1][0].start_s))


def _count_hit_blocks(hashes: list[int], session_cache: set[int], system_cache: set[int]) -> int:
    """The hashes are chained, so all hits precede the first miss, which a binary search finds."""
    return bisect.bisect_left(hashes, True, key=lambda value: value not in session_cache and value not in system_cache)


def _simulate_cache(plan: Plan, records: Iterable[RequestRecord]) -> Iterator[_CacheLookup]:
    system_cache: set[int] = set()  # only system messages are shared between sessions
    for (lane_index, session_index), requests in _group_by_session(records).items():
        trace = plan.get_trace(lane_index, session_index)
        streams = [_PrefixHashes(turns, f"{lane_index}.{session_index}") for turns in trace.streams]
        session_cache: set[int] = set()
        for request in requests:
            stream = streams[request.stream_index]
            stream.advance_to_turn(request.turn_index)
            hit_block_count = _count_hit_blocks(stream.hashes, session_cache, system_cache)
            session_cache.update(stream.hashes[hit_block_count:])
            system_cache.update(stream.hashes[hit_block_count : stream.system_block_count])
            if request.is_measured:
                turn = stream.turns[request.turn_index]
                yield _CacheLookup(turn, request.prompt_tokens, trace.block_size, hit_block_count)


def _estimate_cached_tokens(lookup: _CacheLookup, server_block_size: int | None) -> int:
    planned_tokens = lookup.turn.block_count * lookup.block_size + lookup.turn.tail_tokens
    hit_fraction = lookup.hit_block_count * lookup.block_size / max(planned_tokens, 1)
    # The server's count includes the chat template, whose tokens are taken to be spread evenly over the prompt.
    hit_tokens = int(hit_fraction * lookup.prompt_tokens)
    # The server always computes the last token, and caches only full blocks.
    hit_tokens = max(min(hit_tokens, lookup.prompt_tokens - 1), 0)
    block_size = server_block_size or lookup.block_size
    return hit_tokens // block_size * block_size


def _parse_block_size(metrics: str) -> int | None:
    try:
        samples = parse_samples(metrics, (CACHE_CONFIG_METRIC,))
    except PrometheusParseError:
        return None
    for sample in samples:
        block_size = sample.labels.get("block_size", "")
        if block_size.isdecimal():
            return int(block_size)
    return None


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator > 0 else None


def _compute_server_hit_rate(metrics_before: str, metrics_after: str) -> float | None:
    """Prefers the counts by source, which include external KV transfers, to the local cache's counters."""
    increases: dict[str, float] = defaultdict(float)  # by `source` label, or by name for a counter without one
    try:
        for sign, metrics in ((-1, metrics_before), (1, metrics_after)):
            for sample in parse_samples(metrics, (TOKENS_BY_SOURCE_COUNTER, HITS_COUNTER, QUERIES_COUNTER)):
                increases[sample.labels.get("source", sample.name)] += sign * sample.value
    except PrometheusParseError:
        return None
    hit_count = increases.pop(HITS_COUNTER, 0)
    query_count = increases.pop(QUERIES_COUNTER, 0)
    prompt_tokens = sum(increases.values())
    if prompt_tokens > 0:
        return sum(increases.get(source, 0) for source in CACHED_SOURCES) / prompt_tokens
    return _compute_ratio(hit_count, query_count)


def compute_cache_rates(
    plan: Plan, records: Iterable[RequestRecord], metrics_before: str, metrics_after: str
) -> CacheRates:
    """`metrics_before` and `metrics_after` are Prometheus scrapes from the two ends of the measured phase."""
    lookups = list(_simulate_cache(plan, records))
    server_block_size = _parse_block_size(metrics_after)
    recorded_hit_blocks = sum(lookup.turn.recorded_hits for lookup in lookups)
    cached_tokens = sum(_estimate_cached_tokens(lookup, server_block_size) for lookup in lookups)
    return CacheRates(
        theoretical_hit_rate=_compute_ratio(recorded_hit_blocks, sum(lookup.turn.block_count for lookup in lookups)),
        expected_hit_rate=_compute_ratio(cached_tokens, sum(lookup.prompt_tokens for lookup in lookups)),
        server_hit_rate=_compute_server_hit_rate(metrics_before, metrics_after),
    )
