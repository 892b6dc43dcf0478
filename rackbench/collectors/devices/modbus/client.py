"""The only code that knows pymodbus, whose interface changes in minor versions. It can only read."""

import logging

from pymodbus.client import AsyncModbusTcpClient
from pymodbus.exceptions import ModbusException

from rackbench.collectors.devices.modbus.register_map import Table
from rackbench.core.errors import SourceError

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)  # the poller reports failures

_BAD_REQUEST_CODES = (1, 2, 3)
_EXCEPTIONS = {
    1: "it has no such table",
    2: "it has no such address",
    3: "it does not accept the request",
    4: "it has an internal failure",
    6: "it is busy",
    10: "the gateway has no path to that unit",
    11: "the unit behind the gateway does not answer",
}


class RegistersRefusedError(SourceError):
    """The device works, but does not serve these registers."""


class RegisterClient:
    def __init__(self, host: str, port: int, unit_id: int, timeout_s: float) -> None:
        self._host, self._port, self._unit_id, self._timeout_s = host, port, unit_id, timeout_s
        self._client: AsyncModbusTcpClient | None = None

    async def read(self, table: Table, address: int, count: int) -> list[int]:
        try:
            client = await self._connected()
            request = client.read_input_registers if table == "input" else client.read_holding_registers
            reply = await request(address, count=count, device_id=self._unit_id)
        except BaseException as error:
            self.close()  # also when canceled: a late reply must not be taken for the next request's
            if isinstance(error, ModbusException):
                raise SourceError(f"no valid answer from unit {self._unit_id}") from None
            raise
        if reply.isError():
            code = reply.exception_code
            kind = RegistersRefusedError if code in _BAD_REQUEST_CODES else SourceError
            raise kind(f"{_EXCEPTIONS.get(code, 'it refuses')} (Modbus exception {code})")
        if len(reply.registers) != count:
            raise SourceError(f"answers with {len(reply.registers)} registers when asked for {count}")
        return list(reply.registers)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    async def _connected(self) -> AsyncModbusTcpClient:
        if self._client and self._client.connected:
            return self._client
        self.close()
        client = self._client = AsyncModbusTcpClient(
            self._host, port=self._port, timeout=self._timeout_s, retries=0, reconnect_delay=0
        )
        if not await client.connect():
            raise SourceError(f"cannot connect to port {self._port}")
        return client
