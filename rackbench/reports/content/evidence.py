"""The sections that show how each answer came about."""

from rackbench.core.units import format_duration, format_power
from rackbench.models.cost.results import Cost
from rackbench.models.facility.results import Level, OtherDraw, Power
from rackbench.models.findings import Findings
from rackbench.models.performance.results import Knee
from rackbench.reports import wording
from rackbench.reports.content.stages import curve_name
from rackbench.reports.sections import (
    Block,
    Bullets,
    Chart,
    Column,
    CurvePlot,
    Paragraph,
    Section,
    Table,
    TimelinePlot,
    TornadoPlot,
)

LEVELS: dict[Level, str] = {"feeds": "the feeds", "nodes": "the nodes", "gpus": "the GPUs only"}


def timeline_section(findings: Findings) -> Section:
    blocks: list[Block] = []
    if findings.timeline and findings.timeline.traces:
        onset = findings.throttling.time if findings.throttling else None
        caption = "Lines are means, bands reach from the lowest to the highest reading, and a break is a gap."
        plot = TimelinePlot(
            findings.timeline, findings.stages, onset, findings.work_unit, findings.slowdowns or ()
        )
        blocks.append(Chart(plot, caption))
    return Section("Timeline", blocks)


def curves_section(findings: Findings) -> Section:
    throttled = [stage.number for stage in findings.stages if stage.throttled]
    blocks: list[Block] = []
    for curve in findings.curves:
        stages = [
            stage
            for stage in findings.stages
            if stage.number in curve.stages and stage.load and stage.throughput is not None
        ]
        if len(stages) < 2:
            continue
        which = f"{curve_name(curve)}: " if len(findings.curves) > 1 else ""
        caption = (
            "Points are stages and the line is the best fit. "
            "Bars and bands are 95% intervals; a short bar hides behind its point."
        )
        blocks += [
            Paragraph(which + curve.knee.summary + _best_per_kw(curve.knee, findings.work_unit)),
            Chart(CurvePlot(stages, curve.knee, throttled, findings.work_unit), caption),
        ]
    return Section("Throughput against load", blocks)


def _best_per_kw(knee: Knee, work_unit: str) -> str:
    if knee.most_efficient_load is None or knee.best_throughput_per_kw is None:
        return ""
    rate = f"{wording.number(knee.best_throughput_per_kw)} {work_unit} per s"
    return (
        f" A kilowatt does the most work at {wording.whole_percent(knee.most_efficient_load)} load: {rate}."
    )


def power_section(findings: Findings) -> Section:
    power = findings.power
    if power is None:
        return Section("Power", [Bullets([findings.missing["power"]] if "power" in findings.missing else [])])
    apart = [_other_draw(draw) for draw in power.apart]
    return Section("Power", [Paragraph(_power_in_words(power)), Bullets(apart, "Not counted in this total")])


def _other_draw(draw: OtherDraw) -> str:
    when = "" if draw.same_time else ", but not during the loaded time"
    return (
        f"{draw.entity}: {format_power(draw.mean_w)}, {'measured' if draw.measured else 'estimated'}{when}."
    )


def _power_in_words(power: Power) -> str:
    interval = wording.blank_or(
        power.mean_interval_w, lambda ends: f" (95% interval: {wording.power_span(ends)})"
    )
    idle = wording.blank_or(power.idle_w, lambda idle_w: f" Idle draw was {format_power(idle_w)}.")
    return (
        f"Over {format_duration(power.duration_s)} under load, the mean draw was "
        f"{format_power(power.mean_w)}{interval}, the peak {format_power(power.peak_w)} and the energy "
        f"{wording.number(power.energy_j / 3.6e6)} kWh.{idle} Measured at {LEVELS[power.measured_at]}, "
        f"with complete readings for {wording.percent(power.coverage)} of that time."
    )


def cost_section(findings: Findings) -> Section:
    cost = findings.cost
    if cost is None:
        return Section("Cost", [])
    total = (
        f"{wording.money(cost.per_year)} {cost.currency} a year ÷ "
        f"{wording.number(cost.useful_hours_per_year)} useful hours a year = "
        f"{wording.money(cost.per_training_hour)} {cost.currency} per training hour. "
        "A useful hour is one in which the system is busy and its work is kept."
    )
    caption = "Each bar moves one input across its range and holds the others still."
    if not all(entry.range_declared for entry in cost.sensitivity):
        caption += " A star marks an input with no declared range, which is moved by a default spread."
    tornado = [Chart(TornadoPlot(cost), caption)] if cost.sensitivity else []
    tables = [_lines_table(cost), _inputs_table(cost)]
    return Section("Cost", [Paragraph(total), Bullets(cost.notes), *tornado, *tables])


def _lines_table(cost: Cost) -> Table:
    names = [wording.capitalized(line.name) for line in cost.lines]
    amounts = [*(line.per_year for line in cost.lines), cost.per_year]
    return Table(
        [
            Column("Item", [*names, "Total"], numeric=False),
            Column("Arithmetic", [*(line.arithmetic for line in cost.lines), ""], numeric=False),
            Column(f"{cost.currency} a year", [f"{amount:,.0f}" for amount in amounts]),
        ],
        title="Where the money goes",
        marked_row=len(names),
    )


def _inputs_table(cost: Cost) -> Table:
    return Table(
        [
            Column("Input", [wording.capitalized(entry.name) for entry in cost.inputs], numeric=False),
            Column("Value", [wording.quantity(e.value, e.unit) for e in cost.inputs], numeric=False),
            Column("Basis", ["measured" if e.measured else "assumed" for e in cost.inputs], numeric=False),
        ],
        title="What went in",
    )
