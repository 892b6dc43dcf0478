"""Polls this machine's NVIDIA GPUs through the driver's library."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.gpu import nvml_calls
from rackbench.collectors.devices.gpu.boards import Board
from rackbench.collectors.devices.gpu.node import GpuNode
from rackbench.connections.shells import is_this_machine
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source

Result = TypeVar("Result")


class NvmlCollector:
    def __init__(self, source: Source) -> None:
        if source.address.port or not is_this_machine(str(source.address.hostname)):
            raise InputError(
                f"{source.url}: NVML reads only this machine, as nvml://localhost; "
                "for another node use nvidia-smi://HOST"
            )
        self._node = GpuNode()
        self._started = False
        self._call: Future[Any] | None = None

    async def discover(self) -> Observation:
        return self._node.inventory(*await self._in_thread(self._start))

    async def read(self) -> Reading:
        return self._node.reading(*await self._in_thread(lambda: nvml_calls.read_boards(False)))

    async def close(self) -> None:
        if self._started:
            with suppress(SourceError):
                await self._in_thread(self._stop)

    def _start(self) -> tuple[list[Board], list[str]]:
        if not self._started:
            nvml_calls.start()
            self._started = True
        return nvml_calls.read_boards(with_inventory=True)

    def _stop(self) -> None:
        self._started = False
        nvml_calls.stop()

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        """A call can hang in the driver for good. So one at a time, in a thread that exit does not await."""
        if self._call and not self._call.done():
            raise SourceError("an earlier call to NVML still hangs in the driver")
        call: Future[Result] = Future()
        call.set_running_or_notify_cancel()
        self._call = call

        def run() -> None:
            try:
                call.set_result(work())
            except Exception as error:
                call.set_exception(error)

        threading.Thread(target=run, name="nvml", daemon=True).start()
        return await asyncio.wrap_future(call)
