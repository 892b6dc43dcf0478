"""The lines in which jobs report progress. A format is one function from a line to its steps."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Step(NamedTuple):
    time_s: float  # when it ended
    work: float
    number: int | None = None
    rank: str = ""  # who printed it, where the line tells
    whole_seconds: bool = False  # with such a clock, different steps can share a time


class ProgressLineError(ValueError):
    """A line in a known format that cannot be used. The message quotes nothing of the log."""


_UNIX_TIMES_S = (1e9, 4e9)  # 2001 to 2096; narrow enough to tell seconds from their fractions
_MAX_WORK = 1e100  # also keeps out NaN and infinity
_MAX_OBJECTS_PER_LINE = 64
_DECODER = json.JSONDecoder()
_LAUNCHER_PREFIX = re.compile(
    r"""(?: \s*+ (?:
          \d++:(?=\s)                          # srun --label
        | [a-z][\w.-]*\d:(?=\s)                # pdsh and DeepSpeed: the host
        | \[(?:rank|default)\s?\d++\]:?        # torchrun
        | \[\d++,\d++\]<std(?:out|err)>:       # mpirun --tag-output
    ))*+""",
    re.VERBOSE | re.IGNORECASE,
)


def json_steps(line: str) -> Iterator[Step]:
    """{"time": 1798804800.5, "work": 4096}, or the same as Python prints a dict."""
    if '"work"' not in line:
        if "'work'" not in line:
            return
        line = line.replace("'", '"')
    for record in _json_objects(line):
        if "time" in record and "work" in record:
            time_s, number = _unix_time_s(record["time"]), record.get("step")
            yield Step(
                time_s,
                _work(record["work"]),
                number if isinstance(number, int) else None,
                str(record.get("rank", "")),
                whole_seconds=isinstance(record["time"], int) and record["time"] == time_s,
            )


FORMATS: tuple[Callable[[str], Iterator[Step]], ...] = (json_steps,)


def steps_in(line: str) -> Iterator[Step]:
    """Raises ProgressLineError."""
    for read in FORMATS:
        for step in read(line):
            yield step if step.rank else step._replace(rank=_launcher_prefix(line))


def _launcher_prefix(line: str) -> str:
    match = _LAUNCHER_PREFIX.match(line)
    return match[0].strip() if match else ""


def _json_objects(line: str) -> Iterator[dict[str, Any]]:
    """Other text may stand around them, and two processes may have written into one line."""
    end = 0
    for _ in range(_MAX_OBJECTS_PER_LINE):
        if (start := line.find("{", end)) < 0:
            return
        try:
            record, end = _DECODER.raw_decode(line, start)
        except (ValueError, RecursionError):
            end = start + 1
        else:
            yield record


def _unix_time_s(time: object) -> float:
    earliest_s, latest_s = _UNIX_TIMES_S
    for per_second in (1, 10**3, 10**6, 10**9):
        if isinstance(time, int | float) and earliest_s * per_second <= time < latest_s * per_second:
            return time / per_second
    raise ProgressLineError('"time" is not a Unix time, such as time.time() gives')


def _work(work: object) -> float:
    if isinstance(work, bool) or not isinstance(work, int | float) or not 0 <= work < _MAX_WORK:
        raise ProgressLineError('"work" is not a number of 0 or more')
    return float(work)
