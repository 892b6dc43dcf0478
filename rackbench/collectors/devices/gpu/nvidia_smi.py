"""Polls one node's NVIDIA GPUs with nvidia-smi, which needs no privileges."""

import re

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.gpu.boards import Board
from rackbench.collectors.devices.gpu.node import COMMAND_TIMEOUT_S, GpuNode
from rackbench.collectors.devices.gpu.nvidia_fields import THERMAL_TIMES, VOCABULARY
from rackbench.collectors.devices.gpu.nvidia_query import csv_boards, offered_fields
from rackbench.collectors.devices.gpu.nvidia_report import xml_boards
from rackbench.connections.open_shell import OpenShell, failure
from rackbench.core.errors import SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source
from rackbench.core.shell import Completed

NAME = "nvidia-smi"
_WANTED = [name for names in (*VOCABULARY.metrics.values(), *THERMAL_TIMES) for name in names]
_LISTED_UUID = re.compile(r"^GPU [0-9]+: .*\(UUID: (GPU-[0-9a-f-]+)\)", re.M)
_LOST = re.compile(r"^Unable to determine the device handle.{0,200}", re.M)


class NvidiaSmiCollector:
    def __init__(self, source: Source) -> None:
        self._shell = OpenShell(str(source.address.hostname), source.address.port)
        self._node = GpuNode()
        self._query = ""

    async def discover(self) -> Observation:
        done = await self._run("--help-query-gpu")
        offered = {cell.text for cell in offered_fields(done.stdout)}
        if "uuid" not in offered:
            raise failure(NAME, done)
        # One field that this driver does not know would fail the whole query.
        self._query = ",".join(["index", "uuid", *filter(offered.__contains__, _WANTED)])
        boards, problems = await self._boards()
        try:
            reported = {board.uuid: board for board in await self._report(boards, bool(problems))}
        except SourceError as error:
            return self._node.inventory(boards, [*problems, f"No inventory: {error}"])
        for board in boards:
            if full := reported.get(board.uuid):
                board.metrics, board.facts = full.metrics, full.facts
        return self._node.inventory(boards, problems)

    async def read(self) -> Reading:
        return self._node.reading(*await self._boards())

    async def close(self) -> None:
        await self._shell.close()

    async def _report(self, boards: list[Board], some_lost: bool) -> list[Board]:
        only = ["-i", ",".join(str(board.uuid) for board in boards)] if some_lost else []
        done = await self._run("-q", "-x", *only)
        if not (reported := xml_boards(done.stdout)[0]):
            raise failure(NAME, done)
        return reported

    async def _boards(self) -> tuple[list[Board], list[str]]:
        query = (f"--query-gpu={self._query}", "--format=csv")
        done = await self._run(*query)
        boards, lost = csv_boards(done.stdout)[0], _LOST.findall(done.stdout)
        # Some drivers print no row at all while one GPU is lost.
        if lost and not boards and (uuids := _LISTED_UUID.findall((await self._run("-L")).stdout)):
            boards, _ = csv_boards((await self._run(*query, "-i", ",".join(uuids))).stdout)
        # Without its UUID a row could be taken for that of a renumbered neighbor.
        if not (boards := [board for board in boards if board.uuid]):
            raise failure(NAME, done)
        return boards, lost

    async def _run(self, *arguments: str) -> Completed:
        return await self._shell.run([NAME, *arguments], COMMAND_TIMEOUT_S)
