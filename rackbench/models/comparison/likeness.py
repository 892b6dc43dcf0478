"""Which stages to set against each other, and what still differs between them."""

import math
from collections.abc import Callable
from typing import Any

from rackbench.models.comparison.results import Mismatch, Side
from rackbench.models.comparison.runs import Run

CAP_TOLERANCE = 0.02
AMBIENT_TOLERANCE_K = 2.0
_LOAD_TOLERANCE = 0.005

JOB_CONDITIONS = ("job", "work unit")
"""If one of these differs, the work of the sides is not the same thing."""


def like_stages(runs: list[Run]) -> list[Side]:
    """The highest setting that all runs share; failing that, the nearest."""
    choices = [
        [anchor, *(max(run.stages, key=lambda side: _fit([anchor, side])) for run in runs[1:])]
        for anchor in runs[0].stages
    ]
    return max(choices, key=_fit)


def _fit(sides: list[Side]) -> tuple[float, ...]:
    differing = {each.what for each in check_conditions(sides)[0]}
    return (
        all("throughput" in side.figures for side in sides),
        -len(differing & {"load", "cap per GPU"}),
        not any(side.stopped for side in sides),
        sum(side.conditions.load or 0 for side in sides),
        sum(side.recorded_s for side in sides),
    )


def check_conditions(sides: list[Side]) -> tuple[list[Mismatch], list[str]]:
    """What differs, and what could not be checked."""
    mismatches, unchecked = [], []

    def check(
        what: str, field: str, form: str = "{}", alike: Callable[[Any, Any], bool] = str.__eq__
    ) -> None:
        values = [getattr(side.conditions, field) for side in sides]
        known = [value for value in values if value is not None]
        if known and not alike(min(known), max(known)):
            written = ["unknown" if value is None else form.format(value) for value in values]
            mismatches.append(Mismatch(what=what, values=written))
        elif len(known) < len(values):
            unchecked.append(what)

    check("job", "job")
    check("work unit", "work_unit")
    check("GPU model", "gpu_model")
    check(
        "cap per GPU", "cap_w", "{:.0f} W", lambda low, high: math.isclose(low, high, rel_tol=CAP_TOLERANCE)
    )
    # A load is a share of each rack's own full power. Where caps set it, the cap is the setting.
    if not all(side.conditions.load_set_by_cap and side.conditions.cap_w for side in sides):
        check("load", "load", "{:.0%}", lambda low, high: high - low <= _LOAD_TOLERANCE)
    check("ambient", "ambient_c", "{:.1f} °C", lambda low, high: high - low <= AMBIENT_TOLERANCE_K)
    check("place of the power reading", "power_measured_at")
    if len({side.simulated for side in sides}) > 1:
        origins = ["simulated" if side.simulated else "real" for side in sides]
        mismatches.append(Mismatch(what="origin", values=origins))
    return mismatches, unchecked
