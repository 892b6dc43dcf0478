"""The requests of one poll. A resource that hangs or fails costs only its own readings."""

import asyncio
import math
import time

from rackbench.connections.redfish import Json, RedfishSession, ResourceError
from rackbench.core.errors import LoginRefusedError, SourceError

REQUESTS_PER_POLL = 8  # BMCs answer one request at a time, each in up to a third of a second
LEAST_TURNS_PER_POLL = 2
REST_POLLS = 12
LONGEST_PAUSE_S = 60.0
_POLL_SHARE, _RESOURCE_SHARE = 0.9, 0.5  # of the source's timeout, which must not cut a poll short


class Rounds:
    """Reads `each_poll` every time, the total first, and `in_turns` as far as there is room."""

    def __init__(
        self, session: RedfishSession, timeout_s: float, each_poll: list[str], in_turns: list[str]
    ) -> None:
        self._session, self._timeout_s = session, timeout_s
        self._each_poll, self._in_turns = each_poll, in_turns
        self._polls = 0
        self._rests_until: dict[str, int] = {}
        self._pause_s = 0.0
        self._quiet_until_s = -math.inf

    async def poll(self) -> tuple[dict[str, Json], list[str]]:
        """The bodies that came, and the problems."""
        if time.monotonic() < self._quiet_until_s:  # no error: three of those would bring a new discovery
            return {}, ["it was busy, so some polls were left out"]
        due = self._due()
        bodies: dict[str, Json] = {}
        errors: list[SourceError] = []
        try:
            async with asyncio.timeout(self._timeout_s * _POLL_SHARE):
                await self._fetch(due, bodies, errors)
        except TimeoutError:
            if not bodies:
                raise
            errors.append(SourceError("too slow to give all its readings in one poll; raise `timeout`"))
        if errors and not bodies:
            raise errors[0]
        return bodies, list(map(str, errors))

    def _due(self) -> list[str]:
        self._polls += 1
        each_poll, in_turns = (
            [uri for uri in uris if self._rests_until.get(uri, 0) < self._polls]
            for uris in (self._each_poll, self._in_turns)
        )
        return each_poll + in_turns[: max(REQUESTS_PER_POLL - len(each_poll), LEAST_TURNS_PER_POLL)]

    async def _fetch(self, due: list[str], bodies: dict[str, Json], errors: list[SourceError]) -> None:
        for uri in due:
            if uri in self._in_turns:
                self._in_turns.remove(uri)
                self._in_turns.append(uri)
            try:
                async with asyncio.timeout(self._timeout_s * _RESOURCE_SHARE if due[1:] else None):
                    bodies[uri] = await self._session.get(uri)
            except LoginRefusedError:
                raise
            except TimeoutError:
                errors.append(SourceError(f"{uri} gave no answer in time"))
                self._rest(uri)
            except SourceError as error:
                errors.append(error)
                if isinstance(error, ResourceError) and error.busy:
                    # A 503 can be one resource's alone, as when the GPU board behind the BMC restarts.
                    if error.status == 429 or (not bodies and (errors[1:] or not due[1:])):
                        self._pause(error.retry_after_s)
                        return
                    self._rest(uri)
        self._pause_s = 0.0

    def _rest(self, uri: str) -> None:
        if uri not in self._each_poll[:1]:
            self._rests_until[uri] = self._polls + REST_POLLS

    def _pause(self, asked_s: float) -> None:
        self._pause_s = min(max(asked_s, 2 * self._pause_s, 1.0), LONGEST_PAUSE_S)
        self._quiet_until_s = time.monotonic() + self._pause_s
