"""The quick form of perf/memory.py. It counts Python's allocations, which are steadier than resident size."""

import asyncio
import gc
import sys

from perf.memory import watch
from rackbench.core.run.recorder import Recorder
from rackbench.simulator.clock import SteppedClock
from tests.support import wait_for


def test_polling_and_recording_keep_nothing_for_each_poll(tmp_path):
    clock, blocks = SteppedClock(), []

    def count_once_flushed(recorder):
        for _ in range(2):  # the second flush starts after the first has let go of its rows
            written = recorder.samples_written
            recorder.add_reading(ids, clock.now_s(), [1.0])
            wait_for(lambda written=written: recorder.samples_written > written, "a flush")
        gc.collect()
        blocks.append(sys.getallocatedblocks())

    async def main(recorder):
        polling = clock.spawn(watch(3, clock, recorder))
        for _ in range(2):
            await clock.sleep(3600)
            count_once_flushed(recorder)
        polling.cancel()

    async def on_the_clock(recorder):
        await clock.spawn(main(recorder))

    with Recorder(tmp_path, "memory", clock.now_s(), {}) as recorder:
        ids = recorder.series_ids("test", [("rack1/mark", "power_w")])
        asyncio.run(on_the_clock(recorder))
    assert recorder.samples_written > 2 * 3600 * 3 * 16
    assert blocks[1] - blocks[0] < 1500  # an hour is 14,000 polls
