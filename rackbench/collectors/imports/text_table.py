"""Delimited text as people save it: any separator, a title above the header, empty rows, any header case."""

import csv
from collections.abc import Collection
from pathlib import Path

import polars as pl

from rackbench.core.errors import InputError

LINE = "line"
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 100_000


def read_columns(path: Path, required: Collection[str], optional: Collection[str] = ()) -> pl.DataFrame:
    """These columns as trimmed text, null where a cell is empty, with each row's number in LINE."""
    header_line, separator, line_end, names = _find_header(path, required)
    wanted = [name for name in (*required, *optional) if name in names]
    if repeated := [name for name in wanted if names.count(name) > 1]:
        raise InputError(f"{path}, line {header_line}: there are two columns named {repeated[0]}")
    surplus = f"cell {len(names)}"
    try:
        cells = pl.scan_csv(
            path,
            glob=False,
            separator=separator,
            eol_char=line_end,
            skip_lines=header_line - 1,
            has_header=False,
            schema={f"cell {index}": pl.String for index in range(len(names) + 1)},
            missing_columns="insert",
            truncate_ragged_lines=True,
            row_index_name=LINE,
            row_index_offset=header_line,
        )
        named = {name: pl.col(f"cell {names.index(name)}") for name in wanted} | {surplus: pl.col(surplus)}
        rows = (
            cells.select(LINE, **{name: _trimmed(cell) for name, cell in named.items()})
            .filter(pl.col(LINE) > header_line, pl.any_horizontal(pl.col(wanted).is_not_null()))
            .collect(engine="streaming")
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        advice = "; save it as UTF-8" if "utf" in cause.lower() else ""
        raise InputError(f"{path}: cannot be read as a table: {cause}{advice}") from None
    refuse_first(path, rows, pl.col(surplus).is_not_null(), surplus, "is one cell more than the header has")
    return rows.drop(surplus)


def refuse_first(path: Path, rows: pl.DataFrame | pl.LazyFrame, bad: pl.Expr, column: str, why: str) -> None:
    """Raise for the first bad row, quoting its cell."""
    found = rows.lazy().filter(bad).select(LINE, column).head(1).collect(engine="streaming")
    if len(found):
        line, cell = found.row(0)
        place = "row" if path.suffix.lower() == ".parquet" else "line"
        raise InputError(f"{path}, {place} {line}: {column if cell is None else repr(str(cell)[:80])} {why}")


def _trimmed(cell: pl.Expr) -> pl.Expr:
    text = cell.str.strip_chars(' \t\r\xa0"')
    return pl.when(text != "").then(text)


def _find_header(path: Path, required: Collection[str]) -> tuple[int, str, str, list[str]]:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    nearest: set[str] = set()
    line_end = "\n" if "\n" in head else "\r"
    for number, line in enumerate(head.split(line_end), 1):
        for separator in _SEPARATORS:
            cells = next(
                csv.reader([line.replace("\r", " ")], delimiter=separator, skipinitialspace=True), []
            )
            names = [cell.strip().lower() for cell in cells]
            nearest = max(nearest, set(required) & set(names), key=len)
            if len(nearest) == len(required):
                return number, separator, line_end, names
    lacking = ", ".join(name for name in required if name not in nearest)
    cause = f"the header lacks {lacking}" if nearest else "found no header in UTF-8 text"
    raise InputError(f"{path}: {cause}. The table needs the columns {', '.join(required)}.")
