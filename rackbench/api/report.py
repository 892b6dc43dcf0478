"""`report`: the findings as a file."""

from collections.abc import Sequence
from pathlib import Path

from rackbench.api.analyze import analyze
from rackbench.api.outputs import require_suffix, writing
from rackbench.models.findings import Findings
from rackbench.reports.html import render_html


def report(path: Path, out: Path, site: Path | None = None, costs: Path | None = None) -> Findings:
    require_suffix(out, [".html"])
    findings = analyze(path, site, costs)
    write_report([findings], out)
    return findings


def write_report(findings: Sequence[Findings], path: Path) -> None:
    with writing(path) as partial:
        partial.write_text(render_html(findings), encoding="utf-8")
