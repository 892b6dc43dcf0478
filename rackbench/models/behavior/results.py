"""Findings about the job over time."""

from datetime import datetime
from typing import Literal

from rackbench.models.result import Cause, Interval, Result

MOST_SLOWDOWNS = 20


class Drift(Result):
    """Throughput between pauses: the last quarter against the first."""

    verdict: Literal["steady", "slower", "faster", "unclear"]
    change: float  # -0.02 is 2% slower
    change_interval: Interval
    limit: float  # a smaller change counts as steady


class StepTimes(Result):
    """As the job reported them."""

    count: int
    median_s: float
    p99_s: float
    cv: float  # standard deviation over mean
    lag1_autocorrelation: float | None
    last_over_first_quarter: float  # of the medians


class Pauses(Result):
    count: int
    lost_s: float
    longest_s: float
    share: float  # of the stretch's time


class Checkpoints(Pauses):
    reported: bool  # by the job; else they are regular pauses, which may also be evaluations
    every_s: float | None


class Sustained(Result):
    """The longest stretch at one setting."""

    summary: str
    stage: int
    load: float | None
    start: datetime
    end: datetime
    drift: Drift
    throughput_cv: float  # between pauses
    step_times: StepTimes | None
    stalls: Pauses
    checkpoints: Checkpoints | None  # None: none was seen
    goodput: float  # the share of time left by checkpoints and stalls


class Movement(Result):
    """A reading that left its level around the start of a slowdown."""

    entity: str
    metric: str
    before: float  # a counter's is a rate; a reason bit's is the share of readings that had it
    during: float
    lead_s: float  # from the first reading that showed it to the slowdown; negative if it came after
    resolution_s: float  # a lead shorter than this proves no order


class Slowdown(Result):
    stage: int
    start: datetime
    end: datetime
    recovered: bool  # else it lasted to the end of the stage
    depth: float  # mean share of the stage's throughput that was lost
    lost_s: float
    work_lost: float | None  # None: the job reported only step times
    cause: Cause
    summary: str
    evidence: list[Movement]  # earliest first
