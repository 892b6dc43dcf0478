"""The job over time: sustained behavior and slowdowns."""

from rackbench.core.units import format_duration
from rackbench.models.behavior.results import MOST_SLOWDOWNS, Checkpoints, Pauses, Slowdown, Sustained
from rackbench.models.findings import Findings
from rackbench.reports import wording
from rackbench.reports.sections import Block, Bullets, Paragraph, Section, TimelineLinks, Tone


def sustained_section(findings: Findings) -> Section:
    found = findings.sustained
    if found is None:
        return Section("Sustained behavior", [])
    load = "" if found.load is None else f" at {wording.whole_percent(found.load)} load"
    stretch = f"The longest stretch at one setting began at {wording.utc(found.start)}{load}."
    details = [_variance(found), _checkpoints(found.checkpoints), _stalls(found.stalls)]
    tone: Tone = "warning" if found.drift.verdict == "slower" else "plain"
    return Section("Sustained behavior", [Paragraph(f"{found.summary} {stretch}"), Bullets(details)], tone)


def _variance(found: Sustained) -> str:
    text = f"Between pauses, the standard deviation of throughput was {found.throughput_cv:.2%} of its mean."
    if steps := found.step_times:
        text += (
            f" Steps took {wording.number(steps.median_s)} s at the median and "
            f"{wording.number(steps.p99_s)} s at the 99th percentile, "
            f"with a standard deviation of {steps.cv:.2%}, pauses inside them included."
        )
    return text


def _cost(pauses: Pauses, noun: str) -> str:
    return (
        f"{wording.counted(pauses.count, noun)} cost {format_duration(pauses.lost_s)}, "
        f"{wording.percent(pauses.share)} of the time"
    )


def _checkpoints(found: Checkpoints | None) -> str:
    if found is None:
        return "No checkpoint was seen."
    every = f", one every {format_duration(found.every_s)}" if found.every_s else ""
    if found.reported:
        return f"{_cost(found, 'checkpoint')}{every}."
    return f"{_cost(found, 'regular pause')}{every}. They are taken to be checkpoints or evaluations."


def _stalls(stalls: Pauses) -> str:
    if not stalls.count:
        return "The job never stalled."
    return f"{_cost(stalls, 'stall')}; the longest cost {format_duration(stalls.longest_s)}."


def slowdowns_section(findings: Findings) -> Section:
    found = findings.slowdowns
    if found is None:
        return Section("Slowdowns", [])
    if not found:
        none = "Throughput never fell clearly below its stage's level, routine checkpoints aside."
        return Section("Slowdowns", [Paragraph(none)])
    items = [_slowdown(number, each, findings.work_unit) for number, each in enumerate(found, 1)]
    blocks: list[Block] = [TimelineLinks(items, spans=[(each.start, each.end) for each in found])]
    if len(found) == MOST_SLOWDOWNS:
        blocks.append(
            Paragraph(f"These are the {MOST_SLOWDOWNS} that lost the most time. There may be more.")
        )
    return Section("Slowdowns", blocks)


def _slowdown(number: int, found: Slowdown, work_unit: str) -> str:
    cause = "cause unknown" if found.cause == "unknown" else found.cause
    work = f" ({wording.number(found.work_lost)} {work_unit})" if found.work_lost else ""
    ending = "" if found.recovered else " and lasted to the end of the stage"
    return (
        f"S{number}, {wording.utc(found.start, '%b %d %H:%M:%S')}, {cause}. {found.summary} "
        f"It cost {format_duration(found.lost_s)} of work{work}{ending}."
    )
