"""The figures of one stage, per GPU and per kW."""

from collections.abc import Callable, Sequence

import numpy as np

from rackbench.models.comparison.noise import FLOOR_HUMIDITY_PCT, FLOOR_K, less, ratio, scaled, with_floor
from rackbench.models.comparison.results import Figure
from rackbench.models.cost.results import Cost
from rackbench.models.performance.results import StageFigures
from rackbench.models.statistics import mean_interval, mean_of_taken
from rackbench.models.study import Study
from rackbench.models.thermal.results import Estimate, Level, StageHeat

Figures = dict[str, Figure]


def gpu_mean(study: Study, stage: StageFigures, metric: str) -> Figure | None:
    """Over all GPUs and the measured part of the stage."""
    if not (stage.measured_from and stage.end):
        return None
    slots = study.telemetry.slots(stage.measured_from.timestamp(), stage.end.timestamp())
    means = mean_of_taken(
        study.telemetry.readings(metric, [gpu for rack in study.racks for gpu in rack.gpus], slots)
    )
    return with_floor(float(np.nanmean(means)), mean_interval(means)) if np.isfinite(means).any() else None


def work_figures(study: Study, stage: StageFigures, gpus: int | None, cost: Cost | None) -> Figures:
    found: Figures = {}
    power = with_floor(stage.power_w, stage.power_interval_w) if stage.power_w else None
    if stage.throughput:
        found["throughput"] = throughput = with_floor(stage.throughput, stage.throughput_interval)
        if gpus:
            found["throughput_per_gpu"] = scaled(throughput, 1 / gpus)
        if power:
            found["throughput_per_kw"] = scaled(ratio(throughput, power), 1000)
        if cost and cost.per_unit_of_work:
            found["cost_per_unit_of_work"] = _unit_cost(cost, cost.per_unit_of_work, throughput, power)
    if power:
        found["power_per_rack_w"] = scaled(power, 1 / len(study.racks))
    if power and gpus:
        found["power_per_gpu_w"] = scaled(power, 1 / gpus)
        own = gpu_mean(study, stage, "power_w")
        if own and study.power and study.power.measured_at != "gpus":
            found["other_power_per_gpu_w"] = less(found["power_per_gpu_w"], own)
    if clock := gpu_mean(study, stage, "sm_clock_mhz"):
        found["clock_mhz"] = clock
    return found


def _unit_cost(cost: Cost, value: float, throughput: Figure, power: Figure | None) -> Figure:
    """Prices are taken as given: what they could change is told by the flips."""
    hourly = value * throughput.value
    spread = 0.0
    if power:
        spread = hourly * electricity_share(cost) * (power.interval[1] / power.value - 1)
    return ratio(Figure(value=hourly, interval=(hourly - spread, hourly + spread)), throughput)


def electricity_share(cost: Cost) -> float:
    return sum(line.per_year for line in cost.lines if line.kind == "electricity") / cost.per_year


def heat_figures(racks: Sequence[StageHeat], gpus: int | None, power_w: float | None) -> Figures:
    """The mean of the racks, and the worst hotspot. A figure that one rack lacks is left out."""

    def mean(pick: Callable[[StageHeat], Estimate | Level | None], floor: float | None) -> Figure | None:
        each = [_figure(found, floor) for rack in racks if (found := pick(rack))]
        if not each or len(each) < len(racks):
            return None
        value, low, high = np.mean([(figure.value, *figure.interval) for figure in each], axis=0)
        return Figure(value=value, interval=(low, high))

    hotspots = [_figure(rack.hotspot.above_median_k, FLOOR_K) for rack in racks if rack.hotspot]
    room = mean(lambda rack: rack.balance.room_w if rack.balance else None, None)
    found = {
        "gpu_c": mean(lambda rack: rack.gpu_c, FLOOR_K),
        "hotspot_k": max(hotspots, key=lambda figure: figure.value, default=None),
        "supply_c": mean(lambda rack: rack.supply_c, FLOOR_K),
        "delta_t_k": mean(lambda rack: rack.delta_t_k, FLOOR_K),
        "fan_rpm": mean(lambda rack: rack.fan_rpm, None),
        "fan_speed_pct": mean(lambda rack: rack.fan_speed_pct, None),
        "inlet_air_c": mean(lambda rack: rack.inlet_air_c, FLOOR_K),
        "humidity_pct": mean(lambda rack: rack.humidity_pct, FLOOR_HUMIDITY_PCT),
        "room_heat_per_gpu_w": scaled(room, len(racks) / gpus) if room and gpus else None,
        "room_heat_per_kw_w": scaled(room, 1000 * len(racks) / power_w) if room and power_w else None,
    }
    return {key: figure for key, figure in found.items() if figure}


def _figure(found: Estimate | Level, floor: float | None) -> Figure:
    return with_floor(found.mean if isinstance(found, Level) else found.value, found.interval, floor)
