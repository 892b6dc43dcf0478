"""`report`: the findings as a file."""

from collections.abc import Sequence
from pathlib import Path

from rackbench.api.analyze import analyze
from rackbench.api.documents import FORMATS, Units, write_document
from rackbench.api.outputs import require_suffix
from rackbench.models.findings import Findings
from rackbench.reports.content.parts import FULL, describe
from rackbench.reports.vega import start_bundling


def report(
    path: Path, out: Path, site: Path | None = None, costs: Path | None = None, units: Units = "si"
) -> Findings:
    require_suffix(out, FORMATS)
    if out.suffix.lower() == ".html":
        start_bundling()
    findings = analyze(path, site, costs)
    write_report([findings], out, units)
    return findings


def write_report(findings: Sequence[Findings], path: Path, units: Units = "si") -> None:
    write_document([describe(each, FULL) for each in findings], path, units)
