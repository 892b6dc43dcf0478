"""A clock that skips the waiting."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from rackbench.core.clock import Clock

T = TypeVar("T")


class SteppedClock(Clock):
    """Stands still while any spawned task is at work, and jumps to the earliest sleeper once none is."""

    def __init__(self) -> None:
        super().__init__()
        self._now_s = float(int(super().now_s()))
        self._spawned: set[asyncio.Task[Any]] = set()
        self._alarms: dict[object, tuple[float, asyncio.Future[None]]] = {}  # by sleeping task

    def now_s(self) -> float:
        return self._now_s

    async def sleep_until(self, time_s: float) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        alarm = loop.create_future()
        self._alarms[task] = (time_s, alarm)
        loop.call_soon(self._jump)
        try:
            await alarm
        finally:
            del self._alarms[task]
            if task not in self._spawned:  # it may never sleep again, and the others wait for a jump
                loop.call_soon(self._jump)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = super().spawn(work)
        self._spawned.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._spawned.remove(task)
        task.get_loop().call_soon(self._jump)

    def _jump(self) -> None:
        alarms = self._alarms.values()
        # An alarm that is done has rung or was canceled: its task is about to run.
        if not alarms or not self._spawned <= self._alarms.keys() or any(alarm.done() for _, alarm in alarms):
            return
        self._now_s = max(self._now_s, min(time_s for time_s, _ in alarms))
        for time_s, alarm in alarms:
            if time_s <= self._now_s:
                alarm.set_result(None)
