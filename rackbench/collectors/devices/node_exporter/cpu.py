"""CPU utilization from the seconds that each CPU has spent in each mode."""

import math
from collections.abc import Sequence
from itertools import compress

from rackbench.collectors.devices.exporter.exposition import SeriesLine

METRICS = ("utilization_pct", "iowait_pct")
SHORTEST_SPAN_S = 0.4  # the kernel counts in steps of 10 ms


class CpuShares:
    def __init__(self, lines: Sequence[SeriesLine]) -> None:
        modes = [line.labels.get("mode") for line in lines]
        self._is_idle = [mode == "idle" for mode in modes]
        self._is_iowait = [mode == "iowait" for mode in modes]
        self._shortest_s = SHORTEST_SPAN_S * max(1, sum(self._is_idle))
        self._before = (math.nan, math.nan, math.nan)

    def since_last_pct(self, seconds: Sequence[float]) -> list[float]:
        """In the order of METRICS. NaN at first, after a reboot, and until enough time has passed."""
        now = (sum(seconds), sum(compress(seconds, self._is_idle)), sum(compress(seconds, self._is_iowait)))
        total_s, idle_s, iowait_s = (new - old for new, old in zip(now, self._before, strict=True))
        if not 0 <= total_s < self._shortest_s:
            self._before = now
        if not total_s >= self._shortest_s:
            return [math.nan, math.nan]
        # Linux can move time back from iowait to idle.
        return [
            min(max(100 * part_s / total_s, 0), 100) for part_s in (total_s - idle_s - iowait_s, iowait_s)
        ]
