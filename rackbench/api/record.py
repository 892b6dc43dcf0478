"""`record`: poll a site into a run."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rackbench.collectors.poller import Poller
from rackbench.core.clock import Clock
from rackbench.core.errors import InputError
from rackbench.core.run.recorder import Recorder
from rackbench.core.settings.base import read_settings_text
from rackbench.core.settings.site import Site
from rackbench.core.units import format_duration

_LOOK_EVERY_S = 0.25


@dataclass(frozen=True)
class Recorded:
    duration_s: float
    samples: int
    problems: list[str]


def record(site: Path, duration_s: float, out: Path, say: Callable[[str], None] = lambda _: None) -> Recorded:
    """The duration counts from when every source has been tried once. A signal ends it early and cleanly."""
    text = read_settings_text(site)
    settings = Site.parse(text, site)
    if not settings.sources:
        raise InputError(f"{site}: there is no [[sources]] entry, so there is nothing to record")
    if duration_s <= 0:
        raise InputError("the duration should be more than 0")
    clock = Clock()
    poller = Poller(settings.sources, clock)
    start_s = clock.now_s()
    with _asked_to_stop() as stop, Recorder(out, settings.name, start_s, {"site.toml": text}) as recorder:
        asyncio.run(_poll(poller, recorder, clock, duration_s, stop, say))
    problems = [problem for source in poller.sources for problem in source.problems()]
    return Recorded(clock.now_s() - start_s, recorder.samples_written, problems)


async def _poll(
    poller: Poller,
    recorder: Recorder,
    clock: Clock,
    duration_s: float,
    stop: threading.Event,
    say: Callable[[str], None],
) -> None:
    async with poller.into(recorder):
        while not stop.is_set() and not all(source.tried for source in poller.sources):
            await clock.sleep(_LOOK_EVERY_S / 5)
        end_s = clock.now_s() + duration_s
        while not stop.is_set() and (left_s := end_s - clock.now_s()) > 0:
            recorder.raise_if_failed()
            answering = sum(source.failure is None for source in poller.sources)
            say(f"{format_duration(left_s)} left; {answering} of {len(poller.sources)} sources answer")
            await clock.sleep(min(left_s, _LOOK_EVERY_S))


@contextmanager
def _asked_to_stop() -> Iterator[threading.Event]:
    stop = threading.Event()
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    signals = [getattr(signal, name) for name in names if hasattr(signal, name)]
    heeded = [each for each in signals if signal.getsignal(each) != signal.SIG_IGN]  # nohup ignores SIGHUP
    earlier = {each: signal.signal(each, lambda *_: stop.set()) for each in heeded}
    try:
        yield stop
    finally:
        for each, handler in earlier.items():
            signal.signal(each, handler)
