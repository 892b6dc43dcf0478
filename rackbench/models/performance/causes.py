"""What the telemetry says about a bend in the curve: which limit binds above it and not below."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackbench.models.performance.results import StageFigures, Throttling
from rackbench.models.result import Cause
from rackbench.models.telemetry import Telemetry

_CONGESTION_COUNTERS = {"pfc_pause_total": "pause frames", "tcp_retransmits_total": "TCP retransmits"}
_CONGESTION_FACTOR = 5
_LEAST_CONGESTION_PER_S = 1.0
_AT_LIMIT_SHARE = 0.96
_BUSY_PCT = 90


class Limit(NamedTuple):
    cause: Cause
    evidence: str


def find_limit(
    below: Sequence[StageFigures],
    above: Sequence[StageFigures],
    telemetry: Telemetry,
    gpus: list[str],
    throttling: Throttling | None,
) -> Limit | None:
    """None if nothing that was recorded differs. Stages come in order of load."""
    lowest, highest = _slots(below[0], telemetry), _slots(above[-1], telemetry)
    if throttling and throttling.cause and any(stage.number in throttling.stages for stage in above):
        return Limit(throttling.cause, "GPUs throttled above it")
    for metric, name in _CONGESTION_COUNTERS.items():
        before, after = (_count_per_s(telemetry, metric, slots) for slots in (lowest, highest))
        if after > _LEAST_CONGESTION_PER_S and after > _CONGESTION_FACTOR * before:
            return Limit("network", f"{name} rose from {before:,.0f} to {after:,.0f} a second")

    def level(metric: str, slots: slice) -> float:
        values = telemetry.readings(metric, gpus)[:, slots]
        return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan

    before, after = (level("power_w", slots) / level("power_limit_w", slots) for slots in (lowest, highest))
    if not (after < _AT_LIMIT_SHARE * before and after < _AT_LIMIT_SHARE):
        return None
    unused = f"at the highest load the GPUs drew only {after:.0%} of their limit"
    if throttling and level("utilization_pct", highest) >= _BUSY_PCT:
        return Limit("workload", f"{unused}, while busy and unthrottled")
    return Limit("unknown", f"{unused}, and nothing recorded shows why")


def _slots(stage: StageFigures, telemetry: Telemetry) -> slice:
    if stage.measured_from is None or stage.end is None:
        return slice(0, 0)
    return telemetry.slots(stage.measured_from.timestamp(), stage.end.timestamp())


def _count_per_s(telemetry: Telemetry, metric: str, slots: slice) -> float:
    """Summed over all ports; NaN if none was read twice. A counter that restarts adds nothing then."""
    times_s, rates = telemetry.times_s[slots], []
    ports = [each for each in telemetry.entities(metric) if "/priority" not in each]  # a port has their sum
    for counts in telemetry.readings(metric, ports)[:, slots]:
        taken = np.isfinite(counts)
        if taken.sum() > 1:
            rates.append(np.diff(counts[taken]).clip(min=0).sum() / np.ptp(times_s[taken]))
    return float(sum(rates)) if rates else np.nan
