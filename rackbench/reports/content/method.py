"""What was tested and how, and what the evidence cannot show."""

from collections.abc import Iterator

from rackbench.core.rows import JOB
from rackbench.core.units import format_duration
from rackbench.models.findings import Findings, StageFindings
from rackbench.models.performance.kinds import is_steady_load, not_by_caps
from rackbench.reports import wording
from rackbench.reports.content.evidence import LEVELS
from rackbench.reports.content.stages import curve_name
from rackbench.reports.sections import LIMITS, SIMULATED_NOTICE, Bullets, Section


def method_section(findings: Findings) -> Section:
    points = [*_load(findings), *_surroundings(findings)]
    if findings.power:
        points.append(f"Power was measured at {LEVELS[findings.power.measured_at]}.")
    if any(stage.settled for stage in findings.stages):
        points.append("The figures of a settled stage come from the time after it settled.")
    return Section("Method and conditions", [Bullets(points)])


def _ramp(findings: Findings) -> list[StageFindings]:
    return [stage for stage in findings.stages if stage.load and is_steady_load(stage.kind)]


def _load(findings: Findings) -> Iterator[str]:
    times = [time for stage in findings.stages for time in (stage.start, stage.end) if time]
    if times:
        length = format_duration((max(times) - min(times)).total_seconds())
        yield f"The test began at {wording.utc(min(times))} and took {length}."
    if loads := sorted({stage.load or 0 for stage in _ramp(findings)}):
        tested = ", ".join(map(wording.whole_percent, loads))
        capped = all(stage.cap_w and not not_by_caps(stage.control) for stage in _ramp(findings))
        yield f"Target loads, as a share of full power: {tested}{', set by GPU power caps' * capped}."
    elif findings.power:
        yield "The load was recorded as it came, with no ramp."
    if any(curve.job != JOB for curve in findings.curves):
        yield f"Workload: {'; '.join(map(curve_name, findings.curves))}."
    if any(stage.throughput for stage in findings.stages):
        yield f"Throughput is counted in {findings.work_unit} per second."


def _surroundings(findings: Findings) -> Iterator[str]:
    stages = [stage for rack in findings.racks if rack.heat for stage in rack.heat.stages]
    for name, levels, unit in (
        ("Inlet air", [stage.inlet_air_c for stage in stages], " °C"),
        ("Coolant supply", [stage.supply_c for stage in stages], " °C"),
        ("Relative humidity", [stage.humidity_pct for stage in stages], "%"),
    ):
        if means := [level.mean for level in levels if level]:
            ends = dict.fromkeys(f"{end:.0f}{unit}" for end in (min(means), max(means)))
            yield f"{name} averaged {' to '.join(ends)}{', depending on the stage' * (len(ends) > 1)}."


def limits_section(findings: Findings) -> Section:
    limits = list(_limits(findings))
    blocks = [
        Bullets(findings.problems, "Problems found"),
        Bullets(limits, "What this test cannot show" if findings.problems else ""),
    ]
    return Section(LIMITS, blocks, "warning" if findings.problems else "plain")


def _limits(findings: Findings) -> Iterator[str]:
    if findings.simulated:
        yield SIMULATED_NOTICE
    ramp = _ramp(findings)
    if unsettled := [wording.stage_name(each.load, each.kind) for each in ramp if each.settled is False]:
        yield f"The rack had not settled at {', '.join(unsettled)} load; hold it longer to be sure."
    yield from filter(None, map(not_by_caps, dict.fromkeys(stage.control for stage in ramp)))
    if findings.headroom and findings.headroom.upper_bound:
        yield "The headroom is an upper bound: the true headroom may be smaller."
    if findings.power:
        yield "A peak shorter than the time between two readings may have been missed."
        yield "Another job or a warmer day may give other figures."
