"""Progress lines that a user describes with a regular expression."""

import re
from collections.abc import Iterator
from datetime import datetime

from rackbench.collectors.logs import report
from rackbench.collectors.logs.report import PHASES, Memory, ProgressLineError, Reader, Report, amount, number
from rackbench.core.errors import InputError

GROUPS = ("step", "work", "work_total", "time", "step_time_s", "step_time_ms", "rank", "loss", *PHASES)
MAX_SEARCHED_CHARACTERS = 1000  # a user's expression may take time that grows faster than its line


def reader_for(pattern: str) -> Reader:
    expression = _checked(pattern)

    def read(line: str, memory: Memory) -> Iterator[Report]:
        for redraw in line.split("\r"):
            match = expression.search(redraw, 0, MAX_SEARCHED_CHARACTERS)
            if match and not match.end() == MAX_SEARCHED_CHARACTERS < len(redraw):  # not a number cut short
                yield _report({name: text for name, text in match.groupdict().items() if text})

    return read


def _checked(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"pattern: not a regular expression ({error})") from None
    if unknown := [name for name in expression.groupindex if name not in GROUPS]:
        raise InputError(f"pattern: unknown group {unknown[0]}; the groups are {', '.join(GROUPS)}")
    if not expression.groupindex.keys() & {"step", "work", "work_total"}:
        raise InputError(r"pattern: needs a group named step, work or work_total, as in step (?P<step>\d+)")
    return expression


def _report(said: dict[str, str]) -> Report:
    for name, text in said.items():
        if name not in ("time", "rank", "loss") and amount(text) is None:
            raise ProgressLineError(f"the pattern's group {name} is not a number of 0 or more")
    time_s, local_time_s = _times_s(said["time"]) if "time" in said else (None, None)
    phases = {metric: amount(said.get(name)) for name, metric in PHASES.items()}
    return Report(
        work=amount(said.get("work")),
        number=report.count(said.get("step")),
        work_total=amount(said.get("work_total")),
        time_s=time_s,
        local_time_s=local_time_s,
        step_time_s=amount(said.get("step_time_s")) or amount(said.get("step_time_ms"), 1000),
        metrics={**phases, "loss": number(said.get("loss"))},
        rank=said.get("rank", ""),
        whole_seconds=time_s is not None and time_s.is_integer(),
    )


def _times_s(text: str) -> tuple[float | None, float | None]:
    """(Unix time, local time), of which a line gives one."""
    if (unix := number(text)) is not None:
        return report.unix_time_s(unix), None
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ProgressLineError("the pattern's group time is neither Unix time nor ISO 8601") from None
    return (moment.timestamp(), None) if moment.tzinfo else (None, report.local_time_s(text))
