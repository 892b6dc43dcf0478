"""Findings about money."""

from rackbench.models.result import Interval, Result


class CostInput(Result):
    name: str
    value: float
    unit: str
    measured: bool  # else assumed


class CostLine(Result):
    name: str
    kind: str = "other"  # capital, electricity, or the kind of a recurring cost
    per_year: float
    arithmetic: str


class Sensitivity(Result):
    """Cost per training hour with one input at each end of its range, and the others as they are."""

    input: str
    unit: str
    low: float
    high: float
    cost_at_low: float
    cost_at_high: float
    range_declared: bool  # else the default spread was used


class Cost(Result):
    currency: str
    load: float | None
    per_training_hour: float  # per useful hour of the whole system
    per_training_hour_interval: Interval | None = None
    per_gpu_hour: float | None
    per_unit_of_work: float | None
    per_year: float
    useful_hours_per_year: float
    goodput: float | None = None  # as given or derived
    lines: list[CostLine]
    inputs: list[CostInput]
    sensitivity: list[Sensitivity]  # widest first
    leaves_out: list[str] = []  # what the costs file or the meters do not cover
    notes: list[str] = []
