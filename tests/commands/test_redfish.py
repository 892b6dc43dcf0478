import csv

import pytest

from tests.servers.redfish_tree import LOGIN, PASSWORD, recorded, serving
from tests.servers.sushy import sushy
from tests.support import expected, rackbench, rackbench_json

SERVERS = [
    "dell-r750-idrac9",
    "dmtf-liquid-cooled-server",
    "dmtf-rackmount",
    "hpe-dl380a-ilo6",
    "hpe-dl385-ilo5",
    "lenovo-sr670v2-xcc",
    "nvidia-dgx-h100",
    "nvidia-gb200-tray",
    "supermicro-821ge",
]
PLACES = {
    "total active power": ("device", "power_w"),
    "inlet air temperature": ("device", "inlet_temp_c"),
    "supply 1 rating": ("device/psu1", "rated_power_w"),
    "supply 2 input power": ("device/psu2", "power_w"),
    "coolant supply temperature": ("device/loop-cpu1", "supply_temp_c"),
    "coolant return temperature": ("device/loop-cpu1", "return_temp_c"),
    "GPU baseboard power (part of the total)": ("device/zone-hgx-chassis-0", "power_w"),
    "GPU 1 power": ("device/gpu0", "power_w"),
    "CPU 0 power": ("device/cpu0", "power_w"),
}
# Read from the metric report, which was recorded at another moment than the sensor.
FROM_REPORT = {"GPU 1 power", "CPU 0 power"}
NO_READINGS = {
    "total active power, deprecated resource",
    "total active power, EnvironmentMetrics",
    "absent temperature sensor",
    "GPU 0 power, flagged stale",
}


def values(seen):
    facts = {(each["entity"], each["name"]): each.get("value") for each in seen["facts"]}
    return facts | {(each["entity"], each["metric"]): each["value"] for each in seen["samples"]}


@pytest.mark.parametrize("name", SERVERS)
def test_probe_gives_the_right_values_of_a_recorded_bmc(name):
    with serving(recorded(name)) as bmc:
        seen = rackbench_json("probe", bmc.url, env=LOGIN)
    found = values(seen)
    for right in expected("redfish")[f"{name}.json"]:
        if right["what"] in NO_READINGS:
            assert (right["value"] or -1) not in [each["value"] for each in seen["samples"]]
        else:
            tolerance = 0.005 if right["what"] in FROM_REPORT else 1e-9
            value = right["value"] and pytest.approx(right["value"], rel=tolerance)
            assert found.get(PLACES[right["what"]]) == value, right
    assert all(each["value"] > 0 for each in seen["samples"] if each["metric"].endswith("temp_c"))
    assert (seen["kind"], bmc.logins, bmc.sessions) == ("server", 1, set())


def test_a_wrong_password_is_tried_once_and_never_shown():
    with serving({"/redfish/v1": {"Id": "Root"}}) as bmc:
        done = rackbench("probe", bmc.url, env=LOGIN | {"RACKBENCH_PASSWORD": PASSWORD + "!"}, status=4)
    assert "refused the login" in done.stderr
    assert PASSWORD not in done.stdout + done.stderr
    assert bmc.logins == 1


def test_missing_credentials_are_named():
    with serving({"/redfish/v1": {"Chassis": {"@odata.id": "/redfish/v1/Chassis"}}}) as bmc:
        assert "set RACKBENCH_USER and RACKBENCH_PASSWORD" in rackbench("probe", bmc.url, status=4).stderr
        half = rackbench("probe", bmc.url, env={"RACKBENCH_USER": "operator"}, status=2)
    assert "RACKBENCH_PASSWORD" in half.stderr
    assert bmc.logins == 0


def test_sushy_is_trusted_by_its_fingerprint_alone(tmp_path):
    with sushy(tmp_path) as (url, fingerprint):
        assert fingerprint in rackbench("probe", url, status=4).stderr
        assert "another fingerprint" in rackbench("probe", url, "--fingerprint", "0" * 64, status=4).stderr
        for login in ({}, LOGIN):
            seen = rackbench_json("probe", url, "--fingerprint", fingerprint, env=login)
            assert values(seen)["device", "inlet_temp_c"] == 25
            assert ("device", "power_w") not in values(seen)
            assert any("no total power" in problem for problem in seen["problems"])


def test_record_stores_the_readings_under_the_node_and_logs_out(tmp_path):
    site, run, table = tmp_path / "site.toml", tmp_path / "run", tmp_path / "samples.csv"
    with serving(recorded("supermicro-821ge")) as bmc:
        site.write_text(f'name = "hall"\n[[sources]]\nentity = "rack1/node01"\nurl = "{bmc.url}"\n')
        rackbench("record", "--site", site, "--duration", "3s", "--out", run, env=LOGIN)
    rackbench("export", run, "--to", table)
    rows = csv.DictReader(table.read_text().splitlines())
    totals = {row["value"] for row in rows if (row["entity"], row["metric"]) == ("rack1/node01", "power_w")}
    assert set(map(float, totals)) == {2161}
    assert (bmc.logins, bmc.sessions) == (1, set())
