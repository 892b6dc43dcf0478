"""Real power-cap sweeps of one GPU, made into sample tables as a user would."""

import numpy as np
import polars as pl
import pytest

from tests.models.performance.tables import Table
from tests.support import rackbench_json, sample

PUBLISHED_TOKENS_PER_S = {
    600: 1351.5,
    550: 1357.9,
    500: 1336.5,
    450: 1382.1,
    400: 1320.2,
    350: 1201.5,
    300: 1033.5,
}


def since_previous(table, ends_s, tokens, start_s):
    times_s, group = np.unique(ends_s, return_inverse=True)
    table.add("job", "throughput", times_s, np.bincount(group, tokens) / np.diff(times_s, prepend=start_s))


def per_request(table, starts_s, ends_s, tokens):
    since_previous(table, ends_s.round(4), tokens, starts_s.min())


def per_burst(table, starts_s, ends_s, tokens):
    ends_s = np.sort(ends_s)
    since_previous(table, np.repeat(ends_s[31::32], 32), tokens, starts_s.min())


def each_request_at_its_own_rate(table, starts_s, ends_s, tokens):
    table.add("job", "throughput", ends_s, 32 * tokens / (ends_s - starts_s))


def per_stage(table, starts_s, ends_s, tokens):
    table.add("job", "throughput", [ends_s.max()], tokens.sum() / (ends_s.max() - starts_s.min()))


def binned(width_s):
    def add(table, starts_s, ends_s, tokens):
        edges_s = np.arange(starts_s.min(), ends_s.max(), width_s)
        table.add(
            "job", "throughput", edges_s[1:], np.histogram(ends_s, edges_s, weights=tokens)[0] / width_s
        )

    return add


def batched_llm(add_throughput, with_temperature=True):
    table, folder = Table(start_s=0), sample("measured/rtxpro6000/llm-batched")
    for cap_w in PUBLISHED_TOKENS_PER_S:
        _, starts_s, ends_s, tokens = np.loadtxt(folder / f"load_{cap_w}w.csv", delimiter=",").T
        times_s, _, power_w, temp_c, clock_mhz, _ = np.loadtxt(
            folder / f"power_{cap_w}w.csv", delimiter=","
        ).T
        table.add("job", "load", [starts_s.min()], cap_w / 600).gpu(times_s, power_w=power_w)
        if with_temperature:
            table.gpu(times_s, temp_c=temp_c, sm_clock_mhz=clock_mhz, power_limit_w=cap_w)
        add_throughput(table, starts_s, ends_s, tokens)
    return table


@pytest.mark.parametrize(
    ("add_throughput", "with_temperature"),
    [
        (per_request, True),
        (per_burst, False),
        (each_request_at_its_own_rate, False),
        (per_stage, True),
        pytest.param(binned(1), False, id="1s"),
        pytest.param(binned(10), True, id="10s"),
    ],
)
def test_batched_serving_reaches_95pct_of_peak_at_400_w(tmp_path, add_throughput, with_temperature):
    table = batched_llm(add_throughput, with_temperature).write(tmp_path / "sweep.csv")
    findings = rackbench_json("analyze", table)
    assert findings["knee"]["load_at_95pct"] == pytest.approx(400 / 600)
    throughputs = [stage["throughput"] for stage in findings["stages"]]
    assert throughputs == pytest.approx(list(PUBLISHED_TOKENS_PER_S.values()), rel=0.025)
    if with_temperature:
        assert findings["throttling"]["found"] is False
    else:
        assert findings["throttling"] is None


def test_the_diffusion_sweep_has_no_knee(tmp_path):
    runs = pl.read_csv(sample("measured/rtxpro6000/diffusion-sweep.csv"))
    firsts, ends_s = runs.filter(run_idx=1), runs["finished_at_ms"] / 1000
    table = Table(start_s=0).add("job", "load", firsts["submitted_at_ms"] / 1000, firsts["cap_w"] / 600)
    table.add("job", "throughput", ends_s, 1000 / runs["render_ms"]).gpu(
        ends_s, power_w=runs["gpu0_power_avg_w"]
    )
    findings = rackbench_json("analyze", table.write(tmp_path / "sweep.csv"))
    assert len(findings["stages"]) == 31
    assert (findings["knee"]["shape"], findings["knee"]["load"]) == ("diminishing", None)
