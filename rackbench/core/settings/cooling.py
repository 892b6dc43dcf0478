"""What takes the heat away."""

from typing import Literal

from rackbench.core.settings.base import Positive, Settings

Coolant = Literal["water", "pg25"]


class Cooler(Settings):
    """A rack's CDU or rear door."""

    capacity_w: Positive | None = None


class Room(Settings):
    cooling_capacity_w: Positive | None = None
