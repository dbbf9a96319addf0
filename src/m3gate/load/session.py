"""Replays one trace: the parent agent's stream of turns, and a stream for each subagent."""

import asyncio
import math
import re

from m3gate.client.client import Client
from m3gate.client.records import RequestPhase
from m3gate.load.pacing import Pacer
from m3gate.traffic.model import Plan, Turn
from m3gate.traffic.prompts import Conversation, TokenPool, build_session_marker

PARENT_STREAM = 0
# The engines have no error code for a context overflow, so their messages are matched.
CONTEXT_OVERFLOW = re.compile(r"context.(length|size|window)|maximum model length|prompt is too long", re.IGNORECASE)


class TraceSession:
    """One pass through one trace. Turns recorded before `start_time` are in the prompts, but are not replayed."""

    def __init__(
        self,
        plan: Plan,
        pool: TokenPool,
        client: Client,
        pacer: Pacer,
        lane_index: int,
        session_index: int,
        start_time: float = -math.inf,
    ) -> None:
        trace = plan.get_trace(lane_index, session_index)
        marker = build_session_marker(plan, lane_index, session_index)
        self._client = client
        self._pacer = pacer
        self._lane_index = lane_index
        self._session_id = f"{lane_index}.{session_index}"
        self._streams = trace.streams
        self._conversations = [Conversation(pool, trace.block_size, marker) for _ in self._streams]
        self._next_turn_indices = [0] * len(self._streams)
        self._completed_turn_counts: list[int] = []  # set by `replay_turns`
        self._state_changed = asyncio.Condition()
        self._task_group = asyncio.TaskGroup()
        self._trace_time = max(start_time, self._streams[PARENT_STREAM][0].start_s)  # on the trace's clock
        self._has_overflowed = False
        for stream_index, turns in enumerate(self._streams):
            for turn in turns:
                if turn.start_s >= start_time:
                    break
                self._advance_stream(stream_index)

    @property
    def first_delay_s(self) -> float:
        """The recorded time until the next turn of any stream."""
        next_turn_time = min((turn.start_s for turn in self._get_next_turns().values()), default=0)
        return max(next_turn_time - self._trace_time, 0)

    @property
    def _is_stopped(self) -> bool:
        return self._pacer.is_stopped or self._has_overflowed

    def _advance_stream(self, stream_index: int) -> None:
        """Appends the stream's next turn to its conversation."""
        turn = self._streams[stream_index][self._next_turn_indices[stream_index]]
        self._conversations[stream_index].advance(turn)
        self._next_turn_indices[stream_index] += 1

    def _get_next_turns(self) -> dict[int, Turn]:
        """Returns the next turn of each active stream. A subagent is active after the parent turn that starts it."""
        active_indices = [PARENT_STREAM]
        for turn in self._streams[PARENT_STREAM][: self._next_turn_indices[PARENT_STREAM]]:
            active_indices += turn.forks + turn.spawns
        return {
            index: self._streams[index][self._next_turn_indices[index]]
            for index in active_indices
            if self._next_turn_indices[index] < len(self._streams[index])
        }

    async def _send_current_turn(self, stream_index: int, phase: RequestPhase) -> None:
        turn_index = self._next_turn_indices[stream_index] - 1
        turn = self._streams[stream_index][turn_index]
        conversation = self._conversations[stream_index]
        stream_id = f"{self._session_id}.{stream_index}"
        token_count = turn.max_tokens if phase is RequestPhase.PROFILE else 1
        with self._pacer.track_request(self._lane_index):
            # No variable holds the messages, so they are freed before the response streams.
            record = await self._client.send_chat(
                f"{stream_id}.{turn_index}", phase, conversation.build_messages(turn), token_count, stream_id
            )
        if CONTEXT_OVERFLOW.search(record.response.error or ""):
            self._has_overflowed = True
        if phase is RequestPhase.WARMUP and stream_index == PARENT_STREAM and record.failed:
            self._pacer.stop("a warm-up request failed")

    async def warm_cache(self, extra_turn_count: int) -> None:
        """Sends the history of each active stream, and then the next `extra_turn_count` turns, as warm-up requests."""
        started_indices = [index for index in self._get_next_turns() if self._next_turn_indices[index] > 0]
        await asyncio.gather(*(self._send_current_turn(index, RequestPhase.WARMUP) for index in started_indices))
        for _ in range(extra_turn_count):
            next_turns = self._get_next_turns()
            if not next_turns or self._pacer.is_stopped:
                return
            stream_index = min(next_turns, key=lambda index: next_turns[index].start_s)
            self._trace_time = max(self._trace_time, next_turns[stream_index].start_s)
            self._advance_stream(stream_index)
            await self._send_current_turn(stream_index, RequestPhase.WARMUP)

    async def replay_turns(self, skipped_delay_s: float = 0) -> None:
        """Sends the remaining turns as measured requests. `skipped_delay_s` is subtracted from each first delay."""
        self._completed_turn_counts = list(self._next_turn_indices)
        async with self._task_group:
            for stream_index, turn in self._get_next_turns().items():
                delay_s = turn.start_s - self._trace_time - skipped_delay_s
                self._task_group.create_task(self._replay_stream(stream_index, delay_s))

    def _start_subagents(self, stream_indices: list[int]) -> None:
        for index in stream_indices:
            self._task_group.create_task(self._replay_stream(index, self._streams[index][0].pause_s))

    def _are_dependencies_complete(self, turn: Turn) -> bool:
        return all(self._completed_turn_counts[index] >= turn_count for index, turn_count in turn.dependencies)

    async def _wait_until_due(self, turn: Turn, delay_s: float) -> None:
        """Returns when `delay_s` has elapsed and the dependencies of `turn` are complete, or the session stops."""
        await self._pacer.sleep(self._lane_index, delay_s)
        async with self._state_changed:
            await self._state_changed.wait_for(lambda: self._is_stopped or self._are_dependencies_complete(turn))
            if self._is_stopped:  # wakes the streams that depend on this one
                self._state_changed.notify_all()

    async def _replay_stream(self, stream_index: int, first_delay_s: float) -> None:
        remaining_turns = self._streams[stream_index][self._next_turn_indices[stream_index] :]
        for offset, turn in enumerate(remaining_turns):
            await self._wait_until_due(turn, first_delay_s if offset == 0 else turn.pause_s)
            if self._is_stopped:
                return
            self._advance_stream(stream_index)
            self._start_subagents(turn.forks)
            await self._send_current_turn(stream_index, RequestPhase.PROFILE)
            self._start_subagents(turn.spawns)
            async with self._state_changed:
                self._completed_turn_counts[stream_index] += 1
                self._state_changed.notify_all()
