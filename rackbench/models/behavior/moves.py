"""Which readings left their level around the start of a slowdown, and when."""

from typing import NamedTuple

import numpy as np

from rackbench.core.metrics import is_counter
from rackbench.models.behavior.episodes import Episode
from rackbench.models.behavior.results import Movement
from rackbench.models.behavior.signals import Signal
from rackbench.models.telemetry import Floats, Points, Telemetry

_LOOK_BACK_S = 900.0
_SHORTEST_CALM_S = 60.0
_WATCHED_S = 120.0  # of a long slowdown; what moves later did not start it
_CANDIDATES = 3
_SIGMAS = 5
_TIMER_SHARE = 0.4  # of the added step time, that a part of the step must account for
_STEP_PARTS = ("data_time_s", "compute_time_s", "collective_time_s")


class Move(NamedTuple):
    signal: Signal
    entity: str
    before: float
    during: float
    after_s: float  # the last reading that did not show it
    seen_s: float  # the first that did

    def as_movement(self, episode: Episode) -> Movement:
        return Movement(
            entity=self.entity,
            metric=self.signal.metric,
            before=self.before,
            during=self.during,
            lead_s=episode.start_s - self.seen_s,
            resolution_s=max(self.seen_s - self.after_s, episode.sure_s - episode.start_s),
        )


class Surroundings:
    """The level before is that of the first third of the time leading up to the slowdown."""

    def __init__(self, episode: Episode, telemetry: Telemetry) -> None:
        self._episode, self._telemetry = episode, telemetry
        calm_s = min(episode.calm_from_s, episode.start_s - _SHORTEST_CALM_S)
        self._from_s = max(calm_s, episode.start_s - _LOOK_BACK_S, float(episode.pace.starts_s[0]))
        self._until_s = min(episode.end_s, episode.sure_s + _WATCHED_S)

    def during(self, metric: str, entities: list[str]) -> Floats:
        slots = self._telemetry.slots(self._episode.start_s, self._until_s)
        return self._telemetry.readings(metric, entities, slots)

    def move_of(self, signal: Signal, entities: list[str]) -> Move | None:
        """The earliest among the entities that moved most."""
        if not entities:
            return None
        telemetry, start_s = self._telemetry, self._episode.start_s
        if signal.metric == "checkpoint_time_s":
            return self._slow_checkpoint(signal)
        # A slow poll may show only after a short slowdown what happened in it.
        interval_s = telemetry.interval_s(entities[0], signal.metric) or 0.0
        until_s = max(self._until_s, start_s + interval_s) + telemetry.step_s
        base_until_s = self._from_s + max((start_s - self._from_s) / 3, 2 * interval_s)
        slots = telemetry.slots(self._from_s, until_s)
        times_s, matrix = telemetry.times_s[slots], telemetry.readings(signal.metric, entities, slots)
        base, during = (int(np.searchsorted(times_s, each)) for each in (min(base_until_s, start_s), start_s))
        if not base or during == len(times_s):
            return None
        if signal.bits:
            matrix = (np.nan_to_num(matrix).astype(np.uint16) & signal.bits > 0) + 0 * matrix
        scores = _scores(signal, matrix, base, during)
        moves = [
            self._judge(signal, entities[row], _series(signal, times_s, matrix[row]), times_s[base - 1])
            for row in np.argsort(-scores)[:_CANDIDATES]
            if scores[row] > 0
        ]
        return min(filter(None, moves), key=lambda move: move.seen_s, default=None)

    def _judge(self, signal: Signal, entity: str, series: Points, base_until_s: float) -> Move | None:
        times_s, values = series.times_s, series.values * signal.direction
        base, first = values[times_s <= base_until_s], int(np.searchsorted(times_s, self._episode.start_s))
        if not len(base) or first == len(values):
            return None
        in_bursts = is_counter(signal.metric) or signal.bits
        before, during = (
            float(each.mean() if in_bursts else np.median(each)) for each in (base, values[first:])
        )
        noise = 1.48 * float(np.median(np.abs(base - np.median(base))))
        change = during - before
        least = max(signal.least, signal.least_share * abs(before), self._least_of_step(signal))
        if change <= max(least, _SIGMAS * noise):
            return None
        moved = values - before > max(2 * noise, 0.1 * change)
        clear = first + int(np.argmax(values[first:] - before >= change / 2))
        still = np.flatnonzero(~moved[:clear])
        if not len(still):
            return None
        before, during = before * signal.direction, during * signal.direction
        return Move(signal, entity, before, during, times_s[still[-1]], times_s[still[-1] + 1])

    def _least_of_step(self, signal: Signal) -> float:
        if signal.metric not in _STEP_PARTS:
            return 0.0
        episode = self._episode
        slots = self._telemetry.slots(self._from_s, episode.start_s)
        steps_s = self._telemetry.readings("step_time_s", [episode.pace.job], slots)
        step_s = np.nanmedian(steps_s if np.isfinite(steps_s).any() else episode.pace.spans_s)
        return float(_TIMER_SHARE * step_s * episode.depth)

    def _slow_checkpoint(self, signal: Signal) -> Move | None:
        """Checkpoints are too rare for a level nearby, so one is held against all of them."""
        episode = self._episode
        ends_s, took_s = self._telemetry.points(episode.pace.job, signal.metric)
        inside = np.flatnonzero((ends_s > episode.start_s) & (ends_s - took_s < episode.sure_s))
        if not len(inside):
            return None
        usual_s, this_s = float(np.median(took_s)), float(took_s[inside[0]])
        if this_s - usual_s <= max(signal.least, signal.least_share * usual_s):
            return None
        began_s = float(ends_s[inside[0]]) - this_s
        return Move(signal, episode.pace.job, usual_s, this_s, began_s, began_s)


def _scores(signal: Signal, matrix: Floats, base: int, during: int) -> Floats:
    """A quick, rough measure of each row's change, so that only the best few need a close look."""
    if is_counter(signal.metric):
        before, after = (
            (np.fmax.reduce(part, axis=1) - np.fmin.reduce(part, axis=1)) / part.shape[1]
            for part in (matrix[:, :base], matrix[:, (base + 3 * during) // 4 :])
        )
    else:
        before, after = (
            np.nansum(part, axis=1) / np.where(taken := np.isfinite(part).sum(axis=1), taken, np.nan)
            for part in (matrix[:, :base], matrix[:, during:])
        )
    least = np.maximum(max(signal.least, 1e-9), signal.least_share * np.abs(before))
    scores: Floats = np.nan_to_num((after - before) * signal.direction / least)
    return scores


def _series(signal: Signal, times_s: Floats, row: Floats) -> Points:
    """The readings alone; of a counter, its rate since the reading before. A restart adds nothing."""
    taken = np.isfinite(row)
    times_s, values = times_s[taken], row[taken]
    if is_counter(signal.metric):
        return Points(times_s[1:], np.diff(values).clip(min=0) / np.diff(times_s))
    return Points(times_s, values)
