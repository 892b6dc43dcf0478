"""Requests to one agent, with retries and limits, over whichever SNMP library is installed."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import Self, TypeVar

from rackbench.collectors.devices.snmp.transport import Login, Transport, Value
from rackbench.core.errors import LoginRefusedError, SourceError

A = TypeVar("A")
T = TypeVar("T")

OIDS_PER_REQUEST = 40  # a reply of this many numbers fits one Ethernet frame
MAX_ROWS_PER_COLUMN = 50_000


class Client:
    """Raises TimeoutError when a request stays unanswered for `timeout_s`, and SourceError otherwise."""

    def __init__(self, transport: Transport, timeout_s: float, version: str) -> None:
        self._transport, self._timeout_s, self._version = transport, timeout_s, version
        self._has_answered = False
        self._refusals_in_a_row = 0
        self._retry_after_s = timeout_s / 5
        self._oids_per_request = OIDS_PER_REQUEST

    @classmethod
    async def connect(cls, host: str, port: int, login: Login, timeout_s: float, version: str = "2c") -> Self:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
            # UDP cannot tell which address listens, and many agents listen only on IPv4.
            address = str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
            return cls(await _open_transport(address, port, login, version, timeout_s), timeout_s, version)
        except (OSError, UnicodeError) as error:
            raise SourceError(f"cannot reach {host}: {error}") from None

    async def get(self, oids: Sequence[str]) -> dict[str, Value]:
        """The values that the device has, of those asked for."""
        values: dict[str, Value] = {}
        size = self._oids_per_request
        for start in range(0, len(oids), size):
            values.update(await self._get_together(oids[start : start + size]))
        return values

    async def _get_together(self, oids: Sequence[str]) -> dict[str, Value]:
        values = dict(await self._ask(self._transport.get, oids))
        if self._version == "1" and len(oids) > 1:  # there, one OID that the device lacks fails them all
            lacking = [oid for oid in oids if oid not in values]
            for half in filter(None, (lacking[: len(lacking) // 2], lacking[len(lacking) // 2 :])):
                values |= await self._get_together(half)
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

    def has_found_engine(self) -> bool:
        return self._transport.has_found_engine()

    def close(self) -> None:
        self._transport.close()

    async def _ask(self, request: Callable[[A], Awaitable[T]], argument: A) -> T:
        """Up to three tries within the timeout, since UDP loses packets."""
        now_s = asyncio.get_running_loop().time
        deadline_s = now_s() + self._timeout_s
        for wait_s in (self._retry_after_s, self._retry_after_s, self._timeout_s):
            if self._refusals_in_a_row > 1:  # a new engine id or password; a new client finds out which
                raise SourceError("the agent no longer accepts the SNMP v3 session")
            sent_s = now_s()
            try:
                async with asyncio.timeout_at(min(sent_s + wait_s, deadline_s)):
                    answer = await request(argument)
            except TimeoutError:
                continue
            except self._transport.refusal:
                if not self._has_answered and self._version == "3":
                    raise LoginRefusedError("the SNMP v3 login was refused") from None
                self._refusals_in_a_row += 1  # after a reboot, the first refusal tells the agent's new clock
                continue
            except OSError as error:
                raise SourceError(f"no SNMP agent can be reached there: {error}") from None
            except self._transport.bad_reply:
                raise SourceError("the reply is not valid SNMP") from None
            # A retry abandons the earlier request, so a slow device must be given longer.
            self._retry_after_s = min(max(self._retry_after_s, 2 * (now_s() - sent_s)), self._timeout_s / 2)
            self._has_answered, self._refusals_in_a_row = True, 0
            return answer
        raise TimeoutError


async def _open_transport(address: str, port: int, login: Login, version: str, timeout_s: float) -> Transport:
    if find_spec("gufo") and find_spec("gufo.snmp"):
        from rackbench.collectors.devices.snmp.gufo_transport import GufoTransport

        return GufoTransport(address, port, login, version)
    from rackbench.collectors.devices.snmp.pysnmp_transport import PysnmpTransport

    return await PysnmpTransport.open(address, port, login, version, timeout_s)
