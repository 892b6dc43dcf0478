"""Findings as one HTML file that opens with no network."""

import re
from collections.abc import Sequence

import jinja2
from markupsafe import Markup, escape

from rackbench import __version__
from rackbench.reports.sections import LIMITS, SIMULATED_NOTICE, Part
from rackbench.reports.vega import start_bundling


def render_html(parts: Sequence[Part]) -> str:
    bundling = start_bundling()
    from rackbench.reports.charts.specs import chart_spec  # slow to load, so beside the bundling

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rackbench.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update(chart_spec=chart_spec, prose=_prose, kind=lambda thing: type(thing).__name__)
    return templates.get_template("report.html.jinja").render(
        parts=parts,
        simulated_notice=SIMULATED_NOTICE,
        limits=LIMITS,
        vega=bundling.result,
        version=__version__,
    )


def _prose(text: str) -> Markup:
    """Messages put the commands and keys that they name in backticks."""
    return Markup(re.sub(r"`([a-z_ -]+)`", r"<code>\1</code>", str(escape(text))))
