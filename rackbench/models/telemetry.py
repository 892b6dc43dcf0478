"""A recording's samples on one time axis, as arrays."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rackbench.models.gridding import build_grid

Floats = NDArray[np.float64]

GAP_INTERVALS = 3.5  # a silence longer than this many of a series' usual intervals is a gap
SHORTEST_GAP_S = 10.0  # a BMC polled each second often stalls for several


class Points(NamedTuple):
    times_s: Floats
    values: Floats


class Telemetry:
    """Slot k of the axis holds what was read in [times_s[k], times_s[k] + step_s).

    The axis is evenly spaced, except that silences of hours are left out but for some empty slots.
    `breaks_s` are the edges of stages: no reading stands for time on the other side of one.
    """

    def __init__(self, samples: pl.LazyFrame, breaks_s: Iterable[float] = ()) -> None:
        self._grid = build_grid(samples, edges_s := sorted(breaks_s))
        self.step_s, self.times_s, self.coarsened = (
            self._grid.step_s,
            self._grid.times_s,
            self._grid.coarsened,
        )
        self._breaks = np.searchsorted(self.times_s, edges_s)
        self._entities: dict[str, list[str]] = defaultdict(list)
        for entity, metric in sorted(self._grid.rows):
            self._entities[metric].append(entity)

    def entities(self, metric: str) -> list[str]:
        return list(self._entities.get(metric, ()))

    def interval_s(self, entity: str, metric: str) -> float | None:
        """The usual time between two readings."""
        return self._grid.intervals_s.get((entity, metric))

    def slots(self, start_s: float, end_s: float) -> slice:
        """The slots that begin in [start_s, end_s)."""
        return slice(*np.searchsorted(self.times_s, [start_s, end_s]).tolist())

    def points(self, job: str, metric: str) -> Points:
        """One series of a job exactly as it was reported, in time order."""
        frame = self._grid.job_samples.filter(entity=job, metric=metric)
        return Points(frame["time"].to_numpy() / 1e6, frame["value"].to_numpy())

    def readings(self, metric: str, entities: Sequence[str], slots: slice = slice(None)) -> Floats:
        """A new array with a row for each entity and a column for each slot; NaN where nothing was read."""
        matrix = np.empty((len(entities), len(self.times_s[slots])))
        for row, entity in zip(matrix, entities, strict=True):
            stored = self._grid.rows.get((entity, metric))
            row[:] = np.nan if stored is None else stored[slots]
        return matrix

    def levels(self, metric: str, entities: Sequence[str]) -> Floats:
        """Like `readings`, with each reading standing for the time since the one before. Gaps stay NaN."""
        matrix = self.readings(metric, entities)
        last_empty, fill = np.empty(0, bool), None
        for row in matrix:
            empty = np.isnan(row)
            if not np.array_equal(empty, last_empty):  # the series of one source were read together
                last_empty, fill = empty, self._fill(empty)
            if fill:
                row[fill[0]] = row[fill[1]]
        return matrix

    def _fill(self, empty: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]] | None:
        """The empty slots that are no gap, and the slot whose reading stands for each."""
        if np.count_nonzero(empty) in (0, len(empty) - 1, len(empty)):
            return None
        taken, holes = np.flatnonzero(~empty), np.flatnonzero(empty)
        holes = holes[(holes > taken[0]) & (holes < taken[-1])]
        following = holes - np.arange(len(holes)) - taken[0]  # how many readings lie before each hole
        silences_s = np.diff(self.times_s[taken])
        bridged = silences_s[following - 1] <= max(GAP_INTERVALS * np.median(silences_s), SHORTEST_GAP_S)
        holes, following = holes[bridged], following[bridged]
        stage_of_hole, stage_of_next = np.searchsorted(self._breaks, [holes, taken[following]], "right")
        return holes, taken[following - (stage_of_hole != stage_of_next)]
