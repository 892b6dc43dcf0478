import sys

import pytest

from rackbench.core.run.reader import open_run
from tests.support import (
    expected,
    free_port,
    is_listening,
    rackbench,
    rackbench_json,
    running,
    sample,
    wait_for,
)


@pytest.fixture(scope="module")
def server():
    port = free_port()
    with running([sys.executable, "-m", "http.server", port, "-b", "127.0.0.1", "-d", sample("gpu")]):
        wait_for(lambda: is_listening(port), "the web server")
        yield f"http://127.0.0.1:{port}"


def probe(target):
    seen = rackbench_json("probe", target)
    values = {(each["entity"], each["metric"]): each["value"] for each in seen["samples"]}
    assert (seen["kind"], len(values)) == ("server", len(seen["samples"]))
    return values, seen


def right(name):
    everything = expected("gpu")
    return {each["what"]: each["value"] for each in everything.get("files", everything)[name]}


@pytest.mark.parametrize("name", ["dcgm-exporter-t4.prom", "dcgm-exporter-a100-mig.prom"])
def test_one_gpu(server, name):
    values, seen = probe(f"{server}/{name}")
    assert values["device/gpu0", "power_w"] == right(name)["DCGM_FI_DEV_POWER_USAGE, gpu 0"]
    assert values["device/gpu0", "temp_c"] == right(name)["DCGM_FI_DEV_GPU_TEMP, gpu 0"]
    energy_mj = right(name)["DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION, gpu 0"]
    assert values["device/gpu0", "energy_wh_total"] == pytest.approx(energy_mj / 3.6e6)
    assert ["no throttle reasons" in problem for problem in seen["problems"]] == [True]


def test_eight_gpus_live_and_saved(server):
    name = "dcgm-exporter-8xh100-k8s.prom"
    values, seen = probe(f"{server}/{name}")
    total_w = sum(values[f"device/gpu{gpu}", "power_w"] for gpu in range(8))
    assert total_w == pytest.approx(right(name)["power summed over 8 GPUs"])
    assert values["device/gpu0", "power_w"] == right(name)["DCGM_FI_DEV_POWER_USAGE, gpu 0"]
    assert values["device/gpu0", "temp_c"] == right(name)["DCGM_FI_DEV_GPU_TEMP, gpu 0"]
    assert any("no energy counter" in problem for problem in seen["problems"])
    assert ("device", "power_w") not in values
    facts = {fact["name"] for fact in seen["facts"] if fact["entity"] == "device/gpu7"}
    assert facts >= {"model", "uuid", "driver_version"}
    assert probe(sample(f"gpu/{name}"))[0] == values


def test_a_sentinel_is_missing(server):
    name = "dcgm-exporter-old-sentinel.prom"
    values, seen = probe(f"{server}/{name}")
    assert values["device/gpu0", "sm_clock_mhz"] == right(name)["SM clock"]
    assert ("device/gpu0", "memory_temp_c") not in values
    assert "no power for any GPU" in seen["problems"][0]


def test_a_wrong_path(server):
    assert "/metrics with HTTP status 404" in rackbench("probe", server, status=4).stderr


def numbers(seen):
    return {fact["name"]: fact["value"] for fact in seen["facts"]}


def test_mig_instances_are_counted_and_left_out():
    name = "dcgm-exporter-a100-mig.prom"
    values, seen = probe(sample(f"gpu/{name}"))
    assert numbers(seen)["mig_instance_series"] == right(name)["MIG instance series"]
    assert values["device/gpu0", "tensor_active_pct"] == pytest.approx(92.926)


def test_the_default_counters_file_lacks_throttling():
    name = "dcgm-exporter-default-counters.csv"
    seen = rackbench_json("probe", sample(f"gpu/{name}"))
    assert numbers(seen) == {
        "fields_on": right(name)["fields on by default"],
        "violation_fields_on": right(name)["violation fields on by default"],
    }
    assert "clock_event_reasons, power_throttle_s_total" in seen["problems"][0]


def test_the_shipped_counters_file_lacks_nothing(tmp_path):
    rackbench("init", cwd=tmp_path)
    counters = tmp_path / "dcgm-counters.csv"
    assert rackbench_json("probe", counters)["problems"] == []
    lines = [line for line in counters.read_text().splitlines() if line and not line.startswith("#")]
    assert {line.count(",") for line in lines} == {2}  # the exporter refuses any other record


def test_a_frozen_exporter_is_recorded_once_and_named(server, tmp_path):
    site = tmp_path / "site.toml"
    url = f"{server}/dcgm-exporter-t4.prom"
    site.write_text(f'name = "t"\n[[sources]]\nentity = "node"\nurl = "{url}"\ninterval = "1.6s"\n')
    recorded = rackbench_json("record", "--site", site, "--duration", "7s", "--out", tmp_path / "run")
    assert any("old readings" in problem and "30 s" in problem for problem in recorded["problems"])
    assert len(open_run(tmp_path / "run").samples.filter(metric="power_w").collect()) == 1
