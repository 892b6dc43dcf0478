"""What the work costs, and how that figure came about."""

from rackbench.models.cost.results import Cost
from rackbench.models.findings import Findings
from rackbench.reports import wording
from rackbench.reports.sections import Bullets, Chart, Column, Paragraph, Section, Table, TornadoPlot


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
