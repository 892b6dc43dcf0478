"""What the pilot found."""

from rackbench.models.result import Result


class SourceFigures(Result):
    entity: str
    url: str
    interval_s: float  # as the site file has it; the pilot may poll faster
    polls: int
    failed: int
    failure: str | None  # the latest cause
    longest_gap_s: float | None  # between two answers, around a failed poll
    latency_s: float | None  # median
    latency_p95_s: float | None
    refresh_s: float | None  # None: too few changes to tell
    refresh_is_upper_bound: bool  # it changed at almost every poll
    changes: int  # answers in which any value had changed
    unchanged_s: float | None  # the longest time in which none did
    values_per_poll: float
    reads_gpus: bool
    clock_offset_s: float | None  # its clock less ours; None if it tells no time


class Disk(Result):
    folder: str
    duration_s: float
    needed_bytes: int
    free_bytes: int


class PlanOnPaper(Result):
    shortest_s: float
    longest_s: float


class Pilot(Result):
    ready: bool
    duration_s: float
    sources: list[SourceFigures]
    disk: Disk
    plan: PlanOnPaper | None
    to_fix: list[str]
    notes: list[str]
