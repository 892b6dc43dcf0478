"""The rack on the stepped clock, as the demo uses it."""

import asyncio
import json
from pathlib import Path

import pytest

from rackbench.collectors.registry import collector_for
from rackbench.core.errors import LoginRefusedError, SourceError
from rackbench.core.settings.site import Site
from rackbench.simulator.clock import SteppedClock
from rackbench.simulator.design import RackDesign
from rackbench.simulator.rack import SimulatedRack
from tests.support import sample


@pytest.fixture
def with_rack(tmp_path, monkeypatch):
    async def serve(test):
        clock = SteppedClock()
        async with SimulatedRack(RackDesign(nodes=2), clock, tmp_path) as rack:
            for name, value in rack.secrets.items():
                monkeypatch.setenv(name, value)
            return await test(rack, clock)

    return lambda test: asyncio.run(serve(test))


async def nvidia_smi(rack, arguments, hostname="node01"):
    return await rack.shell(hostname).run(["nvidia-smi", *arguments.split()], 5)


def collector(rack, scheme):
    sources = Site.parse(rack.site_text, Path("site.toml")).sources
    return collector_for(next(each for each in sources if each.address.scheme == scheme))


def test_a_cap_is_read_back_and_lowers_the_draw(with_rack, tmp_path):
    async def test(rack, clock):
        uuid = (await nvidia_smi(rack, "-i 2 --query-gpu=uuid --format=csv,noheader")).stdout.strip()
        assert (await nvidia_smi(rack, f"-i 1,{uuid} -pl 350")).stdout.endswith("from 700.00 W.\nAll done.\n")
        limits = await nvidia_smi(rack, "--id=2,3 --query-gpu=index,enforced.power.limit --format=csv")
        assert limits.stdout == "index, enforced.power.limit [W]\n2, 350.00 W\n3, 700.00 W\n"
        await rack.job.start(tmp_path / "job.log")
        await clock.sleep(10)
        draw = await nvidia_smi(rack, "-i 1 --query-gpu=power.draw --format=csv,noheader,nounits")
        assert float(draw.stdout) == pytest.approx(350, abs=10)

    with_rack(test)


def test_headers_are_those_of_a_real_nvidia_smi(with_rack):
    real = sample("gpu/query-gpu-h200-load-r590.csv").read_text().splitlines()[0].split(", ")
    query = "--query-gpu=gpu_uuid,power.draw,power.min_limit,clocks.sm,temperature.gpu --format=csv"
    ours = with_rack(lambda rack, clock: nvidia_smi(rack, query)).stdout.splitlines()[0].split(", ")
    assert set(real) & set(ours) == set(ours)


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        ("-pl 701", 2, "between 200.00 W and 700.00 W"),
        ("-pl nan", 2, "not a valid power limit"),
        ("-i 0,8 -pl 300", 6, "No devices were found"),
        ("--query-gpu=watts --format=csv", 2, 'Field "watts" is not a valid field'),
        ("--query-gpu=index", 2, "--format="),
        ("--gpu-reset", 2, "Invalid combination"),
    ],
)
def test_nvidia_smi_refuses_and_changes_nothing(with_rack, arguments, exit_status, message):
    async def test(rack, clock):
        done = await nvidia_smi(rack, arguments)
        assert done.exit_status == exit_status
        assert message in done.stdout
        assert (rack.plant.gpus.limit_w == 700).all()

    with_rack(test)


def test_a_shell_has_only_nvidia_smi_which_can_fail_on_one_node(with_rack):
    async def test(rack, clock):
        rack.faults.nvidia_smi_fails.add("node02")
        assert (await nvidia_smi(rack, "-pl 300", "node02")).exit_status == 9
        assert (await nvidia_smi(rack, "-pl 300", "node01")).exit_status == 0
        assert (await rack.shell("node01").run(["true"], 5)).exit_status == 127
        with pytest.raises(SourceError, match="no node node03"):
            await nvidia_smi(rack, "-pl 300", "node03")

    with_rack(test)


def test_the_job_logs_its_steps_and_holds_the_gpus_only_while_it_runs(with_rack, tmp_path):
    async def test(rack, clock):
        query, start_s = "--query-compute-apps=gpu_uuid,pid --format=csv,noheader", clock.now_s()
        await rack.job.start(tmp_path / "job.log")
        await clock.sleep(60)
        assert (await nvidia_smi(rack, query)).stdout.count("\n") == 8
        await rack.job.stop()
        await clock.sleep(60)
        assert not rack.job.running
        assert (await nvidia_smi(rack, query)).stdout == ""
        steps = [json.loads(line) for line in (tmp_path / "job.log").read_text().splitlines()]
        assert [step["work"] for step in steps] == [16 * 16_384] * 28
        assert start_s < steps[0]["time"] < steps[-1]["time"] <= start_s + 60

    with_rack(test)


@pytest.mark.parametrize("scheme", ["snmp", "modbus", "redfish+http", "http"])
def test_a_silent_device_fails_and_comes_back(with_rack, scheme):
    async def test(rack, clock):
        reader = collector(rack, scheme)
        await reader.discover()
        rack.faults.silent |= {"pdu-a", "cdu", "node01"}
        with pytest.raises(SourceError):
            await reader.read()
        rack.faults.silent.clear()
        assert any(value > 0 for value in (await reader.read()).values)
        await reader.close()

    with_rack(test)


def test_the_bmc_refuses_a_wrong_password(with_rack, monkeypatch):
    async def test(rack, clock):
        monkeypatch.setenv("RACKBENCH_SIMULATED_PASSWORD", "other")
        reader = collector(rack, "redfish+http")
        with pytest.raises(LoginRefusedError):
            await reader.discover()
        await reader.close()

    with_rack(test)
