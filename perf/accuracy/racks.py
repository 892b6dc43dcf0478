"""Seeded racks and what they do in steady state. Clocks are shares of the boost clock."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

FOUR_LOADS = (0.6, 0.75, 0.9, 1.0)
NINE_LOADS = (0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 1.0)
KNEE_KINDS = ("heat", "bmc-cap", "network", "storage", "workload", "brake")
SMOOTH_KINDS = ("diminishing", "linear", "flat", "diminishing")
FAULT_KINDS = ("heat", "warming", "late-brake", "late-cap", "warming", "diminishing")
_CLOCKS = np.linspace(0.02, 1.3, 400)


class Gpu(NamedTuple):
    name: str
    limit_w: float
    idle_w: float
    boost_mhz: float
    throttle_c: float  # where the driver starts to lower the clock
    slowdown_c: float  # the hardware's threshold, which is the one that it reports


GPUS = (
    Gpu("A100", 400, 55, 1410, 85, 89),
    Gpu("H100", 700, 80, 1980, 87, 92),
    Gpu("B200", 1000, 145, 1965, 90, 95),
)


@dataclass(frozen=True)
class Rack:
    kind: str
    gpu: Gpu
    loads: tuple[float, ...]
    nodes: int
    gpus_per_node: int
    rest_w: float  # the rest of the rack, for each GPU
    demand_w: float  # what the job would draw on an average chip at the boost clock
    voltage_floor: float
    voltage_exponent: float
    compute_share: float  # of a step at the boost clock; the rest does not depend on the clock
    synchronous: bool
    speed: Floats  # each chip's clock at a given power, against the average chip
    supply_c: float
    resistance_k_per_w: Floats
    ceiling_w: Floats  # what a cap that the test did not set, or a brake, leaves each GPU
    feed_rate: float = np.inf  # the throughput that the network or the storage can feed
    feed_sharpness: float = 100

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    def cap_w(self, load: Floats | float) -> Floats:
        return np.asarray(load * (self.gpu.limit_w + self.rest_w) - self.rest_w)

    def _nominal_w(self, clock: Floats) -> Floats:
        voltage = self.voltage_floor + (1 - self.voltage_floor) * clock**self.voltage_exponent
        return self.gpu.idle_w + (self.demand_w - self.gpu.idle_w) * clock * voltage**2

    def wanted_w(self, cap_w: Floats) -> Floats:
        """Each GPU's draw under these caps alone, one row for each cap."""
        return np.minimum(cap_w[:, None], self._nominal_w(1 / self.speed))

    def clock(self, power_w: Floats) -> Floats:
        return np.minimum(1, self.speed * np.interp(power_w, self._nominal_w(_CLOCKS), _CLOCKS))

    def rate(self, clock: Floats) -> Floats:
        return 1 / (self.compute_share / clock + 1 - self.compute_share)

    def compute_rate(self, power_w: Floats) -> Floats:
        rates = self.rate(self.clock(power_w))
        return np.asarray(rates.min(axis=-1) if self.synchronous else rates.mean(axis=-1))

    def fed(self, rate: Floats) -> Floats:
        """Transfers overlap with compute and jitter, so the slower of the two takes over gradually."""
        return rate / (1 + (rate / self.feed_rate) ** self.feed_sharpness) ** (1 / self.feed_sharpness)

    def knee_load(self) -> float | None:
        """The load at which the curve without the limit would reach the throughput that the limit allows."""
        if self.kind not in KNEE_KINDS:
            return None
        cool_w = (self.gpu.throttle_c - self.supply_c) / self.resistance_k_per_w
        plateau = min(self.feed_rate, float(self.compute_rate(np.minimum(cool_w, self.ceiling_w))))
        loads = np.linspace(0.45, 1.15, 141)
        clocks = self.speed * np.interp(self.cap_w(loads), self._nominal_w(_CLOCKS), _CLOCKS)[:, None]
        rates = self.rate(clocks)
        return float(np.interp(plateau, rates.min(axis=1) if self.synchronous else rates.mean(axis=1), loads))


def draw_rack(rng: np.random.Generator, kind: str, loads: tuple[float, ...], nodes: int, gpus: int) -> Rack:
    """A rack of this kind, with `gpus` in each node. A knee lies between 64 and 96% load."""
    while True:
        rack = _limited(rng, _healthy(rng, kind, loads, nodes, gpus))
        knee = rack.knee_load()
        if knee is None or 0.64 <= knee <= 0.96:
            return rack


def _healthy(rng: np.random.Generator, kind: str, loads: tuple[float, ...], nodes: int, gpus: int) -> Rack:
    gpu = GPUS[rng.integers(len(GPUS))]
    count = nodes * gpus
    by_node = np.repeat(rng.normal(0, rng.uniform(0.001, 0.005), nodes), gpus)
    supply_c = rng.uniform(20, 38)
    resistance = np.exp(rng.normal(0, rng.uniform(0.015, 0.06), count))
    hottest_rise_k = gpu.throttle_c - rng.uniform(3, 22) - supply_c
    is_linear = kind == "linear" or (kind in KNEE_KINDS and rng.random() < 0.25)
    return Rack(
        kind=kind,
        gpu=gpu,
        loads=loads,
        nodes=nodes,
        gpus_per_node=gpus,
        rest_w=gpu.limit_w * rng.uniform(0.15, 0.45),
        demand_w=gpu.limit_w * rng.uniform(1.25, 1.6),
        voltage_floor=1 if is_linear else rng.uniform(0.55, 0.8),
        voltage_exponent=rng.uniform(1, 3),
        compute_share=1 if is_linear else rng.uniform(0.6, 0.95),
        synchronous=bool(rng.random() < 0.6),
        speed=1 + by_node + rng.normal(0, rng.uniform(0.004, 0.017), count),
        supply_c=supply_c,
        resistance_k_per_w=resistance / resistance.max() * hottest_rise_k / gpu.limit_w,
        ceiling_w=np.full(count, np.inf),
    )


def _limited(rng: np.random.Generator, rack: Rack) -> Rack:
    binds_w = float(rack.cap_w(rng.uniform(0.62, 0.98)))
    if rack.kind == "heat":
        resistance = rack.resistance_k_per_w / rack.resistance_k_per_w.mean()
        return replace(rack, resistance_k_per_w=resistance * (rack.gpu.throttle_c - rack.supply_c) / binds_w)
    if rack.kind in ("bmc-cap", "brake"):  # the nodes share one setting, but their hosts draw differently
        by_node = binds_w * rng.normal(1, rng.uniform(0.003, 0.02), rack.nodes)
        return replace(rack, ceiling_w=np.repeat(by_node, rack.gpus_per_node))
    if rack.kind in ("network", "storage"):
        feed_rate = float(rack.compute_rate(np.full(rack.gpus, binds_w)))
        return replace(rack, feed_rate=feed_rate, feed_sharpness=rng.uniform(50, 200))
    if rack.kind == "workload":
        return replace(rack, demand_w=binds_w)
    if rack.kind == "flat":
        return replace(rack, demand_w=float(rack.cap_w(0.6)) * rng.uniform(0.7, 0.85))
    return rack
