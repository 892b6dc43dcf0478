"""Gives places their entity names, and says which ones add up to a total."""

from collections.abc import Iterable

from rackbench.collectors.devices.snmp.discovery import Place
from rackbench.core.rows import DEVICE


class Layout:
    """The units behind one address, and the inlets of each. A level with one member has no name.

    A member that was seen once is never forgotten. Otherwise the loss of a linked unit would rename the
    rest, and the remainder would pass for the total.
    """

    def __init__(self) -> None:
        self._inlets: dict[str, set[str]] = {}  # by unit

    def add(self, places: Iterable[Place]) -> None:
        for place in places:
            if place.unit or place.inlet:
                self._inlets.setdefault(place.unit, set()).update([place.inlet] if place.inlet else [])

    def entity(self, place: Place) -> str:
        unit = place.unit and len(self._inlets) > 1 and f"unit{place.unit}"
        inlet = place.inlet and len(self._inlets[place.unit]) > 1 and f"inlet{place.inlet}"
        return "/".join(level for level in (DEVICE, unit, inlet, place.part) if level)

    def groups(self) -> dict[str, list[str]]:
        """Each entity that has several members, with those members. Inner groups come first."""
        units = {unit: self.entity(Place(unit, "", "")) for unit in sorted(self._inlets)}
        groups = {
            entity: [self.entity(Place(unit, inlet, "")) for inlet in sorted(self._inlets[unit])]
            for unit, entity in units.items()
            if len(self._inlets[unit]) > 1
        }
        return groups | ({DEVICE: list(units.values())} if len(units) > 1 else {})
