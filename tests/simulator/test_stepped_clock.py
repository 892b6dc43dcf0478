import asyncio

from hypothesis import given
from hypothesis import strategies as st

from rackbench.simulator.clock import SteppedClock


def run(work):
    asyncio.run(asyncio.wait_for(work, 30))


@given(st.lists(st.lists(st.integers(0, 3600), max_size=5), max_size=5))
def test_each_task_wakes_at_its_own_time_and_time_waits_for_its_work(schedules):
    clock = SteppedClock()
    start_s = clock.now_s()

    async def keep(schedule):
        for count, duration_s in enumerate(schedule, 1):
            await clock.sleep(duration_s)
            for _ in range(duration_s % 7):
                await asyncio.sleep(0)
            assert clock.now_s() - start_s == sum(schedule[:count])

    async def main():
        await asyncio.gather(*(clock.spawn(keep(schedule)) for schedule in schedules))

    run(main())


def test_canceled_tasks_neither_hold_time_back_nor_move_it():
    clock = SteppedClock()
    start_s = clock.now_s()

    async def main():
        sleeper, stuck = clock.spawn(clock.sleep(1000)), clock.spawn(asyncio.Event().wait())
        clock.spawn(asyncio.Event().wait()).cancel()  # before it ever ran
        await asyncio.sleep(0.01)
        sleeper.cancel()
        stuck.cancel()
        await asyncio.sleep(0.01)
        assert clock.now_s() == start_s
        await clock.sleep(5)
        await clock.sleep_until(start_s)
        assert clock.now_s() == start_s + 5

    run(main())


def test_a_task_that_was_not_spawned_can_sleep_beside_those_that_were():
    clock = SteppedClock()
    start_s = clock.now_s()

    async def main():
        later = clock.spawn(clock.sleep(100))
        await clock.sleep(5)
        assert clock.now_s() == start_s + 5
        await later
        assert clock.now_s() == start_s + 100

    run(main())
