import struct

import pytest

from tests.servers.modbus import modbus_device
from tests.support import ROOT, free_port, rackbench, rackbench_json

EXAMPLE = ROOT / "rackbench" / "config" / "cdu-map.toml"


def test_probe_with_the_example_map():
    with modbus_device() as device:
        flow = struct.unpack(">2H", struct.pack(">f", 20.0))
        device.data_bank.set_input_registers(0, [305, 0x7FFF, *flow, 0b1001])
        device.data_bank.set_holding_registers(10, [64])
        seen = rackbench_json("probe", f"{device.url}/7", "--profile", EXAMPLE)
    assert (seen["kind"], seen["problems"], device.units) == ("cdu", [], {7})
    assert {(each["entity"], each["metric"]): each["value"] for each in seen["samples"]} == pytest.approx(
        {
            ("device", "supply_temp_c"): 30.5,
            ("device", "flow_lpm"): 75.708236,
            ("device", "leak_detected"): 1,
            ("device/pump1", "pump_speed_pct"): 64,
        }
    )


def test_a_manuals_register_number_is_explained(tmp_path):
    profile = tmp_path / "map.toml"
    profile.write_text(EXAMPLE.read_text().replace("address = 10", "address = 40011"))
    with modbus_device() as device:
        seen = rackbench_json("probe", device.url, "--profile", profile)
    assert "a manual's 40011 is address 10" in seen["problems"][0]


def test_nothing_listening_gives_one_message():
    done = rackbench("probe", f"modbus://127.0.0.1:{free_port()}", "--profile", EXAMPLE, status=4)
    assert "cannot connect" in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [("", [], "needs a register map"), ("/256", ["--profile", EXAMPLE], "from 0 to 255")],
)
def test_bad_settings(path, options, message):
    assert message in rackbench("probe", f"modbus://127.0.0.1:{free_port()}{path}", *options, status=2).stderr
