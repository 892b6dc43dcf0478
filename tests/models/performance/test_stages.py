import numpy as np
import pytest

from tests.models.performance.tables import START_S, Table, lagged

SECONDS = np.arange(600)


def step_ends_s(step_s, until_s, checkpoint_every=10**6, checkpoint_s=0):
    steps = np.arange(int(until_s / step_s) + 1)
    ends_s = steps * step_s + steps // checkpoint_every * checkpoint_s
    return ends_s[ends_s <= until_s]


def test_figures_come_from_the_part_after_settling():
    table = Table().stage(1.0, 0, 600).add("job", "throughput", SECONDS + 1, np.where(SECONDS < 60, 120, 100))
    table.gpu(SECONDS, temp_c=lagged([80] * 600, 30, 40).round(), power_w=np.where(SECONDS < 60, 600, 500))
    (stage,) = table.figures()
    assert (stage.settled, stage.power_w, stage.hottest_gpu_c) == (True, 500, 80)
    assert (stage.throughput, stage.throughput_per_kw) == pytest.approx((100, 200))


def test_an_unsettled_stage_gets_figures_from_its_later_half():
    (stage,) = Table().stage(1.0, 0, 600).gpu(SECONDS, temp_c=40 + SECONDS // 20, power_w=SECONDS).figures()
    assert stage.settled is False
    assert stage.power_w == pytest.approx(449.5)
    assert stage.throughput is None


@pytest.mark.parametrize("end_s", [290, 330, 370, 410])
def test_checkpoints_count_the_same_wherever_the_stage_happens_to_end(end_s):
    (stage,) = Table().stage(1.0, 0, end_s).steps(step_ends_s(2, 600, 50, 20), work=200).figures()
    assert (stage.throughput, stage.running_throughput) == pytest.approx((100 * 100 / 120, 100))


def test_a_checkpoint_as_short_as_a_step_counts():
    (stage,) = Table().stage(1.0, 0, 380).steps(step_ends_s(2.5, 600, 48, 3), work=250).figures()
    assert (stage.throughput, stage.running_throughput) == pytest.approx((100 * 120 / 123, 100))


def test_a_lone_stall_counts_by_its_time():
    ends_s = np.concatenate([np.arange(300), np.arange(354, 601)])
    (stage,) = Table().stage(1.0, 0, 600).steps(ends_s).figures()
    assert stage.throughput == pytest.approx(0.9)
    assert stage.throughput_interval[0] < 0.9 < stage.throughput_interval[1]


def test_a_job_that_hangs_in_our_own_ramp_loses_that_time():
    (stage,) = Table().stage(0.6, 0, 600, control="nvidia-smi").steps(np.arange(331)).figures()
    assert stage.throughput == pytest.approx(0.5)


def test_a_rest_between_imported_stages_belongs_to_neither():
    table = Table().stage(1.0, 0, 2000).stage(0.5, 2000, None)
    table.steps(np.concatenate([np.arange(301), np.arange(2002, 2300, 2)]))
    seconds = np.arange(2300)
    table.gpu(seconds, power_w=np.select([seconds < 300, seconds < 2000], [600, 50], 300))
    figures = table.figures()
    assert [stage.throughput for stage in figures] == pytest.approx([1, 0.5])
    assert [stage.power_w for stage in figures] == [600, 300]
    assert [stage.settled for stage in figures] == [None, None]


def test_a_window_is_measured_whole():
    table = Table().stage(None, 0, 600, kind="window").add("job", "throughput", [100, 600], [40, 100])
    (stage,) = table.gpu(SECONDS, power_w=SECONDS, temp_c=60).figures()
    assert (stage.throughput, stage.power_w) == pytest.approx((90, 299.5))


def test_a_stage_stopped_before_a_step_of_its_own_has_no_throughput():
    table = Table().stage(0.9, 0, 299).stage(1.0, 299, 302, status="stopped").steps(np.arange(0, 301, 10))
    first, stopped = table.gpu(SECONDS[:302], temp_c=60, power_w=500).figures()
    assert first.throughput == pytest.approx(0.1)
    assert (stopped.throughput, stopped.settled) == (None, False)


def test_a_cut_stage_ends_with_the_recording():
    (stage,) = Table().stage(1.0, 0, None, status="running").gpu(SECONDS, power_w=500).figures()
    assert (stage.end.timestamp(), stage.power_w) == (START_S + 600, 500)


@pytest.mark.parametrize("stamped_s", [0, 50, 100])
def test_one_figure_a_stage_goes_to_that_stage(stamped_s):
    table = Table().stage(0.5, 0, 100).stage(0.7, 100, 200).stage(1.0, 200, None)
    table.add("job", "throughput", np.array([0, 100, 200]) + stamped_s, [5, 7, 10])
    assert [stage.throughput for stage in table.figures()] == pytest.approx([5, 7, 10])


def test_achieved_load_is_a_share_of_every_gpu_at_its_highest_limit():
    table = Table().stage(0.6, 0, 300).stage(1.0, 300, 600)
    table.gpu(SECONDS, power_limit_w=np.repeat([420, 700], 300), power_w=np.repeat([420, 630], 300))
    assert [stage.achieved_load for stage in table.figures()] == pytest.approx([0.6, 0.9])
