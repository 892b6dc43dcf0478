"""From the plan's `control` to the knob that the closed loop turns."""

from collections.abc import Sequence

from rackbench.benchmark.changes import Changes
from rackbench.benchmark.knobs.caps import CapKnob
from rackbench.benchmark.knobs.fleet import Fleet, survey
from rackbench.benchmark.knobs.job import DutyKnob, NodeKnob
from rackbench.benchmark.knobs.knob import Knob
from rackbench.benchmark.workloads import Workload
from rackbench.core.errors import InputError
from rackbench.core.settings.control import ControlChoice, control_of

__all__ = ["Fleet", "knob_for", "survey"]


def knob_for(
    control: ControlChoice, fleet: Fleet, hosts: Sequence[str], changes: Changes, workload: Workload | None
) -> Knob:
    method = control_of(control).method
    if method not in ("duty-cycle", "node-count"):
        return CapKnob([cap for host in hosts for cap in fleet.caps[host]], changes)
    if workload is None:
        raise InputError(f"the plan's control: {method} needs a job of our own, not one that is followed")
    if method == "duty-cycle":
        return DutyKnob(workload)
    if len(hosts) < 2:
        raise InputError("the plan's control: node-count needs two nodes or more")
    return NodeKnob(workload, len(hosts))
