"""A recorder that goes on with a run loses nothing of it."""

import pytest

from rackbench.core.errors import InputError
from rackbench.core.rows import Sample
from rackbench.core.run import segments
from rackbench.core.run.reader import open_run
from rackbench.core.run.recorder import Recorder


def record(folder, samples, **options):
    with Recorder(folder, "hall", samples[0].time_s, {}, **options) as recorder:
        for sample in samples:
            recorder.add_sample("meter", sample, 0)


@pytest.mark.parametrize("killed", [False, True])
def test_old_and_new_samples_keep_their_names(tmp_path, monkeypatch, killed):
    first = [Sample("a", "power_w", 1, 10), Sample("b", "power_w", 2, 10)]
    second = [Sample("c", "temp_c", 3, 20), Sample("b", "power_w", 4, 20)]
    with monkeypatch.context() as patch:
        if killed:
            patch.setattr(segments, "seal", lambda segment: None)
        record(tmp_path, first)
    for stream in tmp_path.glob("*/*.arrows"):
        stream.write_bytes(stream.read_bytes() + b"\xff\xff\xff\xff\x80\0\0\0torn")
    record(tmp_path, second, resume=True)
    rows = open_run(tmp_path).samples.select("entity", "metric", "value").collect().rows()
    assert rows == [each[:3] for each in first + second]


def test_a_run_that_is_still_recording_is_not_resumed(tmp_path):
    with Recorder(tmp_path, "hall", 0, {}), pytest.raises(InputError, match="still being recorded"):
        record(tmp_path, [Sample("a", "power_w", 1, 10)], resume=True)
