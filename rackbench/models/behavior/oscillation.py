"""Whether a control loop hunts."""

from typing import NamedTuple

import numpy as np

from rackbench.models.behavior.episodes import Episode
from rackbench.models.behavior.signals import Signal
from rackbench.models.telemetry import Floats, Telemetry

_REACH_S = 1800.0
_FEWEST_TURNS = 5
_FEWEST_READINGS_A_TURN = 3
_UNEVENNESS = 2.5  # a fan that follows checkpoints is low for a moment and high for long
_CANDIDATES = 3


class Swing(NamedTuple):
    signal: Signal
    entity: str
    low: float
    high: float
    period_s: float


def find_swing(signal: Signal, entities: list[str], episode: Episode, telemetry: Telemetry) -> Swing | None:
    pace = episode.pace
    from_s = max(pace.starts_s[0], episode.start_s - _REACH_S)
    slots = telemetry.slots(from_s, min(pace.ends_s[-1], episode.start_s + _REACH_S))
    matrix = telemetry.readings(signal.metric, entities, slots)
    if not matrix.size:
        return None
    ranges = np.nan_to_num(np.fmax.reduce(matrix, axis=1) - np.fmin.reduce(matrix, axis=1))
    for row in np.argsort(-ranges)[: min(_CANDIDATES, np.count_nonzero(ranges))]:
        taken = np.isfinite(matrix[row])
        values = matrix[row, taken]
        low, high = np.quantile(values, [0.05, 0.95]).tolist()
        if high - low <= max(signal.least, signal.least_share * high):
            continue
        if period_s := _period_s(telemetry.times_s[slots][taken], (values - low) / (high - low)):
            return Swing(signal, entities[row], low, high, period_s)
    return None


def _period_s(times_s: Floats, heights: Floats) -> float | None:
    """From the passages between the lowest and the highest quarter of the range, if they are even."""
    outer = np.flatnonzero(np.abs(heights - 0.5) > 0.25)
    turns = outer[1:][np.diff(heights[outer] > 0.5)]
    if len(turns) < _FEWEST_TURNS or np.diff(turns).min() < _FEWEST_READINGS_A_TURN:
        return None
    halves_s = np.diff(times_s[turns])
    return float(2 * halves_s.mean()) if halves_s.max() <= _UNEVENNESS * halves_s.min() else None
