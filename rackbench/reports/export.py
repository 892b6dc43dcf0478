"""The sample table as a file."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from rackbench.core.tables import FORMULA_START, SAMPLES


def _write_parquet(samples: pl.LazyFrame, path: Path) -> None:
    samples.cast(SAMPLES).sink_parquet(path)


def _write_csv(samples: pl.LazyFrame, path: Path) -> None:
    # The apostrophe keeps a spreadsheet from running a name as a formula. Reading the table removes it.
    as_text = pl.col("entity", "source").str.replace(f"^({FORMULA_START})", "'$1")
    samples.cast(SAMPLES).with_columns(as_text).sink_csv(path, datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ")


WRITERS: dict[str, Callable[[pl.LazyFrame, Path], None]] = {".csv": _write_csv, ".parquet": _write_parquet}
