"""Whether an operator may be asked to pull a feed or a pump, and whether they have."""

from rackbench.benchmark.readings import Readings
from rackbench.core.clock import Clock
from rackbench.core.rows import Series
from rackbench.core.settings.events import Drill
from rackbench.core.settings.racks import Rack
from rackbench.core.settings.site import Site
from rackbench.models.facility.derating import continuous_limit_a, va_per_a

OFF_SHARE, ON_SHARE = 0.1, 0.5  # of the reading before the drill
SILENT_AFTER_S = 10.0
TAKEN_OVER_SHARE = 0.5


class Pull:
    """A PDU may go dark with its feed. Its silence counts only if the other feeds take its load."""

    def __init__(self, drill: Drill, readings: Readings, clock: Clock) -> None:
        self._series, self._readings, self._clock = _series_of(drill), readings, clock
        latest = readings.latest[self._series]
        self.last_seen_on_s, self._before = latest.time_s, latest.value
        self._others = _siblings(self._series, readings) if drill.silent_feed else []
        self._others_before = sum(readings.values(self._others))

    def is_out(self) -> bool:
        time_s, value, *_ = self._readings.latest[self._series]
        if value < OFF_SHARE * self._before:
            return True
        if value > ON_SHARE * self._before:
            self.last_seen_on_s = time_s
        taken_over = sum(self._readings.values(self._others)) - self._others_before
        return self._clock.now_s() - time_s > SILENT_AFTER_S and taken_over > TAKEN_OVER_SHARE * self._before

    def is_back(self) -> bool:
        time_s, value, *_ = self._readings.latest[self._series]
        return time_s > self.last_seen_on_s and value > ON_SHARE * self._before


def why_not_pull(drill: Drill, site: Site, readings: Readings) -> str | None:
    """Judged at the drill's load, just before the operator is asked."""
    series = _series_of(drill)
    if series not in readings.latest or readings.latest[series].value <= 0:
        return f"{series.entity} shows no {series.metric}, so its loss could not be seen"
    if drill.kind == "pump":
        return None if _siblings(series, readings) else f"no second pump was read beside {series.entity}"
    for rack in site.racks:
        if series.entity in map(rack.feed_entity, rack.feeds):
            return _why_not_lose(series.entity, rack, readings)
    return f"{series.entity} is not a feed in the site file"


def _why_not_lose(entity: str, rack: Rack, readings: Readings) -> str | None:
    """Each other side takes an equal share. Any of its feeds may get all of that, on its worst phase."""
    if rack.redundancy not in ("2N", "N+1") or rack.lacks_a_side:
        return f"the site file does not give {rack.name} redundant feeds"
    feeds = {rack.feed_entity(feed): feed for feed in rack.feeds}
    left = [side for side in rack.sides if feeds[entity] not in side]
    lost_va = _highest_current_a(entity, readings) * va_per_a(feeds[entity])
    moved_va = lost_va if rack.redundancy == "2N" else lost_va / len(left)
    for feed in (feed for side in left for feed in side):
        current_a = _highest_current_a(rack.feed_entity(feed), readings) + moved_va / va_per_a(feed)
        if current_a > (limit_a := continuous_limit_a(feed)):
            return (
                f"without {entity}, {feed.name} would carry {current_a:.1f} A, above its limit of "
                f"{limit_a:.4g} A; give the drill a lower load"
            )
    return None


def _highest_current_a(entity: str, readings: Readings) -> float:
    return max(
        latest.value
        for series, latest in readings.latest.items()
        if series.metric == "current_a" and f"{series.entity}/".startswith(f"{entity}/")
    )


def _series_of(drill: Drill) -> Series:
    return Series(drill.target or "", "power_w" if drill.kind == "feed" else "pump_speed_pct")


def _siblings(series: Series, readings: Readings) -> list[Series]:
    parent = series.entity.rpartition("/")[0]
    return [
        each
        for each in readings.latest
        if each != series and each.metric == series.metric and each.entity.rpartition("/")[0] == parent
    ]
