"""Two BMCs on loopback: OpenIPMI's ipmi_sim for sensors, and pyghmi's server for DCMI."""

import json
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import ROOT, free_port, program, running, wait_for

USER, PASSWORD = "admin", "secret"
_TYPE_AND_UNIT = {"°C": (1, 1), "W": (11, 6), "RPM": (4, 18)}
_AUTH_CAPABILITIES = bytes.fromhex("0600ff07000000000000000000092018c88100388e04b5")


@contextmanager
def ipmi_sim(folder, sensors, port=None):
    """Serve `sensors`, each (name, unit, raw byte, multiplier). Yields the port."""
    port = port or free_port(socket.SOCK_DGRAM)
    lan = ['name "bmc"', "set_working_mc 0x20", "startlan 1", f"addr 127.0.0.1 {port}", "priv_limit admin"]
    lan += [f"allowed_auths_{role} md5" for role in ("callback", "user", "operator", "admin")]
    lan += [f"guid {'a123456789abcdef' * 2}", "endlan", f'user 2 true "{USER}" "{PASSWORD}" user 2 md5']
    setup = [
        "mc_setbmc 0x20",
        "mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02",
        "sel_enable 0x20 1000 0x0a",
    ]
    for number, sensor in enumerate(sensors, 1):
        setup += _sensor_lines(number, *sensor)
    (folder / "lan.conf").write_text("\n".join([*lan, ""]))
    (folder / "sim.emu").write_text("\n".join([*setup, "mc_enable 0x20", ""]))
    command = [program("ipmi_sim"), "-c", "lan.conf", "-f", "sim.emu", "-s", folder, "-n", "-p"]
    with running(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
        wait_for(lambda: _answers(port), "ipmi_sim")
        yield port


def _sensor_lines(number, name, unit, raw, multiplier):
    kind, unit_code = _TYPE_AND_UNIT[unit]
    body = [0x20, 0, number, 7, 1, 0x7F, 0x68, kind, 1, *[0] * 7, unit_code, 0, 0, multiplier, *[0] * 9, 255]
    body += [*[0] * 12, 0xC0 | len(name), *name.encode()]
    return [
        f"sensor_add 0x20 0 {number} {kind} 1",
        f"sensor_set_value 0x20 0 {number} {raw} 0",
        f"sensor_set_event_support 0x20 0 {number} enable scanning per-state" + f" {'0' * 15}" * 4,
        "main_sdr_add 0x20 " + " ".join(map(hex, [number, 0, 0x51, 1, len(body), *body])),
    ]


def _answers(port):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(0.2)
        client.connect(("127.0.0.1", port))
        try:
            client.send(_AUTH_CAPABILITIES)
            return bool(client.recv(100))
        except OSError:
            return False


@contextmanager
def dcmi_bmc(folder):
    """Yields the port, and a function that sets the watts and whether the reading is activated."""
    port, state = free_port(socket.SOCK_DGRAM), folder / "dcmi.json"
    command = [sys.executable, "-m", "tests.servers.ipmi_sim", port, state]
    with running(command, cwd=ROOT):
        wait_for(lambda: _answers(port), "the DCMI BMC")
        yield port, lambda power_w, activated: state.write_text(json.dumps([power_w, activated]))


def _serve_dcmi(port, state):
    from pyghmi.ipmi.bmc import Bmc

    class DcmiBmc(Bmc):
        def handle_raw_request(self, request, session):
            if (request["netfn"], request["command"]) != (0x2C, 2):
                return super().handle_raw_request(request, session)
            power_w, activated = json.loads(state.read_text())
            reading = struct.pack("<4H2IB", power_w, 100, 9000, 500, 0, 1000, 0x40 * activated)  # dated 1970
            return session.send_ipmi_response(data=[0xDC, *reading])

    DcmiBmc({USER: PASSWORD}, port=port, address="::ffff:127.0.0.1").listen()


if __name__ == "__main__":
    from pyghmi.ipmi.private import session as pyghmi

    pyghmi.myself = "::ffff:127.0.0.1"  # where it wakes its own thread
    _serve_dcmi(int(sys.argv[1]), Path(sys.argv[2]))
