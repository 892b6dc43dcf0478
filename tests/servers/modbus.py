"""pyModbusTCP's server, which shares no code with pymodbus."""

from contextlib import contextmanager

from pyModbusTCP.server import DataBank, DataHandler, ModbusServer

from tests.support import free_port


class Device(DataHandler):
    """`refuse(address, count)` gives a Modbus exception code, or None. `requests` holds each read."""

    def __init__(self):
        super().__init__(DataBank(i_regs_size=1000, h_regs_size=4000))
        self.port = free_port()
        self.url = f"modbus://127.0.0.1:{self.port}"
        self.requests = []
        self.units = set()
        self.client_ports = set()
        self.refuse = lambda address, count: None

    def read_i_regs(self, address, count, srv_info):
        return self._refusal("input", address, count, srv_info) or super().read_i_regs(
            address, count, srv_info
        )

    def read_h_regs(self, address, count, srv_info):
        return self._refusal("holding", address, count, srv_info) or super().read_h_regs(
            address, count, srv_info
        )

    def read_coils(self, address, count, srv_info):
        return self._refusal("coil", address, count, srv_info) or super().read_coils(address, count, srv_info)

    def read_d_inputs(self, address, count, srv_info):
        return self._refusal("discrete", address, count, srv_info) or super().read_d_inputs(
            address, count, srv_info
        )

    def _refusal(self, table, address, count, srv_info):
        self.requests.append((table, address, count))
        self.units.add(srv_info.recv_frame.mbap.unit_id)
        self.client_ports.add(srv_info.client.port)
        code = self.refuse(address, count)
        return code and DataHandler.Return(exp_code=code)


@contextmanager
def modbus_device():
    device = Device()
    server = ModbusServer("127.0.0.1", device.port, no_block=True, data_hdl=device)
    server.start()
    try:
        yield device
    finally:
        server.stop()
