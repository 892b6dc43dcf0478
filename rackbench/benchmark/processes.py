"""Finds and ends the processes of our own job on this machine, and no others."""

import os
import signal
from contextlib import suppress

import psutil

from rackbench.core.clock import Clock
from rackbench.core.errors import RackbenchError

MARK = "RACKBENCH_JOB"
"""Holds the journal's token. Unlike a pid it is never reused, and ranks in groups of their own inherit it."""

GRACE_S = 3.0
KILL_TIMEOUT_S = 30.0  # a process takes a while to give back GPU memory
LOOK_EVERY_S = 0.1


async def end_processes(token: str, clock: Clock, group: int | None = None) -> None:
    groups = {group} if group else set()
    for number, patience_s in ((signal.SIGTERM, GRACE_S), (signal.SIGKILL, KILL_TIMEOUT_S)):
        deadline_s, signaled = clock.now_s() + patience_s, set[int]()
        while (groups := _living_groups(token, groups)) and clock.now_s() < deadline_s:
            for each in groups - signaled:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(each, number)
            signaled |= groups
            await clock.sleep(LOOK_EVERY_S)
    if groups:
        raise RackbenchError(f"the job could not be ended: process group {min(groups)} is still running")


def _living_groups(token: str, known: set[int]) -> set[int]:
    groups = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            group = os.getpgid(process.pid)
            ours = group in known or process.environ().get(MARK) == token
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                groups.add(group)
    return groups - {os.getpgrp()}
