"""What `probe` prints."""

from datetime import UTC, datetime
from typing import Any

from rackbench.cli.output import plain, stdout
from rackbench.core.metrics import CATALOG
from rackbench.core.rows import Fact, Observation, Sample


def observation_document(seen: Observation) -> dict[str, Any]:
    return {
        "kind": seen.kind,
        "samples": [_fields(sample) for sample in seen.samples],
        "facts": [_fields(fact) | {"labels": dict(fact.labels)} for fact in seen.facts],
        "problems": seen.problems,
    }


def _fields(row: Sample | Fact) -> dict[str, Any]:
    fields = row._asdict()
    if (time_s := fields.pop("time_s")) is not None:
        fields["time"] = datetime.fromtimestamp(time_s, UTC).isoformat()
    return fields


def print_observation(seen: Observation) -> None:
    values: dict[tuple[str, str], list[float]] = {}
    for sample in seen.samples:
        values.setdefault((sample.entity, sample.metric), []).append(sample.value)
    readings = [
        (entity, metric, f"{_number(series[-1])} {CATALOG[metric].unit}{_last_of(series)}")
        for (entity, metric), series in values.items()
    ]
    facts = [
        (fact.entity, fact.name, fact.text or "" if fact.value is None else _number(fact.value))
        for fact in seen.facts
    ]
    stdout.print(f"Recognized as: {seen.kind}", style="bold")
    _print_rows("Readings", readings)
    _print_rows("Facts", facts)
    for problem in seen.problems:
        stdout.print(f"Problem: {plain(problem)}", style="yellow")


def _number(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def _last_of(series: list[float]) -> str:
    return f"  (last of {len(series):,})" if len(series) > 1 else ""


def _print_rows(title: str, rows: list[tuple[str, str, str]]) -> None:
    if rows:
        entity_width, name_width = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = (f"  {entity:{entity_width}}  {name:{name_width}}  {shown}" for entity, name, shown in rows)
        stdout.print(f"\n{title}", style="bold")
        stdout.out(plain("\n".join(lines)), highlight=False)
