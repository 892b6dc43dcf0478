"""The curves that a plan asks for, and the loads along one."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from rackbench.core.errors import InputError
from rackbench.core.hostlist import expand_list
from rackbench.core.rows import JOB
from rackbench.core.settings.plan import Plan
from rackbench.core.settings.work import Work

SAME_LOAD = 0.02


class Curve(NamedTuple):
    """One workload on one set of nodes."""

    job: str
    work: Work
    hosts: list[str]
    placement: str | None

    @property
    def log_name(self) -> str:
        return f"{self.job.replace('/', '-')}.log"


def curves_of(plan: Plan, hosts: list[str]) -> list[Curve]:
    """Each pair of workload and placement is a job of its own, so that no two share a throughput."""
    works = {"": plan.workload, **plan.other_workloads}
    places = {name: list(dict.fromkeys(expand_list(each))) for name, each in plan.placements.items()}
    for name, placed in places.items():
        if unknown := [host for host in placed if host not in hosts]:
            raise InputError(f"the plan's placements, {name}: the site has no node {unknown[0]}")
    curves: list[Curve] = []
    for (label, work), (place, placed) in product(works.items(), (places or {"": hosts}).items()):
        if max(plan.nodes, default=0) > len(placed):
            raise InputError(
                f"the plan's nodes: {place or 'the site'} has {len(placed)} nodes, not {max(plan.nodes)}"
            )
        job = f"{JOB}/{'.'.join(filter(None, [label, place]))}" if curves else JOB
        curves += [Curve(job, work, placed[:count], place or None) for count in plan.nodes or [len(placed)]]
    return curves


def respace(loads: list[float], least: float, *, low_load: bool) -> list[float]:
    """Loads below the `least` that can be set are spread from there up to the first that can."""
    lowest = min(math.ceil(round(100 * least, 6)) / 100, 1.0)
    kept = [load for load in loads if load >= least - SAME_LOAD / 2]
    if not kept:
        return [lowest]
    room = int((kept[0] - lowest) / (2 * SAME_LOAD))
    count = max(min(len(loads) - len(kept) + low_load, room), 0)
    return [*np.linspace(lowest, kept[0], count, endpoint=False).round(2).tolist(), *kept]
