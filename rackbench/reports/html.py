"""Findings as one HTML file that opens with no network."""

import re
from collections.abc import Sequence

import altair as alt
import jinja2
import vl_convert
from markupsafe import Markup, escape

from rackbench import __version__
from rackbench.reports.charts.specs import chart_spec
from rackbench.reports.sections import SIMULATED_NOTICE, Part


def render_html(parts: Sequence[Part]) -> str:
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
        vega=_vega_libraries(),
        version=__version__,
    )


def _vega_libraries() -> str:
    version = alt.SCHEMA_VERSION.rpartition(".")[0]
    # The stub requires `snippet`, which is documented as optional.
    return vl_convert.javascript_bundle(vl_version=version)  # type: ignore[call-arg]


def _prose(text: str) -> Markup:
    """Messages put the commands and keys that they name in backticks."""
    return Markup(re.sub(r"`([a-z_ -]+)`", r"<code>\1</code>", str(escape(text))))
