"""Polls the points of a register map from one Modbus TCP device."""

import re
from collections.abc import Iterable
from typing import cast, get_args

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.modbus.client import RegisterClient, RegistersRefusedError
from rackbench.collectors.devices.modbus.inspection import inspect
from rackbench.collectors.devices.modbus.register_map import load_map, shipped_maps
from rackbench.collectors.devices.modbus.registers import ADDRESSES, Span, Table, numbering_hint
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source

DEFAULT_PORT = 502
DEFAULT_UNIT_ID = 1
MAX_REGISTERS_PER_READ = 125

Block = list[Span]
"""Values that one request reads, in order of address."""


class ModbusCollector:
    def __init__(self, source: Source) -> None:
        address = source.address
        self._client = RegisterClient(
            address.hostname or "", address.port or DEFAULT_PORT, _unit_id(source), source.timeout_s
        )
        self._inspected = _inspected(source)
        if self._inspected:
            return
        if source.profile is None:
            raise InputError(
                f"{source.url} needs a register map, since Modbus devices do not describe themselves: "
                'give the source profile = "FILE.toml", or probe with --profile FILE.toml. '
                f"These names work in place of a file: {', '.join(shipped_maps())}"
            )
        self._map = load_map(source.profile)
        self._series = [point.series for point in self._map.all_points]
        self._metrics = {span: point.metric for point in self._map.all_points for span in point.spans}
        self._blocks = _blocks(self._metrics)

    async def discover(self) -> Observation:
        """Reads once, so that refused blocks are split here and not within the time limit of a poll."""
        if self._inspected:
            return await inspect(self._client, *self._inspected)
        return Observation(self._map.kind, problems=list((await self.read()).problems))

    async def read(self) -> Reading:
        if self._inspected:
            return Reading(problems=["This address only shows registers. To record, use a register map."])
        registers: dict[Span, list[int]] = {}
        problems = []
        waiting, asked = self._blocks[::-1], []
        while waiting:
            block = waiting.pop()
            try:
                registers |= await self._read_block(block)
            except RegistersRefusedError as error:
                if len(block) > 1:  # one bad address, or a low limit for a read, must not cost the rest
                    waiting += [block[len(block) // 2 :], block[: len(block) // 2]]
                    continue
                problems.append(self._refusal(block[0], error))
            asked.append(block)
        self._blocks = asked
        if not registers:
            raise SourceError(f"serves no point of the register map. {problems[0]}")
        values = [point.value(registers, self._map.byte_order) for point in self._map.all_points]
        return Reading(self._series, values, problems=problems)

    async def close(self) -> None:
        self._client.close()

    async def _read_block(self, block: Block) -> dict[Span, list[int]]:
        start = block[0].address
        registers = await self._client.read(block[0].table, start, _end(block) - start)
        return {span: registers[span.address - start : span.end - start] for span in block}

    def _refusal(self, span: Span, error: RegistersRefusedError) -> str:
        hint = numbering_hint(span.table, span.address)
        return f"No {self._metrics[span]} from {span.table} register {span.address}: {error}.{hint}"


def _blocks(spans: Iterable[Span]) -> list[Block]:
    """Only neighbors share a request: a device may refuse other registers, or clear them on reading."""
    blocks: list[Block] = []
    for span in sorted(spans):
        if blocks and _can_join(blocks[-1], span):
            blocks[-1].append(span)
        else:
            blocks.append([span])
    return blocks


def _can_join(block: Block, span: Span) -> bool:
    return (
        span.table == block[0].table
        and span.address <= _end(block)
        and span.end - block[0].address <= MAX_REGISTERS_PER_READ
    )


def _end(block: Block) -> int:
    return max(span.end for span in block)


def _unit_id(source: Source) -> int:
    text = source.address.path.strip("/") or str(DEFAULT_UNIT_ID)
    if not re.fullmatch(r"[0-9]{1,3}", text) or int(text) > 255:
        raise InputError(f"{source.url}: should be modbus://host[:port][/unit], with a unit from 0 to 255")
    return int(text)


def _inspected(source: Source) -> tuple[Table, int] | None:
    if not source.address.query:
        return None
    table, _, number = source.address.query.partition("=")
    if table not in get_args(Table) or not re.fullmatch("[0-9]{1,5}", number) or int(number) >= ADDRESSES:
        raise InputError(
            f"{source.url}: should end like ?input=82, with one of {', '.join(get_args(Table))} "
            f"and an address below {ADDRESSES}"
        )
    if source.profile:
        raise InputError(f"{source.url}: give either a register map or ?{table}={number}")
    return cast(Table, table), int(number)
