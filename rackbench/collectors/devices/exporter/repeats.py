"""Tells a GPU's fresh readings from those that the exporter only serves again.

The exporter gives no timestamps. It repeats itself between refreshes, and for good once it has lost DCGM.
A powered GPU uses energy, so a counter that stands still gives the repeat away.
"""

import math
import operator
from collections.abc import Sequence

from rackbench.core.rows import Series

TELL_AFTER_S = 3.0  # an exporter that refreshes as often as it is polled repeats a page now and then
STALE = (
    "A GPU's energy counter stood still, so the exporter was serving old readings; they were not stored. "
    "It refreshes only every 30 s unless it is started with -c 1000. If it was, it has lost DCGM: restart it."
)


class Repeats:
    def __init__(self, series: Sequence[Series], interval_s: float) -> None:
        self._series = series
        positions = {each: at for at, each in enumerate(series)}
        gpus = [each.entity for each in series if each.metric == "energy_wh_total"]
        self._energies = [positions[Series(gpu, "energy_wh_total")] for gpu in gpus]
        self._powers = [positions.get(Series(gpu, "power_w")) for gpu in gpus]
        self._members: dict[str, list[int]] = {}
        for at, each in enumerate(series):
            self._members.setdefault(each.entity, []).append(at)
        self._tolerated = max(1, int(TELL_AFTER_S / interval_s))
        self._before: Sequence[float] = [math.nan] * len(series)
        self._in_a_row: dict[str, int] = {}

    @property
    def problems(self) -> list[str]:
        return [STALE] if self._in_a_row and max(self._in_a_row.values()) > self._tolerated else []

    def without(self, values: Sequence[float]) -> Sequence[float]:
        """NaN in place of all readings of each GPU that repeats the previous poll."""
        before, self._before = self._before, values
        pairs = map(before.__getitem__, self._energies), map(values.__getitem__, self._energies)
        if not any(map(operator.eq, *pairs)):
            self._in_a_row = {}
            return values
        stale = [
            self._series[energy].entity
            for energy, power in zip(self._energies, self._powers, strict=True)
            # A counter that stays at 0, or beside a changing power, is not supported and proves nothing.
            if values[energy] == before[energy] > 0 and (power is None or not _differ(values, before, power))
        ]
        self._in_a_row = {gpu: self._in_a_row.get(gpu, 0) + 1 for gpu in stale}
        dropped = {at for gpu in stale for at in self._members[gpu]}
        return [math.nan if at in dropped else value for at, value in enumerate(values)]


def _differ(values: Sequence[float], before: Sequence[float], at: int) -> bool:
    return abs(values[at] - before[at]) > 0  # unlike !=, false where either is NaN
