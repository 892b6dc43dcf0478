"""`export`: a recording's samples as one table."""

from pathlib import Path

from rackbench.api.inputs import open_input
from rackbench.api.outputs import require_suffix, writing
from rackbench.core.errors import InputError
from rackbench.reports.export import WRITERS


def export(path: Path, out: Path) -> None:
    require_suffix(out, WRITERS)
    if out.exists():  # it may be someone's only copy of their data
        raise InputError(f"{out} already exists and is never overwritten; choose another name")
    with open_input(path) as recording, writing(out) as partial:
        WRITERS[out.suffix.lower()](recording.samples, partial)
