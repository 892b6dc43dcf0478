"""The one source of time while recording."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Clock:
    """UTC seconds, read from the wall clock once and advanced by the monotonic clock.

    A step of the wall clock during a run therefore moves nothing. The simulator subclasses this to run fast.
    """

    def __init__(self) -> None:
        self._origin_s = time.time() - time.monotonic()

    def now_s(self) -> float:
        return self._origin_s + time.monotonic()

    async def sleep_until(self, time_s: float) -> None:
        await asyncio.sleep(time_s - self.now_s())

    async def sleep(self, duration_s: float) -> None:
        await self.sleep_until(self.now_s() + duration_s)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that keeps time by this clock.

        A simulated clock moves on only while all such tasks are in `sleep_until`. One that waits for
        another must therefore sleep and look again, or cancel it first.
        """
        return asyncio.create_task(work)
