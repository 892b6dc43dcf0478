import sys

import pytest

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
