"""SNMP through gufo_snmp, which decodes in Rust but has no build for Windows."""

from collections.abc import AsyncIterator, Mapping, Sequence

from gufo.snmp import SnmpError
from gufo.snmp.aio import SnmpSession

from rackbench.collectors.devices.snmp.transport import ROWS_PER_REPLY, Value


class GufoTransport:
    bad_reply: type[Exception] = SnmpError

    def __init__(self, address: str, port: int, community: str) -> None:
        # The client keeps the time. With a timeout here, Python 3.11's wait_for could swallow a cancel.
        self._session = SnmpSession(address, port, community, timeout=None)  # type: ignore[arg-type]

    async def get(self, oids: Sequence[str]) -> Mapping[str, Value]:
        return await self._session.get_many(oids)

    def walk(self, oid: str) -> AsyncIterator[tuple[str, Value]]:
        return self._session.getbulk(oid, ROWS_PER_REPLY)

    def close(self) -> None:
        del self._session  # its socket closes with it
