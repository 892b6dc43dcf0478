"""Requests to one agent, with retries and limits, over whichever SNMP library is installed."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import Self, TypeVar

from rackbench.collectors.devices.snmp.transport import Transport, Value
from rackbench.core.errors import SourceError

A = TypeVar("A")
T = TypeVar("T")

OIDS_PER_REQUEST = 40  # a reply of this many numbers fits one Ethernet frame
MAX_ROWS_PER_COLUMN = 50_000


class Client:
    """Raises TimeoutError when a request stays unanswered for `timeout_s`, and SourceError otherwise."""

    def __init__(self, transport: Transport, timeout_s: float) -> None:
        self._transport, self._timeout_s = transport, timeout_s
        self._retry_after_s = timeout_s / 5
        self._oids_per_request = OIDS_PER_REQUEST

    @classmethod
    async def connect(cls, host: str, port: int, community: str, timeout_s: float) -> Self:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            # UDP cannot tell which address listens, and many agents listen only on IPv4.
            address = str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
            return cls(await _open_transport(address, port, community, timeout_s), timeout_s)
        except (OSError, UnicodeError) as error:
            raise SourceError(f"cannot reach {host}: {error}") from None

    async def get(self, oids: Sequence[str]) -> dict[str, Value]:
        """The values that the device has, of those asked for."""
        values: dict[str, Value] = {}
        size = self._oids_per_request
        for start in range(0, len(oids), size):
            values.update(await self._ask(self._transport.get, oids[start : start + size]))
        return values

    async def fit_request_size(self, existing_oids: Sequence[str]) -> None:
        """Halve the requests until the device answers them: a small agent refuses a large one whole."""
        while (size := self._oids_per_request) > 1:
            answered = await self.get(existing_oids)
            if all(answered.keys() & existing_oids[n : n + size] for n in range(0, len(existing_oids), size)):
                return
            self._oids_per_request //= 2

    async def walk(self, oid: str) -> dict[str, Value]:
        values: dict[str, Value] = {}
        rows = self._transport.walk(oid)
        while row := await self._ask(lambda rest: anext(rest, None), rows):
            if row[0] in values or len(values) == MAX_ROWS_PER_COLUMN:
                raise SourceError(f"column {oid} repeats its rows or has over {MAX_ROWS_PER_COLUMN:,}")
            values[row[0]] = row[1]
        return values

    def close(self) -> None:
        self._transport.close()

    async def _ask(self, request: Callable[[A], Awaitable[T]], argument: A) -> T:
        """Up to three tries within the timeout, since UDP loses packets."""
        now_s = asyncio.get_running_loop().time
        deadline_s = now_s() + self._timeout_s
        for wait_s in (self._retry_after_s, self._retry_after_s, self._timeout_s):
            sent_s = now_s()
            try:
                async with asyncio.timeout_at(min(sent_s + wait_s, deadline_s)):
                    answer = await request(argument)
            except TimeoutError:
                continue
            except OSError as error:
                raise SourceError(f"no SNMP agent can be reached there: {error}") from None
            except self._transport.bad_reply:
                raise SourceError("the reply is not valid SNMP") from None
            # A retry abandons the earlier request, so a slow device must be given longer.
            self._retry_after_s = min(max(self._retry_after_s, 2 * (now_s() - sent_s)), self._timeout_s / 2)
            return answer
        raise TimeoutError


async def _open_transport(address: str, port: int, community: str, timeout_s: float) -> Transport:
    if find_spec("gufo") and find_spec("gufo.snmp"):
        from rackbench.collectors.devices.snmp.gufo_transport import GufoTransport

        return GufoTransport(address, port, community)
    from rackbench.collectors.devices.snmp.pysnmp_transport import PysnmpTransport

    return await PysnmpTransport.open(address, port, community, timeout_s)
