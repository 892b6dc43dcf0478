"""Resident memory of the poller and the recorder over 48 simulated hours.

    python perf/memory.py

Four sources are polled every simulated second, without a network. One of them is away for ten minutes of
each hour, and has a new complaint at every poll. Exits 1 if memory grows.
"""

import argparse
import asyncio
import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil

from rackbench.collectors.collector import Reading
from rackbench.collectors.poller import Poller
from rackbench.core.errors import SourceError
from rackbench.core.rows import Observation, Series
from rackbench.core.run.recorder import Recorder
from rackbench.core.settings.sources import Source
from rackbench.simulator.clock import SteppedClock

LOOKS = 96
MOST_GROWTH = 0.1
SERIES = [Series(f"device/gpu{gpu}", metric) for gpu in range(8) for metric in ("power_w", "temp_c")]
SOURCES = [Source(entity=f"rack1/{name}", url=f"http://{name}.invalid") for name in ("a", "b", "c", "flaky")]


class Device:
    def __init__(self, source: Source, clock: SteppedClock) -> None:
        self._flaky, self._clock = source.entity.endswith("flaky"), clock
        self._random = np.random.default_rng(1)

    async def discover(self) -> Observation:
        return Observation("server")

    async def read(self) -> Reading:
        now_s = self._clock.now_s()
        if self._flaky and now_s % 3600 < 600:
            raise SourceError(f"away at {now_s}")
        problems = [f"odd at {now_s}"] if self._flaky else []
        return Reading(SERIES, self._random.normal(500, 20, len(SERIES)).round(1).tolist(), problems=problems)

    async def close(self) -> None:
        pass


async def watch(hours: float, clock: SteppedClock, recorder: Recorder) -> list[float]:
    """Resident megabytes, at even steps of simulated time."""
    with patch("rackbench.collectors.poller.collector_for", lambda source, *_: Device(source, clock)):
        poller = Poller(SOURCES, clock)
    resident_mb = []
    async with poller.into(recorder):
        for _ in range(LOOKS):
            await clock.sleep(hours * 3600 / LOOKS)
            resident_mb.append(psutil.Process().memory_info().rss / 1e6)
    return resident_mb


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=48)
    hours, clock = parser.parse_args().hours, SteppedClock()
    # The recorder keeps real time. At its own pace it would queue simulated hours, which no real run does.
    with (
        patch.multiple("rackbench.core.run.recorder", FLUSH_EVERY_S=0.02, SEAL_EVERY_S=0.3),
        TemporaryDirectory() as folder,
        Recorder(Path(folder), "memory", clock.now_s(), {}) as recorder,
    ):
        resident_mb = asyncio.run(watch(hours, clock, recorder))
    quarters_mb = [round(statistics.median(each)) for each in np.array_split(resident_mb, 4)]
    figures = {"samples": recorder.samples_written, "median_mb_by_quarter": quarters_mb}
    print(json.dumps({"simulated_hours": hours, **figures, "peak_mb": round(max(resident_mb))}))
    return int(quarters_mb[-1] > (1 + MOST_GROWTH) * quarters_mb[1])  # the first quarter warms up


if __name__ == "__main__":
    sys.exit(main())
