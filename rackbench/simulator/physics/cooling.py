"""Where the heat goes: through cold plates to a CDU, or through heat sinks and fans to a rear door."""

from abc import ABC, abstractmethod

import numpy as np

from rackbench.simulator.design import Faults, RackDesign
from rackbench.simulator.physics.arrays import TICK_S, Array, settle_share

WATER_W_PER_K_LPM = 4180 * 0.997 / 60
_SLOWEST_FAN = 0.35


class Cooling(ABC):
    """What both kinds have: a mass on each GPU, fans in each node and a loop of water."""

    # Each is for one GPU, so that a rack of any size is cooled alike.
    _SINK_J_PER_K: float
    _FLOW_LPM: float
    _FULL_AIR_W_PER_K: float
    _FULL_FAN_W: float
    _PIPE_J_PER_K = 3200.0  # of the supply side, and again of the return side

    def __init__(self, design: RackDesign, random: np.random.Generator) -> None:
        self._design = design
        shape = (design.nodes, design.gpus_per_node)
        self._gpu_count = design.nodes * design.gpus_per_node
        self._contact = random.normal(1, 0.04, shape)  # no two are mounted alike
        self._pump = 1.0
        self._water_c, self._room_c = design.water_temp_c, design.room_temp_c
        self.sink_c: Array = np.full(shape, float(design.room_temp_c))
        self.fan: Array = np.full(design.nodes, _SLOWEST_FAN)  # share of full speed
        self.inlet_c = float(design.room_temp_c)
        self.exhaust_c: Array = np.full(design.nodes, self.inlet_c)
        self.supply_c = self.return_c = float(design.water_temp_c)

    @property
    def flow_lpm(self) -> float:
        return self._pump * self._FLOW_LPM * self._gpu_count

    @property
    def fan_w(self) -> Array:
        return self._FULL_FAN_W * self._design.gpus_per_node * self.fan**3

    @property
    def air_w_per_k(self) -> Array:
        return self._FULL_AIR_W_PER_K * self._design.gpus_per_node * self.fan

    def tick(self, gpu_w: Array, gpu_c: Array, other_w: Array, faults: Faults) -> None:
        """`other_w` is all that a node draws besides its GPUs."""
        self._water_c = self._design.water_temp_c + faults.water_rise_k
        self._room_c = self._design.room_temp_c + faults.room_rise_k
        self._pump += ((not faults.pump_failed) - self._pump) * settle_share(2)
        wanted_fan = np.clip((gpu_c.max(axis=1) - 45) / 38, _SLOWEST_FAN, 1)
        self.fan = self.fan + (wanted_fan - self.fan) * settle_share(10)
        self.sink_c = self.sink_c + (gpu_w - self._carry_heat(other_w)) * (TICK_S / self._SINK_J_PER_K)

    @abstractmethod
    def _carry_heat(self, other_w: Array) -> Array:
        """Warm the air and the water for one tick. Gives the heat taken from each GPU's plate or sink."""

    def _warm_air(self, heat_w: Array) -> None:
        self.exhaust_c = self.inlet_c + heat_w / self.air_w_per_k

    def _warm_water(self, heat_w: float) -> float:
        """Gives the heat that the flow carries out of the rack."""
        carried_w = self.flow_lpm * WATER_W_PER_K_LPM * (self.return_c - self.supply_c)
        self.return_c += self._pipe_rise_k(heat_w - carried_w)
        return carried_w

    def _pipe_rise_k(self, heat_w: float) -> float:
        return heat_w * TICK_S / (self._PIPE_J_PER_K * self._gpu_count)


class ColdPlates(Cooling):
    _SINK_J_PER_K = 500.0
    _FLOW_LPM = 1.4
    _FULL_AIR_W_PER_K = 45.0
    _FULL_FAN_W = 50.0
    _PLATE_W_PER_K = 42.0
    _TO_AIR_W_PER_K = 1.2
    _STILL_FLOW = 0.02  # convection, with the pump off
    _HOST_SHARE_TO_WATER = 0.3  # the CPUs have plates too
    _APPROACH_K = 8.0  # supply above the facility's water, at the CDU's capacity

    def _carry_heat(self, other_w: Array) -> Array:
        self.inlet_c = self._room_c
        plate_w_per_k = self._PLATE_W_PER_K * max(self._pump, self._STILL_FLOW) ** 0.8
        to_water_w: Array = (
            plate_w_per_k * self._contact * (self.sink_c - (self.supply_c + self.return_c) / 2)
        )
        to_air_w = self._TO_AIR_W_PER_K * (self.sink_c - self.inlet_c)
        host_to_water_w = other_w * (self._HOST_SHARE_TO_WATER * self._pump)
        self._warm_air(to_air_w.sum(axis=1) + other_w - host_to_water_w)
        carried_w = self._warm_water(float(to_water_w.sum() + host_to_water_w.sum()))
        cdu_share = min((self.supply_c - self._water_c) / self._APPROACH_K, 1)
        self.supply_c += self._pipe_rise_k(carried_w - cdu_share * self._design.cdu_capacity_w)
        return to_water_w + to_air_w


class RearDoor(Cooling):
    _SINK_J_PER_K = 800.0
    _FLOW_LPM = 2.2
    _FULL_AIR_W_PER_K = 80.0
    _FULL_FAN_W = 130.0
    _SINK_W_PER_K = 14.5  # at full fan speed
    _PREHEAT = 0.5  # the second row breathes air that has made this share of its rise
    _DOOR_EFFECTIVENESS = 0.7
    _RECIRCULATION = 0.4  # share of the inlet air that comes from behind the door

    def _carry_heat(self, other_w: Array) -> Array:
        self.supply_c += (self._water_c - self.supply_c) * settle_share(30)
        second_row = np.arange(self._design.gpus_per_node) >= self._design.gpus_per_node / 2
        air_c = self.inlet_c + self._PREHEAT * (self.exhaust_c - self.inlet_c)[:, None] * second_row
        to_air_w = self._SINK_W_PER_K * self.fan[:, None] ** 0.6 * self._contact * (self.sink_c - air_c)
        self._warm_air(to_air_w.sum(axis=1) + other_w)
        air_w_per_k = float(self.air_w_per_k.sum())
        exhaust_c = float(self.exhaust_c @ self.air_w_per_k) / air_w_per_k
        weaker_w_per_k = min(air_w_per_k, self.flow_lpm * WATER_W_PER_K_LPM)
        door_w = self._DOOR_EFFECTIVENESS * weaker_w_per_k * (exhaust_c - self.supply_c)
        self._warm_water(door_w)
        behind_door_c, room_c = exhaust_c - door_w / air_w_per_k, self._room_c
        mixed_c = room_c + self._RECIRCULATION * (behind_door_c - room_c)
        self.inlet_c += (mixed_c - self.inlet_c) * settle_share(60)
        return to_air_w
