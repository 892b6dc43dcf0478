"""A register in each way that a manual may mean it, for finding the right address and byte order."""

from typing import get_args

from rackbench.collectors.devices.modbus.client import RegisterClient, RegistersRefusedError
from rackbench.collectors.devices.modbus.registers import (
    ADDRESSES,
    BIT_TABLES,
    CODECS,
    ByteOrder,
    Table,
    big_endian,
    numbering_hint,
)
from rackbench.core.rows import DEVICE, Fact, Observation

_TYPES = {1: ("uint16", "int16"), 2: ("float32", "uint32", "int32")}


async def inspect(client: RegisterClient, table: Table, address: int) -> Observation:
    """Also shows the address before, since a manual may count from 1."""
    seen = Observation("unknown")
    for start in range(max(address - 1, 0), address + 1):
        try:
            registers = await _one_or_two(client, table, start)
        except RegistersRefusedError as error:
            seen.problems.append(f"No {table} {start}: {error}.{numbering_hint(table, start)}")
        else:
            shown = {"bit": str(registers[0])} if table in BIT_TABLES else _meanings(registers)
            seen.facts += [Fact(DEVICE, f"{table} {start} {way}", text=text) for way, text in shown.items()]
    return seen


async def _one_or_two(client: RegisterClient, table: Table, address: int) -> list[int]:
    """Two first, since some meters refuse half of a value."""
    if table in BIT_TABLES or address + 1 == ADDRESSES:
        return await client.read(table, address, 1)
    try:
        return await client.read(table, address, 2)
    except RegistersRefusedError:
        return await client.read(table, address, 1)


def _meanings(registers: list[int]) -> dict[str, str]:
    shown = {"raw": " ".join(f"0x{each:04X}" for each in registers)}
    for count in range(1, len(registers) + 1):
        for name in _TYPES[count]:
            for order in get_args(ByteOrder) if count > 1 else ("ABCD", "BADC"):
                (number,) = CODECS[name].unpack(big_endian(registers[:count], order))
                shown[f"{name} {order}"] = f"{number:.6g}" if isinstance(number, float) else str(number)
    return shown
