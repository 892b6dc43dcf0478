"""From the readings that discovery chose to the fewest requests that give them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rackbench.collectors.devices.redfish.gauges import (
    Gauge,
    is_reading,
    is_stale,
    measuring,
    number,
    plausible,
)
from rackbench.collectors.devices.redfish.tree import Entry, Node, Place
from rackbench.connections.redfish import Json, objects
from rackbench.core.conversion import Conversion, conversion
from rackbench.core.rows import DEVICE, Fact, Series

MAX_REQUESTS_PER_POLL = 16  # BMCs answer one request at a time, each in up to a third of a second
TOTAL = Series(DEVICE, "power_w")


class Channel(NamedTuple):
    """A reading, and gauges that show it equally well. Channels of one series are added up."""

    series: Series
    gauges: list[Gauge]


@dataclass
class Selection:
    """What discovery chose, the most important first."""

    channels: list[Channel] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    known: list[Gauge] = field(default_factory=list)  # searched for other places of a chosen sensor

    def add(self, entity: str, metric: str, *gauges: Gauge) -> None:
        if usable := measuring(gauges, metric):
            self.channels.append(Channel(Series(entity, metric), usable))

    def describe(self, entity: str, node: Node, **properties: str) -> None:
        for name, key in properties.items():
            if text := node.text(key):
                self.facts.append(Fact(entity, name, text=text))


class _Tap(NamedTuple):
    series: Series
    place: Place
    field: str
    convert: Conversion


class Plan:
    def __init__(self, selection: Selection) -> None:
        self.uris: list[str] = []
        self.left_out: list[Series] = []
        self._taps: list[_Tap] = []
        by_sensor = defaultdict(list)
        for gauge in selection.known:
            by_sensor[gauge.sensor_uri].append(gauge)
        by_sensor.pop("", None)
        offers = [_offers(channel, by_sensor) for channel in selection.channels]
        coverage = Counter(uri for taps, _ in offers for uri in {tap.place.uri for tap in taps})
        for taps, worth_a_request in sorted(offers, key=lambda offer: not offer[1]):
            tap = max(
                taps, key=lambda tap: (tap.place.uri in self.uris, coverage[tap.place.uri] / tap.place.cost)
            )
            coverage.subtract({tap.place.uri for tap in taps})
            self._take(tap, worth_a_request)
        self.series = list(dict.fromkeys(tap.series for tap in self._taps))

    def _take(self, tap: _Tap, worth_a_request: bool) -> None:
        if tap.place.uri not in self.uris:
            if not worth_a_request:
                return
            if len(self.uris) >= MAX_REQUESTS_PER_POLL and tap.series.entity != DEVICE:
                self.left_out.append(tap.series)
                return
            self.uris.append(tap.place.uri)
        self._taps.append(tap)

    def values(self, bodies: Mapping[str, Json]) -> list[float]:
        """One for each series. A sum with a term missing is NaN, and so is a total of 0 W."""
        sums = dict.fromkeys(self.series, 0.0)
        indexes: _Indexes = {}
        for tap in self._taps:
            holder = _walk(bodies.get(tap.place.uri, {}), tap.place.steps, indexes)
            sums[tap.series] += plausible(tap.convert.apply(number(holder.get(tap.field))), tap.series.metric)
        if sums.get(TOTAL) == 0:
            sums[TOTAL] = math.nan
        return list(sums.values())


def _offers(channel: Channel, by_sensor: Mapping[str, list[Gauge]]) -> tuple[list[_Tap], bool]:
    """The places that give a channel, and whether it is worth a request of its own."""
    metric = channel.series.metric
    gauges = list(channel.gauges)
    if channel.series != TOTAL or not gauges[0].has(metric):  # a total stays where it was checked
        gauges += measuring((same for each in gauges for same in by_sensor.get(each.sensor_uri, [])), metric)
    live = [each for each in gauges if each.has(metric)]
    live = live or [each for each in gauges if is_stale(each.node.body)]
    taps = [
        _Tap(channel.series, place, gauge.field, conversion(gauge.unit, metric))
        for gauge in live or gauges
        for place in gauge.node.places
    ]
    return taps, bool(live) or channel.series.entity == DEVICE or channel.series.metric == "temp_c"


_Indexes = dict[tuple[int, str, str | None], dict[str, Json]]


def _walk(body: Json, steps: Sequence[str | Entry], indexes: _Indexes) -> Json:
    """The object at the end of the steps; empty if it, or one that holds it, is absent or stale."""
    for step in steps:
        if not (body and is_reading(body)):
            return {}
        if isinstance(step, Entry):
            listed = (id(body), step.list_name, step.key)
            if listed not in indexes:
                indexes[listed] = _index(objects(body.get(step.list_name)), step.key)
            body = indexes[listed].get(step.value, {})
        else:
            body = found if isinstance(found := body.get(step), dict) else {}
    return body if is_reading(body) else {}


def _index(entries: Iterable[Json], key: str | None) -> dict[str, Json]:
    return {str(each.get(key) if key else position): each for position, each in enumerate(entries)}
