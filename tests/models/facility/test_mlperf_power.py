import pytest

from tests.support import expected, rackbench_json, sample

SITE = """
[[racks]]
name = "rack1"
nodes = 8
gpus_per_node = 8
redundancy = "2N"
feeds = [
    { name = "pdu-a", voltage_v = 415, phases = 3, breaker_a = 100 },
    { name = "pdu-b", voltage_v = 415, phases = 3, breaker_a = 100 },
]
"""


@pytest.mark.parametrize(
    ("folder", "fits"), [("mlperf/dell-8node-lora", False), ("mlperf/smc-8node-lora", True)]
)
def test_power_headroom_and_cost_of_real_racks(folder, fits, tmp_path):
    right = {figure["what"]: figure["value"] for figure in expected("measured")[folder]}
    site, costs = tmp_path / "site.toml", tmp_path / "costs.toml"
    site.write_text(SITE)
    costs.write_text("[tariff]\nenergy_per_kwh = 0.10\n")
    found = rackbench_json("analyze", sample(f"measured/{folder}"), "--site", site, "--costs", costs)
    power, headroom = found["power"], found["headroom"]
    assert power["mean_w"] == pytest.approx(right["mean summed node power"], rel=0.01)
    assert power["peak_w"] == pytest.approx(right["peak summed node power"], rel=0.01)
    assert headroom["steady_w"] == pytest.approx(right["peak of the 60 s moving mean"], rel=0.01)
    assert headroom["capacity_w"] == pytest.approx(3**0.5 * 415 * 80 * 0.99)
    assert (headroom["headroom_w"] > 0, headroom["upper_bound"]) == (fits, True)
    assert "Switches" in headroom["notes"][0]
    assert found["cost"]["per_training_hour"] == pytest.approx(power["mean_w"] / 1000 * 0.10, rel=0.01)
