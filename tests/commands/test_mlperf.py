"""Real MLPerf results, as the folders stand."""

import shutil

import pytest

from tests.support import rackbench, rackbench_json, sample

SITE = """
[[racks]]
name = "row-a"
nodes = 8
gpus_per_node = 8
redundancy = "2N"
feeds = [
    { name = "pdu-a", voltage_v = 415, phases = 3, breaker_a = 125 },
    { name = "pdu-b", voltage_v = 415, phases = 3, breaker_a = 125 },
]
"""
COSTS = """
discount_rate = 0
utilization = 1
goodput = 1
pue = 1
capital = [{ name = "servers", price = 876_000, life_years = 1 }]
tariff = { energy_per_kwh = 0.10 }
"""
USABLE_VA = 3**0.5 * 415 * 100


@pytest.fixture
def files(tmp_path):
    (tmp_path / "site.toml").write_text(SITE)
    (tmp_path / "costs.toml").write_text(COSTS)
    return ["--site", tmp_path / "site.toml", "--costs", tmp_path / "costs.toml"]


def test_dell_mean_power_and_its_late_switch_clock():
    found = rackbench_json("analyze", sample("measured/mlperf/dell-8node-lora"))
    assert found["power"]["mean_w"] == pytest.approx(57_496, rel=0.005)
    assert found["power"]["peak_w"] == pytest.approx(69_218, rel=0.005)
    assert found["power"]["measured_at"] == "nodes"
    assert any("sw_0.txt" in each and "5 hours behind" in each for each in found["problems"])
    assert [(each["entity"], each["measured"]) for each in found["power"]["apart"]] == [("rack1/sw_0", True)]
    assert found["stages"][0]["throughput"] == pytest.approx(3072 / 293.927, rel=0.005)
    assert (found["headroom"], found["cost"], found["simulated"]) == (None, None, False)
    assert {"headroom", "cost", "throttling"} <= set(found["missing"])


def test_smc_switch_estimate_is_kept_apart():
    power = rackbench_json("analyze", sample("measured/mlperf/smc-8node-lora"))["power"]
    assert power["mean_w"] == pytest.approx(46_671, rel=0.005)
    assert power["apart"] == [
        {"entity": "rack1/sw_0", "mean_w": 16_100, "measured": False, "same_time": True}
    ]


@pytest.mark.parametrize(
    ("folder", "mean_w", "steady_w"),
    [("dell-8node-lora", 57_496, 66_604), ("smc-8node-lora", 46_671, 50_034)],
)
def test_headroom_and_cost_but_no_knee(files, folder, mean_w, steady_w):
    found = rackbench_json("analyze", sample(f"measured/mlperf/{folder}"), *files)
    headroom = found["headroom"]
    assert headroom["steady_w"] == pytest.approx(steady_w, rel=0.005)
    assert 0.9 * USABLE_VA <= headroom["capacity_w"] <= USABLE_VA * 1.0001
    assert headroom["headroom_w"] == pytest.approx(headroom["capacity_w"] - headroom["steady_w"])
    assert headroom["upper_bound"]
    assert found["cost"]["per_training_hour"] == pytest.approx(100 + mean_w / 10_000, rel=0.001)
    assert found["cost"]["per_gpu_hour"] == pytest.approx(found["cost"]["per_training_hour"] / 64)
    assert (found["knee"]["shape"], found["knee"]["load"]) == ("too_few_stages", None)


def test_each_run_of_a_folder_is_a_stage():
    found = rackbench_json("analyze", sample("measured/mlperf/smc-1node-lora"))
    assert len(found["stages"]) == 10
    assert found["power"]["mean_w"] == pytest.approx(12_497_709 / (29.10069 * 60), rel=0.01)
    assert found["knee"]["shape"] == "too_few_stages"


def test_an_empty_node_log_gives_no_smaller_total(tmp_path):
    folder = shutil.copytree(
        sample("measured/mlperf/dell-8node-lora"), tmp_path / "dell", copy_function=shutil.copyfile
    )
    (folder / "power/result_0/node_3.txt").write_text("")
    assert "node_3.txt: no power_reading" in rackbench("analyze", folder, status=2).stderr
