"""What a run will change, in the words that the operator agrees to."""

import shlex
from collections import defaultdict

from rackbench.benchmark.gpus import Gpu
from rackbench.core.settings.plan import Plan
from rackbench.core.settings.site import Site
from rackbench.core.units import format_duration
from rackbench.models.facility.derating import continuous_limit_a


def describe(site: Site, plan: Plan, gpus: list[Gpu]) -> list[str]:
    work = plan.workload
    stages = ["idle"] * bool(work.command) + [f"{load:.0%}" for load in plan.loads]
    shortest, longest = format_duration(plan.hold.min_s), format_duration(plan.hold.max_s)
    sustain = f", then stay {format_duration(plan.sustain_s)} at the last" if plan.sustain_s else ""
    limits = [f"a GPU passes {plan.limits.gpu_temp_c:g} °C"] + [
        f"{rack.feed_entity(feed)} passes {continuous_limit_a(feed):.4g} A"
        for rack in site.racks
        for feed in rack.feeds
    ]
    return [
        *_cap_changes(gpus),
        f"start this job on this machine, and later end it: {shlex.join(work.command)}"
        if work.command
        else f"slow down the running job that writes {work.follow}, and leave it running",
        f"hold {', '.join(stages)} of full rack power for {shortest} to {longest} each{sustain}",
        f"stop if {', '.join(limits)}, or one of these readings goes silent",
        "put every cap back as it was found",
    ]


def _cap_changes(gpus: list[Gpu]) -> list[str]:
    hosts: dict[tuple[float, float], list[str]] = defaultdict(list)
    for gpu in gpus:
        hosts[gpu.min_cap_w, gpu.setting.found].append(gpu.setting.host)
    return [
        f"move the power caps of {len(names)} GPUs on {', '.join(dict.fromkeys(names))} "
        f"between {lowest_w:g} W and the {found_w:g} W that they have now"
        for (lowest_w, found_w), names in hosts.items()
    ]
