"""Findings about power and its supply."""

from typing import Literal

from rackbench.models.result import Interval, Result

Level = Literal["feeds", "nodes", "gpus"]


class OtherDraw(Result):
    """Power that is no part of the total, such as a switch's."""

    entity: str
    mean_w: float
    measured: bool
    same_time: bool = True  # False if all its readings are from outside the loaded time


class Power(Result):
    """Over the loaded time."""

    mean_w: float
    mean_interval_w: Interval | None = None
    peak_w: float
    energy_j: float
    measured_at: Level
    duration_s: float
    coverage: float  # share of that time in which every member was read
    idle_w: float | None = None
    apart: list[OtherDraw] = []


class WalkStep(Result):
    """One step from the nameplate down to what is usable."""

    name: str
    rule: str  # the arithmetic, in words
    capacity_w: float  # what is left after this step


class Headroom(Result):
    place: str  # the entity whose limit is reached first
    limited_by: str
    capacity_w: float  # the draw at which that limit is reached
    steady_w: float  # the highest sustained draw
    steady_window_s: float
    peak_w: float
    headroom_w: float
    limit_a: float | None = None  # what the place may carry
    steady_a: float | None = None  # what it carries at the highest sustained draw, after the loss of a side
    measured_at: Level | None = None
    headroom_interval_w: Interval | None = None
    upper_bound: bool  # the true headroom can only be smaller
    summary: str
    walk: list[WalkStep]
    notes: list[str] = []


class RackFindings(Result):
    name: str
    cooling: str | None
    nodes: int | None
    gpus: int | None
    power: Power | None
    headroom: Headroom | None
