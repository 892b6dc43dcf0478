"""Waiting that also works on a simulated clock, and the reason to stop waiting."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Literal, NamedTuple, TypeVar

from rackbench.core.clock import Clock
from rackbench.core.errors import SourceError

T = TypeVar("T")
LOOK_EVERY_S = 0.05


class Stop(NamedTuple):
    """Why a run ended early."""

    kind: Literal["limit", "silence", "failure"]
    reason: str


class StoppedError(Exception):
    """Unwinds the stages once there is a reason to stop."""


class Brake:
    """The first reason counts. Commands under way still finish, so none lands after its undoing."""

    def __init__(self) -> None:
        self.stop: Stop | None = None

    def pull(self, stop: Stop) -> None:
        self.stop = self.stop or stop

    def raise_if_pulled(self) -> None:
        if self.stop:
            raise StoppedError


async def on_each_host(
    clock: Clock, hosts: Iterable[str], work: Callable[[str], Awaitable[T]]
) -> tuple[dict[str, T], dict[str, str]]:
    """Work on all hosts at once, each to its end. Gives the results and the failures by host."""
    results: dict[str, T] = {}
    failures: dict[str, str] = {}

    async def attempt(host: str) -> None:
        try:
            results[host] = await work(host)
        except SourceError as error:
            failures[host] = str(error)

    await _together(clock, [attempt(host) for host in dict.fromkeys(hosts)])
    return results, failures


def list_failures(failures: dict[str, str]) -> str:
    return name_some([f"{host}: {cause}" for host, cause in sorted(failures.items())])


def name_some(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3} more" if len(items) > 3 else "")


async def _together(clock: Clock, work: list[Coroutine[Any, Any, None]]) -> None:
    tasks = [clock.spawn(each) for each in work]
    try:
        while not all(task.done() for task in tasks):
            await clock.sleep(LOOK_EVERY_S)
    finally:
        for task in tasks:
            task.cancel()
    for error in [task.exception() for task in tasks]:
        if error:
            raise error
