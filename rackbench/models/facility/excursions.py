"""What passes a limit only briefly, apart from the sustained load."""

import numpy as np

from rackbench.core.settings.circuits import BreakerType, Circuit
from rackbench.models.facility.derating import heat_factor
from rackbench.models.facility.gauges import Gauge
from rackbench.models.facility.results import Excursions, Zone
from rackbench.models.facility.window import Timing

STARTUP_S = 60
_HOLDS_AND_TRIPS: dict[BreakerType, tuple[float, float]] = {
    "UL 489": (1.0, 1.35),
    "IEC 60898": (1.13, 1.45),
    "IEC 60947": (1.05, 1.30),
}


def find_excursions(gauge: Gauge, timing: Timing) -> Excursions | None:
    above = gauge.slots[gauge.values > gauge.limit * (1 + 1e-9)]
    if not len(above):
        return None
    lengths = np.diff([0, *(np.flatnonzero(np.diff(above) > 1) + 1), len(above)])
    highest = float(gauge.values.max())
    return Excursions(
        count=len(lengths),
        longest_s=lengths.max() * timing.step_s,
        highest=highest,
        zone=breaker_zone(gauge.breaker, highest) if gauge.breaker else None,
    )


def breaker_zone(circuit: Circuit, current_a: float) -> Zone:
    """Between the two points only the maker's curve applies, so there is no time to give."""
    holds, trips = _HOLDS_AND_TRIPS[
        circuit.breaker_type or ("IEC 60947" if circuit.standard == "IEC" else "UL 489")
    ]
    multiple = round(current_a / (circuit.breaker_a * heat_factor(circuit)), 9)
    return "holds" if multiple <= holds else "may trip" if multiple < trips else "trips"


def startup_peak(gauge: Gauge, timing: Timing) -> float | None:
    width = max(round(STARTUP_S / timing.step_s), 1)
    starts, ends = np.searchsorted(gauge.slots, [timing.breaks, timing.breaks + width])
    peaks = (
        float(gauge.values[start:end].max()) for start, end in zip(starts, ends, strict=True) if end > start
    )
    return max(peaks, default=None)
