"""Numbers and times from cells of text. What could be read two ways is refused."""

from pathlib import Path

import polars as pl

from rackbench.collectors.imports.text_table import refuse_first
from rackbench.core.tables import TIME, as_time

_NOT_TAKEN = ["nan", "na", "n/a", "#n/a", "null", "none", "-"]
_TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%dT%H:%M%#z",
    "%Y-%m-%dT%H:%M",
]
_EXCEL_DAYS = (36_526, 73_051)  # the years 2000 to 2100
_LATEST_S = 7.2e9  # the year 2198


def read_numbers(path: Path, rows: pl.DataFrame, column: str) -> pl.Series:
    """Null where the cell says that nothing was read."""
    cell = pl.col(column)
    numbers = rows[column].cast(pl.Float64, strict=False)
    odd = rows.filter(numbers.is_null(), ~cell.str.to_lowercase().is_in(_NOT_TAKEN))
    if odd.is_empty():
        return numbers
    grouped = cell.str.contains(r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
    has_point = rows[column].str.contains(".", literal=True).any()
    if has_point and odd.select(grouped.all()).item():
        return rows[column].str.replace_all(",", "").cast(pl.Float64, strict=False)
    refuse_first(
        path, odd, ~cell.str.contains(r"^-?\d*,\d+([eE][-+]?\d+)?$"), column, "is not a plain number"
    )
    if has_point or odd.select(grouped.all()).item():
        why = "could have a decimal comma or a thousands separator; write all numbers like 1234.5"
        refuse_first(path, odd, pl.lit(True), column, why)
    return rows[column].str.replace(",", ".").cast(pl.Float64, strict=False)


def read_times(path: Path, rows: pl.DataFrame, column: str) -> pl.Series:
    """ISO 8601, in UTC unless it has an offset, or time since the epoch."""
    cells = rows[column]
    if cells.dtype.is_numeric():
        return _epoch_times(path, rows, column, cells.cast(pl.Float64))
    if cells.head(1).str.contains(r"^\d+([.,]\d+)?([eE]\+?\d+)?$").all():
        refuse_first(
            path, rows, pl.col(column).str.contains("E+", literal=True), column, "has lost its digits"
        )
        return _epoch_times(path, rows, column, read_numbers(path, rows, column))
    texts = cells.unique()
    iso = texts.str.replace(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)[ T]", "$1-$2-${3}T").str.replace(r" ?UTC$", "Z")
    times = pl.repeat(None, len(texts), dtype=TIME, eager=True)
    for layout in _TIME_FORMATS:
        if times.has_nulls():
            times = times.fill_null(
                iso.str.to_datetime(layout, time_unit="us", time_zone="UTC", strict=False)
            )
    if times.has_nulls():
        why = "is not a time like 2027-01-31T14:05:00Z or seconds since 1970"
        refuse_first(path, rows, pl.col(column).is_in(texts.filter(times.is_null()).implode()), column, why)
    return cells.replace_strict(texts, times, return_dtype=TIME)


def _epoch_times(path: Path, rows: pl.DataFrame, column: str, numbers: pl.Series) -> pl.Series:
    if numbers.is_between(*_EXCEL_DAYS).all():
        why = "could be a spreadsheet's day number or seconds; write times like 2027-01-31T14:05:00Z"
        refuse_first(path, rows, pl.lit(True), column, why)
    typical = numbers.to_frame().median().item() or 0
    seconds = numbers / next((per_s for per_s in (1e9, 1e6, 1e3) if typical > per_s * 1e8), 1)
    is_time = seconds.is_between(0, _LATEST_S).fill_null(False)
    refuse_first(path, rows.filter(~is_time), pl.lit(True), column, "is not a time like the others")
    return pl.select(as_time(pl.lit(seconds))).to_series()
