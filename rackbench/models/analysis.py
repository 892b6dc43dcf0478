"""Puts the findings together. One that lacks its inputs is left out with the reason; the others go on."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rackbench.core.rows import Stage
from rackbench.core.tables import Recording
from rackbench.models.cost.hourly import System, find_cost
from rackbench.models.cost.results import Cost
from rackbench.models.evidence.coverage import meter_problems, more_nodes_than_declared, polling_problems
from rackbench.models.evidence.reconcile import power_conflicts
from rackbench.models.facility.headroom import find_headroom
from rackbench.models.facility.power import draw_of, summarize_power
from rackbench.models.facility.results import Headroom, Power, RackFindings
from rackbench.models.findings import Findings, StageFindings
from rackbench.models.performance.knee import find_curves
from rackbench.models.performance.results import Curve, StageFigures, Throttling
from rackbench.models.performance.stages import measure_stages
from rackbench.models.performance.throttling import find_throttling
from rackbench.models.recommendation import recommend
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Telemetry
from rackbench.models.timeline import thin_for_drawing
from rackbench.models.topology import RackParts, find_racks

T = TypeVar("T")
Mask = NDArray[np.bool_]


def find_all(recording: Recording) -> Findings:
    return _Analysis(recording).findings()


class _Analysis:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.missing: dict[str, str] = {}
        self.telemetry = Telemetry(
            recording.samples, (s.start_s for s in recording.stages if s.start_s is not None)
        )
        self.listed_racks = find_racks(recording, self.telemetry)
        self.racks = [rack for rack in self.listed_racks if rack.was_read] or self.listed_racks
        self.stages = list(recording.stages)
        self.idle = self._during([stage for stage in self.stages if stage.kind == "idle"])
        loaded = [stage for stage in self.stages if stage.kind != "idle"]
        self.loaded = self._during(loaded) if loaded else np.ones_like(self.idle)
        self.draw = self._attempt("power", lambda: draw_of(self.racks, self.telemetry))
        self.total_w = self.draw.total_w if self.draw else None
        self.power = self._attempt("power", lambda: self._power(self.racks))

    def findings(self) -> Findings:
        telemetry, racks = self.telemetry, self.racks
        figures = measure_stages(self.stages, telemetry, racks, self.total_w)
        throttling = self._attempt("throttling", lambda: find_throttling(self.stages, telemetry, racks))
        curves = self._attempt("knee", lambda: self._curves(figures, throttling)) or []
        stages = [
            self._judged(stage, each, throttling) for stage, each in zip(self.stages, figures, strict=True)
        ]
        rack_findings = [self._rack(rack) for rack in self.listed_racks]
        headroom = self._attempt("headroom", lambda: self._tightest(self.loaded))
        on_curve = [stage for stage in stages if not curves or stage.number in curves[0].stages]
        knee = curves[0].knee if curves else None
        recommendation = recommend(on_curve, knee, throttling, headroom)
        cost = self._attempt("cost", lambda: self._cost(self._stage_to_price(stages, recommendation.stage)))
        return Findings(
            name=self.recording.name,
            simulated=self.recording.simulated,
            work_unit=self.recording.work_unit,
            power=self.power,
            stages=stages,
            knee=knee,
            throttling=throttling,
            headroom=headroom,
            cost=cost,
            recommendation=recommendation,
            curves=curves,
            racks=rack_findings,
            missing=self.missing,
            problems=[
                *self.recording.problems,
                *polling_problems(self.recording.polls),
                *meter_problems(self.draw, racks, telemetry, self.loaded),
                *power_conflicts(racks, telemetry),
                *self._left_out(),
            ],
            timeline=thin_for_drawing(telemetry, racks, self.total_w),
        )

    def _attempt(self, key: str | None, find: Callable[[], T]) -> T | None:
        try:
            return find()
        except NotEnoughEvidence as reason:
            if key:
                self.missing.setdefault(key, str(reason))
            return None

    def _curves(self, figures: list[StageFigures], throttling: Throttling | None) -> list[Curve]:
        if curves := find_curves(self.stages, figures, self.telemetry, self.racks, throttling):
            return curves
        raise NotEnoughEvidence(
            "No load was ramped. Use `rackbench run`, or mark stages with `job` `load` samples."
        )

    def _during(self, stages: Sequence[Stage]) -> Mask:
        mask = np.zeros(len(self.telemetry.times_s), bool)
        for stage in stages:
            if stage.start_s is not None:
                mask[self.telemetry.slots(stage.start_s, stage.end_s or np.inf)] = True
        return mask

    def _power(self, racks: list[RackParts]) -> Power:
        draw = self.draw if self.draw and racks == self.racks else draw_of(racks, self.telemetry)
        power = summarize_power(draw, racks, self.telemetry, self.loaded, self.idle)
        is_ramp = len({stage.load for stage in self.stages if stage.load}) > 1  # its spread is no uncertainty
        return power.model_copy(update={"mean_interval_w": None}) if is_ramp else power

    def _tightest(self, during: Mask) -> Headroom:
        """A rack that has feeds but cannot be judged might be the tightest, so it leaves no answer."""
        rated = [rack for rack in self.racks if rack.settings and rack.settings.feeds]
        read = rated or self.racks
        if not read:
            raise NotEnoughEvidence(
                "No rack's power was recorded. Add its PDUs or BMCs to the site's sources."
            )
        return min(
            (find_headroom(rack, self.telemetry, during) for rack in read), key=lambda each: each.headroom_w
        )

    def _left_out(self) -> list[str]:
        unread = [rack.name for rack in self.listed_racks if rack not in self.racks]
        unrated = [rack.name for rack in self.racks if not (rack.settings and rack.settings.feeds)]
        problems = [
            f"{name} is in the site file but was never read, so no figure covers it." for name in unread
        ]
        if unread or len(unrated) < len(self.racks):
            problems += [
                f"{name} has no feeds in the site file, so its headroom is unknown." for name in unrated
            ]
        return problems

    def _rack(self, rack: RackParts) -> RackFindings:
        return RackFindings(
            name=rack.name,
            cooling=rack.settings.cooling if rack.settings else None,
            nodes=rack.node_count,
            gpus=rack.gpu_count,
            power=self._attempt(None, lambda: self._power([rack])),
            headroom=self._attempt(None, lambda: find_headroom(rack, self.telemetry, self.loaded)),
        )

    def _judged(self, stage: Stage, figures: StageFigures, throttling: Throttling | None) -> StageFindings:
        headroom = self._attempt(None, lambda: self._tightest(self._during([stage])))
        return StageFindings(
            **dict(figures),
            cost=None if stage.kind == "idle" else self._attempt(None, lambda: self._cost(figures)),
            headroom_w=headroom.headroom_w if headroom else None,
            throttled=stage.number in throttling.stages if throttling else None,
            note=stage.note,
        )

    def _stage_to_price(self, stages: list[StageFindings], recommended: int | None) -> StageFigures | None:
        loaded = [stage for stage in stages if stage.kind != "idle" and stage.power_w is not None]
        if loaded:
            return max(loaded, key=lambda stage: (stage.number == recommended, stage.load or 0))
        if self.stages or not self.power:
            return None
        times_s = self.telemetry.times_s
        whole = Stage(0, "window", None, times_s[0], times_s[-1] + self.telemetry.step_s)
        return measure_stages([whole], self.telemetry, self.racks, self.total_w)[0]

    def _cost(self, stage: StageFigures | None) -> Cost:
        if self.recording.costs is None:
            raise NotEnoughEvidence(
                "No prices were given. Pass --costs; `rackbench init` writes a file to edit."
            )
        if self.power is None or stage is None or stage.power_w is None:
            raise NotEnoughEvidence("No power was measured under load, so there is no energy bill to add.")
        racks = self.racks
        nodes, gpus = [rack.node_count for rack in racks], [rack.gpu_count for rack in racks]
        if any(more_nodes_than_declared(rack, self.draw) for rack in racks):
            nodes = gpus = [None]  # the site file and the meters disagree
        system = System(
            busy_w=stage.power_w,
            idle_w=self.power.idle_w,
            peak_w=stage.power_w,
            measured_at=self.power.measured_at,
            racks=len(racks),
            nodes=sum(filter(None, nodes)) if all(nodes) else None,
            gpus=sum(filter(None, gpus)) if all(gpus) else None,
            load=stage.load,
            throughput=stage.throughput,
        )
        return find_cost(self.recording.costs, system)
