"""Every number that a cost rests on, with its origin and its range."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from rackbench.core.settings.costs import Costs, Per, Ranged
from rackbench.models.facility.results import Level
from rackbench.models.result import NotEnoughEvidence

ASSUMED_SPREAD = 0.20
MEASURED_SPREAD = 0.05


@dataclass(frozen=True)
class System:
    """What was measured, at one load."""

    busy_w: float
    idle_w: float | None
    peak_w: float
    measured_at: Level
    racks: int
    nodes: int | None = None
    gpus: int | None = None
    load: float | None = None
    throughput: float | None = None  # work per second

    def count(self, per: Per) -> int:
        count = {"system": 1, "rack": self.racks, "node": self.nodes, "gpu": self.gpus}[per]
        if not count:
            raise NotEnoughEvidence(
                f"The costs file needs the {per} count, which is unknown. "
                "Give the rack's nodes and gpus_per_node in the site file."
            )
        return count


class Input(NamedTuple):
    value: float
    low: float
    high: float
    unit: str
    measured: bool
    range_declared: bool


def gather_inputs(costs: Costs, system: System) -> dict[str, Input]:
    """By name. An input that no line would use is left out."""
    inputs = {"utilization": _assumed(costs.utilization or Ranged(value=1), "share", most=1)}
    inputs |= _goodput_inputs(costs, system)
    if costs.capital:
        inputs["discount rate"] = _assumed(costs.discount_rate or Ranged(value=0), "per year")
    for item in costs.capital:
        inputs[f"{item.name} price"] = _assumed(item.price, _priced(costs.currency, item.per))
        inputs[f"{item.name} life"] = _assumed(item.life_years, "years")
    for fee in costs.recurring:
        if fee.per_year:
            inputs[f"{fee.name} per year"] = _assumed(fee.per_year, _priced(costs.currency, fee.per))
        if fee.share_of_capital:
            inputs[f"{fee.name} per year"] = _assumed(fee.share_of_capital, "share of capital")
    return inputs | _electricity_inputs(costs, system)


def _goodput_inputs(costs: Costs, system: System) -> dict[str, Input]:
    if not (failures := costs.failures):
        return {"goodput": _assumed(costs.goodput or Ranged(value=1), "share", most=1)}
    return {
        "failure rate": _assumed(failures.per_1000_node_days, "per 1,000 node-days"),
        "checkpoint time": _assumed(failures.checkpoint_s, "s"),
        "restart time": _assumed(failures.restart_s, "s"),
        "job size": _assumed(failures.job_nodes or Ranged(value=system.count("node")), "nodes", least=1),
    }


def _electricity_inputs(costs: Costs, system: System) -> dict[str, Input]:
    tariff, inputs = costs.tariff, {}
    busy = _power(costs.busy_power_w, system.busy_w)
    if tariff.energy_per_kwh:
        inputs["energy rate"] = _assumed(tariff.energy_per_kwh, f"{costs.currency}/kWh")
        inputs["busy power"] = busy
        if costs.idle_power_w or system.idle_w is not None:
            inputs["idle power"] = _power(costs.idle_power_w, system.idle_w or 0)
    if tariff.demand_per_kw_month:
        inputs["demand rate"] = _assumed(tariff.demand_per_kw_month, f"{costs.currency}/kW-month")
        peak = _power(costs.peak_power_w, system.peak_w)
        inputs["billed demand"] = max(peak, busy, key=lambda power: power.value)
    if inputs:
        inputs["PUE"] = _assumed(costs.pue or Ranged(value=1), "ratio", least=1)
    return inputs


def _assumed(number: Ranged, unit: str, least: float = 0, most: float = math.inf) -> Input:
    if number.low is not None or number.high is not None:
        return Input(number.value, *number.ends, unit, measured=False, range_declared=True)
    low, high = (
        max(number.value * (1 - ASSUMED_SPREAD), least),
        min(number.value * (1 + ASSUMED_SPREAD), most),
    )
    return Input(number.value, low, high, unit, measured=False, range_declared=False)


def _power(declared: Ranged | None, measured_w: float) -> Input:
    if declared:
        return _assumed(declared, "W")
    low_w, high_w = measured_w * (1 - MEASURED_SPREAD), measured_w * (1 + MEASURED_SPREAD)
    return Input(measured_w, low_w, high_w, "W", measured=True, range_declared=False)


def _priced(currency: str, per: Per) -> str:
    return currency if per == "system" else f"{currency}/{per}"
