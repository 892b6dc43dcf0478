"""Polls the points of a register map from one Modbus TCP device."""

import math
import re
from collections.abc import Sequence

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.modbus.client import RegisterClient, RegistersRefusedError
from rackbench.collectors.devices.modbus.register_map import Point, RegisterMap
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import Observation, Series
from rackbench.core.settings.sources import Source

DEFAULT_PORT = 502
DEFAULT_UNIT_ID = 1
MAX_REGISTERS_PER_READ = 125

Block = list[Point]
"""Points that one request reads, in order of address."""


class ModbusCollector:
    def __init__(self, source: Source) -> None:
        if source.profile is None:
            raise InputError(
                f"{source.url} needs a register map, since Modbus devices do not describe themselves: "
                'give the source profile = "FILE.toml", or probe with --profile FILE.toml'
            )
        self._map = RegisterMap.load(source.profile)
        self._series = [point.series for point in self._map.points]
        self._blocks = _blocks(self._map.points)
        address = source.address
        self._client = RegisterClient(
            address.hostname or "", address.port or DEFAULT_PORT, _unit_id(source), source.timeout_s
        )

    async def discover(self) -> Observation:
        """Reads once, so that refused blocks are split here and not within the time limit of a poll."""
        return Observation(self._map.kind, problems=list((await self.read()).problems))

    async def read(self) -> Reading:
        values: dict[Series, float] = {}
        problems = []
        waiting, asked = self._blocks[::-1], []
        while waiting:
            block = waiting.pop()
            try:
                values |= await self._read_block(block)
            except RegistersRefusedError as error:
                if len(block) > 1:  # one bad address, or a low limit for a read, must not cost the rest
                    waiting += [block[len(block) // 2 :], block[: len(block) // 2]]
                    continue
                problems.append(_refusal(block[0], error))
            asked.append(block)
        self._blocks = asked
        if not values:
            raise SourceError(f"serves no point of the register map. {problems[0]}")
        return Reading(self._series, [values.get(each, math.nan) for each in self._series], problems=problems)

    async def close(self) -> None:
        self._client.close()

    async def _read_block(self, block: Block) -> dict[Series, float]:
        start = block[0].address
        registers = await self._client.read(block[0].table, start, _end(block) - start)
        return {
            point.series: point.decode(
                registers[point.address - start : point.end - start], self._map.byte_order
            )
            for point in block
        }


def _blocks(points: Sequence[Point]) -> list[Block]:
    """Only neighbors share a request: a device may refuse other registers, or clear them on reading."""
    blocks: list[Block] = []
    for point in sorted(points, key=lambda point: (point.table, point.address)):
        if blocks and _can_join(blocks[-1], point):
            blocks[-1].append(point)
        else:
            blocks.append([point])
    return blocks


def _can_join(block: Block, point: Point) -> bool:
    return (
        point.table == block[0].table
        and point.address <= _end(block)
        and point.end - block[0].address <= MAX_REGISTERS_PER_READ
    )


def _end(block: Block) -> int:
    return max(point.end for point in block)


def _refusal(point: Point, error: RegistersRefusedError) -> str:
    text = f"No {point.metric} from {point.table} register {point.address}: {error}."
    first = 30001 if point.table == "input" else 40001
    if first <= point.address < first + 9999:
        text += f" Addresses count from 0, so a manual's {point.address} is address {point.address - first}."
    return text


def _unit_id(source: Source) -> int:
    text = source.address.path.strip("/") or str(DEFAULT_UNIT_ID)
    if source.address.query or not re.fullmatch(r"[0-9]{1,3}", text) or int(text) > 255:
        raise InputError(f"{source.url}: should be modbus://host[:port][/unit], with a unit from 0 to 255")
    return int(text)
