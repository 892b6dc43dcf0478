"""Ends what is left of an interrupted run's job."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from rackbench.benchmark.controls import nvidia_smi
from rackbench.benchmark.launching.record import Launch
from rackbench.benchmark.waiting import on_each_host
from rackbench.core.clock import Clock
from rackbench.core.errors import SourceError
from rackbench.core.shell import Shell

RANKS_GONE_WITHIN_S = 10.0


async def end_leftovers(
    launch: Launch, environment: Mapping[str, str], shell_for: Callable[[str], Shell], clock: Clock
) -> dict[str, str]:
    """Gives the hosts that may still be loaded, each with the cause."""
    loaded = await launch.clear(launch.watched_hosts, environment, clock)
    if launch.route.launcher == "local":  # the command may have put ranks where no watchdog sees them
        if loaded:
            return dict.fromkeys(launch.hosts, loaded[launch.hosts[0]])
        loaded = await await_idle(launch.hosts, shell_for, clock)
    if not loaded:
        launch.forget()
    return loaded


async def await_idle(hosts: list[str], shell_for: Callable[[str], Shell], clock: Clock) -> dict[str, str]:
    """Gives the hosts whose GPUs stay in use, each with the cause."""

    async def look(host: str) -> None:
        deadline_s = clock.now_s() + RANKS_GONE_WITHIN_S
        while await _in_use(shell_for(host)):
            if clock.now_s() > deadline_s:
                raise SourceError("its GPUs are still in use; end the ranks there")
            await clock.sleep(1)

    return (await on_each_host(clock, hosts, look))[1]


async def _in_use(shell: Shell) -> bool:
    with suppress(SourceError):  # a node that cannot tell is left to the restoring of its settings
        return bool(await nvidia_smi.read_processes(shell))
    return False
