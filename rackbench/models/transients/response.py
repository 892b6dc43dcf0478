"""Overshoot, settling and oscillation of one reading after a step."""

from typing import Literal, NamedTuple

import numpy as np

from rackbench.models.telemetry import Floats, Points
from rackbench.models.transients.results import Oscillation, Response

FEWEST_READINGS = 12
_BAND_SHARE = 0.05  # of the step
_NOISE_SIGMAS = 5
_READINGS_A_PERIOD = 6  # what is faster survives the fourth difference, and so counts as noise
_FEWEST_LOBES = 3
_STRONG_LOBE = 1.5
_UNEVENNESS = 2.5
_CLEAR_CHANGE = 1.4  # between the first swing and the last


class Gauge(NamedTuple):
    signal: Literal["power", "pump", "fan"]
    metric: str
    unit: str
    least: float = 0.0  # the smallest change that counts, since sensors round
    least_share: float = 0.0


def measure_response(gauge: Gauge, entity: str | None, earlier: Floats, read: Points) -> Response | None:
    """`earlier` are the readings of the stage before. The times of `read` count from the step."""
    times_s, values = read
    if min(len(earlier), len(values)) < FEWEST_READINGS:
        return None
    tail, interval_s = _last_third(values), float(np.median(np.diff(times_s)))
    before, after = float(np.median(_last_third(earlier))), float(np.median(tail))
    step, offsets = after - before, values - after
    noise = max(_NOISE_SIGMAS * _sigma(earlier, values), gauge.least, gauge.least_share * abs(after))
    band, moved = max(noise, _BAND_SHARE * abs(step)), abs(step) > noise
    oscillation = _oscillation(times_s, offsets, noise, skip=int(moved and offsets[0] * step < 0))
    if oscillation and oscillation.trend != "decays":
        # Hunting shifts the median of a few periods, and by itself is no step.
        after = float(values[times_s > times_s[-1] - oscillation.period_s + interval_s / 2].mean())
        step, offsets = after - before, values - after
        moved = abs(step) > oscillation.amplitude
    outside = np.flatnonzero(np.abs(offsets) > band)
    inside = int(outside[-1]) + 1 if len(outside) else 0
    early, late = map(np.median, np.array_split(tail, 2))
    drifts = abs(late - early) > band / 2
    settled = inside <= len(values) - len(tail) and not drifts
    unmoved = settled and not moved and not len(outside)
    timed = settled and not unmoved
    peak = float((offsets * np.sign(step)).max())
    overshoot = None
    if moved and (oscillation or not drifts):  # without a final level there is nothing to overshoot
        overshoot = peak / abs(step) if peak > noise else 0.0
    return Response(
        signal=gauge.signal,
        entity=entity,
        unit=gauge.unit,
        before=before,
        after=after,
        band=band,
        state="unmoved" if unmoved else "settled" if settled else "not settled",
        overshoot=overshoot,
        settling_s=times_s[inside] if timed else None,
        settling_after_s=(times_s[inside - 1] if inside else 0.0) if timed else None,
        oscillation=oscillation,
        interval_s=interval_s,
        shortest_period_s=_READINGS_A_PERIOD * interval_s,
    )


def _last_third(values: Floats) -> Floats:
    return values[-(len(values) // 3) :]


def _sigma(*stretches: Floats) -> float:
    """A sensor's scatter, from fourth differences, in which anything smooth cancels."""
    return max(float(1.4826 * np.median(np.abs(np.diff(each, 4))) / np.sqrt(70)) for each in stretches)


def _oscillation(times_s: Floats, offsets: Floats, noise: float, skip: int) -> Oscillation | None:
    """From the lobes on either side of the final level. The first `skip` are the step itself."""
    clear = np.flatnonzero(np.abs(offsets) > noise)
    lobes = np.split(clear, np.flatnonzero(np.diff(offsets[clear] > 0)) + 1)[skip:]
    lobes = [lobe for lobe in lobes if len(lobe) and lobe[0] > 0 and lobe[-1] < len(offsets) - 1]  # whole
    sizes = np.abs(offsets)
    # A lobe that barely leaves the noise may have a neighbor that did not.
    strong = [index for index, lobe in enumerate(lobes) if sizes[lobe].max() > _STRONG_LOBE * noise]
    lobes = lobes[strong[0] : strong[-1] + 1] if strong else []
    if len(lobes) < _FEWEST_LOBES:
        return None
    heights = np.array([sizes[lobe].max() for lobe in lobes])
    halves_s = np.diff([np.average(times_s[lobe], weights=sizes[lobe] - noise) for lobe in lobes])
    if halves_s.max() > _UNEVENNESS * halves_s.min():
        return None
    swings, period_s = heights[1:] + heights[:-1], float(2 * halves_s.mean())
    trend: Literal["decays", "steady", "grows"] = "steady"
    if swings[0] > _CLEAR_CHANGE * swings[-1] or times_s[-1] - times_s[clear[-1]] > period_s:
        trend = "decays"
    elif swings[-1] > _CLEAR_CHANGE * swings[0]:
        trend = "grows"
    return Oscillation(period_s=period_s, amplitude=swings.max() / 2, trend=trend)
