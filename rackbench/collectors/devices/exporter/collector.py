"""Polls one host's dcgm-exporter."""

import asyncio
import io
from itertools import islice

from yarl import URL

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.exporter.page import KIND, GpuPage
from rackbench.connections.http import HttpDevice
from rackbench.core.errors import SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source

MAX_LINES = 100_000
_HEADERS = {"Accept": "text/plain", "Accept-Encoding": "identity"}  # gzip would cost both ends CPU


class ExporterCollector:
    def __init__(self, source: Source) -> None:
        url = URL(source.url)
        self._url = url.with_path("/metrics", keep_query=True) if url.path == "/" else url
        self._http = HttpDevice(url, source.fingerprint)
        self._timeout_s = source.timeout_s
        self._page: GpuPage | None = None
        self._texts: dict[tuple[str, str], str | None] = {}  # the facts that were last reported

    async def discover(self) -> Observation:
        async with asyncio.timeout(self._timeout_s):
            reading = self._learn(await self._fetch())
        return Observation(KIND, facts=list(reading.facts), problems=list(reading.problems))

    async def read(self) -> Reading:
        lines = await self._fetch()
        if self._page and self._page.layout.fits(lines):
            return Reading(self._page.series, self._page.values(lines))
        return self._learn(lines)

    async def close(self) -> None:
        await self._http.close()

    async def _fetch(self) -> list[bytes]:
        reply = await self._http.request("GET", self._url, _HEADERS)
        if reply.status != 200:
            raise SourceError(f"answers {self._url.path} with HTTP status {reply.status}")
        lines = list(islice(io.BytesIO(reply.body), MAX_LINES + 1))  # faster than bytes.split
        if len(lines) > MAX_LINES:
            raise SourceError(f"its page is longer than the limit of {MAX_LINES:,} lines")
        return lines

    def _learn(self, lines: list[bytes]) -> Reading:
        page = GpuPage(lines)
        if self._page and self._page.series == page.series:
            page.series = self._page.series  # only labels changed, as when a pod starts
        self._page = page
        changed = [fact for fact in page.facts if self._texts.get((fact.entity, fact.name)) != fact.text]
        problems = list(page.problems)
        if any(fact.name == "uuid" and (fact.entity, fact.name) in self._texts for fact in changed):
            problems.append(
                "A GPU's UUID changed between polls. If this address spreads requests over several hosts, "
                "as a Kubernetes service does, their readings are mixed: give each host's own address."
            )
        self._texts |= {(fact.entity, fact.name): fact.text for fact in changed}
        return Reading(page.series, page.values(lines), facts=changed, problems=problems)
