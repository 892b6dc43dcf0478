"""The heat figures of one stage."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from rackbench.models.performance.results import StageFigures
from rackbench.models.performance.settling import SHORTEST_WINDOW_S
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.thermal.air import AIR_ERROR_K, Air
from rackbench.models.thermal.chips import Chips, Limit, Reference
from rackbench.models.thermal.liquid import Liquid, balance
from rackbench.models.thermal.results import (
    Balance,
    Estimate,
    FinalTemperature,
    Level,
    Resistance,
    StageHeat,
    WarmestSupply,
)
from rackbench.models.thermal.window import Window, error_of
from rackbench.models.topology import RackParts

T = TypeVar("T")

_STEADY_K_PER_MIN = 0.1
_STEADY_CHANGE_K = 1.5  # across a shorter window; the drift that this allows goes into the interval
_LEAST_POWER_COVERAGE = 0.5
_GPUS_ALONE_SHARE = 0.97


class StageMeter:
    def __init__(
        self,
        rack: RackParts,
        telemetry: Telemetry,
        stage: StageFigures,
        power_w: Floats | None,
        limits: dict[str, Limit],
        throttled: bool,
    ) -> None:
        self._rack, self._stage, self._power_w, self._throttled = rack, stage, power_w, throttled
        self._start_s, from_s, self._end_s = (
            time.timestamp() if time else 0.0
            for time in (stage.start, stage.measured_from or stage.start, stage.end)
        )
        self._window = Window(telemetry, from_s, self._end_s)
        self._cooling = rack.settings.cooling if rack.settings else None
        self._air, self._chips = Air(rack, self._window), Chips(rack, self._window, limits)
        self.liquid = Liquid(rack, self._window)
        self._missing: dict[str, str] = {}

    def measure(self) -> StageHeat:
        air, chips, liquid, attempt = self._air, self._chips, self.liquid, self._attempt
        gpu_c = attempt("gpu_c", lambda: chips.cores().level)
        return_c = attempt("return_c", lambda: liquid.returning().level)
        unsteady = self._why_unsteady(gpu_c, return_c)
        approach_k = attempt("approach_k", liquid.approach_k)
        liquid_w = attempt("liquid_w", lambda: self._liquid_w(unsteady))
        return StageHeat(
            number=self._stage.number,
            kind=self._stage.kind,
            load=self._stage.load,
            steady=not unsteady,
            steady_note=unsteady or "Steady: the GPU and coolant temperatures that were read had settled.",
            gpu_c=gpu_c,
            memory_c=attempt("memory_c", lambda: chips.memory().level),
            supply_c=attempt("supply_c", lambda: liquid.supply().level),
            return_c=return_c,
            inlet_air_c=attempt("inlet_air_c", lambda: air.inlet().level),
            humidity_pct=attempt("humidity_pct", lambda: air.humidity().level),
            fan_rpm=attempt("fan_rpm", lambda: air.fans("fan_rpm").level),
            fan_speed_pct=attempt("fan_speed_pct", lambda: air.fans("fan_speed_pct").level),
            flow_lpm=attempt("flow_lpm", liquid.flow_lpm),
            hotspot=attempt("hotspot", chips.hotspot),
            delta_t_k=attempt("delta_t_k", liquid.delta_t_k),
            liquid_w=liquid_w,
            balance=attempt("balance", lambda: self._balance(self._known(liquid_w))),
            approach_k=approach_k,
            capacity_share=attempt("capacity_share", lambda: liquid.capacity_share(self._known(liquid_w))),
            resistance=attempt("resistance", self._resistance),
            dew_margin_k=attempt(
                "dew_margin_k", lambda: air.dew_margin_k(liquid.supply(), liquid.cooler.temp_error_k)
            ),
            final_temperature=attempt("final_temperature", self._final_temperature),
            warmest_supply=attempt("warmest_supply", lambda: self._warmest_supply(approach_k)),
            missing=self._missing,
        )

    def _attempt(self, key: str, find: Callable[[], T]) -> T | None:
        try:
            return find()
        except NotEnoughEvidence as reason:
            self._missing[key] = str(reason)
            return None

    def _known(self, liquid_w: Estimate | None) -> Estimate:
        if liquid_w is None:
            raise NotEnoughEvidence(self._missing["liquid_w"])
        return liquid_w

    def _why_unsteady(self, gpu_c: Level | None, return_c: Level | None) -> str | None:
        if not (gpu_c or return_c):
            return "Not judged: no GPU or coolant return temperature was recorded."
        gpus = self._why_gpus_unsteady() if gpu_c else None
        return gpus or (self._drift("coolant return", return_c) if return_c else None)

    def _why_gpus_unsteady(self) -> str | None:
        if self._stage.kind == "window" or self._stage.settled is None:  # its verdict covers only its end
            return self._drift("GPU temperature", self._chips.cores().level)
        return None if self._stage.settled else "Not steady: the GPUs had not settled. Run the stage longer."

    def _drift(self, name: str, level: Level) -> str | None:
        rate, duration_s = level.rate_per_min, self._window.duration_s
        if rate is None or duration_s < SHORTEST_WINDOW_S:
            return f"Not steady: too few readings of the {name} to judge."
        limit = max(_STEADY_K_PER_MIN, _STEADY_CHANGE_K * 60 / duration_s)
        if abs(rate.value) + error_of(rate) <= limit:
            return None
        return (
            f"Not steady: the {name} moved {rate.value:+.2f} ± {error_of(rate):.2f} K/min; "
            f"the limit is ±{limit:.2f}."
        )

    def _liquid_w(self, unsteady: str | None) -> Estimate:
        heat_w = self.liquid.heat_w()  # a sensor that is lacking is the better reason
        if unsteady:
            raise NotEnoughEvidence(unsteady)
        return heat_w

    def _balance(self, liquid_w: Estimate) -> Balance:
        read_w = np.array([np.nan]) if self._power_w is None else self._window.cut(self._power_w)
        if np.isfinite(read_w).mean() < _LEAST_POWER_COVERAGE or np.nanmean(read_w) <= 0:
            raise NotEnoughEvidence("The rack's power was not measured through the stage.")
        power_w = float(np.nanmean(read_w))
        gpus = self._window.find("power_w", self._rack.gpus)
        if gpus and gpus.means.sum() > _GPUS_ALONE_SHARE * power_w:
            raise NotEnoughEvidence("The power that was measured is the GPUs' alone. Record PDUs or BMCs.")
        return balance(liquid_w, power_w, may_cool_the_room=self._cooling == "rdhx")

    def _reference(self) -> Reference:
        if self._stage.kind == "idle":
            raise NotEnoughEvidence("The GPUs were idle.")
        if self._cooling in ("air", "rdhx"):
            servers = self._air.at_servers()
            return Reference("air", self._air.inlet(), servers.by_entity if servers else {}, AIR_ERROR_K)
        if self._cooling or self.liquid.server_loops:
            return Reference("coolant", self.liquid.supply(), {}, self.liquid.cooler.temp_error_k)
        raise NotEnoughEvidence("What cools the GPUs is unknown. Set the rack's `cooling` in the site file.")

    def _resistance(self) -> Resistance:
        resistance = self._chips.resistance(self._reference())
        if unsteady := self._why_gpus_unsteady():
            raise NotEnoughEvidence(unsteady)
        return resistance

    def _warmest_supply(self, approach_k: Estimate | None) -> WarmestSupply:
        reference = self._reference()
        doubts = {
            "the GPUs had not settled": self._why_gpus_unsteady(),
            "throttling was already holding the power down": self._throttled,
        }
        return self._chips.warmest_supply(reference, approach_k, [text for text in doubts if doubts[text]])

    def _final_temperature(self) -> FinalTemperature:
        if self._stage.kind in ("window", "idle") or self._stage.settled is not False:
            raise NotEnoughEvidence("Only a stage at a set load that did not settle is extrapolated.")
        return self._chips.final_temperature(self._start_s, self._end_s)
