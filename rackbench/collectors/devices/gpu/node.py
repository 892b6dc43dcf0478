"""A node's GPUs from one poll to the next."""

import math
from collections.abc import Sequence
from itertools import count

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.exporter.page import KIND
from rackbench.collectors.devices.gpu.boards import Board, power_problems
from rackbench.core.rows import Observation, Series

COMMAND_TIMEOUT_S = 60.0  # without persistence mode, the driver starts each GPU anew
_CONSTANTS = ("slowdown_temp_c",)


class GpuNode:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}  # by UUID or PCI address
        self._constants: dict[Series, float] = {}
        self._series: list[Series] = []
        self._seen: set[int] = set()

    def inventory(self, boards: Sequence[Board], problems: Sequence[str] = ()) -> Observation:
        self._keep_numbers(boards)
        self._constants = {
            Series(board.entity, metric): board.metrics[metric]
            for board in boards
            for metric in _CONSTANTS
            if metric in board.metrics
        }
        facts = [fact._replace(line=None) for board in boards for fact in board.placed_facts()]
        return Observation(KIND, facts=facts, problems=list(problems))

    def reading(self, boards: Sequence[Board], problems: Sequence[str] = ()) -> Reading:
        self._keep_numbers(boards)
        answering = [board for board in boards if board.metrics]
        entities = {board.entity for board in answering}
        values = {series: value for series, value in self._constants.items() if series.entity in entities}
        for board in answering:
            values |= {Series(board.entity, metric): value for metric, value in board.metrics.items()}
        if not values.keys() <= set(self._series):
            self._series = sorted({*self._series, *values})
        silent = sorted(self._seen - {board.number for board in answering})
        lost = [f"gpu{number} stopped answering; it may have fallen off the bus." for number in silent]
        return Reading(
            self._series,
            [values.get(series, math.nan) for series in self._series],
            problems=[*problems, *lost, *power_problems(answering)],
        )

    def _keep_numbers(self, boards: Sequence[Board]) -> None:
        """When a GPU falls off the bus the driver may renumber the others. Their entities must not move."""
        for board in boards:
            if identity := board.facts.get("uuid") or board.facts.get("pci_bus_id"):
                key = str(identity.text)
                if key not in self._numbers:
                    taken = set(self._numbers.values())
                    self._numbers[key] = next(n for n in count(board.number) if n not in taken)
                board.number = self._numbers[key]
            self._seen.add(board.number)
