"""Recognizes a saved page or log by its content."""

from collections.abc import Callable
from pathlib import Path

from rackbench.collectors.devices.exporter.page import read_page
from rackbench.collectors.logs.progress import read_job_log
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import Observation

MAX_FILE_BYTES = 1_000_000_000

# Each gives None for text that is not its kind.
_READERS: dict[str, Callable[[str], Observation | None]] = {
    "a dcgm-exporter page": read_page,
    "a job's progress log": read_job_log,
}


def read_log_text(path: Path) -> str:
    """Logs mix the output of many programs, so a byte that is not UTF-8 spoils only its own line."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the {MAX_FILE_BYTES // 10**9} GB that a log may be")
        return path.read_bytes().decode("utf-8-sig", errors="replace")  # a progress bar's \r ends no line
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_file(path: Path) -> Observation:
    text = read_log_text(path)
    for reader in _READERS.values():
        try:
            if seen := reader(text):
                return seen
        except (InputError, SourceError) as error:
            raise InputError(f"{path}: {error}") from None
    raise InputError(f"{path}: not recognized. rackbench reads UTF-8 text of: {'; '.join(_READERS)}")
