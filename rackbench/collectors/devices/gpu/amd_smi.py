"""Polls one node's AMD GPUs with amd-smi, or with rocm-smi where that is all there is."""

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.gpu.amd_json import amd_boards
from rackbench.collectors.devices.gpu.boards import Board
from rackbench.collectors.devices.gpu.node import COMMAND_TIMEOUT_S, GpuNode
from rackbench.connections.open_shell import OpenShell, failure
from rackbench.core.errors import SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source

# For each tool, the arguments for its inventory and for a poll.
_TOOLS = {
    "amd-smi": ("static", "metric"),
    "rocm-smi": (
        "--showproductname --showserial --showbus --showvbios --showdriverversion",
        "--showpower --showmaxpower --showtemp --showuse --showclocks",
    ),
}
_FOLDERS = ("", "/opt/rocm/bin/")  # ROCm is seldom on the PATH of a shell that is not interactive
_NOT_FOUND = 127


class AmdSmiCollector:
    def __init__(self, source: Source) -> None:
        self._shell = OpenShell(str(source.address.hostname), source.address.port)
        self._node = GpuNode()
        self._poll: list[str] = []
        self._gpu_count = 0

    async def discover(self) -> Observation:
        for tool, (inventory, poll) in _TOOLS.items():
            for program in (folder + tool for folder in _FOLDERS):
                if boards := await self._boards([program, *inventory.split()]):
                    self._poll, self._gpu_count = [program, *poll.split()], len(boards)
                    return self._node.inventory(boards)
        raise SourceError("has neither amd-smi nor rocm-smi, on its PATH or in /opt/rocm/bin")

    async def read(self) -> Reading:
        if not (boards := await self._boards(self._poll)):
            raise SourceError(f"{self._poll[0]} is gone")
        if len(boards) == self._gpu_count:
            return self._node.reading(boards)
        renumbered = "The number of GPUs changed, so later readings may stand under a neighbor's number."
        return self._node.reading(boards, [renumbered])

    async def close(self) -> None:
        await self._shell.close()

    async def _boards(self, command: list[str]) -> list[Board]:
        """Empty if the program is not installed."""
        done = await self._shell.run([*command, "--json"], COMMAND_TIMEOUT_S)
        boards, _ = amd_boards(done.stdout)
        if not boards and done.exit_status != _NOT_FOUND:
            raise failure(command[0], done)
        return boards
