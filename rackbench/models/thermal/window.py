"""Readings during one stretch of time, and their levels and trends."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rackbench.models.result import NotEnoughEvidence
from rackbench.models.statistics import BATCHES, mean_interval, mean_of_taken
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.thermal.results import Estimate, Level

_FEWEST_FOR_A_RATE = 4


class Group:
    """Those of some sensors that were read in the window, a row for each. There is at least one."""

    def __init__(self, entities: Sequence[str], times_s: Floats, matrix: Floats) -> None:
        means = mean_of_taken(matrix.T)
        read = np.isfinite(means)
        self.entities = [entity for entity, was_read in zip(entities, read, strict=True) if was_read]
        self.times_s, self.means = times_s, means[read]
        self.matrix = matrix if read.all() else matrix[read]

    @cached_property
    def series(self) -> Floats:
        """Their mean in each slot. A sensor that misses a slot does not move it."""
        series: Floats = mean_of_taken(self.matrix - self.means[:, None]) + self.means.mean()
        return series

    @cached_property
    def filled(self) -> Floats:
        """`series` with a value in every slot, to set against sensors that are read at other times."""
        taken = np.isfinite(self.series)
        filled: Floats = np.interp(self.times_s, self.times_s[taken], self.series[taken])
        return filled

    @property
    def mean(self) -> float:
        return float(self.means.mean())

    @cached_property
    def by_entity(self) -> dict[str, float]:
        return dict(zip(self.entities, self.means.tolist(), strict=True))

    @cached_property
    def level(self) -> Level:
        return Level(
            mean=self.mean,
            interval=mean_interval(self.series),
            peak=np.fmax.reduce(self.matrix, axis=None),
            rate_per_min=_rate_per_min(self.times_s, self.series),
        )


class Window:
    def __init__(self, telemetry: Telemetry, start_s: float, end_s: float) -> None:
        self.telemetry, self.duration_s = telemetry, end_s - start_s
        self._slots = telemetry.slots(start_s, end_s)
        self._groups: dict[tuple[str, ...], Group] = {}

    def find(self, metric: str, entities: Sequence[str]) -> Group | None:
        key = (metric, *entities)
        if key not in self._groups:
            known = set(self.telemetry.entities(metric))
            entities = [entity for entity in entities if entity in known]
            matrix = self.telemetry.readings(metric, entities, self._slots)
            self._groups[key] = Group(entities, self.telemetry.times_s[self._slots], matrix)
        return self._groups[key] if self._groups[key].entities else None

    def need(self, metric: str, entities: Sequence[str], of_what: str) -> Group:
        if group := self.find(metric, entities):
            return group
        raise NotEnoughEvidence(f"No {metric} of {of_what} was recorded.")

    def cut(self, values: Floats) -> Floats:
        return values[self._slots]


def within(value: float, *errors: float) -> Estimate:
    """Independent errors add as squares."""
    error = math.hypot(*errors)
    return Estimate(value=value, interval=(value - error, value + error))


def error_of(estimate: Estimate) -> float:
    return (estimate.interval[1] - estimate.interval[0]) / 2 if estimate.interval else 0.0


def scatter_of(series: Floats) -> float:
    """Half the 95% interval of the mean."""
    low, high = mean_interval(series) or (0.0, 0.0)
    return (high - low) / 2


def _rate_per_min(times_s: Floats, series: Floats) -> Estimate | None:
    """A line through the means of consecutive batches, since neighboring readings are alike."""
    from scipy.special import stdtrit

    taken = np.isfinite(series)
    count = int(taken.sum())
    if count < _FEWEST_FOR_A_RATE:
        return None
    edges = np.linspace(0, count, min(BATCHES, count) + 1).astype(int)
    minutes, means = (
        np.add.reduceat(each[taken], edges[:-1]) / np.diff(edges)
        for each in ((times_s - times_s[0]) / 60, series)
    )
    minutes, means = minutes - minutes.mean(), means - means.mean()
    rate = float(minutes @ means / (minutes @ minutes))
    freedom = len(means) - 2
    variance = ((means - rate * minutes) ** 2).sum() / freedom / (minutes @ minutes)
    return within(rate, stdtrit(freedom, 0.975) * math.sqrt(variance))
