import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackbench.benchmark.climb import Climb
from rackbench.benchmark.gpus import cap_at
from rackbench.core.errors import InputError
from tests.benchmark.ramping import BRIEF, FOUND_W, ramp


def late_rack_power_w(recording, stage):
    samples = recording.samples.filter(
        pl.col("metric") == "power_w",
        pl.col("entity").is_in(["rack1/pdu-a", "rack1/pdu-b"]),
        (pl.col("time").dt.epoch("ms") / 1000).is_between(stage.end_s - 20, stage.end_s),
    )
    return samples.group_by("entity").agg(pl.col("value").median()).collect()["value"].sum()


def test_a_ramp_reaches_each_load_from_below_holds_until_settled_and_restores(tmp_path):
    seen = ramp(tmp_path, 'hold = { min = "2m", max = "20m" }\nsustain = "1m"')
    stages = seen.recording.stages
    assert [(each.kind, each.load, each.status) for each in stages] == [
        ("idle", 0, "done"),
        *[("ramp", load, "done") for load in (0.6, 0.75, 0.9, 1)],
        ("sustain", 1, "done"),
    ]
    powers_w = [late_rack_power_w(seen.recording, stage) for stage in stages[1:5]]
    assert [power_w / powers_w[-1] for power_w in powers_w] == pytest.approx([0.6, 0.75, 0.9, 1], abs=0.02)
    assert all(120 <= stage.end_s - stage.start_s < 1200 for stage in stages[:5])
    climb_w = seen.caps_w[seen.caps_w.index(200) :]
    assert climb_w == sorted(climb_w)
    assert climb_w[-1] == FOUND_W
    assert (seen.outcome.exit_status, seen.job_running, seen.final_caps_w) == (0, False, {FOUND_W})
    marks = seen.recording.samples.filter(metric="load").sort("time").collect()
    assert marks["value"].to_list() == [stage.load for stage in stages]
    assert (marks["time"].dt.epoch("ms") / 1000).to_list() == pytest.approx(
        [stage.start_s for stage in stages], abs=0.01, rel=0
    )
    assert seen.recording.fact_texts("work_unit") == {"job": "tokens"}


def test_loads_below_the_lowest_caps_are_not_claimed(tmp_path):
    seen = ramp(tmp_path, BRIEF + "loads = [0.1, 0.2, 0.7]")
    _, lowest, last = seen.recording.stages
    assert (lowest.cap_w, last.load) == (200, 0.7)
    assert lowest.load > 0.35
    problems = " ".join(seen.recording.problems)
    assert "cannot reach 10%" in problems
    assert "20% stage was left out" in problems


def test_a_followed_job_has_no_idle_stage_and_keeps_running(tmp_path):
    seen = ramp(tmp_path, BRIEF + "loads = [0.6, 0.7]", follow=True)
    assert [stage.load for stage in seen.recording.stages] == [0.6, 0.7]
    assert (seen.outcome.exit_status, seen.job_running, seen.final_caps_w) == (0, True, {FOUND_W})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"busy": True}, "node01: its GPUs run someone else's job"),
        ({"before": lambda rack: rack.faults.silent.add("node02")}, "no fresh reading of rack1/node02/gpu0"),
        ({"before": lambda rack: rack.faults.nvidia_smi_fails.add("node02")}, "node02: nvidia-smi exited"),
        ({"design": {"breaker_a": 1}}, "overcurrent"),
        ({"design": {"poll_interval_s": 60}}, "at least every 30 s"),
    ],
)
def test_a_refusal_leaves_no_folder(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        ramp(tmp_path, **options)
    assert not (tmp_path / "run").exists()


@given(st.floats(-1, 2), st.floats(50, 300), st.floats(0, 900))
def test_a_cap_stays_between_the_lowest_and_the_one_found(share, min_cap_w, span_w):
    assert min_cap_w <= cap_at(share, min_cap_w, min_cap_w + span_w) <= min_cap_w + span_w


@given(st.floats(0, 3000), st.floats(1, 1.4), st.floats(0.6, 1))
def test_the_climb_ends_near_its_target_and_never_passes_it(rest_w, slope, load):
    climb, caps_w, full_w = Climb(1600, 5600), 1600, rest_w + slope * 5600
    for _ in range(25):
        climb.observe(caps_w, power_w := rest_w + slope * caps_w)
        assert power_w / full_w <= load + 0.01
        if (caps_w := climb.next_caps_w(load)) is None:
            break
    assert power_w / full_w == pytest.approx(load, abs=0.02)
