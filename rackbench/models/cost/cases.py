"""The model's cases: the base, each input alone at its two ends, then all drawn at random."""

import numpy as np

from rackbench.models.cost.inputs import Input
from rackbench.models.cost.results import Percentiles, Sensitivity
from rackbench.models.cost.terms import Cases, Term
from rackbench.models.result import Interval

_RANDOM_CASES = 4000


def cases_of(inputs: dict[str, Input]) -> Cases:
    random = np.random.default_rng(0)
    cases = {}
    for number, (name, each) in enumerate(inputs.items()):
        one_at_a_time = np.full(1 + 2 * len(inputs), each.value, dtype=float)
        one_at_a_time[1 + 2 * number : 3 + 2 * number] = each.low, each.high
        cases[name] = np.concatenate([one_at_a_time, random.uniform(each.low, each.high, _RANDOM_CASES)])
    return cases


def sensitivity(inputs: dict[str, Input], cost: Term) -> list[Sensitivity]:
    """The inputs that move the cost, widest first."""
    entries = [
        Sensitivity(
            input=name,
            unit=each.unit,
            low=each.low,
            high=each.high,
            cost_at_low=cost.values[1 + 2 * number],
            cost_at_high=cost.values[2 + 2 * number],
            range_declared=each.range_declared,
        )
        for number, (name, each) in enumerate(inputs.items())
    ]
    moving = [entry for entry in entries if entry.cost_at_low != entry.cost_at_high]
    return sorted(moving, key=lambda entry: -abs(entry.cost_at_high - entry.cost_at_low))


def percentiles(cost: Term) -> Percentiles:
    p5, p50, p95 = np.quantile(cost.values[-_RANDOM_CASES:], [0.05, 0.5, 0.95])
    return Percentiles(p5=p5, p50=p50, p95=p95)


def interval(cost: Term) -> Interval:
    low, high = np.quantile(cost.values[-_RANDOM_CASES:], [0.025, 0.975])
    return min(low, cost.base), max(high, cost.base)
