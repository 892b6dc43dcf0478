import json
import subprocess
import time

import polars as pl
import pytest

from tests.support import RACKBENCH, rackbench, rackbench_json, running


def line(time_s, work):
    return json.dumps({"time": time_s, "work": work}) + "\n"


def test_probe_a_saved_log(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("starting\n" + "".join("0: " + line(1798804800.5 + each, 4096) for each in (0, 2, 10)))
    seen = rackbench_json("probe", log)
    assert (seen["kind"], seen["problems"]) == ("job", [])
    assert [(each["metric"], each["value"]) for each in seen["samples"]] == [
        ("throughput", 2048),
        ("step_time_s", 2),
        ("throughput", 512),
        ("step_time_s", 8),
    ]


def test_record_follows_a_running_job_and_not_the_earlier_one(tmp_path):
    log, site, run = tmp_path / "job.log", tmp_path / "site.toml", tmp_path / "run"
    log.write_text(line(time.time() - 9, 1) + line(time.time() - 8, 1))
    site.write_text(
        f'name = "hall"\n[[sources]]\nentity = "job"\nurl = "{log.as_uri()}"\ninterval = "0.1s"\n'
    )
    command = [*RACKBENCH, "record", "--site", site, "--duration", "2s", "--out", run]
    with running(command, stdin=subprocess.DEVNULL) as recording, log.open("a", buffering=1) as job:
        previous_s = time.time()
        while recording.poll() is None:
            time.sleep(0.05)
            now_s = time.time()
            job.write(line(now_s, 1000 * (now_s - previous_s)))
            previous_s = now_s
    assert recording.returncode == 0
    rackbench("export", run, "--to", tmp_path / "samples.csv")
    rates = pl.read_csv(tmp_path / "samples.csv").filter(entity="job", metric="throughput")["value"]
    assert (rates.min(), rates.max()) == pytest.approx((1000, 1000))
