"""How a command is run on a node. Real shells are in `connections`; the simulator has its own."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Completed(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


class Shell(Protocol):
    async def run(self, command: Sequence[str], timeout_s: float) -> Completed:
        """Each word reaches the program as it is. Raises SourceError if the node is out of reach or late."""
