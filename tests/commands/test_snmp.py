"""Recordings of real devices, served by snmpsim, through `record` and `probe`."""

import re

import polars as pl
import pytest

from rackbench.api.probe import probe
from rackbench.core.run.reader import open_run
from tests.servers.snmpsim import snmpsim
from tests.support import expected, rackbench, rackbench_json, sample

RECORDINGS = {file.rpartition(".")[0]: file for file in expected("snmp")}
RECORDED = ["apc-ap8641-1ph", "servertech-sentry4-3ph-delta", "cooling-rittal-lcp"]
METRICS = {  # by how an expected value's description ends; the first that fits
    "peak active power": "peak_power_w",
    "estimated power": "estimated_power_w",
    "apparent power": "apparent_power_va",
    "power": "power_w",
    "energy": "energy_wh_total",
    "rating": "rated_current_a",
    "currents?": "current_a",
    "voltage": "voltage_v",
    "coolant supply temperature": "supply_temp_c",
    "coolant return temperature": "return_temp_c",
    "coolant flow": "flow_lpm",
    "cooling output": "heat_removed_w",
    "inlet air temperature": "inlet_temp_c",
    "air supply temperature": "supply_air_temp_c",
    "air return temperature": "return_air_temp_c",
    "octets in": "received_bytes_total",
    "octets out": "sent_bytes_total",
    "speed": "link_speed_bps",
    "frames received": "pfc_pause_total",
}
PARTS = {
    r"^unit (\d)": r"/unit\1",
    r"(?:phase|line) (\d)": r"/L\1",
    r"(L\d-L\d) winding": r"/\1",
    r"^neutral": "/N",
    r"^(?:bank|breaker) (\d)": r"/bank\1",
    r"sum of phase": "/sum-of-phases",
    r"^((?:swp|Ethernet|Po)\d+)": r"/\1",
    r"priority (\d)": r"/priority\1",
}


def assert_has_every_expected_value(name, entity, rows):
    for reading in expected("snmp")[RECORDINGS[name]]:
        what = re.sub(r" \(.*", "", reading["what"])
        if what == "heat from flow and temperature rise":  # no reading: it shows that the scales agree
            own = {metric: value for each, metric, value in rows if each == entity}
            rise_k = own["return_temp_c"] - own["supply_temp_c"]
            assert own["flow_lpm"] / 60 * 4186 * rise_k == pytest.approx(reading["value"], abs=1)
            continue
        metric = next(metric for end, metric in METRICS.items() if re.search(f"{end}$", what))
        part = "".join(
            found.expand(part) for words, part in PARTS.items() if (found := re.search(words, what))
        )
        if what.startswith("inlet") and name.endswith("1ph"):
            part = "/L1"
        stored = {value for *series, value in rows if series == [entity + part, metric]}
        assert stored == {reading["value"]} - {None}, (name, what)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    walks = {name: sample(f"snmp/{file}") for name, file in RECORDINGS.items()}
    with snmpsim(tmp_path_factory.mktemp("snmpsim"), walks) as port:
        yield f"snmp://127.0.0.1:{port}"


@pytest.mark.parametrize("name", RECORDINGS)
def test_probe_gives_every_expected_value(url, name, monkeypatch):
    monkeypatch.setenv("RACKBENCH_COMMUNITY", name)
    seen = probe(url, timeout="30s")
    rows = [(each.entity, each.metric, each.value) for each in seen.samples]
    rows += [(each.entity, each.name, each.value) for each in seen.facts]
    assert_has_every_expected_value(name, "device", rows)
    assert seen.kind == {"cooling": "cooler", "switch": "switch"}.get(name.split("-")[0], "pdu")
    assert len(seen.problems) == (name == "switch-arista-7150s")  # it has text where one counter belongs


def test_record_stores_every_expected_value(url, tmp_path):
    (tmp_path / "site.toml").write_text(
        "".join(
            f'[[sources]]\nentity = "rack1/{name}"\nurl = "{url}"\n'
            f'community_env = "PDU_{n}"\ntimeout = "30s"\n'
            for n, name in enumerate(RECORDED)
        )
    )
    env = {f"PDU_{n}": name for n, name in enumerate(RECORDED)}
    rackbench("record", "--site", "site.toml", "--duration", "3s", "--out", "run", env=env, cwd=tmp_path)
    rackbench("export", "run", "--to", "samples.parquet", cwd=tmp_path)

    samples = pl.read_parquet(tmp_path / "samples.parquet")["entity", "metric", "value"].rows()
    facts = open_run(tmp_path / "run").facts["entity", "name", "value"].rows()
    for name in RECORDED:
        assert_has_every_expected_value(name, f"rack1/{name}", samples + facts)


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


def test_a_missing_community_is_bad_input(url):
    assert "RACKBENCH_COMMUNITY" in rackbench("probe", url, status=2).stderr
