"""SNMP through pysnmp, which runs everywhere and costs far more CPU for each value."""

from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

from pyasn1.type import univ
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as hlapi
from pysnmp.proto.errind import RequestTimedOut

from rackbench.collectors.devices.snmp.transport import ROWS_PER_REPLY, Value


class PysnmpTransport:
    bad_reply: type[Exception] = PySnmpError

    def __init__(self, target: Any, community: str) -> None:
        self._engine = hlapi.SnmpEngine()
        self._peer = (self._engine, hlapi.CommunityData(community.encode()), target, hlapi.ContextData())

    @classmethod
    async def open(cls, address: str, port: int, community: str, timeout_s: float) -> Self:
        target = hlapi.Udp6TransportTarget if ":" in address else hlapi.UdpTransportTarget
        return cls(await target.create((address, port), timeout=timeout_s, retries=0), community)

    async def get(self, oids: Sequence[str]) -> Mapping[str, Value]:
        rows = _rows(*await hlapi.get_cmd(*self._peer, *map(_request, oids), lookupMib=False))
        return {oid: value for oid, value in rows if value is not None}

    async def rows_after(self, oid: str) -> list[tuple[str, Value]]:
        return _rows(*await hlapi.bulk_cmd(*self._peer, 0, ROWS_PER_REPLY, _request(oid), lookupMib=False))

    def walk(self, oid: str) -> AsyncIterator[tuple[str, Value]]:
        return _Walk(self, oid)

    def close(self) -> None:
        self._engine.close_dispatcher()


class _Walk:
    """Not a generator, since a canceled generator cannot go on."""

    def __init__(self, transport: PysnmpTransport, oid: str) -> None:
        self._transport, self._below, self._last = transport, f"{oid}.", oid
        self._rows: deque[tuple[str, Value]] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[str, Value]:
        if not self._rows:
            self._rows.extend(await self._transport.rows_after(self._last))
        self._last, value = self._rows.popleft() if self._rows else ("", None)
        if value is None or not self._last.startswith(self._below):
            raise StopAsyncIteration
        return self._last, value


def _request(oid: str) -> Any:
    return hlapi.ObjectType(hlapi.ObjectIdentity(oid))


def _rows(failure: Any, error_status: Any, _error_index: Any, bindings: Any) -> list[tuple[str, Value]]:
    if isinstance(failure, RequestTimedOut):
        raise TimeoutError
    if failure:
        raise PySnmpError(str(failure))
    return [] if error_status else [(str(oid), _plain(value)) for oid, value in bindings]


def _plain(value: Any) -> Value:
    if isinstance(value, univ.Null):  # also noSuchObject, noSuchInstance and endOfMibView
        return None
    if isinstance(value, univ.Integer):
        return int(value)
    return bytes(value) if isinstance(value, univ.OctetString) else str(value)
