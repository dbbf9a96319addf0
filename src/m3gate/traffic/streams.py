"""Splits a trace into one stream of requests for each agent, with the dependencies between the streams."""

import bisect
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from m3gate.traffic.agents import TIME_EPSILON_S, get_common_prefix_length, split_agents
from m3gate.traffic.traces import Request, Subagent, Trace, count_system_tokens


@dataclass
class Stream:
    requests: list[Request]
    system_tokens: int
    parent_turn_index: int = 0  # the main stream's request that starts this stream
    # By turn index: another stream's index, and how many of its turns must have ended before this turn starts.
    dependencies: dict[int, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))


class _Interval(NamedTuple):
    start_s: float
    end_s: float
    stream_index: int
    turn_index: int


def _add_ordering_dependencies(streams: list[Stream], stream_indices: range) -> None:
    """Makes each request in `stream_indices` depend on the requests there that had ended when it started."""
    intervals = [
        _Interval(request.start_s, request.end_s, stream_index, turn_index)
        for stream_index in stream_indices
        for turn_index, request in enumerate(streams[stream_index].requests)
    ]
    intervals_by_end = sorted(intervals, key=lambda interval: (interval.end_s, interval.start_s))
    ended: list[_Interval] = []
    latest_start_s = -math.inf  # among `ended`
    for current in sorted(intervals, key=lambda interval: interval.start_s):
        while len(ended) < len(intervals_by_end):
            candidate = intervals_by_end[len(ended)]
            if candidate.end_s > current.start_s or candidate.start_s >= current.start_s:
                break
            ended.append(candidate)
            latest_start_s = max(latest_start_s, candidate.start_s)

        required_turn_counts: dict[int, int] = {}
        for earlier in reversed(ended):
            if earlier.end_s < latest_start_s:  # the remaining dependencies are transitive
                break
            required_turn_counts.setdefault(earlier.stream_index, earlier.turn_index + 1)
        required_turn_counts.pop(current.stream_index, None)
        streams[current.stream_index].dependencies[current.turn_index] += required_turn_counts.items()


def _append_streams(streams: list[Stream], requests: list[Request], system_tokens: int, block_size: int) -> range:
    """Appends a stream for each agent that `requests` interleaves, and returns their indices."""
    first_index = len(streams)
    first_agent, *other_agents = split_agents(requests)
    streams.append(Stream(first_agent, system_tokens))
    for agent in other_agents:
        shared_tokens = get_common_prefix_length(first_agent[0].block_ids, agent[0].block_ids) * block_size
        streams.append(Stream(agent, system_tokens if shared_tokens >= system_tokens else 0))
    stream_indices = range(first_index, len(streams))
    _add_ordering_dependencies(streams, stream_indices)
    return stream_indices


def _shift_to_trace_clock(subagent: Subagent) -> list[Request]:
    """In some traces, the times of a subagent's requests are relative to its own start."""
    shift_s = subagent.start_s if subagent.requests[0].start_s < subagent.start_s else 0.0
    return [replace(request, start_s=request.start_s + shift_s) for request in subagent.requests]


def _get_end_time(subagent: Subagent, requests: list[Request]) -> float:
    if subagent.duration_ms:
        return subagent.start_s + subagent.duration_ms / 1000
    return max(request.end_s for request in requests)


def build_streams(trace: Trace) -> list[Stream]:
    """Stream 0 is the main agent. The others are subagents, which are declared or inferred from their block ids."""
    streams: list[Stream] = []
    top_level_requests = [entry for entry in trace.requests if isinstance(entry, Request)]
    _append_streams(streams, top_level_requests, count_system_tokens(trace), trace.block_size)
    main_stream, *inferred_streams = streams
    start_times = [request.start_s for request in main_stream.requests]
    for stream in inferred_streams:
        stream.parent_turn_index = max(bisect.bisect_right(start_times, stream.requests[0].start_s) - 1, 0)

    turn_indices = {id(request): index for index, request in enumerate(main_stream.requests)}
    parent_turn_index = 0
    # As in AgentX, a subagent that precedes the first request is dropped.
    for entry in itertools.dropwhile(lambda entry: isinstance(entry, Subagent), trace.requests):
        if isinstance(entry, Request):
            parent_turn_index = turn_indices.get(id(entry), parent_turn_index)
        elif entry.requests:
            requests = _shift_to_trace_clock(entry)
            end_s = _get_end_time(entry, requests)
            join_turn_index = bisect.bisect_left(start_times, end_s - TIME_EPSILON_S, lo=parent_turn_index + 1)
            for stream_index in _append_streams(streams, requests, count_system_tokens(entry), trace.block_size):
                stream = streams[stream_index]
                stream.parent_turn_index = parent_turn_index
                main_stream.dependencies[join_turn_index].append((stream_index, len(stream.requests)))
    return streams
