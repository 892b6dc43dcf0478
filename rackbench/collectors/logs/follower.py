"""Follows a running job's log."""

import asyncio
from functools import partial
from pathlib import Path
from urllib.request import url2pathname

from rackbench.collectors.collector import Reading
from rackbench.collectors.logs.job_clock import JobClock
from rackbench.collectors.logs.progress import KIND, Progress
from rackbench.collectors.logs.report import Report
from rackbench.collectors.logs.tail import MAX_BYTES_PER_READ, Tail
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source


class JobLogCollector:
    """Reads in a thread, since logs lie on shared file systems that stall during checkpoints."""

    def __init__(self, source: Source) -> None:
        self._tail = Tail(_path(source))
        try:
            self._progress = Progress(source.pattern)
        except InputError as error:
            raise InputError(f"{source.url}: {error}") from None
        self._job_clock = JobClock()
        self._interval_s = source.interval_s
        self._polled_s: float | None = None
        self._started = False
        self._pending: asyncio.Future[Reading] | None = None

    async def discover(self) -> Observation:
        if self._started:  # after a failure, reading goes on where it stopped
            return Observation(KIND)
        return Observation(KIND, problems=list((await self.read()).problems))

    async def read(self) -> Reading:
        # A read that outlasts its poll is picked up by the next one, so its lines are not lost.
        if self._pending is None:
            self._pending = asyncio.get_running_loop().run_in_executor(None, self._read_file)
        await asyncio.wait([self._pending])
        done, self._pending = self._pending, None
        return done.result()

    async def close(self) -> None:
        if self._pending is None or self._pending.done():
            self._tail.close()
        else:
            self._pending.add_done_callback(lambda _: self._tail.close())

    def _read_file(self) -> Reading:
        try:
            return self._new_progress() if self._started else self._start()
        except OSError as error:
            raise SourceError(f"cannot read the log ({error.strerror or error})") from None

    def _start(self) -> Reading:
        self._tail.skip_to_end()  # what is there already belongs to an earlier run
        self._started = True
        if self._tail.path.parent.is_dir():
            return Reading()
        return Reading(problems=[f"The folder {self._tail.path.parent} did not exist when recording began."])

    def _new_progress(self) -> Reading:
        reports = self._progress.reports(self._tail.new_lines(), self._tail.unfinished_line)
        return Reading(once_arrived=partial(self._on_timeline, reports))

    def _on_timeline(self, reports: list[tuple[int, Report]], now_s: float) -> Reading:
        since_s = now_s - self._interval_s if self._polled_s is None else self._polled_s
        self._polled_s = now_s
        found = self._progress.count(reports, arrival=(since_s, now_s))
        problems = list(self._progress.problems)
        if self._tail.behind:
            problems.append(
                f"The log grew by more than {MAX_BYTES_PER_READ // 10**6} MB in one poll, "
                "so its progress was read late."
            )
        else:
            self._job_clock.observe(found.by_job_clock, since_s, now_s)
        offset_s = self._job_clock.offset_s
        return Reading(
            timed=[*self._job_clock.corrected(found.by_job_clock), *found.untimed],
            facts=found.facts,
            problems=problems,
            device_time_s=None if offset_s is None else now_s + offset_s,
        )


def _path(source: Source) -> Path:
    address = source.address
    if address.netloc not in ("", "localhost") or not address.path:
        raise InputError(f"{source.url}: should be file:///full/path/job.log, or file:job.log")
    if address.query or address.fragment:
        raise InputError(f"{source.url}: in a file's address, write ? as %3F and # as %23")
    return Path(url2pathname(address.path)).expanduser().absolute()
