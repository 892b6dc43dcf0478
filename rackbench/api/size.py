"""`size`: how many nodes a rack and how many racks a hall can carry."""

from pathlib import Path

from rackbench.api.documents import FORMATS, write_document
from rackbench.api.inputs import open_input
from rackbench.api.outputs import require_suffix
from rackbench.models.sizing.results import Sizing
from rackbench.models.sizing.sizing import Questions, find_sizing
from rackbench.reports.content.sizing import describe_sizing


def size(
    path: Path, site: Path | None = None, asked: Questions | None = None, out: Path | None = None
) -> Sizing:
    """`path` is what `analyze` takes. With `out`, the result is also written there."""
    if out:
        require_suffix(out, FORMATS)
    with open_input(path, site) as recording:
        sizing = find_sizing(recording, asked or Questions())
    if out:
        write_document([describe_sizing(sizing)], out)
    return sizing
