"""The schedule, on a clock that skips the waiting, with collectors that misbehave on cue."""

import asyncio
import contextlib

import polars as pl

from rackbench.collectors import poller as polling
from rackbench.collectors.collector import Reading
from rackbench.core.errors import LoginRefusedError, SourceError
from rackbench.core.rows import Observation, Series
from rackbench.core.run.reader import open_run
from rackbench.core.run.recorder import Recorder
from rackbench.core.settings.sources import Source
from rackbench.core.tables import as_seconds
from rackbench.simulator.clock import SteppedClock

POWER = (Series("device", "power_w"),)


class Scripted:
    def __init__(self, act, clock):
        self.act, self.clock, self.start_s, self.reads = act, clock, clock.now_s(), 0

    async def discover(self):
        return Observation("pdu")

    async def read(self):
        self.reads += 1
        await self.act(self.clock, self.clock.now_s() - self.start_s)
        return Reading(POWER, [100.0])

    async def close(self):
        pass


def poll(tmp_path, monkeypatch, duration_s, **acts):
    """Gives the times of each source's samples, the run and the collectors."""
    clock = SteppedClock()
    start_s = clock.now_s()
    collectors = {name: Scripted(act, clock) for name, act in acts.items()}
    monkeypatch.setattr(polling, "collector_for", lambda source: collectors[source.entity])
    poller = polling.Poller([Source(entity=name, url=f"snmp://{name}.invalid") for name in acts], clock)

    async def record():
        with Recorder(tmp_path, "test", start_s, {}) as recorder:
            async with poller.into(recorder):
                await clock.sleep(duration_s)

    async def main():
        await clock.spawn(record())

    asyncio.run(main())
    run = open_run(tmp_path)
    samples = run.samples.select(
        pl.col("entity").cast(str), at_s=as_seconds(pl.col("time")) - start_s
    ).collect()
    return {name: samples.filter(entity=name)["at_s"].round(3).to_list() for name in acts}, run, collectors


async def healthy(clock, at_s):
    pass


def test_a_slow_source_is_stamped_at_the_midpoint_and_delays_no_other(tmp_path, monkeypatch):
    times, run, _ = poll(tmp_path, monkeypatch, 9.5, good=healthy, slow=lambda clock, _: clock.sleep(2.5))
    assert times == {"good": list(range(10)), "slow": [1.25, 4.25, 7.25]}
    assert "skipped" in run.polls.filter(entity="slow").collect()["outcome"]


def test_a_dead_source_is_picked_up_again(tmp_path, monkeypatch):
    async def away(clock, at_s):
        if 2 <= at_s < 60:
            raise SourceError("no route") if at_s < 30 else KeyError("nonsense")

    times, run, _ = poll(tmp_path, monkeypatch, 80.5, good=healthy, away=away)
    assert len(times["good"]) == 81
    assert times["away"][:2] == [0, 1]
    assert 60 <= times["away"][2] <= 70
    assert {"no route", "unreadable reply (KeyError)"} <= set(run.polls.collect()["detail"])


def test_a_refused_login_is_not_tried_again(tmp_path, monkeypatch):
    async def refuse(clock, at_s):
        raise LoginRefusedError("wrong password")

    assert poll(tmp_path, monkeypatch, 60, bmc=refuse)[2]["bmc"].reads == 1


def test_polling_ends_although_a_library_swallows_the_cancellation(tmp_path, monkeypatch):
    async def deaf(clock, at_s):
        with contextlib.suppress(asyncio.CancelledError):
            await clock.sleep(2)

    assert poll(tmp_path, monkeypatch, 0.5, meter=deaf)[2]["meter"].reads == 1
