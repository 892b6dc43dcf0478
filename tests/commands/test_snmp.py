"""Recordings of real PDUs, served by snmpsim, through `record` and `probe`."""

import re

import polars as pl
import pytest

from rackbench.core.run.reader import open_run
from tests.servers.snmpsim import snmpsim
from tests.support import expected, rackbench, rackbench_json, sample

PDUS = [
    "apc-ap8641-1ph",
    "apc-ap7902b-current-only",
    "apc-apdu9959-1ph",
    "raritan-px2-1ph",
    "raritan-px4-3ph",
]
UNKNOWN = "cooling-stulz-wib8000"
STORED_AS = {
    "total active power": ("", "power_w"),
    "total apparent power": ("", "apparent_power_va"),
    "peak active power": ("", "peak_power_w"),
    "estimated power": ("", "estimated_power_w"),
    "energy": ("", "energy_wh_total"),
    "phase 1 current": ("/L1", "current_a"),
    "phase 1 voltage": ("/L1", "voltage_v"),
    "inlet current": ("{inlet}", "current_a"),
    "inlet voltage": ("{inlet}", "voltage_v"),
    "bank 1 current": ("/bank1", "current_a"),
    "bank 2 current": ("/bank2", "current_a"),
    "breaker 1 current": ("/bank1", "current_a"),
    "breaker 2 current": ("/bank2", "current_a"),
    "current rating": ("", "rated_current_a"),
    "bank 1 breaker rating": ("/bank1", "rated_current_a"),
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    walks = {name: sample(f"snmp/{name}.snmprec") for name in [*PDUS, UNKNOWN]}
    with snmpsim(tmp_path_factory.mktemp("snmpsim"), walks) as port:
        yield f"snmp://127.0.0.1:{port}"


def test_record_stores_every_expected_value(url, tmp_path):
    (tmp_path / "site.toml").write_text(
        "".join(
            f'[[sources]]\nentity = "rack1/{name}"\nurl = "{url}"\n'
            f'community_env = "PDU_{n}"\ntimeout = "30s"\n'
            for n, name in enumerate(PDUS)
        )
    )
    env = {f"PDU_{n}": name for n, name in enumerate(PDUS)}
    rackbench("record", "--site", "site.toml", "--duration", "3s", "--out", "run", env=env, cwd=tmp_path)
    rackbench("export", "run", "--to", "samples.parquet", cwd=tmp_path)

    samples = pl.read_parquet(tmp_path / "samples.parquet")["entity", "metric", "value"].rows()
    facts = open_run(tmp_path / "run").facts["entity", "name", "value"].rows()
    for name in PDUS:
        for reading in expected("snmp")[f"{name}.snmprec"]:
            part, metric = STORED_AS[re.sub(r" \(.*", "", reading["what"])]
            entity = f"rack1/{name}" + part.format(inlet="/L1" if name.endswith("1ph") else "")
            stored = {value for *series, value in samples + facts if series == [entity, metric]}
            assert stored == {reading["value"]} - {None}, (name, reading["what"])


def test_probe_names_the_device_and_keeps_an_estimate_out_where_power_is_measured(url):
    seen = rackbench_json("probe", url, env={"RACKBENCH_COMMUNITY": "apc-ap8641-1ph"})
    samples = {(each["entity"], each["metric"]): each["value"] for each in seen["samples"]}
    texts = {each["name"]: each.get("text") for each in seen["facts"] if each["entity"] == "device"}
    assert (seen["kind"], seen["problems"]) == ("pdu", [])
    assert (texts["model"], texts["firmware"]) == ("AP8641", "6.7.2")
    assert ("device", "estimated_power_w") not in samples
    outlets_w = [samples[f"device/outlet{n}", "power_w"] for n in range(1, 25)]
    outlets_a = [samples[f"device/outlet{n}", "current_a"] for n in range(1, 25)]
    assert sum(outlets_w) == pytest.approx(samples["device", "power_w"], rel=0.15)
    assert sum(outlets_a) == pytest.approx(samples["device/L1", "current_a"], rel=0.3)


def test_an_unknown_device_is_named_by_its_sys_object_id(url):
    done = rackbench("probe", url, env={"RACKBENCH_COMMUNITY": UNKNOWN}, status=4)
    assert "sysObjectID is 1.3.6.1.4.1.29462.10" in done.stderr


def test_a_missing_community_is_bad_input(url):
    assert "RACKBENCH_COMMUNITY" in rackbench("probe", url, status=2).stderr
