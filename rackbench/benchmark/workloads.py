"""The job that loads the rack."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from rackbench.benchmark.launching.job import WatchedJob
from rackbench.benchmark.launching.locks import holding_nodes
from rackbench.benchmark.processes import MARK, end_processes
from rackbench.core.clock import Clock
from rackbench.core.errors import RackbenchError
from rackbench.core.settings.work import Work

__all__ = ["LocalCommand", "Workload", "holding_nodes", "workload_faults", "workload_for"]


class Workload(Protocol):
    """A job of our own. Its methods raise RackbenchError."""

    @property
    def running(self) -> bool:
        """Whether it is at work on every one of its nodes."""

    async def start(self, log: Path) -> None:
        """Appends to `log`. Whatever is left of an earlier start is ended first."""

    async def stop(self) -> None:
        """Returns once the job is gone. Safe before `start`, and twice."""

    async def set_duty(self, share: float) -> None:
        """The share of the time in which the job may run, from 0 to 1. It also holds for later starts."""

    async def set_nodes(self, count: int) -> None:
        """Use the first `count` hosts from now on. A job that is running starts anew."""

    async def kill_rank(self, host: str, whole_node: bool) -> None:
        """Kill one rank, or all of the job on that node. A job that does not recover stops `running`."""


def workload_for(
    work: Work, hosts: Sequence[str], environment: Mapping[str, str], token: str, clock: Clock
) -> Workload | None:
    """None for a job that we only follow. Give it the very `environment` that `holding_nodes` gets."""
    return None if work.follow else WatchedJob(work, hosts, environment, token, clock)


def workload_faults(work: Work) -> list[str]:
    """What can be told without reaching a node."""
    if work.follow:
        return (
            [] if work.follow.is_file() else [f"the plan's workload, follow: there is no file {work.follow}"]
        )
    if work.launcher == "local":
        programs = {"command": work.command and work.command[0], "python": work.python}
    else:
        programs = {"launcher": "srun" if work.launcher == "slurm" else "ssh"}
    return [
        f"the plan's workload, {key}: there is no program {program!r} to run"
        for key, program in programs.items()
        if isinstance(program, str) and not shutil.which(program)
    ]


class LocalCommand:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], token: str, clock: Clock
    ) -> None:
        self._command, self._token, self._clock = command, token, clock
        # Python holds back what it prints to a file, and with it the job's progress.
        self._environment = {**environment, MARK: token, "PYTHONUNBUFFERED": "1"}
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    async def start(self, log: Path) -> None:
        try:
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=self._environment,
                    start_new_session=True,
                )
        except OSError as error:
            raise RackbenchError(f"cannot start {self._command[0]}: {error.strerror}") from None

    async def stop(self) -> None:
        if self._process:
            await end_processes(self._token, self._clock, self._process.pid if self.running else None)
            self._process.poll()
