"""The latest value of everything that the poller hears."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rackbench.core.rows import JOB, Series

WATCHED_METRICS = frozenset({"power_w", "current_a", "temp_c"})


class Latest(NamedTuple):
    time_s: float
    value: float


class Readings:
    def __init__(self) -> None:
        self.latest: dict[Series, Latest] = {}
        self.highest: dict[Series, float] = {}  # since the interlocks last looked, so that none is missed
        self.job_reports = 0

    def hear(self, time_s: float, series: Sequence[Series], values: Sequence[float]) -> None:
        for each, value in zip(series, values, strict=True):
            if each.entity == JOB:
                self.job_reports += 1
            elif each.metric in WATCHED_METRICS and math.isfinite(value):
                self.latest[each] = Latest(time_s, value)
                self.highest[each] = max(value, self.highest.get(each, value))

    def values(self, series: Sequence[Series]) -> list[float]:
        return [self.latest[each].value for each in series]
