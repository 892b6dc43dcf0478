"""Reads properties from one device, in batches as large as it can answer."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence

from rackbench.collectors.devices.bacnet import messages
from rackbench.collectors.devices.bacnet.messages import Property, Refusal, Value
from rackbench.core.errors import SourceError

LARGEST_BATCH = 48
SENDS = 3
_DATAGRAM_BYTES = 2048


class PropertyClient:
    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        self._host, self._port, self._timeout_s = host, port, timeout_s
        self._socket: socket.socket | None = None
        self._batch_size = LARGEST_BATCH
        self._invoke_id = 0

    async def read(self, properties: Sequence[Property]) -> list[Value]:
        values: list[Value] = []
        while batch := properties[len(values) : len(values) + self._batch_size]:
            answer = await self._ask(batch)
            if not isinstance(answer, Refusal):
                values += answer
            elif len(batch) == 1:
                values.append(answer)
            elif answer.too_much:
                self._batch_size = len(batch) // 2
            else:  # some devices refuse a whole batch for one unknown object
                values += await self.read(batch[: len(batch) // 2]) + await self.read(
                    batch[len(batch) // 2 :]
                )
        return values

    def close(self) -> None:
        line, self._socket = self._socket, None
        if line:
            line.close()

    async def _ask(self, batch: Sequence[Property]) -> list[Value] | Refusal:
        self._invoke_id = (self._invoke_id + 1) % 256
        datagram = messages.request(batch, self._invoke_id)
        try:
            line = self._socket or await self._connect()
            for _ in range(SENDS):
                await asyncio.get_running_loop().sock_sendall(line, datagram)
                if (answer := await self._answer(line, batch)) is not None:
                    return answer
        except OSError as error:
            raise SourceError(f"cannot reach UDP port {self._port}: {error.strerror}") from None
        raise TimeoutError

    async def _answer(self, line: socket.socket, batch: Sequence[Property]) -> list[Value] | Refusal | None:
        try:
            async with asyncio.timeout(self._timeout_s / SENDS):
                while True:
                    datagram = await asyncio.get_running_loop().sock_recv(line, _DATAGRAM_BYTES)
                    if (answer := messages.reply(datagram, batch, self._invoke_id)) is not None:
                        return answer
                    await asyncio.sleep(0)  # a babbling device must not hold up the other sources
        except TimeoutError:
            return None

    async def _connect(self) -> socket.socket:
        """A connected socket hears only its device, and without SO_BROADCAST it cannot broadcast."""
        found = await asyncio.get_running_loop().getaddrinfo(
            self._host, self._port, family=socket.AF_INET, type=socket.SOCK_DGRAM
        )
        address = found[0][4]
        if ipaddress.ip_address(address[0]).is_multicast:
            raise SourceError("is a multicast address; give the address of one device")
        line = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            line.setblocking(False)
            line.connect(address)
        except OSError:
            line.close()
            raise
        self._socket = line
        return line
