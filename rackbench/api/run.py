"""The benchmark: check, confirm, ramp and restore."""

import asyncio
import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from rackbench.benchmark.changes import Changes, ShellFor
from rackbench.benchmark.gpus import Gpu, PowerCaps, survey
from rackbench.benchmark.interlocks import Interlocks
from rackbench.benchmark.journal import Journal, holding, open_journals
from rackbench.benchmark.readings import Readings
from rackbench.benchmark.runner import Outcome, Progress, Runner
from rackbench.benchmark.signals import diverting_signals
from rackbench.benchmark.stages import Bench
from rackbench.benchmark.summary import describe
from rackbench.benchmark.waiting import Brake, Stop
from rackbench.benchmark.workloads import LocalCommand, Workload
from rackbench.collectors.poller import Poller
from rackbench.connections import shells
from rackbench.core.clock import Clock
from rackbench.core.errors import InputError, RackbenchError
from rackbench.core.rows import JOB, Fact
from rackbench.core.run.manifest import EVIDENCE
from rackbench.core.run.recorder import Recorder, require_unused
from rackbench.core.settings.base import read_settings_text
from rackbench.core.settings.costs import Costs
from rackbench.core.settings.plan import Plan
from rackbench.core.settings.site import Site
from rackbench.core.settings.sources import Source

__all__ = ["Outcome", "Progress", "RampInputs", "run", "run_ramp"]


@dataclass(frozen=True)
class RampInputs:
    site: Site
    plan: Plan
    texts: dict[str, str]  # the files as the run keeps them

    @classmethod
    def load(cls, site: Path, plan: Path, costs: Path | None = None) -> Self:
        texts = {"site.toml": read_settings_text(site), "plan.toml": read_settings_text(plan)}
        if costs:
            texts["costs.toml"] = read_settings_text(costs)
            Costs.parse(texts["costs.toml"], costs)  # a typo should show now, not hours later
        inputs = cls(Site.parse(texts["site.toml"], site), Plan.parse(texts["plan.toml"], plan), texts)
        inputs._check_site(site)
        return inputs

    @property
    def hosts(self) -> list[str]:
        return [host for rack in self.site.racks for host in rack.hostnames]

    @property
    def secret_variables(self) -> list[str]:
        sources = self.site.sources
        return sorted({name for each in sources for name in each.secret_variables})

    def _check_site(self, path: Path) -> None:
        if not self.site.racks:
            raise InputError(f"{path}: racks: a ramp needs a rack, with its nodes and feeds")
        for number, rack in enumerate(self.site.racks, 1):
            if not rack.hostnames:
                raise InputError(
                    f'{path}: racks #{number}, nodes: a ramp needs hostnames, such as "gpu[01-04]"'
                )
            if not rack.feeds:
                raise InputError(
                    f"{path}: racks #{number}, feeds: a ramp needs them to guard against overcurrent"
                )
        if len(set(self.hosts)) < len(self.hosts):
            raise InputError(f"{path}: racks: a hostname stands in two racks")


def run(
    inputs: RampInputs, out: Path, confirm: Callable[[list[str]], None], progress: Callable[[Progress], None]
) -> Outcome:
    """Ramp real machines. `confirm` is told what will change, and raises to refuse."""
    require_unused(out)
    work, clock, token, brake = inputs.plan.workload, Clock(), uuid.uuid4().hex, Brake()
    if work.command and not shutil.which(work.command[0]):
        raise InputError(f"the plan's workload, command: there is no program {work.command[0]!r} to run")
    if work.follow and not work.follow.is_file():
        raise InputError(f"the plan's workload, follow: there is no file {work.follow}")
    environment = shells.child_environment(inputs.secret_variables)
    shell_for = partial(shells.shell_for, environment=environment)
    workload = LocalCommand(work.command, environment, token, clock) if work.command else None
    with holding(inputs.hosts):
        require_no_leftovers(inputs.hosts)
        gpus = asyncio.run(survey(inputs.site, shell_for, clock, must_be_free=workload is not None))
        _prepare_guards(inputs, gpus, Path(os.devnull), clock)  # a mistake should show before the question
        confirm(describe(inputs.site, inputs.plan, gpus))
        with diverting_signals(lambda name: brake.pull(Stop("failure", f"interrupted by {name}"))):
            ramp = partial(run_ramp, clock=clock, shell_for=shell_for, workload=workload, progress=progress)
            return asyncio.run(ramp(inputs, out, simulated=False, brake=brake, token=token))


async def run_ramp(
    inputs: RampInputs,
    out: Path,
    *,
    clock: Clock,
    shell_for: ShellFor,
    workload: Workload | None,
    simulated: bool,
    progress: Callable[[Progress], None],
    brake: Brake | None = None,
    token: str | None = None,
) -> Outcome:
    """The ramp itself. Only `shell_for` reaches nodes. With no `workload` it follows the plan's log."""
    site, plan = inputs.site, inputs.plan
    job_log = (plan.workload.follow or out / EVIDENCE / "job.log").absolute()
    gpus = await survey(site, shell_for, clock, must_be_free=workload is not None)
    readings, interlocks, poller = _prepare_guards(inputs, gpus, job_log, clock)
    journal = Journal(
        token=token or uuid.uuid4().hex, run=out.absolute(), secret_variables=inputs.secret_variables
    )
    changes = Changes(journal, shell_for, clock, simulated=simulated)
    recorder = Recorder(out, site.name, clock.now_s(), inputs.texts, simulated=simulated)
    caps = PowerCaps(gpus, changes)
    bench = Bench(plan, clock, recorder, readings, interlocks, caps, brake or Brake(), workload, job_log)
    return await _record(bench, poller, Runner(bench, changes, shell_for), progress)


def _prepare_guards(
    inputs: RampInputs, gpus: list[Gpu], job_log: Path, clock: Clock
) -> tuple[Readings, Interlocks, Poller]:
    """Contacts nothing. Fails on a missing secret, an unknown protocol or a guard without a source."""
    site, plan, readings = inputs.site, inputs.plan, Readings()
    interlocks = Interlocks(site, plan.limits, gpus, readings)
    log = Source.check(
        {"entity": JOB, "url": job_log.as_uri(), "interval": f"{interlocks.power_interval_s:f}s"}
    )
    poller = Poller([*(each for each in site.sources if each.entity != JOB), log], clock)
    poller.listeners.append(readings.hear)
    return readings, interlocks, poller


async def _record(
    bench: Bench, poller: Poller, runner: Runner, progress: Callable[[Progress], None]
) -> Outcome:
    out, outcome, created = bench.recorder.folder, None, False
    existed = out.exists()
    try:
        with bench.recorder as recorder:
            created = True
            if bench.workload:
                bench.job_log.touch()
            recorder.add_facts([Fact(JOB, "work_unit", text=bench.plan.workload.work_unit)])
            async with poller.into(recorder):
                await runner.await_guards(poller)
                outcome = await runner.run(progress)
    except (RackbenchError, OSError) as error:
        if outcome is None:
            raise
        # A run that cannot be closed must not hide what is still changed.
        outcome = outcome._replace(stop=outcome.stop or Stop("failure", str(error)))
    finally:
        if created and not runner.left_a_trace:
            shutil.rmtree(out, ignore_errors=True)
            if existed:
                out.mkdir(exist_ok=True)
    return outcome


def require_no_leftovers(hosts: list[str]) -> None:
    """Otherwise an interrupted run's caps would pass for the ones to go back to."""
    for journal in open_journals():
        if changed := [each.host for each in journal.settings if each.host in hosts]:
            raise InputError(
                f"the run {journal.run} left {changed[0]} changed; run `rackbench restore` first"
            )
