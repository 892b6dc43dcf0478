"""`init`: settings files to edit."""

from importlib.resources import files
from pathlib import Path

from rackbench.core.errors import InputError

_EXAMPLES = ("site.toml", "plan.toml", "costs.toml", "cdu-map.toml", "dcgm-counters.csv")


def init(folder: Path) -> list[Path]:
    """Write the examples that the folder lacks, and return them. A file that is there stays as it is."""
    lacking = [folder / name for name in _EXAMPLES if not (folder / name).exists()]
    if not lacking:
        raise InputError(f"{folder} already has {', '.join(_EXAMPLES)}; they are never overwritten")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in lacking:
            path.write_bytes((files("rackbench") / "config" / path.name).read_bytes())
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    return lacking
