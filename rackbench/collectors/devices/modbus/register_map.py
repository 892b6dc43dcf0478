"""The user's description of a device's registers, and how their bytes become readings."""

import math
import struct
from collections import Counter
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from rackbench.core.conversion import Conversion, conversion
from rackbench.core.metrics import CATALOG
from rackbench.core.rows import DEVICE, Series
from rackbench.core.settings.base import MetricName, Settings

ByteOrder = Literal["ABCD", "CDAB", "BADC", "DCBA"]
Table = Literal["input", "holding"]

_ADDRESSES = 65536
_STRUCT_CODES = {
    "uint16": "H",
    "int16": "h",
    "uint32": "I",
    "int32": "i",
    "uint64": "Q",
    "int64": "q",
    "float32": "f",
    "float64": "d",
}


class Point(Settings):
    metric: MetricName
    part: str | None = Field(default=None, pattern=r"^[^/]+(/[^/]+)*$")
    table: Table
    address: int = Field(ge=0, lt=_ADDRESSES)
    type: Literal["uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
    byte_order: ByteOrder | None = None
    bit: int | None = Field(default=None, ge=0)  # 0 is the least significant
    scale: float = 1.0
    unit: str | None = None
    missing: list[int | float] = []

    @model_validator(mode="after")
    def _can_be_decoded(self) -> Self:
        if self.unit is None and CATALOG[self.metric].unit:
            raise ValueError(f"unit is missing; give the one that the manual names for {self.metric}")
        if self.scale == 0:
            raise ValueError("scale multiplies the value, so it cannot be 0")
        if self.end > _ADDRESSES:
            raise ValueError(f"a {self.type} at address {self.address} ends past the last register")
        if self.bit is not None and (self._is_float or self.bit >= 8 * self._codec.size):
            raise ValueError(f"a {self.type} has no bit {self.bit}")
        _ = self._conversion, self._missing_bytes  # each raises ValueError
        return self

    @property
    def series(self) -> Series:
        return Series(f"{DEVICE}/{self.part}" if self.part else DEVICE, self.metric)

    @property
    def end(self) -> int:
        return self.address + self._codec.size // 2

    def decode(self, registers: list[int], map_order: ByteOrder) -> float:
        """NaN where the device marks the reading as missing."""
        order = self.byte_order or map_order
        words = registers[::-1] if order in ("CDAB", "DCBA") else registers
        raw = struct.pack(f"{'<' if order in ('BADC', 'DCBA') else '>'}{len(words)}H", *words)
        (number,) = self._codec.unpack(raw)
        if raw in self._missing_bytes or not math.isfinite(number):
            return math.nan
        if self.bit is not None:
            number = number >> self.bit & 1
        return self._conversion.apply(number * self.scale)

    @property
    def _is_float(self) -> bool:
        return self.type.startswith("float")

    @cached_property
    def _codec(self) -> struct.Struct:
        return struct.Struct(">" + _STRUCT_CODES[self.type])

    @cached_property
    def _conversion(self) -> Conversion:
        return conversion(self.unit or "", self.metric)

    @cached_property
    def _missing_bytes(self) -> frozenset[bytes]:
        return frozenset(map(self._as_bytes, self.missing))

    def _as_bytes(self, number: float) -> bytes:
        """Manuals write a marker signed or as a bit pattern, so -1 and 0xFFFF are one."""
        try:
            if self._is_float:
                return self._codec.pack(number)
            if number == int(number):
                return int(number).to_bytes(self._codec.size, "big", signed=number < 0)
        except (OverflowError, struct.error):
            pass
        raise ValueError(f"missing holds {number}, which no {self.type} can be; give it before scaling")


class RegisterMap(Settings):
    kind: str = Field(min_length=1)
    byte_order: ByteOrder = "ABCD"
    points: list[Point] = Field(min_length=1)

    @model_validator(mode="after")
    def _one_point_for_each_series(self) -> Self:
        series, count = Counter(point.series for point in self.points).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"{count} points give {series.metric} of {series.entity}; give each its own part"
            )
        return self
