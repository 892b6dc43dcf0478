"""A reader for each kind of saved GPU output. Each gives None for text of another kind."""

from collections.abc import Callable
from functools import partial

from rackbench.collectors.devices.exporter.page import KIND
from rackbench.collectors.devices.gpu.amd_json import amd_boards
from rackbench.collectors.devices.gpu.boards import Board, power_problems
from rackbench.collectors.devices.gpu.nvidia_query import csv_boards, offered_fields
from rackbench.collectors.devices.gpu.nvidia_report import text_boards, xml_boards
from rackbench.collectors.logs.gpu.dmon import dmon_boards
from rackbench.core.rows import DEVICE, Fact, Observation, Sample


def _read(parse: Callable[[str], tuple[list[Board], list[str]]], text: str) -> Observation | None:
    """Samples keep the file's order and have no time: these tools print local time without a zone."""
    boards, problems = parse(text)
    if not boards:
        return None
    samples = [Sample(board.entity, *reading) for board in boards for reading in board.metrics.items()]
    latest = {(fact.entity, fact.name): fact for board in boards for fact in board.placed_facts()}
    return Observation(KIND, samples, list(latest.values()), [*problems, *power_problems(boards)])


def _read_field_list(text: str) -> Observation | None:
    if 'List of valid properties to query for the switch "--query-gpu"' not in text:
        return None
    facts = [Fact(DEVICE, "query_field", text=name, line=line) for name, line in offered_fields(text)]
    return Observation(KIND, facts=facts)


READERS: dict[str, Callable[[str], Observation | None]] = {
    "nvidia-smi -q -x": partial(_read, xml_boards),
    "nvidia-smi -q": partial(_read, text_boards),
    "nvidia-smi --query-gpu with its header": partial(_read, csv_boards),
    "nvidia-smi --help-query-gpu": _read_field_list,
    "nvidia-smi dmon or dcgmi dmon": partial(_read, dmon_boards),
    "amd-smi or rocm-smi JSON": partial(_read, amd_boards),
}
