"""A CSV or Parquet file with the columns time, entity, metric and value."""

import itertools
from pathlib import Path

import polars as pl

from rackbench.collectors.imports.cells import read_numbers, read_times
from rackbench.collectors.imports.text_table import LINE, read_columns, refuse_first
from rackbench.core import tables
from rackbench.core.errors import InputError
from rackbench.core.metrics import CATALOG
from rackbench.core.rows import JOB, Stage
from rackbench.core.settings.base import suggestion

_REQUIRED = ("time", "entity", "metric", "value")
_NEVER_NEGATIVE = ("power_w", "apparent_power_va", "current_a", "throughput")
_HIGHEST_LOAD = 2.0
_MOST_REPEATS = 10  # more equal loads in a row are one stage whose load was logged throughout


def read_sample_table(path: Path) -> tables.Recording:
    try:
        rows = _parquet_rows(path) if path.suffix.lower() == ".parquet" else _text_rows(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    value = pl.col("value")
    summary = (
        rows.group_by("entity", "metric", "source")
        .agg(
            last_s=tables.as_seconds(pl.col("time").max()),
            timeless=pl.col("time").null_count(),
            negative=(value < 0).sum(),
        )
        .collect(engine="streaming")
        .cast({"entity": pl.String, "metric": pl.String, "source": pl.String})
    )
    _check(path, rows, summary)
    problems = []
    if negative := summary.filter(pl.col("metric").is_in(_NEVER_NEGATIVE))["negative"].sum():
        rows = rows.filter((value >= 0) | ~pl.col("metric").cast(pl.String).is_in(_NEVER_NEGATIVE))
        problems.append(f"{negative:,} negative power, current or throughput values were left out.")
    return tables.Recording(
        name=path.stem,
        samples=rows.select(tables.SAMPLES.names()),
        stages=_stages(path, rows, summary["last_s"].to_numpy().max()),
        problems=problems,
        simulated=summary["source"].str.starts_with(tables.SIMULATED).any(),
    )


def _text_rows(path: Path) -> pl.LazyFrame:
    cells = read_columns(path, _REQUIRED, ["source"])
    cells = cells.filter(
        pl.col("time").str.to_lowercase().ne_missing("time")
    )  # joined files repeat the header
    names = pl.col("^entity|source$").str.replace(f"^'({tables.FORMULA_START})", "$1")
    return _typed(path, cells.with_columns(names).lazy())


def _parquet_rows(path: Path) -> pl.LazyFrame:
    try:
        rows = pl.scan_parquet(path, glob=False)
        columns = {name.strip().lower(): name for name in rows.collect_schema()}
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: not a Parquet file: {str(error).splitlines()[0]}") from None
    if lacking := [name for name in _REQUIRED if name not in columns]:
        raise InputError(
            f"{path}: lacks {', '.join(lacking)}. The table needs the columns {', '.join(_REQUIRED)}."
        )
    wanted = {name: pl.col(columns[name]) for name in (*_REQUIRED, "source") if name in columns}
    return _typed(path, rows.select(**wanted).with_row_index(LINE, 1))


def _typed(path: Path, rows: pl.LazyFrame) -> pl.LazyFrame:
    """A file whose columns already have their types stays on disk until it is needed."""
    schema = rows.collect_schema()
    for column in ("time", "value"):
        readable = schema[column] == pl.String or schema[column].is_numeric()
        if not (readable or (column == "time" and schema[column] == pl.Datetime)):
            raise InputError(f"{path}: the column {column} holds values of type {schema[column]}")
    if schema["value"] == pl.String:
        cells = rows.collect()
        rows = cells.with_columns(value=read_numbers(path, cells, "value")).lazy()
    rows = rows.cast({"value": pl.Float64})
    _refuse_lost_loads(path, rows)
    rows = rows.filter(pl.col("value").is_finite())
    if schema["time"] != pl.Datetime:
        cells = rows.collect()
        rows = cells.with_columns(time=read_times(path, cells, "time")).lazy()
    source = pl.col("source").cast(pl.String).fill_null("") if "source" in schema else pl.lit("table")
    return rows.with_columns(pl.col("time").dt.epoch("us").cast(tables.TIME), source=source)


def _refuse_lost_loads(path: Path, rows: pl.LazyFrame) -> None:
    """Without its mark, a stage would count as part of the one before."""
    load = pl.when(pl.col("value").is_finite()).then("value")
    marks = rows.filter(pl.col("metric").cast(pl.String) == "load").select(LINE, "metric", value=load)
    loads = marks.collect(engine="streaming")
    if 2 * loads["value"].null_count() <= len(loads):  # else a wide table with few marks was made long
        value = pl.col("value")
        lost = value.is_null() & value.forward_fill().ne_missing(value.backward_fill())
        refuse_first(path, loads, lost, "metric", "has no value, so its stage is unknown")


def _check(path: Path, rows: pl.LazyFrame, summary: pl.DataFrame) -> None:
    if summary.is_empty():
        raise InputError(f"{path}: the table holds no samples")
    if summary["timeless"].sum() or summary["entity"].has_nulls() or summary["metric"].has_nulls():
        for column in ("time", "entity", "metric"):
            refuse_first(path, rows, pl.col(column).is_null(), column, "is empty")
    for metric in sorted(set(summary["metric"]) - set(CATALOG)):
        why = f"is not a metric of the catalog; {suggestion(metric, list(CATALOG))}"
        refuse_first(path, rows, pl.col("metric").cast(pl.String) == metric, "metric", why)


def _stages(path: Path, rows: pl.LazyFrame, last_s: float) -> list[Stage]:
    """Each `job` `load` sample starts a stage, which lasts until the next one."""
    marks = rows.filter(pl.col("metric").cast(pl.String) == "load").collect(engine="streaming")
    refuse_first(
        path, marks, pl.col("entity").cast(pl.String) != JOB, "entity", f"has a load; only {JOB!r} can"
    )
    not_a_share = ~pl.col("value").is_between(0, _HIGHEST_LOAD)
    refuse_first(path, marks, not_a_share, "value", "is not a load; write 60% of full power as 0.6")
    marks = marks.unique(["time", "value"]).sort("time", LINE)
    refuse_first(
        path, marks, ~pl.col("time").is_first_distinct(), "value", "is a second load for the same time"
    )
    starts: list[tuple[float, float]] = []
    timed_loads = marks.select(tables.as_seconds(pl.col("time")), "value").iter_rows()
    for _, equal_loads in itertools.groupby(timed_loads, key=lambda mark: mark[1]):
        repeats = list(equal_loads)
        starts += repeats[:1] if len(repeats) > _MOST_REPEATS else repeats
    ends_s = [start_s for start_s, _ in starts[1:]] + [float(last_s)]
    stages: list[Stage] = []
    seen: dict[float, int] = {}
    for (start_s, load), end_s in zip(starts, ends_s, strict=False):
        if end_s > start_s:
            seen[load] = seen.get(load, -1) + 1
            stages.append(
                Stage(len(stages), "ramp" if load else "idle", load, start_s, end_s, repeat=seen[load])
            )
    return stages
