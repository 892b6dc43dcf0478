"""What the closed loop turns."""

from collections.abc import Sequence
from typing import Protocol

from rackbench.benchmark.waiting import Brake


class Knob(Protocol):
    """One number from 0, the least load that it can set, to 1, the machines as they were found."""

    @property
    def share(self) -> float: ...

    @property
    def cap_w(self) -> float | None:
        """The mean limit of a GPU, if the knob sets one."""

    @property
    def span_w(self) -> float | None:
        """By how much the GPUs' limits differ between the ends, if that is known."""

    @property
    def notches(self) -> Sequence[float] | None:
        """The only shares that it can take, or None if it takes any."""

    async def set(self, share: float, brake: Brake) -> None:
        """Returns once the setting has been read back. Raises RackbenchError."""

    async def hold_down(self, host: str) -> None:
        """The least load on one node, as far as that can be had. Never raises."""
