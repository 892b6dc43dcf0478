"""What to ask for at each poll, worked out once so that a poll does little for each value."""

from collections.abc import Mapping
from math import nan

from rackbench.collectors.devices.snmp.discovery import Inventory
from rackbench.collectors.devices.snmp.layout import Layout
from rackbench.collectors.devices.snmp.transport import Value
from rackbench.core.rows import Fact, Series

SUMMED = "power_w"


class Plan:
    def __init__(self, inventory: Inventory, layout: Layout) -> None:
        points = inventory.points.values()
        self.series = [Series(layout.entity(place), metric) for place, metric in inventory.points]
        self.facts = [
            Fact(layout.entity(place), name, text=value)
            if isinstance(value, str)
            else Fact(layout.entity(place), name, value)
            for (place, name), value in inventory.facts.items()
        ]
        self.problems = list(inventory.problems)
        self.oids = [oid for point in points for oid in (point.oid, point.status_oid) if oid]
        self.oids = list(dict.fromkeys([*self.oids, *inventory.watched]))
        self._watched = inventory.watched
        # Multiplying and dividing by integers gives 3.8 where a factor of 0.1 gives 3.8000000000000003.
        self._scales = [(point.oid, point.minimum, *point.scale.as_integer_ratio()) for point in points]
        self._statuses = [
            (position, point.status_oid, point.bad_statuses)
            for position, point in enumerate(points)
            if point.status_oid
        ]
        self._sums: list[list[int]] = []
        for entity, members in layout.groups().items():
            self._add_total(entity, members)

    def _add_total(self, entity: str, members: list[str]) -> None:
        if Series(entity, SUMMED) in self.series:
            return
        if unmeasured := [member for member in members if Series(member, SUMMED) not in self.series]:
            names = ", ".join(member.partition("/")[2] for member in unmeasured)
            self.problems.append(f"there is no total power, since {names} gives none")
            return
        self._sums.append([self.series.index(Series(member, SUMMED)) for member in members])
        self.series.append(Series(entity, SUMMED))
        self.facts.append(Fact(entity, "power_summed_from", text=f"{len(members)} members"))

    def is_outdated(self, reply: Mapping[str, Value]) -> bool:
        return any(reply.get(oid, value) != value for oid, value in self._watched.items())

    def values(self, reply: Mapping[str, Value]) -> list[float]:
        """One for each series. A total is NaN whenever one of its members is."""
        get = reply.get
        values = [
            raw * times / over if type(raw := get(oid)) is int and raw >= minimum else nan
            for oid, minimum, times, over in self._scales
        ]
        for position, oid, bad in self._statuses:
            if (status := get(oid)) is None or status in bad:
                values[position] = nan
        for positions in self._sums:
            values.append(sum(values[position] for position in positions))
        return values
