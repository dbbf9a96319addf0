"""A lane is AgentX's unit of concurrency: it replays one trace at a time, until the run stops."""

import functools

from m3gate.client.client import Client
from m3gate.load.pacing import Pacer
from m3gate.load.session import TraceSession
from m3gate.traffic.model import Plan
from m3gate.traffic.prompts import TokenPool


class Lane:
    def __init__(self, index: int, plan: Plan, pool: TokenPool, client: Client, pacer: Pacer) -> None:
        self._pacer = pacer
        self._create_session = functools.partial(TraceSession, plan, pool, client, pacer, index)
        self.session = self._create_session(session_index=0, start_time=plan.lane_start_times[index])

    async def replay_traces(self, skipped_delay_s: float) -> None:
        """Every lane gets the same `skipped_delay_s`, which preserves their relative timing."""
        await self.session.replay_turns(skipped_delay_s)
        session_index = 1
        while not self._pacer.is_stopped:
            self.session = self._create_session(session_index=session_index)
            await self.session.replay_turns()
            session_index += 1
