"""The readings that must stay fresh and inside their limits for as long as a machine is changed."""

import math
import re
from typing import NamedTuple

from rackbench.benchmark.gpus import Gpu
from rackbench.benchmark.readings import Readings
from rackbench.benchmark.waiting import Stop, name_some
from rackbench.core.errors import InputError
from rackbench.core.metrics import CATALOG
from rackbench.core.rows import Series
from rackbench.core.settings.limits import Limits
from rackbench.core.settings.site import Site
from rackbench.models.facility.derating import continuous_limit_a

STALE_AFTER_S = 10.0
SLOWEST_GUARD_S = 30.0


class Guard(NamedTuple):
    series: Series
    interval_s: float
    limit: float = math.inf
    hazard: str = ""


class Interlocks:
    def __init__(self, site: Site, limits: Limits, gpus: list[Gpu], readings: Readings) -> None:
        self._site, self._readings = site, readings
        self._feeds = {rack.feed_entity(feed): feed for rack in site.racks for feed in rack.feeds}
        self._feed_power = [Series(entity, "power_w") for entity in self._feeds]
        self._gpu_temperatures = [Series(gpu.entity, "temp_c") for gpu in gpus]
        self._fixed = [self._guard(each) for each in self._feed_power] + [
            self._guard(each, limits.gpu_temp_c, "overtemperature") for each in self._gpu_temperatures
        ]
        self._currents: list[Guard] = []
        self._series_known = -1
        self.shortest_interval_s = min(guard.interval_s for guard in self._fixed)
        self.power_interval_s = max(guard.interval_s for guard in self._fixed[: len(self._feed_power)])

    def rack_power_w(self) -> float:
        return sum(self._readings.values(self._feed_power))

    def gpu_temperatures_c(self) -> list[float]:
        return self._readings.values(self._gpu_temperatures)

    def check(self, now_s: float) -> Stop | None:
        """Judges every reading since the last call."""
        if self._series_known != len(self._readings.latest):
            self._series_known = len(self._readings.latest)
            self._currents = [guard for entity in self._feeds for guard in self._current_guards(entity)]
        highest, self._readings.highest = self._readings.highest, {}
        guards = self._fixed + self._currents
        for guard in guards:
            if (value := highest.get(guard.series, -math.inf)) > guard.limit:
                unit = CATALOG[guard.series.metric].unit
                return Stop(
                    "limit",
                    f"{guard.hazard}: {guard.series.entity} read {value:.1f} {unit}, "
                    f"above its limit of {guard.limit:.4g} {unit}",
                )
        if silent := [" ".join(guard.series) for guard in guards if self._is_silent(guard, now_s)]:
            return Stop("silence", f"no fresh reading of {name_some(silent)}")
        return None

    def _is_silent(self, guard: Guard, now_s: float) -> bool:
        latest = self._readings.latest.get(guard.series)
        return latest is None or now_s - latest.time_s > max(STALE_AFTER_S, 2 * guard.interval_s)

    def _current_guards(self, entity: str) -> list[Guard]:
        """Every phase of a feed that reports phases, else the feed's own current."""
        feed = self._feeds[entity]
        pattern = re.compile(re.escape(entity) + r"((?:/(?:unit|inlet)\d+)*)(/L[123])?")
        currents = [each.entity for each in self._readings.latest if each.metric == "current_a"]
        heard = [match for each in currents if (match := pattern.fullmatch(each))]
        places = {match[0] for match in heard} or {entity}
        if feed.phases == 3:
            places |= {f"{entity}{match[1]}/L{phase}" for match in heard if match[2] for phase in "123"}
        limit_a = continuous_limit_a(feed)
        return [self._guard(Series(each, "current_a"), limit_a, "overcurrent") for each in sorted(places)]

    def _guard(self, series: Series, limit: float = math.inf, hazard: str = "") -> Guard:
        intervals_s = [
            source.interval_s
            for source in self._site.sources
            if f"{series.entity}/".startswith(f"{source.entity}/") and source.interval_s <= SLOWEST_GUARD_S
        ]
        if not intervals_s:
            raise InputError(
                f"Nothing was changed. The site needs a source that reads {series.entity} "
                f"at least every {SLOWEST_GUARD_S:g} s, since a ramp is guarded by its {series.metric}"
            )
        return Guard(series, max(intervals_s), limit, hazard)
