"""The limits of a feed's or a panel's phases."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rackbench.models.facility.derating import usable_va, va_per_a
from rackbench.models.facility.failover import Takeover
from rackbench.models.facility.feed_loads import Loading
from rackbench.models.facility.gauges import Gauge, breaker_gauge
from rackbench.models.facility.walk import Step, derating_steps


def phase_gauges(takeover: Takeover, loading: Loading, lost: str) -> Iterator[Gauge]:
    """One for each phase whose own current is known, else one for the feed."""
    load, slots = takeover.load, loading.slots
    entity, feed = load.inlet.entity, load.inlet.feed
    phase_a = (load.phase_va + takeover.moved_va) * (feed.phases / va_per_a(feed))
    by_phase = load.basis == "phase currents" and feed.phases == 3
    steps = partial(_steps, takeover, loading)
    for number, current_a in enumerate(phase_a, 1):
        steady_a = loading.timing.sustained(current_a, slots)
        gauge = breaker_gauge(entity, "feed", feed, current_a, slots, steady_a, steps, lost)
        yield (
            replace(gauge, entity=f"{entity}/L{number}", kind="phase", phases_of=load) if by_phase else gauge
        )


def _steps(takeover: Takeover, loading: Loading, capacity_w: float) -> list[Step]:
    lost = {load.inlet.entity for load in takeover.lost}
    left_va = sum(usable_va(load.inlet.feed) for load in loading.loads if load.inlet.entity not in lost)
    sustained = partial(loading.timing.sustained, slots=loading.slots)
    power_factor = sustained(loading.power_w) / sustained(loading.apparent_va)
    return [
        *derating_steps([load.inlet.feed for load in loading.loads]),
        ("Loss of a side", f"without {takeover.lost_names}", left_va),
        ("Power factor", f"{power_factor:.3f} W for each VA at the nominal voltage", left_va * power_factor),
        ("Uneven load", "the fullest phase of the fullest feed reaches its limit first", capacity_w),
    ]
