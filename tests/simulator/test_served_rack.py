"""The rack on the real clock, read by the real command and by programs that we did not write."""

import json
import os
import re
import subprocess

import polars as pl
import pytest

from rackbench.core.settings.site import Site
from tests.servers.simulated import simulated_rack
from tests.support import program, rackbench, running, wait_for


@pytest.fixture
def rack(tmp_path):
    with simulated_rack(tmp_path) as served:
        yield served


def run(rack, *command):
    return subprocess.run(command, env=os.environ | rack.env, capture_output=True, text=True)


def port(rack, entity):
    return next(each.address.port for each in Site.load(rack.site).sources if each.entity == entity)


def walk(rack, tool, entity, community="simulated-community", timeout_s=10):
    address = f"127.0.0.1:{port(rack, entity)}"
    done = run(rack, program(tool), "-v2c", "-c", community, "-Onq", "-r0", f"-t{timeout_s}", address, ".1")
    return dict(line.split(" ", 1) for line in done.stdout.splitlines() if "No more variables" not in line)


def test_net_snmp_reads_both_pdus(rack):
    apc, raritan = walk(rack, "snmpwalk", "rack1/pdu-a"), walk(rack, "snmpbulkwalk", "rack1/pdu-b")
    assert list(apc) == list(walk(rack, "snmpbulkwalk", "rack1/pdu-a"))
    assert list(raritan) == list(walk(rack, "snmpwalk", "rack1/pdu-b"))
    assert 10 * int(apc[".1.3.6.1.4.1.318.1.1.26.4.3.1.5.1"]) == pytest.approx(3550, rel=0.05)
    assert int(raritan[".1.3.6.1.4.1.13742.6.5.2.3.1.4.1.1.5"]) == pytest.approx(3350, rel=0.05)


def test_a_wrong_community_gets_no_answer(rack):
    assert walk(rack, "snmpwalk", "rack1/pdu-a", community="other", timeout_s=0.2) == {}


def test_mbpoll_reads_the_cdu_and_sees_the_pump_fail(rack):
    def mbpoll(count):
        options = f"-1 -o 10 -p {port(rack, 'rack1/cdu')} -t 3:float -B -c {count} 127.0.0.1"
        output = run(rack, program("mbpoll"), *options.split()).stdout
        return [float(value) for value in re.findall(r"^\[\d+\]:\s+(\S+)", output, re.MULTILINE)]

    assert mbpoll(5) == pytest.approx([22.5, 23.6, 44.8, 28, 45], abs=1)
    assert mbpoll(7) == []
    rack.faults.pump_failed = True
    wait_for(lambda: mbpoll(3)[2] < 1, "the flow to stop")


def test_record_reads_every_device_and_the_levels_agree(rack, tmp_path):
    with running(rack.workload, stdout=subprocess.DEVNULL):
        wait_for(lambda: rack.job_running, "the job")
        rackbench("record", "--site", rack.site, "--duration", "2s", "--out", tmp_path / "run", env=rack.env)
    rackbench("export", tmp_path / "run", "--to", tmp_path / "samples.csv")
    medians = pl.read_csv(tmp_path / "samples.csv").group_by("entity", "metric").agg(pl.median("value"))

    def values(entity, metric):
        return medians.filter(pl.col("entity").str.contains(f"^rack1/{entity}$"), metric=metric)["value"]

    feeds_w = values("pdu-.", "power_w").sum()
    assert values(r"node0./gpu\d", "power_w").sum() == pytest.approx(32 * 700, rel=0.03)
    assert values("node0.", "power_w").sum() == pytest.approx(feeds_w - 600, rel=0.03)
    assert values("pdu-./L.", "current_a").sum() * 239 * 0.985 == pytest.approx(feeds_w, rel=0.03)
    assert values(r"node0./gpu\d", "clock_event_reasons").to_list() == [4] * 32
    assert values("node0.", "inlet_temp_c").to_list() == [28] * 4
    assert values("cdu", "flow_lpm").item() == pytest.approx(44.8, abs=0.5)


def test_ssh_reaches_the_named_node_only(rack):
    assert run(rack, "ssh", "-o", "BatchMode=yes", "--", "node02", "nvidia-smi -i 3 -pl 450").returncode == 0
    assert rack.caps_w["node02"] == [700, 700, 700, 450, 700, 700, 700, 700]
    assert rack.caps_w["node01"] == [700] * 8
    assert run(rack, "ssh", "node09", "true").returncode == 255


def test_the_rack_is_loaded_while_the_workload_lives(rack):
    with running(rack.workload, stdout=subprocess.PIPE) as workload:
        first, second = (json.loads(workload.stdout.readline()) for _ in range(2))
        assert rack.job_running
    assert second["work"] / (second["time"] - first["time"]) == pytest.approx(250_000, rel=0.05)
    wait_for(lambda: not rack.job_running, "the job to end")
