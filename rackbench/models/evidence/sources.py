"""How each source behaved: refresh period, latency, gaps and clock offset."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rackbench.core.settings.sources import Source
from rackbench.core.tables import Recording, as_seconds
from rackbench.models.evidence.results import SourceFigures
from rackbench.models.telemetry import Floats

_ALMOST_EVERY_POLL = 1.2  # of the time between polls


def measure_sources(recording: Recording, sources: Sequence[Source]) -> list[SourceFigures]:
    polls = recording.polls.filter(pl.col("outcome") != "skipped").sort("time_s").collect()
    series = _changes(recording.samples)
    offsets_s = recording.fact_values("clock_offset_s")
    alone = [each.entity for each in sources]
    return [
        _measure(
            source,
            polls.filter(source=source.url, entity=source.entity),
            series.filter(source=source.url),
            # A fact names no source. Of those that share a node, the BMC is the one that states its time.
            offsets_s.get(source.entity) if alone.count(source.entity) == 1 or is_bmc(source) else None,
        )
        for source in sources
    ]


def is_bmc(source: Source) -> bool:
    return source.address.scheme in ("redfish", "redfish+http", "ipmi")


def refresh_period_s(changed_at_s: Floats, poll_s: float) -> float:
    """A refresh may repeat the value, so the times between changes are multiples of the period."""
    between_s = np.diff(changed_at_s)
    shortest_s = np.quantile(between_s, 0.25, method="lower")
    return float(between_s[between_s < shortest_s + 1.5 * poll_s].mean())


def _changes(samples: pl.LazyFrame) -> pl.DataFrame:
    return (
        samples.cast({"source": pl.String, "entity": pl.String, "metric": pl.String})
        .sort("time")
        .group_by("source", "entity", "metric")
        .agg(readings=pl.len(), changed_at_s=as_seconds(pl.col("time")).filter(pl.col("value").diff() != 0))
        .collect()
    )


def _measure(
    source: Source, polls: pl.DataFrame, series: pl.DataFrame, stated_offset_s: float | None
) -> SourceFigures:
    answers = polls.filter(outcome="ok")
    latencies_s, offsets_s = answers["duration_s"].to_numpy(), answers["clock_offset_s"].drop_nulls()
    times_s = answers["time_s"].to_numpy() + latencies_s / 2
    poll_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else source.interval_s
    refresh_s = _refresh_s(series, poll_s)
    changed_at_s = np.unique(np.concatenate([np.empty(0), *series["changed_at_s"].to_list()]))
    still_s = np.diff(np.sort(np.concatenate([times_s[:1], changed_at_s, times_s[-1:]])))
    return SourceFigures(
        entity=source.entity,
        url=source.url,
        interval_s=source.interval_s,
        polls=len(polls),
        failed=len(polls) - len(answers),
        failure=next(iter(polls["detail"].drop_nulls().reverse()), None),
        longest_gap_s=_longest_gap_s(polls) if 0 < len(answers) < len(polls) else None,
        latency_s=np.median(latencies_s) if len(answers) else None,
        latency_p95_s=np.quantile(latencies_s, 0.95, method="lower") if len(answers) else None,
        refresh_s=refresh_s,
        refresh_is_upper_bound=refresh_s is not None and refresh_s < _ALMOST_EVERY_POLL * poll_s,
        changes=len(changed_at_s),
        unchanged_s=still_s.max() if len(still_s) else None,
        values_per_poll=float(series["readings"].sum()) / max(len(answers), 1),
        reads_gpus=not is_bmc(source) and series["entity"].str.contains(r"/gpu\d+$").any(),
        clock_offset_s=np.median(offsets_s.to_numpy()) if len(offsets_s) else stated_offset_s,
    )


def _refresh_s(series: pl.DataFrame, poll_s: float) -> float | None:
    """Of the liveliest series, since a coarse one skips refreshes; of power where that changed."""
    lively = series.with_columns(changes=pl.col("changed_at_s").list.len()).filter(pl.col("changes") > 1)
    if lively.is_empty():
        return None
    ranked = lively.sort(pl.col("metric") == "power_w", "changes", "entity", "metric")
    return refresh_period_s(ranked["changed_at_s"][-1].to_numpy(), poll_s)


def _longest_gap_s(polls: pl.DataFrame) -> float:
    starts_s, ends_s = polls["time_s"], polls["time_s"] + polls["duration_s"]
    return float(np.diff([starts_s[0], *ends_s.filter(polls["outcome"] == "ok"), ends_s[-1]]).max())
