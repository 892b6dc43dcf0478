"""What power, pumps and fans did after each step of load."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from rackbench.core.rows import Stage
from rackbench.models.facility.power import Draw
from rackbench.models.performance.stage_slots import place_stages
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats, Points, Telemetry
from rackbench.models.transients.response import FEWEST_READINGS, Gauge, measure_response
from rackbench.models.transients.results import Response, Step

_POWER = Gauge("power", "power_w", "W", least_share=0.005)
_COOLING = (
    Gauge("pump", "pump_speed_pct", "%", least=1.5),
    Gauge("fan", "fan_speed_pct", "%", least=1.5),
    Gauge("fan", "fan_rpm", "rpm", least_share=0.02),
)
_PAUSED_SHARE = 0.6  # of the stage's usual throughput
_METER_LAG_POLLS = 2


def find_spikes(stages: Sequence[Stage], telemetry: Telemetry, draw: Draw | None) -> list[Step]:
    steps = []
    for (previous, earlier), (stage, slots) in pairwise(place_stages(stages, telemetry)):
        if not (previous.kind == stage.kind == "spike" and previous.load and stage.load and stage.start_s):
            continue
        reader = _StepReader(telemetry, earlier, slots, stage.start_s)
        found = [reader.power(draw, stage.job)] if draw else []
        found += [each for gauge in _COOLING for each in reader.each_of(gauge)]
        worst = {each.signal: each for each in sorted(filter(None, found), key=_badness)}
        steps.append(
            Step(
                stage=stage.number,
                time=datetime.fromtimestamp(stage.start_s, UTC),
                from_load=previous.load,
                to_load=stage.load,
                responses=[worst[name] for name in ("power", "pump", "fan") if name in worst],
            )
        )
    if not any(step.responses for step in steps):
        raise NotEnoughEvidence(
            f"No step was followed by {FEWEST_READINGS} readings of power, pumps or fans. "
            "Give the spikes a longer `hold`, or poll more often."
        )
    return steps


def _badness(response: Response) -> tuple[bool, bool, bool, float]:
    swing = response.oscillation
    hunts = swing is not None and swing.trend != "decays"
    return hunts, response.state == "not settled", swing is not None, response.settling_s or 0


class _StepReader:
    def __init__(self, telemetry: Telemetry, earlier: slice, slots: slice, start_s: float) -> None:
        self._telemetry, self._earlier, self._slots, self._start_s = telemetry, earlier, slots, start_s

    def each_of(self, gauge: Gauge) -> list[Response | None]:
        both = (self._earlier, self._slots)
        return [
            self._measure(gauge, entity, *(self._read(gauge, entity, slots) for slots in both))
            for entity in self._telemetry.entities(gauge.metric)
        ]

    def power(self, draw: Draw, job: str) -> Response | None:
        """The total whenever its slowest meter was read. A checkpoint's dip is no answer to the step."""
        intervals_s = {each: self._telemetry.interval_s(each, "power_w") or 0.0 for each in draw.members}
        slowest = max(intervals_s, key=intervals_s.__getitem__)
        totals_w = []
        for slots in (self._earlier, self._slots):
            total_w = np.where(np.isnan(self._read(_POWER, slowest, slots)), np.nan, draw.total_w[slots])
            times_s = self._telemetry.times_s[slots]
            for from_s, to_s in self._pauses(job, times_s[0], times_s[-1]):
                until_s = to_s + _METER_LAG_POLLS * intervals_s[slowest]
                total_w[(times_s >= from_s - intervals_s[slowest]) & (times_s <= until_s)] = np.nan
            totals_w.append(total_w)
        return self._measure(_POWER, None, *totals_w)

    def _pauses(self, job: str, start_s: float, end_s: float) -> list[tuple[float, float]]:
        times_s, rates = self._telemetry.points(job, "throughput")
        inside = np.flatnonzero((times_s[:-1] >= start_s) & (times_s[:-1] <= end_s)) + 1
        if not len(inside):
            return []
        # Slow first steps belong to the step of load itself.
        paused = rates[inside] < _PAUSED_SHARE * np.median(rates[inside])
        paused[: np.argmin(paused)] = False
        return [(times_s[index - 1], times_s[index]) for index in inside[paused]]

    def _read(self, gauge: Gauge, entity: str, slots: slice) -> Floats:
        values: Floats = self._telemetry.readings(gauge.metric, [entity], slots)[0]
        return values

    def _measure(self, gauge: Gauge, entity: str | None, earlier: Floats, values: Floats) -> Response | None:
        taken = np.isfinite(values)
        read = Points(self._telemetry.times_s[self._slots][taken] - self._start_s, values[taken])
        return measure_response(gauge, entity, earlier[np.isfinite(earlier)], read)
