"""How fast a job steps, and how many steps it took to reach a loss."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Telemetry

_LOSS_READINGS = 5  # in the running median, so that one easy batch is not taken for the target


class Stepping(NamedTuple):
    job: str
    steps_per_s: float


def stepping_job(telemetry: Telemetry, start_s: float, end_s: float) -> Stepping | None:
    """None unless exactly one job counted steps in that time, and it never went back."""
    found = []
    for job in telemetry.entities("steps_total"):
        times_s, steps = telemetry.points(job, "steps_total")
        if (inside := (times_s >= start_s) & (times_s < end_s)).any():
            found.append((job, times_s[inside], steps[inside]))
    if len(found) != 1:
        return None
    job, times_s, steps = found[0]
    if times_s[-1] == times_s[0] or steps[-1] == steps[0] or (np.diff(steps) < 0).any():
        return None
    return Stepping(job, (steps[-1] - steps[0]) / (times_s[-1] - times_s[0]))


def steps_to_loss(telemetry: Telemetry, job: str, target: float) -> float:
    times_s, losses = telemetry.points(job, "loss")
    if not len(losses):
        raise NotEnoughEvidence("The job's log has no loss. Give the job's length as steps or work.")
    padded = np.pad(losses, _LOSS_READINGS // 2, mode="edge")
    smoothed = np.median(sliding_window_view(padded, _LOSS_READINGS), axis=1)
    reached = np.flatnonzero(smoothed <= target)
    if not len(reached):
        raise NotEnoughEvidence(
            f"The loss came down to {smoothed.min():.4g}, short of {target:g}. It is not extrapolated."
        )
    if reached[0] == 0:
        raise NotEnoughEvidence(f"The loss had already reached {target:g} when the log began.")
    steps = telemetry.points(job, "steps_total")
    return float(np.interp(times_s[reached[0]], steps.times_s, steps.values))
