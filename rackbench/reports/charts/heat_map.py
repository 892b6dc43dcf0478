"""The temperature of each GPU, by node."""

import altair as alt

from rackbench.core.conversion import conversion
from rackbench.models.timeline import HeatMap
from rackbench.reports.charts.style import INK, PALE, WIDTH_PX, Datasets, Rows

CELL_WIDTH_PX, CELL_HEIGHT_PX = 90, 24
SPAN_C = (50, 90)  # from palest to darkest, fixed so that racks compare and an evenly hot one looks hot
DARK_FROM = 0.66  # of that span: where white numbers read better than black
# One hue from light to dark keeps its order in gray print and with any color blindness.
COLORS = ["#fff5eb", "#fdd0a2", "#fd8d3c", "#b63c02", "#5e1c02"]


def draw_heat_map(heat_map: HeatMap, datasets: Datasets) -> alt.LayerChart:
    scale, offset = conversion(heat_map.unit, "temp_c")
    ends = [(end_c - offset) / scale for end_c in SPAN_C]
    spanned = [*ends, *(value for row in heat_map.values for value in row if value is not None)]
    low, high = min(spanned), max(spanned)
    rows: Rows = [
        {
            "node": node,
            "gpu": gpu,
            "value": value,
            "text": "no data" if value is None else f"{value:.0f}",
            "ink": "white" if value is not None and value - low > DARK_FROM * (high - low) else "black",
        }
        for node, row in zip(heat_map.nodes, heat_map.values, strict=True)
        for gpu, value in zip(heat_map.gpus, row, strict=True)
    ]
    bare = {"title": None, "labelColor": INK, "ticks": False, "domain": False, "labelPadding": 6}
    cells = datasets.chart(rows).encode(
        x=alt.X("gpu:N", sort=None, axis={**bare, "orient": "top", "labelAngle": 0}),
        y=alt.Y("node:N", sort=None, axis={**bare, "labelLimit": 260}),
    )
    height_px = CELL_HEIGHT_PX * len(heat_map.nodes)
    color = alt.Color(
        "value:Q",
        scale=alt.Scale(domain=[low, high], range=COLORS, interpolate="rgb"),
        legend=alt.Legend(
            title=heat_map.unit, gradientLength=max(60, min(160, height_px - 20)), format=".0f"
        ),
    )
    layers = [
        cells.mark_rect(fill=PALE, stroke="white"),
        cells.transform_filter("isValid(datum.value)").mark_rect(stroke="white").encode(color=color),
        cells.mark_text().encode(text="text:N", fill=alt.Fill("ink:N", scale=None)),
    ]
    width_px = min(WIDTH_PX - 100, CELL_WIDTH_PX * len(heat_map.gpus))
    return alt.LayerChart(layer=layers, width=width_px, height=height_px)
