"""The recording thinned for drawing, with its peaks kept."""

from rackbench.models.result import Result


class Trace(Result):
    """Lowest, mean and highest value in each bucket of the timeline; None in a gap."""

    panel: str  # traces of one panel share a unit and an axis: "Power", "Temperature", ...
    name: str
    unit: str
    low: list[float | None]
    mean: list[float | None]
    high: list[float | None]


class Timeline(Result):
    times_s: list[float]
    traces: list[Trace]
