"""Scales a trace down to the context limit, and preserves its pattern of shared prefixes."""

import itertools
import math
import zlib
from dataclasses import dataclass

from m3gate.system.outcome import InputError
from m3gate.traffic.agents import get_common_prefix_length
from m3gate.traffic.model import ScaledTrace, Turn, pack_offsets
from m3gate.traffic.prompts import RoleSpans
from m3gate.traffic.streams import Stream, build_streams
from m3gate.traffic.traces import Request, Trace

# The server counts more tokens than a plan does, because of the chat template, the marker and retokenization.
MESSAGE_OVERHEAD_TOKENS = 14
MARKER_TOKENS = 24
TEMPLATE_TOKENS = 256
RETOKENIZATION_FACTOR = 1.02
MAX_SCALE_STEP = 0.98  # each attempt to fit a trace multiplies the scale by at most this
HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio


@dataclass(frozen=True)
class ScalingOptions:
    context_limit: int
    output_limit: int
    pool_token_count: int
    seed: int


def _compute_salt(namespace: str) -> int:
    return zlib.crc32(namespace.encode()) << 32


def _hash_to_offset(salt: int, block_id: int, offset_count: int) -> int:
    mixed = (block_id + salt) * HASH_MULTIPLIER % 2**64
    return ((mixed ^ (mixed >> 32)) * HASH_MULTIPLIER % 2**64 >> 32) % offset_count


def scale_block_ids(request: Request, scale: float, block_size: int) -> list[int]:
    """Each scaled block represents `1 / scale` recorded blocks, and takes the id of the last of them."""
    block_ids = request.block_ids
    block_count = int(request.input_tokens * scale) // block_size
    if scale >= 1:
        return block_ids[:block_count]
    recorded_count = len(block_ids)
    recorded_indices = [math.ceil(end_index / scale) - 1 for end_index in range(1, block_count + 1)]
    return [block_ids[index] for index in recorded_indices if index < recorded_count]


def _estimate_context_tokens(turn: Turn, block_size: int, message_count: int) -> float:
    """Returns an upper bound on the server's token count for the prompt and the response."""
    prompt_tokens = (turn.block_count * block_size + turn.tail_tokens) * RETOKENIZATION_FACTOR
    return prompt_tokens + MESSAGE_OVERHEAD_TOKENS * (message_count + 2) + turn.max_tokens


def _scale_stream(
    trace: Trace, stream_index: int, stream: Stream, scale: float, options: ScalingOptions
) -> tuple[list[Turn], float]:
    """Returns the stream's turns, and an upper bound on the context that any of them needs."""
    block_size = trace.block_size
    offset_count = options.pool_token_count - block_size
    id_namespace = trace.id if trace.hash_id_scope == "local" else ""
    shared_salt = _compute_salt(f"{options.seed}/{id_namespace}")
    turns = []
    roles = RoleSpans()
    max_context_tokens = 0.0
    previous_request = None
    previous_ids: list[int] = []
    for turn_index, request in enumerate(stream.requests):
        # Blocks without a recorded id, and the partial block, are unique to their request.
        request_salt = _compute_salt(f"{options.seed}/{trace.id}/{stream_index}/{turn_index}")
        block_count, tail_tokens = divmod(max(int(request.input_tokens * scale), 1), block_size)
        block_ids = scale_block_ids(request, scale, block_size)
        reused_count = get_common_prefix_length(previous_ids, block_ids)
        offsets = [_hash_to_offset(shared_salt, block_id, offset_count) for block_id in block_ids[reused_count:]]
        offsets += [_hash_to_offset(request_salt, index, offset_count) for index in range(len(block_ids), block_count)]

        opening_tokens = previous_request.output_tokens if previous_request and reused_count else stream.system_tokens
        max_opening_count = len(offsets) if tail_tokens else max(len(offsets) - 1, 0)  # the user has the last token
        turn = Turn(
            start_s=request.start_s,
            pause_s=max(request.start_s - previous_request.end_s, 0) if previous_request else 0.0,
            reused_block_count=reused_count,
            packed_offsets=pack_offsets(offsets),
            opening_block_count=min(math.ceil(opening_tokens * scale / block_size), max_opening_count),
            tail_start=_hash_to_offset(request_salt, block_count, offset_count),
            tail_tokens=tail_tokens,
            max_tokens=min(max(request.output_tokens, 1), options.output_limit),
            dependencies=stream.dependencies.get(turn_index, []),
        )
        roles.advance(turn)
        if not roles.ends_with_user:
            turn.tail_tokens = max(tail_tokens, 1)
        max_context_tokens = max(max_context_tokens, _estimate_context_tokens(turn, block_size, len(roles.spans)))
        turns.append(turn)
        previous_request = request
        previous_ids = block_ids
    return turns, max_context_tokens


def _link_subagents(scaled_streams: list[list[Turn]], streams: list[Stream]) -> None:
    """A subagent that began during its parent's request starts with that request, and any other after its response."""
    for stream_index in range(1, len(streams)):
        parent_turn_index = streams[stream_index].parent_turn_index
        parent_request = streams[0].requests[parent_turn_index]
        parent_turn = scaled_streams[0][parent_turn_index]
        first_turn = scaled_streams[stream_index][0]
        if parent_request.start_s <= first_turn.start_s < parent_request.end_s:
            parent_turn.forks.append(stream_index)
            trigger_time_s = parent_request.start_s
        else:
            parent_turn.spawns.append(stream_index)
            trigger_time_s = parent_request.end_s
        first_turn.pause_s = max(first_turn.start_s - trigger_time_s, 0)


def _set_recorded_hits(scaled_streams: list[list[Turn]], streams: list[Stream], scale: float, block_size: int) -> None:
    turns = itertools.chain.from_iterable(scaled_streams)
    requests = itertools.chain.from_iterable(stream.requests for stream in streams)
    seen_ids: set[int] = set()
    for turn, request in sorted(zip(turns, requests, strict=True), key=lambda item: item[1].start_s):
        new_ids = scale_block_ids(request, scale, block_size)[turn.reused_block_count :]
        seen_prefix = list(itertools.takewhile(seen_ids.__contains__, new_ids))
        turn.recorded_hits = turn.reused_block_count + len(seen_prefix)
        seen_ids.update(new_ids)


def scale_trace(trace: Trace, options: ScalingOptions) -> ScaledTrace:
    """Lowers one scale factor for the whole trace until each of its requests fits the context limit."""
    streams = build_streams(trace)
    token_budget = options.context_limit - MARKER_TOKENS - min(TEMPLATE_TOKENS, options.context_limit // 8)
    max_input_tokens = max(request.input_tokens for stream in streams for request in stream.requests)
    scale = min(token_budget / max(max_input_tokens, 1), 1.0)
    while True:
        results = [_scale_stream(trace, index, stream, scale, options) for index, stream in enumerate(streams)]
        max_context_tokens = max(context_tokens for _, context_tokens in results)
        if max_context_tokens <= token_budget:
            break
        if scale * max_input_tokens < 1:
            raise InputError(f"trace {trace.id} does not fit a context of {options.context_limit} tokens")
        scale *= min(token_budget / max_context_tokens, MAX_SCALE_STEP)
    scaled_streams = [turns for turns, _ in results]
    _link_subagents(scaled_streams, streams)
    _set_recorded_hits(scaled_streams, streams, scale, trace.block_size)
    return ScaledTrace(trace.id, scale, trace.block_size, scaled_streams)
