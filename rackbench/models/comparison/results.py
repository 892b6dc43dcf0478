"""Findings about runs set against each other."""

from datetime import datetime
from typing import Literal

from rackbench.models.cost.results import Cost
from rackbench.models.result import Interval, Result

Basis = Literal["cost_per_unit_of_work", "throughput_per_gpu", "throughput_per_kw", "throughput"]


class Figure(Result):
    value: float
    interval: Interval  # the scatter within the run, and the floor between runs


class Conditions(Result):
    """What should be alike. None: not recorded."""

    job: str | None
    work_unit: str | None
    gpu_model: str | None
    load: float | None
    load_set_by_cap: bool
    cap_w: float | None
    ambient_c: float | None
    power_measured_at: str | None


class Throttle(Result):
    """Over the whole run, not just the compared stage."""

    gpus: int  # how many throttled
    clock_lost: float | None  # by the worst of them, as a share
    after_load_s: float | None
    work_before_per_gpu: float | None


class Side(Result):
    """One run, at one stage."""

    name: str
    simulated: bool
    cooling: str | None
    racks: int
    gpus: int | None
    stage: int
    start: datetime | None
    recorded_s: float
    settled: bool | None
    stopped: bool
    throttled: bool | None
    conditions: Conditions
    figures: dict[str, Figure]
    window_measured: bool  # else `window_work_per_gpu` is projected from the sustained throughput
    throttle: Throttle | None  # None: the telemetry cannot tell
    cost: Cost | None
    per_rack_share_of_cost: float | None  # what a denser rack would spread over more work
    problems: list[str]


class Difference(Result):
    """A side less the first side."""

    side: str
    figure: str
    value: float
    interval: Interval
    p_value: float
    beyond_noise: bool


class Mismatch(Result):
    what: str
    values: list[str]  # one for each side


class Flip(Result):
    """Where the two cheapest sides cost the same per unit of work."""

    input: str
    value: float | None  # None: no value of this input changes the order
    unit: str
    summary: str


class Verdict(Result):
    outcome: Literal["choose", "within_noise", "changed", "not_comparable", "not_enough_evidence"]
    choice: str | None = None
    basis: Basis | None = None
    summary: str


class Comparison(Result):
    simulated: bool
    same_rack: bool  # then the sides stand in order of time
    window_s: float
    verdict: Verdict
    mismatches: list[Mismatch]
    unchecked: list[str]  # conditions that some side did not record
    sides: list[Side]
    differences: list[Difference]
    flips: list[Flip]
    caveats: list[str]
