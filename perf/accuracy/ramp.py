"""What really happens in a rack during a ramp, second by second. Arrays are seconds by GPUs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from perf.accuracy.racks import Floats, Rack

Mask = NDArray[np.bool_]

IDLE_S = 30
_LEAKAGE_PER_K = 0.0012  # of a GPU's power
IDLE_BIT, POWER_CAP_BIT, THERMAL_BIT, BRAKE_BITS = 0x1, 0x4, 0x20, 0x88


@dataclass(frozen=True)
class Ramp:
    rack: Rack
    hold_s: int
    working: Mask  # neither idle nor saving a checkpoint
    limit_w: Floats
    power_w: Floats
    clock: Floats
    temp_c: Floats
    reasons: Floats
    supply_c: Floats
    rate: Floats
    waiting: Floats  # the share of time spent waiting for the network or the storage
    onset_s: int | None

    @property
    def starts_s(self) -> list[int]:
        return [IDLE_S + number * self.hold_s for number in range(len(self.rack.loads))]


def lagged(values: Floats, tau_s: float) -> Floats:
    """A first-order response, at rest at the first value."""
    keep = np.exp(-1 / tau_s)
    return np.asarray(lfilter([1 - keep], [1, -keep], values - values[0], axis=0) + values[0])


def run_ramp(rng: np.random.Generator, rack: Rack) -> Ramp:
    hold_s = int(rng.integers(240, 420))
    set_w = np.concatenate(
        [np.full(IDLE_S, rack.gpu.limit_w), np.repeat(rack.cap_w(np.array(rack.loads)), hold_s)]
    )
    seconds = np.arange(len(set_w))
    fault_s = int(rng.integers(IDLE_S + hold_s, len(seconds) - 150))
    working = _working(rng, seconds)
    wanted_w = np.where(working[:, None], rack.wanted_w(set_w), rack.gpu.idle_w * 1.3)
    ceiling_w = _ceiling_w(rng, rack, set_w, fault_s)
    allowed_w = np.minimum(wanted_w, ceiling_w)
    supply_c = _supply_c(rng, rack, set_w, fault_s)
    target_c = supply_c[:, None] + rack.resistance_k_per_w * allowed_w
    temp_c = _temperatures(rack, target_c, rng.uniform(15, 60))
    hot = temp_c >= rack.gpu.throttle_c
    cool_w = (rack.gpu.throttle_c - supply_c[:, None]) / rack.resistance_k_per_w
    power_w = np.where(hot, np.minimum(allowed_w, cool_w), allowed_w)
    held = allowed_w < wanted_w
    braked = held & ("brake" in rack.kind)
    # A chip leaks less until it has warmed up, so healthy clocks sag early in each stage.
    unleaked_w = power_w * _LEAKAGE_PER_K * (np.minimum(target_c, rack.gpu.throttle_c) - temp_c).clip(0)
    clock = np.where(working[:, None], rack.clock(power_w + unleaked_w), 1)
    compute_rate = rack.compute_rate(power_w + unleaked_w)
    rate = rack.fed(compute_rate)
    waiting = (1 - rate / compute_rate) * working
    reasons = np.select([braked, hot, clock < 0.9999], [BRAKE_BITS, THERMAL_BIT, POWER_CAP_BIT], 0)
    reasons[:IDLE_S], clock[:IDLE_S] = IDLE_BIT, 0.17
    throttled = np.flatnonzero((hot | held).any(axis=1))
    return Ramp(
        rack=rack,
        hold_s=hold_s,
        working=working,
        limit_w=np.minimum(set_w[:, None], ceiling_w if "cap" in rack.kind else np.full(rack.gpus, np.inf)),
        power_w=power_w - waiting[:, None] * (power_w - rack.gpu.idle_w * 1.5),
        clock=clock,
        temp_c=temp_c - lagged(waiting[:, None] * power_w, 30) * rack.resistance_k_per_w * 0.7,
        reasons=reasons.astype(float),
        supply_c=supply_c,
        rate=rate * working,
        waiting=waiting,
        onset_s=int(throttled[0]) if len(throttled) else None,
    )


def _working(rng: np.random.Generator, seconds: NDArray[np.int64]) -> Mask:
    period_s, pause_s = rng.integers(120, 400), rng.integers(3, 10) * (rng.random() < 0.5)
    return np.asarray((seconds >= IDLE_S) & ((seconds - IDLE_S) % period_s < period_s - pause_s))


def _ceiling_w(rng: np.random.Generator, rack: Rack, set_w: Floats, fault_s: int) -> Floats:
    ceiling_w = np.tile(rack.ceiling_w, (len(set_w), 1))
    if rack.kind.startswith("late"):  # one node loses a supply, or its BMC is given a cap
        first = rng.integers(rack.nodes) * rack.gpus_per_node
        share = rng.uniform(0.45, 0.7) if rack.kind == "late-brake" else rng.uniform(0.75, 0.92)
        ceiling_w[fault_s:, first : first + rack.gpus_per_node] = set_w[fault_s] * share
    return ceiling_w


def _supply_c(rng: np.random.Generator, rack: Rack, set_w: Floats, fault_s: int) -> Floats:
    seconds = np.arange(len(set_w))
    supply_c = rack.supply_c + rng.uniform(0, 0.3) * np.sin(seconds / rng.uniform(20, 90))
    if rack.kind == "warming":  # the cooler falls behind, far enough to throttle at the load of the moment
        margin_k = rack.gpu.throttle_c - rack.supply_c - rack.resistance_k_per_w.max() * set_w[fault_s]
        supply_c += lagged((seconds >= fault_s) * (margin_k + rng.uniform(3, 8)), rng.uniform(20, 80))
    return np.asarray(supply_c)


def _temperatures(rack: Rack, target_c: Floats, tau_s: float) -> Floats:
    """The driver sheds just enough power to hold a GPU at its throttle temperature."""
    temp_c = lagged(target_c, tau_s)
    keep, top_c = np.exp(-1 / tau_s), rack.gpu.throttle_c
    hot = np.flatnonzero((temp_c >= top_c).any(axis=1))
    gain_c = target_c * (1 - keep)
    for second in range(hot[0], len(temp_c)) if len(hot) else ():
        np.minimum(temp_c[second - 1] * keep + gain_c[second], top_c, out=temp_c[second])
    return temp_c
