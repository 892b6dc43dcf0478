"""Walks the columns that a profile names, and finds which readings and facts this device has."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from rackbench.collectors.devices.snmp.client import Client
from rackbench.collectors.devices.snmp.profile import Column, FactColumn, Profile, ReadingColumn, Table
from rackbench.collectors.devices.snmp.transport import Value

MAX_DIGITS = 12


class Place(NamedTuple):
    """Where in the device a row belongs. A level that does not apply is empty."""

    unit: str
    inlet: str
    part: str


class Point(NamedTuple):
    """One number to poll."""

    oid: str
    scale: Fraction
    minimum: int
    status_oid: str | None
    bad_statuses: frozenset[int]


@dataclass
class Inventory:
    points: dict[tuple[Place, str], Point] = field(default_factory=dict)  # by place and metric
    facts: dict[tuple[Place, str], float | str] = field(default_factory=dict)  # by place and name
    watched: dict[str, Value] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


async def take_inventory(client: Client, profile: Profile) -> Inventory:
    watched = await client.get([f"{profile.base}.{oid}" for oid in profile.watch])  # before the rows can move
    templates = [
        f"{profile.base}.{oid}"
        for table in profile.tables
        for oid in [*(column.oid for column in table.columns), *table.side_oids]
    ]
    walked: dict[str, Value] = {}
    for template in dict.fromkeys(templates):
        if "{" not in template:
            walked |= await client.get([template])
    for column in dict.fromkeys(template.partition(".{")[0] for template in templates if "{" in template):
        walked |= await client.walk(column)
    search = _Search(profile.base, walked, Inventory(watched=watched))
    for table in profile.tables:
        search.add(table)
    return search.inventory


class _Row(NamedTuple):
    oid: str
    names: Mapping[str, str]  # the index, its parts and the lookups
    place: Place


@dataclass
class _Search:
    """The first table that offers an OID, or a metric at a place, keeps it."""

    base: str
    walked: Mapping[str, Value]
    inventory: Inventory
    _claimed: set[str] = field(default_factory=set)

    def add(self, table: Table) -> None:
        points: dict[tuple[Place, str], Point] = {}
        for reading in table.readings:
            for row in self._rows(table, reading):
                key = (row.place, reading.metric)
                if key in points:
                    self._leave_out(row, reading, f"it has the same entity as {points[key].oid}")
                elif row.oid not in self._claimed and (point := self._point(table, reading, row)):
                    points[key] = point
                    self.inventory.points.setdefault(key, point)
                self._claimed.add(row.oid)
        for fact in table.facts:
            for row in self._rows(table, fact):
                if value := _fact_value(fact, self.walked[row.oid]):
                    self.inventory.facts.setdefault((row.place, fact.name), value)

    def _rows(self, table: Table, column: Column) -> Iterator[_Row]:
        wanted = [*table.where.items(), *column.where.items()]
        pattern = re.compile(re.escape(f"{self.base}.{column.prefix}") + r"\.(\d+)" * len(table.index))
        for match in filter(None, map(pattern.fullmatch, self.walked)):
            names = dict(zip(table.index, match.groups(), strict=True), row=".".join(match.groups()))
            names |= {
                name: as_text(self.walked.get(self._oid(lookup.oid, names)))
                or lookup.default.format_map(names)
                for name, lookup in table.lookups.items()
            }
            if all(names[name] in map(str, values) for name, values in wanted):
                safe = {name: re.sub(r"[^\w.+-]+", "-", text) for name, text in names.items()}
                place = Place(*(level.format_map(safe) for level in (table.unit, table.inlet, table.part)))
                yield _Row(match.group(), names, place)

    def _point(self, table: Table, reading: ReadingColumn, row: _Row) -> Point | None:
        digits = self.walked.get(self._oid(table.digits, row.names)) if table.digits else 0
        if not (isinstance(digits, int) and abs(digits) <= MAX_DIGITS):
            self._leave_out(row, reading, "the device does not give its decimal places")
            return None
        if not isinstance(self.walked[row.oid], int):
            self._leave_out(row, reading, "it is not an integer")
            return None
        scale = Fraction(str(reading.scale)) / Fraction(10) ** digits
        if table.status and (status_oid := self._oid(table.status.oid, row.names)) in self.walked:
            return Point(row.oid, scale, table.minimum, status_oid, frozenset(table.status.bad))
        return Point(row.oid, scale, table.minimum, None, frozenset())

    def _oid(self, template: str, names: Mapping[str, str]) -> str:
        return f"{self.base}.{template.format_map(names)}"

    def _leave_out(self, row: _Row, reading: ReadingColumn, cause: str) -> None:
        self.inventory.problems.append(f"{reading.metric} at {row.oid} is left out: {cause}")


def as_text(value: Value) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else "" if value is None else str(value)
    return "".join(filter(str.isprintable, text)).strip()


def _fact_value(fact: FactColumn, raw: Value) -> float | str:
    """Empty or 0 where the device has none. A rating is a number, also when it comes as "32A"."""
    text = as_text(raw)
    if fact.name.startswith("rated_") and (rating := re.fullmatch(r"(-?\d+(?:\.\d+)?) ?[AVW]?", text)):
        return max(float(Fraction(rating[1]) * Fraction(str(fact.scale))), 0.0)
    return text
