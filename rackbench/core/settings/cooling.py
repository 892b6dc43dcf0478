"""What takes the heat away."""

from typing import Literal

from pydantic import Field

from rackbench.core.settings.base import Positive, Settings

Coolant = Literal["water", "pg25"]


class Cooler(Settings):
    """A rack's CDU or rear door. The errors are the tolerances on its sensors' data sheets."""

    capacity_w: Positive | None = None
    flow_error: float = Field(default=0.02, gt=0, lt=1)  # share of the reading
    temp_error_k: float = Field(default=0.2, gt=0, le=10)  # of each probe


class Room(Settings):
    cooling_capacity_w: Positive | None = None
