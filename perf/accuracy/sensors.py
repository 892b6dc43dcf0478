"""Turns what happened into the sample table that a user would have: late, noisy and with holes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from perf.accuracy.racks import Floats
from perf.accuracy.ramp import IDLE_S, Ramp, lagged
from rackbench.core.rows import Stage
from rackbench.core.tables import TIME, Recording

START_S = 1_800_000_000
_PRESENT = {
    "bits": 0.65,
    "limits": 0.7,
    "temps": 0.9,
    "slowdown": 0.5,
    "pdu": 0.7,
    "bmc": 0.7,
    "coolant": 0.7,
    "counters": 0.75,
    "cap_w": 0.5,
    "gaps": 0.4,
}


@dataclass(frozen=True)
class Sensors:
    has: frozenset[str]
    poll_s: int
    lag_s: int
    stage_noise: float
    sample_noise: float

    def __str__(self) -> str:
        noise = f"{self.stage_noise:.1%}/{self.sample_noise:.1%}"
        return f"poll {self.poll_s}s lag {self.lag_s}s noise {noise} has {','.join(sorted(self.has))}"


def draw_sensors(rng: np.random.Generator) -> Sensors:
    return Sensors(
        has=frozenset(name for name, chance in _PRESENT.items() if rng.random() < chance),
        poll_s=int(rng.choice([1, 2, 2, 5, 5])),
        lag_s=int(rng.integers(0, 4)),
        stage_noise=rng.uniform(0.001, 0.01),
        sample_noise=rng.uniform(0.003, 0.03),
    )


class SampleTable:
    def __init__(self, rng: np.random.Generator, ramp: Ramp, sensors: Sensors) -> None:
        self.rng, self.ramp, self.rack, self.sensors = rng, ramp, ramp.rack, sensors
        self.length_s = len(ramp.rate)
        self.nodes = [f"rack1/node{number + 1:02}" for number in range(self.rack.nodes)]
        self.series: list[tuple[str, str]] = []
        self.times_s: list[Floats] = []
        self.values: list[Floats] = []
        self._add_gpus()
        self._add_facility()
        self._add_job()
        if "counters" in sensors.has:
            self._add_counters()

    def add_step_times(self, step_s: Floats) -> None:
        """Each node runs a job of its own."""
        seconds = self._polls(10)
        seconds = seconds[self.ramp.working[seconds.astype(int)]]
        self._add(self.nodes, "step_time_s", self._noisy(step_s, self.sensors.sample_noise), seconds)

    def recording(self) -> Recording:
        rows = np.repeat(np.arange(len(self.series)), [len(each) for each in self.values])
        entities, metrics = (
            pl.Series(column, dtype=pl.Categorical) for column in zip(*self.series, strict=True)
        )
        microseconds = ((START_S + np.concatenate(self.times_s)) * 1e6).astype(np.int64)
        samples = pl.DataFrame(
            {
                "time": pl.Series(microseconds).cast(TIME),
                "entity": entities.gather(rows),
                "metric": metrics.gather(rows),
                "value": np.concatenate(self.values),
            }
        ).with_columns(source=pl.lit("simulated:accuracy", pl.Categorical))
        return Recording("accuracy", samples.lazy(), self._stages(), simulated=True)

    def _stages(self) -> list[Stage]:
        stages = [Stage(0, "idle", 0, START_S, START_S + IDLE_S)]
        for load, start_s in zip(self.rack.loads, self.ramp.starts_s, strict=True):
            cap_w = float(self.rack.cap_w(load).round()) if "cap_w" in self.sensors.has else None
            span_s = START_S + start_s, START_S + start_s + self.ramp.hold_s
            stages.append(
                Stage(len(stages), "ramp", load, *span_s, cap_w=cap_w, control=cap_w and "nvidia-smi")
            )
        return stages

    def _polls(self, every_s: int) -> Floats:
        seconds = np.arange(self.rng.uniform(0, every_s), self.length_s, every_s)
        for _ in range(self.rng.integers(0, 4) if "gaps" in self.sensors.has else 0):
            start_s = self.rng.uniform(0, self.length_s)
            seconds = seconds[(seconds < start_s) | (seconds > start_s + self.rng.uniform(5, 60))]
        return seconds

    def _add(
        self,
        entities: Sequence[str],
        metric: str,
        truth: Floats,
        seconds: Floats,
        refresh_s: int = 1,
        lag_s: int = 0,
    ) -> None:
        shown = np.maximum(seconds.astype(int) // refresh_s * refresh_s - lag_s, 0)
        for entity, values in zip(entities, truth[shown].reshape(len(shown), -1).T, strict=True):
            self._put(entity, metric, seconds, values)

    def _put(self, entity: str, metric: str, seconds: Floats, values: Floats) -> None:
        self.series.append((entity, metric))
        self.times_s.append(seconds)
        self.values.append(values)

    def _noisy(self, values: Floats, share: float) -> Floats:
        return values * (1 + share * self.rng.standard_normal(values.shape))

    def _add_gpus(self) -> None:
        ramp, gpu, rng, has = self.ramp, self.rack.gpu, self.rng, self.sensors.has
        clock = np.where(ramp.clock < 0.9999, self._noisy(ramp.clock, rng.uniform(0.002, 0.012)), 1)
        gain = rng.normal(1, 0.004, self.rack.gpus)
        stalled = ramp.waiting * (self.rack.kind == "storage")  # a GPU in a collective counts as busy
        readings = {
            "power_w": self._noisy(ramp.power_w * gain, rng.uniform(0.003, 0.025)),
            "sm_clock_mhz": np.round(np.minimum(clock, 1) * gpu.boost_mhz / 15) * 15,
            "utilization_pct": np.outer(ramp.working * (1 - stalled) * 99, np.ones(self.rack.gpus)).round(),
        }
        if "temps" in has:
            readings["temp_c"] = self._noisy(ramp.temp_c, 0.005).round()
        if "slowdown" in has:
            readings["slowdown_temp_c"] = np.full(clock.shape, gpu.slowdown_c, float)
        if "limits" in has:
            readings["power_limit_w"] = ramp.limit_w.round()
        if "bits" in has:
            readings["clock_event_reasons"] = ramp.reasons
        each = self.rack.gpus_per_node
        for number, node in enumerate(self.nodes):
            seconds = self._polls(self.sensors.poll_s)
            names = [f"{node}/gpu{index}" for index in range(each)]
            for metric, values in readings.items():
                own = values[:, number * each : (number + 1) * each]
                self._add(names, metric, own, seconds, lag_s=self.sensors.lag_s)

    def _add_facility(self) -> None:
        rack, rng, has = self.rack, self.rng, self.sensors.has
        node_w = (self.ramp.power_w + rack.rest_w).reshape(self.length_s, rack.nodes, -1).sum(axis=2)
        total_w = node_w.sum(axis=1)
        if "bmc" in has:
            shown_w = self._noisy(lagged(node_w, 3) * rng.normal(1, 0.015, rack.nodes), 0.005).round()
            self._add(self.nodes, "power_w", shown_w, self._polls(5), int(rng.choice([1, 5, 10])), 2)
        if "pdu" in has:
            shown_w = self._noisy(np.outer(total_w, rng.normal([0.52, 0.48], 0.004)), 0.004)
            refresh_s, lag_s = int(rng.choice([1, 3, 10])), int(rng.integers(0, 8))
            self._add(["rack1/pdu-a", "rack1/pdu-b"], "power_w", shown_w, self._polls(2), refresh_s, lag_s)
        if "coolant" in has:
            flow_lpm = np.full(self.length_s, total_w.max() / 700)
            return_c = self.ramp.supply_c + lagged(0.85 * total_w / (flow_lpm * 69.7), 40)
            seconds, lag_s = self._polls(5), int(rng.integers(2, 20))
            readings = {"supply_temp_c": self.ramp.supply_c, "return_temp_c": return_c, "flow_lpm": flow_lpm}
            for metric, values in readings.items():
                self._add(["rack1/cdu"], metric, self._noisy(values, 0.003).round(1), seconds, 5, lag_s)

    def _add_job(self) -> None:
        ramp, rng = self.ramp, self.rng
        by_stage = np.repeat(rng.normal(1, self.sensors.stage_noise, len(ramp.starts_s)), ramp.hold_s)
        wander = lagged(np.r_[0, rng.standard_normal(self.length_s - 1)], rng.uniform(0.3, 10))
        noise = 1 + self.sensors.sample_noise * wander / wander.std()
        work = np.cumsum((ramp.rate * noise)[IDLE_S:] * by_stage) * rng.uniform(1e3, 1e5)
        every_s = int(rng.choice([1, 2, 5, 10]))
        ends = np.arange(every_s, len(work), every_s)
        ends = ends[ramp.working[IDLE_S + ends]]  # a job prints nothing while it saves a checkpoint
        rates = np.diff(work[np.r_[0, ends]]) / np.diff(np.r_[0, ends])
        self._put("job", "throughput", (ends + IDLE_S + 1).astype(np.float64), rates)
        self._put("job", "load", np.array([0.0, *ramp.starts_s]), np.array([0, *self.rack.loads]))

    def _add_counters(self) -> None:
        """Healthy fabrics pause and retransmit too, in step with their traffic."""
        ramp, rng, kind = self.ramp, self.rng, self.rack.kind
        congestion = ramp.waiting * (kind == "network")
        ports = [f"rack1/switch/port{number + 1}" for number in range(self.rack.nodes)]
        for entities, metric, usual, congested in (
            (ports, "pfc_pause_total", rng.choice([0, 2, 30]), rng.uniform(2e3, 5e4)),
            (self.nodes, "tcp_retransmits_total", rng.uniform(0, 2), rng.choice([0, 500])),
        ):
            per_s = rng.poisson(
                np.outer(usual * ramp.rate + congested * congestion, np.ones(self.rack.nodes))
            )
            self._add(entities, metric, per_s.cumsum(axis=0) + 1e5, self._polls(5))
        saving = ~ramp.working & (np.arange(self.length_s) >= IDLE_S)
        iowait = rng.uniform(0.2, 2) + 25 * saving + rng.uniform(40, 100) * ramp.waiting * (kind == "storage")
        by_node = self._noisy(np.outer(iowait, np.ones(self.rack.nodes)), 0.15)
        self._add(self.nodes, "iowait_pct", by_node, self._polls(5))
