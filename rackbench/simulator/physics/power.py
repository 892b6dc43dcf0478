"""From the GPUs' draw to the current on each phase of each feed."""

import math

import numpy as np

from rackbench.simulator.design import FEEDS, RackDesign
from rackbench.simulator.physics.arrays import Array

POWER_FACTOR = 0.985
_HOST_IDLE_W, _HOST_BUSY_W = 105.0, 155.0  # CPUs, memory, NVSwitches and NICs, for each GPU
_SUPPLY_FIXED_LOSS_W, _SUPPLY_LOSS_SHARE = 110.0, 0.035
_SWITCHES_W = 600.0
_SAG_V_PER_A = 0.05


class PowerPath:
    def __init__(self, design: RackDesign, random: np.random.Generator) -> None:
        self._hosts = design.gpus_per_node * random.normal(1, 0.02, design.nodes)
        shares = random.normal(1, 0.02, (len(FEEDS), 3)) * [[1.03], [0.97]]
        self._rack_shares = shares / shares.sum()
        self._open_circuit_v = design.voltage_v / math.sqrt(3) * random.normal(1.003, 0.002, shares.shape)
        self.node_w: Array = np.zeros(design.nodes)  # on the AC side
        self.phase_w: Array = np.zeros(shares.shape)  # by feed and phase
        self.phase_a: Array = np.zeros(shares.shape)
        self.phase_v: Array = self._open_circuit_v  # line to neutral

    def tick(self, gpus_and_fans_w: Array, busy: bool, extra_w: dict[str, float]) -> None:
        delivered_w = gpus_and_fans_w + self._hosts * (_HOST_BUSY_W if busy else _HOST_IDLE_W)
        self.node_w = delivered_w * (1 + _SUPPLY_LOSS_SHARE) + _SUPPLY_FIXED_LOSS_W
        self.phase_w = (self.node_w.sum() + _SWITCHES_W) * self._rack_shares
        for feed, power_w in extra_w.items():
            self.phase_w[FEEDS.index(feed)] += power_w / 3
        self.phase_v = self._open_circuit_v - _SAG_V_PER_A * self.phase_a
        self.phase_a = self.phase_w / (self.phase_v * POWER_FACTOR)
