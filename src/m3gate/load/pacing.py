"""Schedules the think time between requests, and applies AgentX's idle caps."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

type Waiter = asyncio.Future[None]


class _Timer(NamedTuple):
    lane_index: int
    deadline: float  # on the event loop's clock
    handle: asyncio.TimerHandle


class Pacer:
    """If a lane or the whole system has no request in flight, all its deadlines advance by the same amount."""

    def __init__(self, system_idle_cap_s: float, lane_idle_cap_s: float, max_think_s: float | None) -> None:
        self.is_stopped = False
        self.stop_reason: str | None = None  # set only by an early stop
        self._system_idle_cap_s = system_idle_cap_s
        self._lane_idle_cap_s = lane_idle_cap_s
        self._max_think_s = max_think_s
        self._loop = asyncio.get_running_loop()
        self._in_flight_counts: Counter[int] = Counter()
        self._timers: dict[Waiter, _Timer] = {}

    @contextmanager
    def track_request(self, lane_index: int) -> Iterator[None]:
        self._in_flight_counts[lane_index] += 1
        try:
            yield
        finally:
            self._in_flight_counts[lane_index] -= 1

    async def sleep(self, lane_index: int, delay_s: float) -> None:
        """Returns before `delay_s` has elapsed if a cap applies or the pacer stops."""
        if self._max_think_s is not None:
            delay_s = min(delay_s, self._max_think_s)
        if delay_s > 0 and not self.is_stopped:
            waiter = self._loop.create_future()
            self._set_timer(waiter, lane_index, self._loop.time() + delay_s)
            await waiter

    def _set_timer(self, waiter: Waiter, lane_index: int, deadline: float) -> None:
        handle = self._loop.call_at(deadline, self._wake_waiter, waiter)
        self._timers[waiter] = _Timer(lane_index, deadline, handle)

    def _wake_waiter(self, waiter: Waiter) -> None:
        self._timers.pop(waiter).handle.cancel()
        if not waiter.done():
            waiter.set_result(None)

    def _advance_deadlines(self, waiters: list[Waiter], idle_cap_s: float) -> None:
        """Shifts the deadlines of `waiters` so that the earliest is at most `idle_cap_s` from now."""
        if not waiters:
            return
        earliest_deadline = min(self._timers[waiter].deadline for waiter in waiters)
        excess_s = earliest_deadline - self._loop.time() - idle_cap_s
        if excess_s <= 0:
            return
        for waiter in waiters:
            timer = self._timers[waiter]
            timer.handle.cancel()
            self._set_timer(waiter, timer.lane_index, timer.deadline - excess_s)

    def apply_idle_caps(self) -> None:
        waiters_by_idle_lane = defaultdict(list)
        for waiter, timer in self._timers.items():
            if not self._in_flight_counts[timer.lane_index]:
                waiters_by_idle_lane[timer.lane_index].append(waiter)
        for waiters in waiters_by_idle_lane.values():
            self._advance_deadlines(waiters, self._lane_idle_cap_s)
        if not self._in_flight_counts.total():
            self._advance_deadlines(list(self._timers), self._system_idle_cap_s)

    def stop(self, reason: str | None = None) -> None:
        """Ends every sleep. Only the first call's `reason` is kept, and None means that the duration has elapsed."""
        if not self.is_stopped:
            self.is_stopped = True
            self.stop_reason = reason
        for waiter in list(self._timers):
            self._wake_waiter(waiter)
