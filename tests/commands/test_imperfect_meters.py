"""A 40 kW ramp whose meters drop out, read zero or are named another way."""

import pytest

from rackbench.api.analyze import analyze

FEED = '[[racks.feeds]]\nname = "pdu-{}"\nvoltage_v = 415\nphases = 3\nbreaker_a = 100\n'
SITE = '[[racks]]\nname = "rack1"\nnodes = 4\ngpus_per_node = 8\n' + FEED.format("a") + FEED.format("b")
CAPACITY_W = 3**0.5 * 415 * 80 * 0.99


def nodes(total_w, count=4, name="node"):
    return {f"rack1/{name}{number}": total_w / count for number in range(count)}


@pytest.fixture
def ramp(tmp_path):
    def findings(meters):
        rows = ["time,entity,metric,value"]
        for second in range(900):
            time, load = 1_800_000_000 + second, (0.6, 0.8, 1.0)[second // 300]
            rows.append(f"{time},job,throughput,{1000 * load}" if second % 300 else f"{time},job,load,{load}")
            rows += [f"{time},{entity},power_w,{watts}" for entity, watts in meters(40_000 * load).items()]
        texts = {"ramp.csv": "\n".join(rows), "site.toml": SITE}
        texts["costs.toml"] = '[[capital]]\nname = "servers"\nprice = 876_000\nlife_years = 1\n'
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        return analyze(*(tmp_path / name for name in texts))

    return findings


@pytest.mark.parametrize("name", ["PDU-A", "Feed 1", "UPS", "CDU"])
def test_a_device_named_in_capitals_is_not_added_to_the_nodes(ramp, name):
    assert ramp(lambda watts: nodes(watts) | {f"rack1/{name}": watts}).power.peak_w == 40_000


def test_a_node_is_not_taken_for_a_ups(ramp):
    assert ramp(lambda watts: nodes(watts, name="groups")).power.peak_w == 40_000


def test_feeds_that_read_zero_give_way_to_the_nodes(ramp):
    found = ramp(lambda watts: nodes(watts) | {"rack1/pdu-a": 0, "rack1/pdu-b": 0})
    assert (found.power.measured_at, found.power.peak_w) == ("nodes", 40_000)
    assert found.headroom.headroom_w == pytest.approx(CAPACITY_W - 40_000)
    assert found.headroom.upper_bound


def test_a_load_at_which_a_pdu_fell_silent_is_not_recommended(ramp):
    found = ramp(lambda watts: {f"rack1/pdu-{side}": watts / 2 for side in ("ab" if watts < 40_000 else "a")})
    assert found.recommendation.load == found.cost.load == 0.8
    assert "100% is ruled out: its whole draw was not measured." in found.recommendation.why
    assert "only 67% of the loaded time; rack1/pdu-b" in found.problems[0]


def test_more_nodes_than_the_site_counts_give_no_cost_per_gpu(ramp):
    assert ramp(nodes).cost.per_gpu_hour == pytest.approx(100 / 32)
    found = ramp(lambda watts: nodes(watts, count=8))
    assert found.cost.per_training_hour == pytest.approx(100)
    assert found.cost.per_gpu_hour is None
    assert "has 4 nodes in the site file, but 8 devices" in found.problems[0]


def test_a_meter_outside_any_rack_is_named(ramp):
    found = ramp(lambda watts: {"rack1": watts})
    assert found.power is None
    assert "The power of rack1 is not counted" in found.problems[0]
