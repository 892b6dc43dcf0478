"""Small recordings with a known truth, and the performance models run on them."""

import numpy as np
import polars as pl

from rackbench.core.rows import Stage
from rackbench.core.tables import Recording, as_time
from rackbench.models.performance.knee import find_curves
from rackbench.models.performance.stages import measure_stages
from rackbench.models.performance.throttling import find_throttling
from rackbench.models.telemetry import Telemetry
from rackbench.models.topology import find_racks

START_S = 1_800_000_000.0
GPU = "rack1/node01/gpu0"


class Table:
    """Times are seconds after `start_s`."""

    def __init__(self, start_s=START_S):
        self.start_s, self.frames, self.stages = start_s, [], []

    def add(self, entity, metric, times_s, values):
        times_s = np.asarray(times_s, dtype=float)
        values = np.broadcast_to(np.asarray(values, dtype=float), times_s.shape)
        frame = pl.DataFrame(
            {"time": self.start_s + times_s, "entity": entity, "metric": metric, "value": values}
        )
        self.frames.append(frame.with_columns(as_time(pl.col("time"))))
        return self

    def gpu(self, times_s, entity=GPU, **metrics):
        for metric, values in metrics.items():
            self.add(entity, metric, times_s, values)
        return self

    def stage(self, load, start_s, end_s, kind="ramp", **fields):
        end_s = None if end_s is None else self.start_s + end_s
        self.stages.append(Stage(len(self.stages), kind, load, self.start_s + start_s, end_s, **fields))
        return self

    def steps(self, ends_s, work=1.0):
        """A job that finishes a step at each time after the first."""
        return self.add("job", "throughput", ends_s[1:], work / np.diff(ends_s))

    def write(self, path):
        pl.concat(self.frames).write_csv(path)
        return path

    def _inputs(self):
        samples = pl.concat(self.frames).with_columns(source=pl.lit("test")).lazy()
        telemetry = Telemetry(samples)
        return telemetry, find_racks(Recording("test", samples), telemetry)

    def figures(self):
        telemetry, racks = self._inputs()
        return measure_stages(self.stages, telemetry, racks, telemetry.levels("power_w", [GPU])[0])

    def throttling(self):
        return find_throttling(self.stages, *self._inputs())

    def curves(self, throttling=None):
        return find_curves(self.stages, self.figures(), *self._inputs(), throttling)


def lagged(targets, time_constant_s, start):
    """A first-order response to one target a second."""
    values = []
    for target in targets:
        start += (target - start) * -np.expm1(-1 / time_constant_s)
        values.append(start)
    return np.array(values)
