"""The stored form of a plan. Each prompt is a delta from the previous one, as offsets into a token pool."""

import struct

import msgspec

from m3gate.artifacts import store


def pack_offsets(offsets: list[int]) -> bytes:
    """Encodes each offset in two bytes, which keeps the plan of a whole corpus small."""
    return struct.pack(f"<{len(offsets)}H", *offsets)


class Turn(msgspec.Struct, array_like=True, gc=False):
    """One request. It is stored as an array, so the order of the fields must not change."""

    start_s: float  # the recorded start time, in seconds
    pause_s: float  # the think time after the stream's previous response, or after the start of a subagent
    reused_block_count: int  # the number of leading blocks that are reused from the previous prompt
    packed_offsets: bytes  # see `new_block_offsets`
    opening_block_count: int  # the number of new blocks that are the system message or the previous response
    tail_start: int  # the pool offset of the last, partial block, which is never reused
    tail_tokens: int
    max_tokens: int
    dependencies: list[tuple[int, int]]  # a stream's index, and how many of its turns must have ended
    forks: list[int] = []  # the streams that start when this request is sent
    spawns: list[int] = []  # the streams that start after its response
    recorded_hits: int = 0  # the number of leading blocks that occurred earlier in the trace

    @property
    def new_block_offsets(self) -> tuple[int, ...]:
        """The pool offset of each new block."""
        return struct.unpack(f"<{len(self.packed_offsets) // 2}H", self.packed_offsets)

    @property
    def block_count(self) -> int:
        """The number of full blocks in the prompt."""
        return self.reused_block_count + len(self.packed_offsets) // 2


class ScaledTrace(msgspec.Struct):
    """A trace that is scaled to the context limit. Stream 0 is the main agent, and the others are subagents."""

    trace_id: str = msgspec.field(name="trace")
    scale: float
    block_size: int
    streams: list[list[Turn]]


class Plan(store.Stored):
    seed: int
    duration_s: float
    warmup_requests: int
    system_idle_cap_s: float
    trace_idle_cap_s: float
    stall_timeout_s: float
    max_think_s: float | None
    token_zero: str  # the text of token id 0, which NaN logits produce
    pool: list[str]  # the text of each token
    pool_ids: list[int]
    traces: list[ScaledTrace] = msgspec.field(name="plays")
    # For each lane, the recorded time at which it starts its first trace.
    lane_start_times: list[float] = msgspec.field(name="lane_starts")
    max_output: int | None = None
    is_synthetic: bool = msgspec.field(default=False, name="generated")

    def get_trace(self, lane_index: int, session_index: int) -> ScaledTrace:
        """The assignment does not depend on timing, so a slower arm sends a subset of a faster arm's requests."""
        return self.traces[(lane_index + session_index * len(self.lane_start_times)) % len(self.traces)]
