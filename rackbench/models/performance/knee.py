"""The shape of throughput against load, and its knee if it has one."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rackbench.core.rows import Stage
from rackbench.models.performance.causes import Limit, find_limits, load_took_no_effect
from rackbench.models.performance.kinds import NODE_COUNT, is_steady_load, not_by_caps
from rackbench.models.performance.results import Curve, Knee, StageFigures, Throttling
from rackbench.models.performance.shapes import (
    Fit,
    Hinge,
    Line,
    Sweep,
    draw_hinge,
    fit_hinge,
    fit_line,
    fit_smooth,
)
from rackbench.models.performance.stage_readings import StageReadings
from rackbench.models.performance.sweep import NEAR_PEAK_SHARE, lowest_load_near_peak, sweep_of, usable
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.topology import RackParts

FEWEST_LOADS = 4
_CLEAR_GAIN = 4.0  # in chi-squared: two standard errors
_CORROBORATED_GAIN = 1.0  # enough where power stops following the load there
_NAMED_LIMIT_GAIN = -2.0  # where a limit is seen to begin, the curve need only agree
_HINGE_PARAMETERS = 3
_LEAST_CHANGE = 0.02
_PROPORTIONAL_ELASTICITY = 0.85
_LINEAR_SHARE = 0.9


def find_curves(
    stages: Sequence[Stage],
    figures: list[StageFigures],
    telemetry: Telemetry,
    racks: list[RackParts],
    throttling: Throttling | None,
) -> list[Curve]:
    """One curve for each job, node count and variant, in the order that they ran."""
    by_number = {stage.number: stage for stage in figures}
    groups: dict[tuple[str, int | None, str | None], list[StageFigures]] = defaultdict(list)
    for stage in stages:
        if is_steady_load(stage.kind):
            nodes = None if stage.control == NODE_COUNT else stage.nodes  # there they are the load
            groups[stage.job, nodes, stage.variant].append(by_number[stage.number])
    if sum(map(len, groups.values())) > 1 and all(stage.throughput is None for stage in figures):
        raise NotEnoughEvidence(
            "No throughput was recorded in any stage. Have the job print its progress, "
            "or add `job` `throughput` samples to the table."
        )
    gpus = [gpu for rack in racks for gpu in rack.gpus]
    curves = []
    for (job, nodes, variant), group in groups.items():
        kept = usable(group)
        knee = _judge(kept, StageReadings(kept, job, telemetry, gpus), throttling)
        if caveat := not_by_caps(group[0].control):
            knee = knee.model_copy(update={"summary": f"{knee.summary} {caveat}"})
        numbers = [stage.number for stage in group]
        curves.append(Curve(job=job, nodes=nodes, variant=variant, stages=numbers, knee=knee))
    return curves


def _judge(stages: list[StageFigures], readings: StageReadings, throttling: Throttling | None) -> Knee:
    sweep = sweep_of(stages)
    if len(sweep.loads) < FEWEST_LOADS:
        knee = _too_few(sweep)
    elif load_took_no_effect(readings, sweep):
        knee = _unmoved(sweep)
    else:
        knee = _shape(sweep, stages, find_limits(readings, sweep, throttling))
    if len(sweep.loads) < 2:
        return knee
    near_peak = lowest_load_near_peak(stages)
    summary = f"{knee.summary} {near_peak:.0%} is the lowest tested load within 5% of peak throughput."
    if unsettled := sum(stage.settled is False for stage in stages):
        summary += f" {unsettled} of {len(stages)} stages had not settled; hold them longer to confirm."
    elasticities = np.diff(np.log(sweep.throughputs)) / np.diff(np.log(sweep.loads))
    figures = {"summary": summary, "load_at_95pct": near_peak, "elasticities": elasticities.tolist()}
    if all(stage.throughput_per_kw for stage in stages):
        best = max(stages, key=lambda stage: stage.throughput_per_kw or 0)
        figures |= {"most_efficient_load": best.load, "best_throughput_per_kw": best.throughput_per_kw}
    return knee.model_copy(update=figures)


def _too_few(sweep: Sweep) -> Knee:
    return Knee(
        shape="too_few_stages",
        summary=f"Too few stages to look for a knee: it takes throughput at {FEWEST_LOADS} set loads, "
        f"and this recording has {len(sweep.loads) or 'none'}. Ramp through more loads with `rackbench run`.",
    )


def _unmoved(sweep: Sweep) -> Knee:
    level = float(sweep.throughputs.mean())
    return Knee(
        shape="flat",
        summary="No knee: power did not follow the load at any stage, so the load did not cause the "
        "differences in throughput. Test lower loads, or a job that draws more.",
        fitted=[(float(sweep.loads[end]), level) for end in (0, -1)],
    )


def _shape(sweep: Sweep, stages: list[StageFigures], limits: list[Limit]) -> Knee:
    line, smooth, hinge = fit_line(sweep), fit_smooth(sweep), fit_hinge(sweep)
    count = len(sweep.loads)
    # Scatter that no shape explains is noise too.
    best_misfit = min(line.fit.misfit, smooth.misfit, hinge.misfit)
    inflation = max(1.0, best_misfit / (count - _HINGE_PARAMETERS))
    change = line.elasticity * np.log(sweep.loads[-1] / sweep.loads[0])
    clear = abs(line.elasticity) > 2.5 * line.elasticity_error * np.sqrt(inflation)
    trend = np.sign(change) if clear and abs(change) > _LEAST_CHANGE else 0
    tested = f"from {sweep.loads[0]:.0%} to {sweep.loads[-1]:.0%} load"
    if trend < 0:
        loss = 1 - sweep.throughputs[-1] / sweep.throughputs.max()
        summary = f"Throughput falls as load rises {tested}, and ends {loss:.0%} below its peak."
        return Knee(shape="falling", summary=f"{summary} Look for throttling, and test lower loads.")
    weights, limit = _with_telemetry(hinge, hinge.weights(sweep), limits)
    if _bends(sweep, hinge, weights, limit, min(smooth.misfit, line.fit.misfit), inflation):
        return _knee(sweep, stages, hinge, weights, limit)
    if trend == 0:
        summary = f"No knee: {tested}, throughput does not change by more than its noise."
        return Knee(shape="flat", summary=f"{summary} Test lower loads.", fitted=line.fit.drawn)
    return _rising(sweep, line, smooth, inflation, tested)


def _with_telemetry(hinge: Hinge, weights: Floats, limits: list[Limit]) -> tuple[Floats, Limit | None]:
    """The limit that begins where the curve bends, and the weights of the places once it is heard."""
    if not limits:
        return weights, None
    heard = [weights * limit.clue.likelihood(hinge.places) if limit.clue else weights for limit in limits]
    best = int(np.argmax(np.sum(heard, axis=1)))
    return heard[best] / heard[best].sum(), limits[best]


def _bends(
    sweep: Sweep, hinge: Hinge, weights: Floats, limit: Limit | None, smooth_misfit: float, inflation: float
) -> bool:
    if sweep.throughputs.max() <= (1 + _LEAST_CHANGE) * sweep.throughputs[0]:
        return False
    gain_at_clue = -np.inf
    if limit and limit.clue:
        gain_at_clue = (smooth_misfit - hinge.misfit_near(limit.clue.likelihood(hinge.places))) / inflation
        if limit.cause != "unknown" and gain_at_clue > _NAMED_LIMIT_GAIN:
            return True
    place = _quantile(hinge, weights, 0.5)
    loads, fitted = np.array(draw_hinge(sweep, hinge, place)).T
    if np.interp(place, loads, fitted) < NEAR_PEAK_SHARE * fitted[-1]:
        return False  # more power still buys work
    gain = (smooth_misfit - hinge.misfit) / inflation
    return bool(gain > 3 * np.log(len(sweep.loads)) or gain_at_clue > _CORROBORATED_GAIN)


def _rising(sweep: Sweep, line: Line, smooth: Fit, inflation: float, tested: str) -> Knee:
    allowance = _CLEAR_GAIN * inflation if line.elasticity >= _PROPORTIONAL_ELASTICITY else 0.0
    returns = f"10% more load buys {1.1**line.elasticity - 1:.1%} more work on average"
    if line.fit.misfit <= smooth.misfit + allowance:
        return Knee(
            shape="linear",
            summary=f"No knee: throughput rises in a straight line {tested}; {returns}.",
            linear_until_load=float(sweep.loads[-1]),
            fitted=line.fit.drawn,
        )
    return Knee(
        shape="diminishing",
        summary=f"No knee: throughput rises smoothly {tested}, with diminishing returns; {returns}.",
        linear_until_load=_linear_until(sweep),
        fitted=smooth.drawn,
    )


def _knee(
    sweep: Sweep, stages: list[StageFigures], hinge: Hinge, weights: Floats, limit: Limit | None
) -> Knee:
    low, load, high = (_quantile(hinge, weights, share) for share in (0.025, 0.5, 0.975))
    powered = [(stage.load, stage.power_w) for stage in stages if stage.power_w is not None]
    loads, powers_w = np.array(powered, dtype=float).reshape(-1, 2).T
    bracketed = len(loads) > 0 and loads[0] <= load <= loads[-1]
    because = limit.evidence if limit else "nothing recorded shows which limit binds"
    cause = limit.cause if limit else "unknown"
    return Knee(
        shape="knee",
        summary=f"More power stops buying work at {load:.0%} load (95% interval {low:.0%} to {high:.0%}). "
        f"The cause is {'the workload' if cause == 'workload' else cause}: {because}.",
        linear_until_load=min(_linear_until(sweep), load),
        load=load,
        load_interval=(low, high),
        power_w=_power_at(load, loads, powers_w) if bracketed else None,
        cause=cause,
        fitted=draw_hinge(sweep, hinge, load),
    )


def _power_at(load: float, loads: Floats, powers_w: Floats) -> float:
    """Power follows the load up to the knee, and may stop there; so it is carried on from the stage below."""
    below = int(np.searchsorted(loads, load, "right")) - 1
    following_w = min(powers_w[below] * load / loads[below], powers_w[min(below + 1, len(loads) - 1)])
    return float(max(following_w, np.interp(load, loads, powers_w)))


def _quantile(hinge: Hinge, weights: Floats, share: float) -> float:
    return float(np.interp(share, np.cumsum(weights) - weights / 2, hinge.places))


def _linear_until(sweep: Sweep) -> float:
    """The last load before throughput per unit of load drops a tenth below its best so far."""
    yields = sweep.throughputs / sweep.loads
    dropped = np.flatnonzero(yields < _LINEAR_SHARE * np.maximum.accumulate(yields))
    return float(sweep.loads[dropped[0] - 1 if len(dropped) else -1])
