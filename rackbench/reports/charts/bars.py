"""The headroom walk and the cost tornado."""

from functools import partial

import altair as alt

from rackbench.core.units import format_power
from rackbench.models.cost.results import Cost, Sensitivity
from rackbench.models.facility.results import Headroom
from rackbench.reports import wording
from rackbench.reports.charts.style import BLUE, GREEN, INK, ORANGE, RED, SKY, WIDTH_PX, Datasets, Rows

LABELS_PX = 260
BARS_PX = WIDTH_PX - 140
ROW_PX = 28
LOW, HIGH = "Input at its low end", "Input at its high end"


def _by_label() -> alt.Y:
    axis = alt.Axis(
        title=None, labelColor=INK, labelLimit=LABELS_PX, ticks=False, domain=False, labelPadding=8
    )
    return alt.Y("label:N", sort=None, axis=axis, scale=alt.Scale(paddingInner=0.3, paddingOuter=0.2))


def draw_walk(headroom: Headroom, datasets: Datasets) -> alt.LayerChart:
    rows = _walk_rows(headroom)
    base = datasets.chart(rows).encode(y=_by_label())
    axis = alt.Axis(title="kW", tickCount=8)
    bars = base.mark_bar().encode(
        x=alt.X("start:Q", axis=axis), x2="end:Q", color=alt.Color("color:N", scale=None)
    )
    values = base.mark_text(align="left", dx=6).encode(x=alt.X("end:Q", axis=axis), text="text:N")
    return alt.LayerChart(layer=[bars, values], width=BARS_PX, height=ROW_PX * len(rows))


def _walk_rows(headroom: Headroom) -> Rows:
    rows: Rows = []

    def add(label: str, start_w: float, end_w: float, color: str, value_w: float) -> None:
        start_kw, end_kw = sorted((start_w / 1000, end_w / 1000))
        text = format_power(value_w)
        rows.append({"label": label, "start": start_kw, "end": end_kw, "color": color, "text": text})

    for place, step in enumerate(headroom.walk, start=1):
        color = BLUE if place == len(headroom.walk) else SKY
        add(f"{place}. {wording.capitalized(step.name)}", 0, step.capacity_w, color, step.capacity_w)
    add("Peak draw", 0, headroom.peak_w, "#b4bdc6", headroom.peak_w)
    add("Sustained draw", 0, headroom.steady_w, "#5a6672", headroom.steady_w)
    label = "Headroom, at most" if headroom.upper_bound else "Headroom"
    color = RED if headroom.headroom_w < 0 else GREEN
    add(label, headroom.steady_w, headroom.capacity_w, color, headroom.headroom_w)
    return rows


def draw_tornado(cost: Cost, datasets: Datasets) -> alt.LayerChart:
    x = partial(
        alt.X,
        scale=alt.Scale(zero=False, padding=130, nice=False),
        axis=alt.Axis(title=f"{cost.currency} per training hour", tickCount=8),
    )
    ends = datasets.chart([row for entry in cost.sensitivity for row in _ends(entry, cost)])
    ends = ends.encode(x=x("cost:Q"), y=_by_label())
    color = alt.Color(
        "end:N", scale=alt.Scale(domain=[LOW, HIGH], range=[BLUE, ORANGE]), legend=alt.Legend(orient="bottom")
    )
    middle = datasets.chart([{"cost": cost.per_training_hour, "text": wording.money(cost.per_training_hour)}])
    middle = middle.encode(x=x("cost:Q"))
    layers = [
        ends.mark_bar().encode(x2="base:Q", color=color, tooltip="tip:N"),
        ends.transform_filter("datum.left").mark_text(align="right", dx=-6).encode(text="text:N"),
        ends.transform_filter("!datum.left").mark_text(align="left", dx=6).encode(text="text:N"),
        middle.mark_rule(color=INK),
        middle.mark_text(y=-9, fontWeight=600).encode(text="text:N"),
    ]
    return alt.LayerChart(layer=layers, width=BARS_PX, height=ROW_PX * len(cost.sensitivity))


def _ends(entry: Sensitivity, cost: Cost) -> Rows:
    rising = entry.cost_at_low <= entry.cost_at_high
    return [
        {
            "label": f"{wording.capitalized(entry.input)}{'' if entry.range_declared else ' *'}",
            "end": end,
            "base": cost.per_training_hour,
            "cost": result,
            "left": left,
            "text": wording.quantity(value, entry.unit),
            "tip": f"{wording.money(result)} {cost.currency} per training hour",
        }
        for end, value, result, left in (
            (LOW, entry.low, entry.cost_at_low, rising),
            (HIGH, entry.high, entry.cost_at_high, not rising),
        )
    ]
