import math
import random
import shutil

import polars as pl
import pytest

from rackbench.core.errors import InputError
from rackbench.core.rows import Fact, Poll, Series, Stage
from rackbench.core.run import segments
from rackbench.core.run.reader import open_run
from rackbench.core.run.recorder import Recorder

START_S = 1_800_000_000.0
NOISE = pl.Schema({"value": pl.Float64})


def test_what_was_recorded_comes_back(tmp_path):
    with Recorder(tmp_path / "run[1]", "hall", START_S, {"site.toml": 'name = "hall"'}) as recorder:
        ids = recorder.series_ids("snmp://a", [Series("r/pdu", "power_w"), Series("r/pdu/L1", "current_a")])
        recorder.add_reading(ids, START_S, [1200.5, math.nan])
        recorder.add_reading(ids, START_S + 1.25, [0.0, 5.5])
        recorder.add_facts([Fact("r/pdu", "serial", text="A1", labels={"unit": "1"})])
        recorder.add_stage(Stage(0, "ramp", 0.6, START_S, None, "running"))
        recorder.add_stage(Stage(0, "ramp", 0.6, START_S, START_S + 2))
        recorder.add_poll(Poll(START_S, "snmp://a", "r/pdu", 0.01, "ok"))
    run = open_run(tmp_path / "run[1]")
    rows = [(time.timestamp() - START_S, *rest) for time, *rest in run.samples.collect().iter_rows()]
    assert rows == [
        (0.0, "r/pdu", "power_w", 1200.5, "snmp://a"),
        (1.25, "r/pdu", "power_w", 0.0, "snmp://a"),
        (1.25, "r/pdu/L1", "current_a", 5.5, "snmp://a"),
    ]
    assert run.stages == [Stage(0, "ramp", 0.6, START_S, START_S + 2)]
    assert run.fact_texts("serial") == {"r/pdu": "A1"}
    assert run.polls.collect()["outcome"].to_list() == ["ok"]
    assert (run.site.name, run.problems) == ("hall", [])


def test_a_used_folder_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="never overwritten"), Recorder(tmp_path, "hall", START_S, {}):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_run_from_a_later_version_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade rackbench"):
        open_run(tmp_path)


def test_samples_without_their_names_are_refused(tmp_path):
    with Recorder(tmp_path, "hall", START_S, {}) as recorder:
        recorder.add_reading(recorder.series_ids("a", [Series("r/pdu", "power_w")]), START_S, [1.0])
    shutil.rmtree(tmp_path / "series")
    with pytest.raises(InputError, match="series table is incomplete"):
        open_run(tmp_path)


@pytest.mark.parametrize("fill", [b"", b"\0"], ids=["cut", "zero-filled"])
def test_a_torn_tail_gives_every_whole_batch_and_nothing_else(tmp_path, fill):
    chance = random.Random(1)
    values = [chance.random() for _ in range(500)]  # noise, which zstd stores verbatim
    writer, sizes = segments.SegmentWriter(tmp_path), []
    for start in range(0, 500, 100):
        writer.append(pl.DataFrame({"value": values[start : start + 100]}))
        sizes.append(next(tmp_path.iterdir()).stat().st_size)
    segment = writer.end_segment()
    content = segment.read_bytes()
    for kept in range(0, len(content), 7):
        segment.write_bytes(content[:kept] + fill * (len(content) - kept))
        read = segments.scan(tmp_path, NOISE).collect()["value"].to_list()
        assert read == values[: len(read)]
        assert len(read) >= 100 * sum(size <= kept for size in sizes)


def test_a_kill_while_sealing_neither_loses_nor_doubles_rows(tmp_path):
    writer = segments.SegmentWriter(tmp_path)
    writer.append(pl.DataFrame({"value": [1.0, 2.0]}))
    segment = writer.end_segment()
    stream = segment.read_bytes()
    segments.seal(segment)
    segment.write_bytes(stream)
    writer.append(pl.DataFrame({"value": [3.0]}))
    assert segments.scan(tmp_path, NOISE).collect()["value"].to_list() == [1.0, 2.0, 3.0]
