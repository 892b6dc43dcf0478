"""The stages of a ramp: reach a load, hold it until it settles, and write down what happened."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np

from rackbench.benchmark.climb import Climb
from rackbench.benchmark.gpus import PowerCaps
from rackbench.benchmark.interlocks import Interlocks
from rackbench.benchmark.readings import Readings
from rackbench.benchmark.waiting import Brake
from rackbench.benchmark.workloads import Workload
from rackbench.core.clock import Clock
from rackbench.core.rows import JOB, Fact, Sample, Stage
from rackbench.core.run.recorder import Recorder
from rackbench.core.settings.plan import Plan
from rackbench.models.performance.settling import judge_settling

SOURCE = "ramp"
MISS = 0.03  # of full power; a stage that is further from its target is reported
MAX_STEPS = 25
LAG_POLLS = 2  # meters average, so the first readings after a change still show the old power
MEASURE_POLLS = 3
JUDGMENTS_PER_HOLD = 60


@dataclass(frozen=True)
class Bench:
    """What the stages work with. There is no `workload` when the job is someone else's."""

    plan: Plan
    clock: Clock
    recorder: Recorder
    readings: Readings
    interlocks: Interlocks
    caps: PowerCaps
    brake: Brake
    workload: Workload | None
    job_log: Path


class Stages:
    def __init__(self, bench: Bench) -> None:
        self.activity = "getting ready"
        self.finished: list[Stage] = []
        self.current: Stage | None = None
        self.job_expected = False
        self._bench = bench
        self._climb = Climb(bench.caps.lowest_w, bench.caps.found_w)
        self._marked = False
        self._temperatures: list[tuple[float, float]] = []
        self._held_powers_w: dict[float, float] = {}

    async def run(self) -> None:
        bench = self._bench
        await self._start_job()
        for load in bench.plan.loads:
            await self._ramp_to(load)
        self._compare_with_full_power()
        if bench.plan.sustain_s:
            self._begin(Stage(0, "sustain", self.finished[-1].load, None, None))
            await self._hold(bench.plan.sustain_s, bench.plan.sustain_s)
            self.end()

    def end(self, stopped_because: str | None = None) -> None:
        if self.current:
            self._mark()
            stage = self.current._replace(
                end_s=self._bench.clock.now_s(),
                status="stopped" if stopped_because else "done",
                cap_w=self._bench.caps.mean_w if self.current.load else None,
                note=stopped_because,
            )
            self._bench.recorder.add_stage(stage)
            self.finished.append(stage)
            self.current = None

    def note(self, text: str) -> None:
        now_s = self._bench.clock.now_s()
        self._bench.recorder.add_facts([Fact(JOB, "problem", text=text, time_s=now_s)])

    async def _start_job(self) -> None:
        bench = self._bench
        if bench.workload is None:
            await self._await_progress()
        await bench.caps.set(bench.caps.lowest_w, bench.brake)
        if bench.workload:
            self._begin(Stage(0, "idle", 0.0, None, None))
            await self._hold(bench.plan.hold.min_s, bench.plan.hold.max_s)
            self.end()
            self._begin(Stage(0, "ramp", bench.plan.loads[0], None, None))  # the job's start is no idling
            await bench.workload.start(bench.job_log)
            await self._await_progress()
        await self._measure()

    async def _await_progress(self) -> None:
        self.activity, self.job_expected = "waiting for the job's first progress line", True
        await self._await_next_report()

    async def _await_next_report(self) -> None:
        reports = self._bench.readings.job_reports
        while self._bench.readings.job_reports == reports:
            await self._pause()

    async def _ramp_to(self, load: float) -> None:
        bench, climb = self._bench, self._climb
        if self.finished and load <= (self.finished[-1].load or 0):
            self.note(f"the {load:.0%} stage was left out: the lowest caps already gave more")
            return
        if not self.current:
            self._begin(Stage(0, "ramp", load, None, None))
        for _ in range(MAX_STEPS):
            if (caps_w := climb.next_caps_w(load)) is None:
                break
            await bench.caps.set(caps_w, bench.brake)
            await self._measure()
        if self.current and abs(climb.load - load) > MISS:
            self.note(f"the caps cannot reach {load:.0%} of full power; that stage ran at {climb.load:.0%}")
            load = round(climb.load, 2)
            self.current = self.current._replace(load=load)
        self._held_powers_w[load] = await self._hold(bench.plan.hold.min_s, bench.plan.hold.max_s)
        self.end()

    async def _measure(self) -> None:
        """The highest power over a few polls in which the job worked, so that no dip raises the caps."""
        bench, interval_s = self._bench, self._bench.interlocks.power_interval_s
        await self._pause_until(bench.clock.now_s() + LAG_POLLS * interval_s)
        end_s, reports = bench.clock.now_s() + MEASURE_POLLS * interval_s, bench.readings.job_reports
        power_w = bench.interlocks.rack_power_w()
        while bench.clock.now_s() < end_s or bench.readings.job_reports == reports:
            await self._pause()
            power_w = max(power_w, bench.interlocks.rack_power_w())
        self._climb.observe(bench.caps.total_w, power_w)

    async def _hold(self, min_s: float, max_s: float) -> float:
        """Leaves the caps alone, and gives the typical rack power."""
        bench, start_s = self._bench, self._bench.clock.now_s()
        self._mark()
        self.activity = f"{self._name()}: holding"
        powers_w, judge_at_s = [], start_s + min_s
        while True:
            await self._pause()
            powers_w.append(bench.interlocks.rack_power_w())
            if (now_s := bench.clock.now_s()) >= start_s + max_s:
                break
            if now_s >= judge_at_s:
                if judge_settling(*np.array(self._temperatures).T).settled:
                    break
                judge_at_s = now_s + max_s / JUDGMENTS_PER_HOLD
                self.activity = f"{self._name()}: waiting for the temperature to settle"
        if self.job_expected:  # a stage in which the job hung or ended must not count as done
            await self._await_next_report()
        return median(powers_w)

    def _compare_with_full_power(self) -> None:
        if full_w := self._held_powers_w.get(1.0):
            for load, power_w in self._held_powers_w.items():
                if abs(power_w / full_w - load) > MISS:
                    self.note(
                        f"the {load:.0%} stage drew {power_w / full_w:.0%} of the full power that was "
                        "measured later: rack power did not follow the caps all the way up"
                    )

    def _begin(self, stage: Stage) -> None:
        """A stage includes the climb to its load, so that the end of the one before stays steady."""
        bench = self._bench
        bench.brake.raise_if_pulled()
        nodes = len({gpu.setting.host for gpu in bench.caps.gpus})
        self.current = stage._replace(
            number=len(self.finished), start_s=bench.clock.now_s(), status="running", nodes=nodes
        )
        bench.recorder.add_stage(self.current)
        self._marked, self._temperatures = False, []
        self.activity = f"{self._name()}: setting the caps"

    def _mark(self) -> None:
        """Written once the stage's load is known, with the time of its start."""
        if self.current and self.current.load is not None and not self._marked:
            sample = Sample(JOB, "load", self.current.load, self.current.start_s)
            self._bench.recorder.add_sample(SOURCE, sample, self._bench.clock.now_s())
            self._marked = True

    def _name(self) -> str:
        if not (self.current and self.current.load):
            return "idle"
        return f"{'sustained ' if self.current.kind == 'sustain' else ''}{self.current.load:.0%} load"

    async def _pause_until(self, time_s: float) -> None:
        while self._bench.clock.now_s() < time_s:
            await self._pause()

    async def _pause(self) -> None:
        bench = self._bench
        await bench.clock.sleep(bench.interlocks.shortest_interval_s)
        bench.brake.raise_if_pulled()
        self._temperatures.append((bench.clock.now_s(), fmean(bench.interlocks.gpu_temperatures_c())))
