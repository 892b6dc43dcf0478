"""Where stages lie on the time axis."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rackbench.core.rows import Stage
from rackbench.models.telemetry import Telemetry


def span_of(stage: Stage, stages: Sequence[Stage], telemetry: Telemetry) -> tuple[float, float] | None:
    """Start and end. A stage that was cut ends with the next one or the recording; a summary row has none."""
    if stage.start_s is None:
        return None
    if stage.end_s is not None:
        return stage.start_s, stage.end_s
    starts_s = [other.start_s for other in stages if other.start_s is not None and other.job == stage.job]
    last_s = float(telemetry.times_s[-1]) + telemetry.step_s if len(telemetry.times_s) else stage.start_s
    later_s = [start_s for start_s in starts_s if start_s > stage.start_s]
    return stage.start_s, min(later_s, default=max(last_s, stage.start_s))


def as_datetime(time_s: float | None) -> datetime | None:
    return None if time_s is None else datetime.fromtimestamp(time_s, UTC)
