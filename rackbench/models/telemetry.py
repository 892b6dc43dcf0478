"""A recording's samples on one time axis, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rackbench.core.metrics import is_counter
from rackbench.core.tables import as_seconds

Floats = NDArray[np.float64]

GAP_INTERVALS = 3.5  # a silence longer than this many of a series' usual intervals is a gap
SHORTEST_GAP_S = 10.0  # a BMC polled each second often stalls for several
_HOUR_S = 3600
_LONG_SILENCE_SLOTS = 1000


class Points(NamedTuple):
    times_s: Floats
    values: Floats


class Telemetry:
    """Slot k of the axis holds what was read in [times_s[k], times_s[k] + step_s).

    The axis is evenly spaced, except that silences of hours are left out but for some empty slots.
    """

    def __init__(self, samples: pl.LazyFrame) -> None:
        self._samples = samples.with_columns(time_s=as_seconds(pl.col("time")))
        hours = (
            self._samples.group_by("entity", "metric", "source", hour=pl.col("time_s") // _HOUR_S)
            .agg(count=pl.len(), first_s=pl.col("time_s").min(), last_s=pl.col("time_s").max())
            .collect(engine="streaming")
            .cast({"entity": pl.String, "metric": pl.String, "source": pl.String})
        )
        self._series = _choose_sources(hours)
        finest_s = self._series["interval_s"].drop_nulls().to_numpy().min(initial=np.inf)
        self.step_s = float(round(finest_s)) if 30 <= finest_s < np.inf else 1.0
        self.times_s = _axis(hours, self.step_s)
        self._readings: dict[str, Floats] = {}

    def entities(self, metric: str) -> list[str]:
        return self._series.filter(metric=metric)["entity"].unique().sort().to_list()

    def interval_s(self, entity: str, metric: str) -> float | None:
        """The usual time between two readings."""
        series = self._series.filter(entity=entity, metric=metric)
        interval_s: float | None = series["interval_s"][0] if len(series) else None
        return interval_s

    def slots(self, start_s: float, end_s: float) -> slice:
        """The slots that begin in [start_s, end_s)."""
        return slice(*np.searchsorted(self.times_s, [start_s, end_s]).tolist())

    def points(self, entity: str, metric: str) -> Points:
        """One series exactly as it was read, in time order."""
        frame = self._rows(metric).filter(pl.col("entity") == entity).sort("time_s", "value").collect()
        return Points(frame["time_s"].to_numpy(), frame["value"].to_numpy())

    def readings(self, metric: str, entities: Sequence[str]) -> Floats:
        """A row for each entity and a column for each slot; NaN where nothing was read."""
        if metric not in self._readings:
            self._readings[metric] = self._load(metric)
        rows = {entity: row for row, entity in enumerate(self.entities(metric))}
        return self._readings[metric][[rows.get(entity, -1) for entity in entities]]

    def levels(self, metric: str, entities: Sequence[str]) -> Floats:
        """Like `readings`, with each reading standing for the time since the one before. Gaps stay NaN."""
        matrix = self.readings(metric, entities)
        for row in matrix:
            taken = np.flatnonzero(~np.isnan(row))
            if 1 < len(taken) < len(row):
                self._bridge(row, taken)
        return matrix

    def _bridge(self, row: Floats, taken: NDArray[np.intp]) -> None:
        values, silences_s = row[taken], np.diff(self.times_s[taken])
        usual_s = np.median(silences_s)
        is_gap = silences_s > max(GAP_INTERVALS * usual_s, SHORTEST_GAP_S)
        row[taken[0] + 1 : taken[-1] + 1] = np.repeat(np.where(is_gap, np.nan, values[1:]), np.diff(taken))
        row[taken] = values

    def _rows(self, metric: str) -> pl.LazyFrame:
        chosen = self._series.filter(metric=metric).select("entity", "source").lazy()
        rows = self._samples.filter(pl.col("metric").is_in([metric] if self.entities(metric) else []))
        return rows.cast({"entity": pl.String, "source": pl.String}).join(
            chosen, ["entity", "source"], "semi"
        )

    def _load(self, metric: str) -> Floats:
        entities = self.entities(metric)
        slot = pl.lit(pl.Series(self.times_s)).search_sorted(pl.col("time_s"), "right") - 1
        value = pl.col("value")
        if metric == "clock_event_reasons":
            value = value.cast(pl.Int64).bitwise_or().cast(pl.Float64)
        else:
            value = value.max() if is_counter(metric) else value.mean()
        cells = (
            self._rows(metric)
            .group_by(row=pl.col("entity").cast(pl.Enum(entities)).to_physical(), slot=slot)
            .agg(value)
            .collect(engine="streaming")
        )
        matrix = np.full((len(entities) + 1, len(self.times_s)), np.nan)  # the last row is for strangers
        matrix[cells["row"].to_numpy(), cells["slot"].to_numpy()] = cells["value"].to_numpy()
        return matrix


def _choose_sources(hours: pl.DataFrame) -> pl.DataFrame:
    """Where sources report the same series at the same time, keep the one with the most readings."""
    count, first_s, last_s = pl.col("count"), pl.col("first_s"), pl.col("last_s")
    within_hours_s = ((last_s - first_s) / (count - 1)).filter(count > 1).median()
    # A BMC may number its GPUs in another order than the driver does.
    gpu_by_bmc = pl.col("entity").str.contains(r"/gpu\d+$") & pl.col("source").str.contains("redfish")
    series = (
        hours.group_by("entity", "metric", "source")
        .agg(
            count.sum(),
            first_s.min(),
            last_s.max(),
            interval_s=within_hours_s.fill_null(first_s.sort().diff().median()),
        )
        .sort(gpu_by_bmc, "count", "source", descending=[False, True, False])
    )
    best = pl.int_range(pl.len()) == 0
    at_another_time = (first_s > last_s.first()) | (last_s < first_s.first())
    return series.filter((best | at_another_time).over("entity", "metric"))


def _axis(hours: pl.DataFrame, step_s: float) -> Floats:
    spans = hours.group_by("hour").agg(pl.col("first_s").min(), pl.col("last_s").max()).sort("hour")
    if spans.is_empty():
        return np.empty(0)
    firsts, lasts = (spans[name].to_numpy() // step_s for name in ("first_s", "last_s"))
    breaks = np.flatnonzero(firsts[1:] - lasts[:-1] > max(_LONG_SILENCE_SLOTS, 2 * _HOUR_S / step_s))
    starts = np.concatenate([firsts[:1], firsts[breaks + 1]])
    ends = np.concatenate([lasts[breaks] + _LONG_SILENCE_SLOTS, lasts[-1:] + 1])
    slots: Floats = np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])
    return slots * step_s
