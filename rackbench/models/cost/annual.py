"""The cost model. Each input is an array with one entry for each case; the first is the base case."""

from typing import NamedTuple

import numpy as np

from rackbench.core.settings.costs import Costs, Per
from rackbench.models.cost.inputs import System
from rackbench.models.telemetry import Floats

HOURS_PER_YEAR = 8760
LEAST_DERIVED_GOODPUT = 0.25  # Young's formula needs failures to be rare beside checkpoints and restarts

Cases = dict[str, Floats]


class Line(NamedTuple):
    name: str
    kind: str
    per_year: Floats
    arithmetic: str  # of the base case


def annual_lines(costs: Costs, system: System, cases: Cases) -> list[Line]:
    return _capital(costs, system, cases) + _recurring(costs, system, cases) + _electricity(cases)


def goodput(cases: Cases) -> Floats:
    """As given, or with checkpoints at Young's interval."""
    if "goodput" in cases:
        return cases["goodput"]
    failures_per_s = cases["job size"] * cases["failure rate"] / 1000 / 86400
    # At that interval, writing checkpoints and redoing lost work each take half of this root.
    lost = np.sqrt(2 * cases["checkpoint time"] * failures_per_s) + cases["restart time"] * failures_per_s
    return np.maximum(1 - lost, LEAST_DERIVED_GOODPUT)


def capital_recovery(rate: Floats, life_years: Floats) -> Floats:
    """The share of a price that is due each year, with interest."""
    repaid = -np.expm1(-life_years * np.log1p(rate))
    share: Floats = np.divide(rate, repaid, out=1 / life_years, where=repaid > 0)
    return share


def _capital(costs: Costs, system: System, cases: Cases) -> list[Line]:
    lines = []
    for item in costs.capital:
        price, life, rate = cases[f"{item.name} price"], cases[f"{item.name} life"], cases["discount rate"]
        share = capital_recovery(rate, life)
        arithmetic = (
            f"{_times(system, item.per)}{_money(price[0])} × {share[0]:.6f} "
            f"(capital recovery over {life[0]:g} years at {100 * rate[0]:g}%)"
        )
        lines.append(Line(item.name, "capital", system.count(item.per) * price * share, arithmetic))
    return lines


def _recurring(costs: Costs, system: System, cases: Cases) -> list[Line]:
    capital = np.sum([system.count(item.per) * cases[f"{item.name} price"] for item in costs.capital], axis=0)
    lines = []
    for fee in costs.recurring:
        given = cases[f"{fee.name} per year"]
        if fee.share_of_capital:
            per_year, arithmetic = given * capital, f"{100 * given[0]:g}% of {_money(capital[0])} capital"
        else:
            per_year = given * system.count(fee.per)
            arithmetic = f"{_times(system, fee.per)}{_money(given[0])} a year"
        lines.append(Line(fee.name, fee.kind, per_year, arithmetic))
    return lines


def _electricity(cases: Cases) -> list[Line]:
    lines = []
    if "energy rate" in cases:
        rate, pue, busy = cases["energy rate"], cases["PUE"], cases["utilization"]
        busy_kw, idle_kw = cases["busy power"] / 1000, cases.get("idle power", cases["busy power"]) / 1000
        arithmetic = (
            f"({busy_kw[0]:,.2f} kW × {busy[0]:g} + {idle_kw[0]:,.2f} kW × {1 - busy[0]:g}) "
            f"× PUE {pue[0]:g} × {HOURS_PER_YEAR:,} h × {rate[0]:g} per kWh"
        )
        mean_kw = busy_kw * busy + idle_kw * (1 - busy)
        lines.append(Line("energy", "electricity", mean_kw * pue * HOURS_PER_YEAR * rate, arithmetic))
    if "demand rate" in cases:
        rate, pue, peak_kw = cases["demand rate"], cases["PUE"], cases["billed demand"] / 1000
        arithmetic = f"{peak_kw[0]:,.2f} kW × PUE {pue[0]:g} × {rate[0]:g} per kW-month × 12"
        lines.append(Line("demand charge", "electricity", peak_kw * pue * rate * 12, arithmetic))
    return lines


def _times(system: System, per: Per) -> str:
    count = system.count(per)
    return "" if per == "system" else f"{count} {per}{'s' if count > 1 else ''} × "


def _money(amount: float) -> str:
    return f"{amount:,.2f}".removesuffix(".00")
