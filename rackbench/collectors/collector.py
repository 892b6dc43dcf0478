"""What a protocol has to provide. The poller owns time, retries and storage."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from rackbench.core.rows import Fact, Observation, Sample, Series

DISCOVERY_TIMEOUT_S = 300.0  # a large BMC has hundreds of resources and answers one at a time


class Reading(NamedTuple):
    """The answer to one poll. Entities are `device` and its parts.

    Return the same `series` object for as long as the series stay the same: the poller then does no work
    for each value. `values` is new for each poll, with NaN for a reading that was not taken.

    A source whose samples depend on when they arrive, as a log's do, gives only `once_arrived`. The poller
    calls it with the time at which the answer came, and stores the result as of that time.
    """

    series: Sequence[Series] = ()
    values: Sequence[float] = ()
    timed: Sequence[Sample] = ()  # samples that may carry their own time, as a log's lines do
    facts: Sequence[Fact] = ()
    problems: Sequence[str] = ()
    device_time_s: float | None = None  # the device's own clock, if it told us
    once_arrived: "Callable[[float], Reading] | None" = None


class Collector(Protocol):
    """Built from a `Source`. The constructor uses no network, and raises InputError for bad settings.

    The methods raise SourceError, or LoginRefusedError, with a cause that a user can act on. They may be
    canceled at any point. After a failure the poller may call `close`, then `discover` again.
    """

    async def discover(self) -> Observation:
        """Connect and choose what to read. Gives the kind of device, its facts and its problems."""

    async def read(self) -> Reading: ...

    async def close(self) -> None:
        """Never raises, and is safe to call twice or before `discover`."""
