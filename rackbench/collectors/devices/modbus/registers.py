"""Where values stand in a device, and how registers become numbers."""

import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

ByteOrder = Literal["ABCD", "CDAB", "BADC", "DCBA"]
Table = Literal["input", "holding", "discrete", "coil"]
NumberType = Literal["uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]

ADDRESSES = 65536
BIT_TABLES = ("discrete", "coil")
CODECS = {
    "uint16": struct.Struct(">H"),
    "int16": struct.Struct(">h"),
    "uint32": struct.Struct(">I"),
    "int32": struct.Struct(">i"),
    "uint64": struct.Struct(">Q"),
    "int64": struct.Struct(">q"),
    "float32": struct.Struct(">f"),
    "float64": struct.Struct(">d"),
}


class Span(NamedTuple):
    """The registers of one value."""

    table: Table
    address: int
    end: int


def big_endian(registers: Sequence[int], order: ByteOrder) -> bytes:
    words = registers[::-1] if order in ("CDAB", "DCBA") else registers
    return struct.pack(f"{'<' if order in ('BADC', 'DCBA') else '>'}{len(words)}H", *words)


def numbering_hint(table: Table, address: int) -> str:
    first = {"input": 30001, "holding": 40001, "discrete": 10001}.get(table)
    if first and first <= address < first + 9999:
        return f" Addresses count from 0, so a manual's {address} is address {address - first}."
    return ""
