"""`analyze`: the findings of a recording."""

from pathlib import Path

from rackbench.api.inputs import open_input
from rackbench.models.analysis import find_all
from rackbench.models.findings import Findings


def analyze(path: Path, site: Path | None = None, costs: Path | None = None) -> Findings:
    """`path` is a run, a sample table or MLPerf results. Site and costs default to the run's own."""
    with open_input(path, site, costs) as recording:
        return find_all(recording)
