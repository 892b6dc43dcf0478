"""What discovery chose to read, the most important first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rackbench.collectors.devices.redfish.gauges import Gauge, measuring, number
from rackbench.collectors.devices.redfish.tree import Node
from rackbench.core.rows import DEVICE, Fact, Series


class Channel(NamedTuple):
    """A reading, and gauges that show it equally well. Channels of one series are added up."""

    series: Series
    gauges: list[Gauge]


@dataclass
class Selection:
    kind: str = "server"
    channels: list[Channel] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    known: list[Gauge] = field(default_factory=list)  # searched for other places of a chosen sensor

    def add(self, entity: str, metric: str, *gauges: Gauge) -> None:
        if usable := measuring(gauges, metric):
            self.channels.append(Channel(Series(entity, metric), usable))

    def add_sum(self, entity: str, metric: str, terms: list[Gauge]) -> None:
        """Nothing if a term is missing: the sum would be too small."""
        if len(measuring(terms, metric)) == len(terms):
            for term in terms:
                self.add(entity, metric, term)

    def terms(self, entity: str, metric: str) -> list[Gauge]:
        return [each.gauges[0] for each in self.channels if each.series == (entity, metric)]

    def describe(self, entity: str, node: Node, **properties: str) -> None:
        for name, key in properties.items():
            if text := node.text(key):
                self.facts.append(Fact(entity, name, text=text))

    def identify(self, entity: str, node: Node) -> None:
        self.describe(
            entity,
            node,
            vendor="Manufacturer",
            model="Model",
            serial="SerialNumber",
            firmware="FirmwareVersion",
        )

    def rate(self, entity: str, node: Node, **properties: str) -> None:
        for name, key in properties.items():
            if (rating := number(node.body.get(key))) > 0:
                self.facts.append(Fact(entity, name, rating))

    def set_aside(self, entity: str, name: str, gauge: Gauge, why: str) -> None:
        """Shows a value that must not be used as a reading."""
        self.facts.append(Fact(entity, name, gauge.given, why, {"uri": gauge.origin}))


def numbered(units: list[Node], word: str, parent: str = DEVICE) -> Iterator[tuple[str, Node]]:
    """One alone is its parent; several are parts of it, such as `device/unit2`."""
    for position, unit in enumerate(units, 1):
        yield parent if len(units) == 1 else f"{parent}/{word}{position}", unit
