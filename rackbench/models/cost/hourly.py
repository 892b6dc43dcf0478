"""What a useful hour costs, and which inputs move that most."""

import numpy as np

from rackbench.core.settings.costs import Costs
from rackbench.models.cost.annual import (
    HOURS_PER_YEAR,
    LEAST_DERIVED_GOODPUT,
    Cases,
    annual_lines,
    goodput,
)
from rackbench.models.cost.inputs import ASSUMED_SPREAD, MEASURED_SPREAD, Input, System, gather_inputs
from rackbench.models.cost.results import Cost, CostInput, CostLine, Sensitivity
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats

__all__ = ["System", "find_cost"]

_RANDOM_CASES = 4000


def find_cost(costs: Costs, system: System) -> Cost:
    inputs = gather_inputs(costs, system)
    cases = _cases(inputs)
    lines = annual_lines(costs, system, cases)
    if not lines:
        raise NotEnoughEvidence(
            "The costs file gives no price. Fill in [[capital]], [[recurring]] or [tariff]."
        )
    useful_share = goodput(cases)
    if costs.failures and useful_share[0] <= LEAST_DERIVED_GOODPUT:
        raise NotEnoughEvidence(
            "Failures are too frequent beside the checkpoint and restart times to derive goodput. "
            "Check [failures] in the costs file, or give goodput in its place."
        )
    per_year = np.sum([line.per_year for line in lines], axis=0)
    useful_hours = HOURS_PER_YEAR * cases["utilization"] * useful_share
    per_hour = per_year / useful_hours
    low, high = np.quantile(per_hour[-_RANDOM_CASES:], [0.025, 0.975])
    return Cost(
        currency=costs.currency,
        load=system.load,
        per_training_hour=per_hour[0],
        per_training_hour_interval=(min(low, per_hour[0]), max(high, per_hour[0])),
        per_gpu_hour=per_hour[0] / system.gpus if system.gpus else None,
        per_unit_of_work=per_hour[0] / (system.throughput * 3600) if system.throughput else None,
        per_year=per_year[0],
        useful_hours_per_year=useful_hours[0],
        goodput=useful_share[0],
        lines=[
            CostLine(name=line.name, kind=line.kind, per_year=line.per_year[0], arithmetic=line.arithmetic)
            for line in lines
        ],
        inputs=[
            CostInput(name=name, value=each.value, unit=each.unit, measured=each.measured)
            for name, each in inputs.items()
        ],
        sensitivity=_sensitivity(inputs, per_hour),
        leaves_out=(left_out := _left_out(costs, system, inputs)),
        notes=_notes(costs, inputs, left_out),
    )


def _cases(inputs: dict[str, Input]) -> Cases:
    """The base case, then each input alone at its low and its high end, then all of them drawn at random."""
    random = np.random.default_rng(0)
    cases = {}
    for number, (name, each) in enumerate(inputs.items()):
        one_at_a_time = np.full(1 + 2 * len(inputs), each.value, dtype=float)
        one_at_a_time[1 + 2 * number : 3 + 2 * number] = each.low, each.high
        cases[name] = np.concatenate([one_at_a_time, random.uniform(each.low, each.high, _RANDOM_CASES)])
    return cases


def _sensitivity(inputs: dict[str, Input], per_hour: Floats) -> list[Sensitivity]:
    entries = [
        Sensitivity(
            input=name,
            unit=each.unit,
            low=each.low,
            high=each.high,
            cost_at_low=per_hour[1 + 2 * number],
            cost_at_high=per_hour[2 + 2 * number],
            range_declared=each.range_declared,
        )
        for number, (name, each) in enumerate(inputs.items())
    ]
    return sorted(entries, key=lambda entry: -abs(entry.cost_at_high - entry.cost_at_low))


def _left_out(costs: Costs, system: System, inputs: dict[str, Input]) -> list[str]:
    metered = any(each.measured for each in inputs.values())
    absent = {
        "capital": not costs.capital,
        "the cost of money (discount_rate)": costs.capital and not costs.discount_rate,
        "recurring costs": not costs.recurring,
        "energy": not costs.tariff.energy_per_kwh,
        "demand charges": not costs.tariff.demand_per_kw_month,
        "cooling and distribution (pue)": "PUE" in inputs and not costs.pue,
        "idle time (utilization)": not costs.utilization,
        "work lost to failures (goodput)": not (costs.goodput or costs.failures),
        "the power of switches": metered and system.measured_at == "nodes",
        "the power of all but the GPUs": metered and system.measured_at == "gpus",
    }
    return [what for what, is_absent in absent.items() if is_absent]


def _notes(costs: Costs, inputs: dict[str, Input], left_out: list[str]) -> list[str]:
    notes = [f"This cost leaves out: {'; '.join(left_out)}."] if left_out else []
    if "busy power" in inputs and "idle power" not in inputs and costs.utilization:
        notes.append("Idle power was not measured, so idle hours are billed at busy power. Set idle_power_w.")
    if "billed demand" in inputs and inputs["billed demand"].measured:
        notes.append(
            "The demand charge uses the mean power under load. Set peak_power_w to the demand that is billed."
        )
    if not all(each.range_declared for each in inputs.values()):
        notes.append(
            f"Inputs without a declared range are moved by ±{ASSUMED_SPREAD:.0%}, "
            f"and measured power by ±{MEASURED_SPREAD:.0%}."
        )
    return notes
