"""Puts a comparison together."""

from rackbench.core.units import format_duration
from rackbench.models.comparison.flips import by_cost, find_flips
from rackbench.models.comparison.likeness import JOB_CONDITIONS, check_conditions, like_stages
from rackbench.models.comparison.noise import differences
from rackbench.models.comparison.results import Comparison, Flip, Side
from rackbench.models.comparison.runs import Run
from rackbench.models.comparison.verdict import judge, why_costs_cannot_decide

_OF_WORK = ("throughput", "window_work", "cost")


def compare_runs(runs: list[Run], window_s: float) -> Comparison:
    """Each run needs a stage under load."""
    sides = like_stages(runs)
    equipment = {run.equipment for run in runs}
    one_at_a_time = len({side.start for side in sides}) == len(sides)
    if same_rack := len(equipment) == 1 and None not in equipment and one_at_a_time:
        sides.sort(key=lambda side: side.start.timestamp() if side.start else 0)
    mismatches, unchecked = check_conditions(sides)
    same_work = not any(each.what in JOB_CONDITIONS for each in mismatches)
    keys = [key for key in sides[0].figures if same_work or not key.startswith(_OF_WORK)]
    if why_costs_cannot_decide(sides):
        keys = [key for key in keys if key != "cost_per_unit_of_work"]
    verdict = judge(sides, mismatches, same_rack)
    priced = verdict.basis == "cost_per_unit_of_work"
    if priced and (provisos := _cost_provisos(sides)):
        verdict = verdict.model_copy(update={"summary": " ".join([verdict.summary, *provisos])})
    return Comparison(
        simulated=any(side.simulated for side in sides),
        same_rack=same_rack,
        window_s=window_s,
        verdict=verdict,
        mismatches=mismatches,
        unchecked=unchecked,
        sides=sides,
        differences=[each for key in keys for each in differences(sides[0], sides[1:], key)],
        flips=_flips(runs, sides) if priced and verdict.outcome == "choose" and not mismatches else [],
        caveats=_caveats(sides, same_rack, window_s),
    )


def _flips(runs: list[Run], sides: list[Side]) -> list[Flip]:
    cheaper, dearer, *_ = by_cost(sides)
    flips = find_flips(cheaper, dearer)
    best = by_cost([side for run in runs for side in run.stages if not side.stopped])
    if best and best[0].side.name != cheaper.side.name and (load := best[0].side.conditions.load):
        summary = f"With each at its cheapest tested load, {best[0].side.name} at {load:.0%} is cheapest."
        flips.append(Flip(input="load", value=load, unit="share", summary=summary))
    return flips


def _caveats(sides: list[Side], same_rack: bool, window_s: float) -> list[str]:
    caveats = []
    if not same_rack and (reason := why_costs_cannot_decide(sides)):
        caveats.append(f"Cost does not decide here: {reason}.")
    if len({side.gpus for side in sides if side.gpus}) > 1:
        caveats.append("The GPU counts differ. A larger job loses more to communication, whatever cools it.")
    for side in sides:
        if "window_work_per_gpu" in side.figures and not side.window_measured:
            caveats.append(
                f"{side.name} held this load for {format_duration(side.recorded_s)}, so its work in "
                f"{format_duration(window_s)} is projected. Later heating or throttling would lower it."
            )
        if side.throttled:
            caveats.append(f"{side.name} throttled at this setting. `rackbench analyze` gives its safe load.")
        caveats += [f"{side.name}: {problem}" for problem in side.problems]
    return caveats


def _cost_provisos(sides: list[Side]) -> list[str]:
    """What would change a choice by cost stands in the verdict itself."""
    if any(side.cost and "capital" in side.cost.leaves_out for side in sides):
        return ["These costs leave out capital."]
    if len({side.cooling for side in sides}) > 1 and len({_assumptions(side) for side in sides}) == 1:
        return ["The cooling differs but the capital and PUE do not: pass --costs once for each input."]
    return []


def _assumptions(side: Side) -> tuple[tuple[str, float], ...]:
    return (
        tuple((each.name, each.value) for each in side.cost.inputs if not each.measured) if side.cost else ()
    )
