"""How far a job's clock is from ours, judged by when its lines arrive."""

import statistics
from collections import deque

from rackbench.core.rows import Sample

AHEAD_TOLERANCE_S = 0.1
BEHIND_TOLERANCE_S = 1.0
LONGEST_DELAY_S = 120.0  # beyond which one late arrival is evidence enough
_ARRIVALS_TO_TRUST = 3
_REMEMBERED_ARRIVALS = 32


class JobClock:
    """No line arrives before it is written, so a line from the future proves a clock that is ahead.

    A late line proves less. But buffers and NFS hand over all that they hold, so the newest line of an
    arrival is at most one line's gap and one poll old. Only a lag that is always longer is the clock's.
    """

    def __init__(self) -> None:
        self.offset_s: float | None = None  # None while delay and offset cannot be told apart
        self._leads_s: deque[float] = deque(maxlen=_REMEMBERED_ARRIVALS)
        self._gaps_s: deque[float] = deque(maxlen=_REMEMBERED_ARRIVALS)
        self._newest_s: float | None = None
        self._placed_s: dict[str, float] = {}

    def observe(self, samples: list[Sample], since_s: float, now_s: float) -> None:
        times_s = [each.time_s for each in samples if each.metric == "throughput" and each.time_s]
        for time_s in times_s:
            if self._newest_s is not None and time_s > self._newest_s:
                self._gaps_s.append(time_s - self._newest_s)
            else:  # the first line, or the clock was set back
                self._leads_s.clear()
            self._newest_s = time_s
        if times_s:
            self._leads_s.append(times_s[-1] - now_s)
        if self._leads_s and samples:
            self.offset_s = self._judge(max(self._leads_s), now_s - since_s)
        elif samples:  # a first line, with nothing to compare it to
            self.offset_s = self._judge((samples[-1].time_s or now_s) - now_s, now_s - since_s)

    def corrected(self, samples: list[Sample]) -> list[Sample]:
        """A new estimate of the offset never puts a sample before an earlier one."""
        placed = []
        for sample in samples:
            time_s = (sample.time_s or 0.0) - (self.offset_s or 0.0)
            if time_s <= (earlier_s := self._placed_s.get(sample.metric, 0.0)):
                time_s = earlier_s + 0.001
            self._placed_s[sample.metric] = time_s
            placed.append(sample._replace(time_s=time_s))
        return placed

    def _judge(self, lead_s: float, poll_s: float) -> float | None:
        if lead_s > AHEAD_TOLERANCE_S:
            return lead_s
        unexplained_s = -lead_s - poll_s - BEHIND_TOLERANCE_S
        if unexplained_s <= 0:
            return 0.0
        unexplained_s -= statistics.median(self._gaps_s or [0.0])
        trusted = len(self._leads_s) >= _ARRIVALS_TO_TRUST
        return lead_s if unexplained_s > (0.0 if trusted else LONGEST_DELAY_S) else None
