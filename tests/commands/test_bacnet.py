import socket

import pytest

from tests.servers.bacnet import INSTANCE, bacnet_device
from tests.support import free_port, rackbench, rackbench_json

MAP = """kind = "cdu"
points = [
  { object = "analog-input,1", metric = "supply_temp_c" },
  { object = "AI:2", metric = "return_temp_c" },
  { object = "analogInput 3", metric = "flow_lpm" },
  { object = "AI4", metric = "temp_c", part = "broken" },
  { object = "AI5", metric = "temp_c", part = "forced" },
  { object = "AI6", metric = "temp_margin_k" },
  { object = "AI6", metric = "temp_c", part = "difference" },
  { object = "AI7", metric = "power_w" },
  { object = "AI7", metric = "pressure_kpa", unit = "bar" },
  { object = "AI99", metric = "fan_rpm" },
  { object = "BI1", metric = "leak_detected" },
  { object = "BI1", metric = "leak_detected", part = "contact", invert = true },
]
"""


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "map.toml").write_text(MAP)
    return tmp_path / "map.toml"


@pytest.mark.parametrize("largest_batch", [1000, 7, 0])
def test_probe_with_a_map(tmp_path, profile, largest_batch):
    with bacnet_device(tmp_path, largest_batch) as device:
        seen = rackbench_json("probe", f"{device.url}/{INSTANCE}", "--profile", profile)
    assert seen["kind"] == "cdu"
    assert {(each["entity"], each["metric"]): each["value"] for each in seen["samples"]} == pytest.approx(
        {
            ("device", "supply_temp_c"): 30,
            ("device", "return_temp_c"): 41.5,
            ("device", "flow_lpm"): 75.708236,
            ("device", "temp_margin_k"): 10,
            ("device", "pressure_kpa"): 300,
            ("device", "leak_detected"): 1,
            ("device/contact", "leak_detected"): 0,
        }
    )
    causes = ["in fault", "out of service", "delta-degrees-fahrenheit", "no-units", "unknown-object"]
    assert all(cause in problem for cause, problem in zip(causes, seen["problems"], strict=True))


def test_a_batch_that_aborted_is_not_tried_again(tmp_path, profile):
    with bacnet_device(tmp_path, largest_batch=7) as device:
        rackbench("probe", device.url, "--profile", profile)
    assert device.batches() == [4, 36, 18, 9] + [4] * 18  # the identity, the halving, then two polls


def test_without_a_map_the_objects_are_listed(tmp_path):
    with bacnet_device(tmp_path) as device:
        seen = rackbench_json("probe", device.url)
        wrong = rackbench("probe", f"{device.url}/7", status=4)
    facts = {each["name"]: each["text"] for each in seen["facts"]}
    assert seen["samples"] == []
    assert facts["device_instance"] == str(INSTANCE)
    assert facts["analog-input,1"] == "Supply = 86 degrees-fahrenheit"
    assert facts["analog-input,4"] == "Broken = -40 degrees-celsius (in fault)"
    assert facts["analog-input,139"] == "Circuit 39 = 39 kilowatts"
    assert facts["binary-input,1"] == "Leak = 1"
    assert "is not device 7" in wrong.stderr


def test_nothing_listening_gives_one_message():
    done = rackbench("probe", f"bacnet://127.0.0.1:{free_port(socket.SOCK_DGRAM)}", status=4)
    assert "cannot reach UDP port" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("AI4", "multi-state-value,4", "points #4, object: should look like"), ("AI4", "BI4", "on or off")],
)
def test_a_bad_map_is_explained(profile, old, new, message):
    profile.write_text(MAP.replace(old, new))
    url = f"bacnet://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    assert message in rackbench("probe", url, "--profile", profile, status=2).stderr
