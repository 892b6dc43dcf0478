"""The job that loads the rack."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from rackbench.benchmark.processes import MARK, end_processes
from rackbench.core.clock import Clock
from rackbench.core.errors import RackbenchError


class Workload(Protocol):
    """A job of our own."""

    @property
    def running(self) -> bool: ...

    async def start(self, log: Path) -> None: ...

    async def stop(self) -> None:
        """Returns once the job is gone, or raises RackbenchError. Safe before `start`, and twice."""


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
