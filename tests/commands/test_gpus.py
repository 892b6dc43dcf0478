from pathlib import Path

import pytest

from rackbench.api.probe import probe
from tests.servers.gpu_tools import install_amd_smi, install_nvidia_smi
from tests.servers.sshd import sshd, write_program
from tests.support import expected, rackbench, rackbench_json, sample

# What expected.json calls a value, and our metric or fact.
NAMES = {
    "power_w": ("first GPU power", "power.draw", "power.draw.average", "first power sample", "card0 power"),
    "instant_power_w": ("power.draw.instant",),
    "power_limit_w": ("first GPU power limit in force", "enforced.power.limit"),
    "min_power_limit_w": ("first GPU lowest settable limit",),
    "temp_c": ("first GPU temperature", "temperature.gpu"),
    "temp_margin_k": ("first GPU thermal margin", "temperature.gpu.tlimit"),
    "module_power_w": ("first GPU module power",),
    "power_throttle_s_total": ("first GPU time under software power cap",),
    "sm_clock_mhz": ("first GPU SM clock", "clocks.current.sm"),
}


def found(seen, what):
    gpus = {each.entity for each in seen.samples}
    first = [each for each in seen.samples if each.entity == "device/gpu0"]
    masks = [int(each.value) for each in seen.samples if each.metric == "clock_event_reasons"]
    counts = dict.fromkeys(("GPUs", "cards", "data rows"), len(gpus)) | {
        "samples": sum(each.metric == first[0].metric for each in first),
        "GPUs with power brake active": sum(bool(mask & 0x80) for mask in masks),
        "fields described": len(seen.facts) + 4,  # its count includes the four values of compute_mode
    }
    if what == "third TENSO sample":
        return first[2].value / 100
    if what in counts:
        return counts[what]
    (name,) = [name for name, whats in NAMES.items() if what.removesuffix(", first row") in whats]
    facts = [each for each in seen.facts if each.entity == "device/gpu0"]
    return next(each.value for each in (*first, *facts) if each[1] == name)


def test_every_value_of_the_recordings():
    kinds = ("nvidia-smi", "query-gpu", "rocm-smi", "dcgmi-dmon")
    recordings = {name: rights for name, rights in expected("gpu").items() if name.startswith(kinds)}
    assert len(recordings) >= 17
    for name, rights in recordings.items():
        seen = probe(str(sample(f"gpu/{name}")))
        for right in rights:
            if right["value"] == "missing":  # the instant reading stands in for the average
                assert found(seen, right["what"]) == found(seen, "power.draw.instant")
                assert "memory_temp_c" not in {each.metric for each in seen.samples}
            else:
                value = right["value"] / (1e6 if right["unit"] == "us" else 1)
                assert found(seen, right["what"]) == pytest.approx(value), (name, right)


def readings(seen, gpu):
    return {each["metric"]: each["value"] for each in seen["samples"] if each["entity"] == f"device/{gpu}"}


def test_a_cut_report_names_its_file_and_line(tmp_path):
    (tmp_path / "cut.xml").write_text("<nvidia_smi_log>\n<gpu>")
    assert "cut.xml: line 2" in rackbench("probe", tmp_path / "cut.xml", status=2).stderr


@pytest.fixture
def node(tmp_path):
    with sshd(tmp_path) as server:
        yield server


@pytest.mark.parametrize("driver", ["old", "new"])
def test_nvidia_smi_over_ssh(node, driver):
    install_nvidia_smi(node.far_programs)
    (node.far_programs / "state").write_text(driver)
    seen = rackbench_json("probe", f"nvidia-smi://127.0.0.1:{node.port}", env={"PATH": node.path})
    assert readings(seen, "gpu2") == {"power_w": 602.5, "temp_c": 50, "clock_event_reasons": 0x88}
    facts = {each["name"]: each["text"] for each in seen["facts"] if each["entity"] == "device/gpu2"}
    assert facts == {"uuid": "GPU-a2", "serial": "s-GPU-a2", "cuda_version": "12.2"}
    assert (seen["kind"], seen["problems"]) == ("server", [])


def test_a_driver_that_is_not_loaded(node):
    write_program(node.far_programs / "nvidia-smi", "#!/bin/sh\necho NVIDIA-SMI has failed; exit 9\n")
    done = rackbench("probe", "nvidia-smi://gpu01", env={"PATH": node.path}, status=4)
    assert "status 9 and said: NVIDIA-SMI has failed" in done.stderr


def test_amd_smi_over_ssh(node):
    install_amd_smi(node.far_programs, [0, 1])
    seen = rackbench_json("probe", "amd-smi://gpu01", env={"PATH": node.path})
    assert readings(seen, "gpu1") == {"power_w": 701, "temp_c": 71, "energy_wh_total": 2}


def test_rocm_smi_where_that_is_all_there_is(node):
    if Path("/opt/rocm/bin/amd-smi").exists():
        pytest.skip("would reach the real amd-smi")
    write_program(node.far_programs / "amd-smi", "#!/bin/sh\nexit 127\n")
    write_program(
        node.far_programs / "rocm-smi", f"#!/bin/sh\ncat {sample('gpu/rocm-smi-mi100-rocm5.7.json')}\n"
    )
    seen = rackbench_json("probe", "amd-smi://gpu01", env={"PATH": node.path})
    assert readings(seen, "gpu0")["power_w"] == 39
    assert len({each["entity"] for each in seen["samples"]}) == 6
