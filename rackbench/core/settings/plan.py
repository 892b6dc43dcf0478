"""The plan file: which loads to test, for how long, and with what work."""

from itertools import pairwise
from typing import Self

from pydantic import Field, StrictFloat, field_validator, model_validator

from rackbench.core.settings.base import Seconds, Settings
from rackbench.core.settings.control import ControlChoice
from rackbench.core.settings.limits import Limits
from rackbench.core.settings.work import Work


class Hold(Settings):
    min_s: Seconds = Field(default=300.0, alias="min")
    max_s: Seconds = Field(default=1800.0, alias="max")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min_s > self.max_s:
            raise ValueError(f"min ({self.min_s:g} s) is longer than max ({self.max_s:g} s)")
        return self


class Plan(Settings):
    name: str = "ramp"
    loads: list[StrictFloat] = Field(default=[0.60, 0.75, 0.90, 1.00], min_length=1, max_length=100)
    hold: Hold = Hold()
    sustain_s: Seconds | None = Field(default=None, alias="sustain")
    control: ControlChoice = "nvidia-smi"
    limits: Limits = Limits()
    workload: Work

    @field_validator("loads")
    @classmethod
    def _rising_shares(cls, loads: list[float]) -> list[float]:
        if not all(0 < load <= 1 for load in loads):
            raise ValueError("should be shares above 0 and up to 1, such as 0.75; idle comes first by itself")
        if any(lower >= higher for lower, higher in pairwise(loads)):
            raise ValueError("should rise from one stage to the next")
        return loads
