"""One case is a seeded rack, its recording and its truth."""

from dataclasses import dataclass, replace

import numpy as np

from perf.accuracy import racks
from perf.accuracy.ramp import Ramp, run_ramp
from perf.accuracy.sensors import SampleTable, Sensors, draw_sensors
from rackbench.core.tables import Recording

SLOW = 0.96

# For each kind: its cause, the sensors of which any one shows it, and whether clocks and power hint at it.
_EVIDENCE = {
    "heat": ("thermal", {"bits", "temps"}, False),
    "warming": ("thermal", {"bits", "temps"}, True),
    "bmc-cap": ("power", {"limits"}, True),
    "late-cap": ("power", {"limits"}, True),
    "brake": ("power", {"bits"}, True),
    "late-brake": ("power", {"bits"}, True),
    "network": ("network", {"counters"}, False),
    "storage": ("storage", {"counters"}, False),
    "workload": ("workload", {"bits", "limits"}, True),
}


@dataclass(frozen=True)
class Case:
    call: str  # the Python that builds it again
    ramp: Ramp
    sensors: Sensors
    recording: Recording
    slow_node: str | None = None

    @property
    def right_causes(self) -> set[str]:
        cause, shown_by, is_hinted = _EVIDENCE[self.ramp.rack.kind]
        if shown_by & self.sensors.has:
            return {cause}
        return {cause, "unknown"} if is_hinted else {"unknown"}

    def __str__(self) -> str:
        rack = self.ramp.rack
        job = "synchronous" if rack.synchronous else "independent"
        gpus = f"{rack.nodes}x{rack.gpus_per_node} {rack.gpu.name}"
        return f"{self.call}: {rack.kind}, {gpus}, {job}, {self.sensors}"


def knee_case(seed: int, stages: int) -> Case:
    return _ramp_case("knee_case", seed, stages, racks.KNEE_KINDS)


def smooth_case(seed: int, stages: int) -> Case:
    return _ramp_case("smooth_case", seed, stages, racks.SMOOTH_KINDS)


def _ramp_case(name: str, seed: int, stages: int, kinds: tuple[str, ...]) -> Case:
    rng = np.random.default_rng([seed, stages, len(kinds)])
    loads = racks.FOUR_LOADS if stages == 4 else racks.NINE_LOADS
    ramp = run_ramp(rng, racks.draw_rack(rng, kinds[seed % len(kinds)], loads, int(rng.integers(2, 5)), 4))
    sensors = draw_sensors(rng)
    return Case(f"{name}({seed}, {stages})", ramp, sensors, SampleTable(rng, ramp, sensors).recording())


def onset_case(seed: int, bits: bool) -> Case:
    rng = np.random.default_rng([seed, bits, 1])
    kind = racks.FAULT_KINDS[seed % len(racks.FAULT_KINDS)]
    loads = racks.FOUR_LOADS if rng.random() < 0.7 else racks.NINE_LOADS
    ramp = run_ramp(rng, racks.draw_rack(rng, kind, loads, int(rng.integers(2, 5)), 4))
    sensors = draw_sensors(rng)
    sensors = replace(sensors, has=sensors.has | {"bits"} if bits else sensors.has - {"bits"})
    return Case(f"onset_case({seed}, {bits})", ramp, sensors, SampleTable(rng, ramp, sensors).recording())


def fleet_case(seed: int, slow: bool) -> Case:
    """In every third fleet the nodes report step times, and a slow host leaves the clocks as they are."""
    rng = np.random.default_rng([seed, slow, 2])
    nodes, gpus = ((4, 8), (8, 4), (8, 8), (18, 4))[rng.integers(4)]
    has_step_times = seed % 3 == 0
    rack = racks.draw_rack(rng, "diminishing", racks.FOUR_LOADS, nodes, gpus)
    pace = np.ones(nodes)
    pace[rng.integers(nodes)] = SLOW if slow else 1
    speed = rack.speed if has_step_times else rack.speed * np.repeat(pace, gpus)
    ramp = run_ramp(rng, replace(rack, speed=speed, synchronous=not has_step_times))
    sensors = replace(draw_sensors(rng), poll_s=5)
    table = SampleTable(rng, ramp, sensors)
    if has_step_times:
        rates = rack.rate(ramp.clock).reshape(-1, nodes, gpus).min(axis=2)
        table.add_step_times(1 / (rates * pace))
    slow_node = table.nodes[pace.argmin()] if slow else None
    return Case(f"fleet_case({seed}, {slow})", ramp, sensors, table.recording(), slow_node)
