"""Polls a BMC over Redfish."""

import asyncio
import hashlib
import os
import ssl

from yarl import URL

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.redfish.gauges import is_stale
from rackbench.collectors.devices.redfish.plan import MAX_REQUESTS_PER_POLL, TOTAL, Plan, Selection
from rackbench.collectors.devices.redfish.server import select_server
from rackbench.collectors.devices.redfish.tree import Node, Tree
from rackbench.connections.http import HttpDevice, UntrustedCertificateError
from rackbench.connections.redfish import Credentials, RedfishSession, ResourceError
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import Observation
from rackbench.core.settings.sources import Source


class RedfishCollector:
    def __init__(self, source: Source) -> None:
        scheme = "http" if source.address.scheme == "redfish+http" else "https"
        if source.fingerprint and scheme == "http":
            raise InputError(f"{source.url}: a fingerprint needs TLS; use redfish://")
        self._origin = URL(f"{scheme}://{source.address.netloc}")
        device = HttpDevice(self._origin, source.fingerprint)
        variables = f"{source.user_env} and {source.password_env}"
        self._session = RedfishSession(device, _credentials(source), variables)
        self._plan = Plan(Selection())

    async def discover(self) -> Observation:
        try:
            root = Node(await self._session.open())
        except UntrustedCertificateError as error:
            fingerprint = await asyncio.to_thread(_fingerprint, self._origin)
            raise SourceError(f"{error}; if this is your BMC, give its fingerprint: {fingerprint}") from None
        tree = Tree(self._session)
        selection = await select_server(tree, root)
        self._plan = Plan(selection)
        # Going on would settle a whole run on what a bad moment showed.
        for failure in tree.failures:
            if not self._plan.series or (failure.busy and TOTAL not in self._plan.series):
                raise SourceError(str(failure))
        problems = [*selection.problems, *map(str, tree.failures), *_omissions(selection, self._plan)]
        return Observation("server", facts=selection.facts, problems=problems)

    async def read(self) -> Reading:
        bodies, problems = {}, []
        for uri in self._plan.uris:
            try:
                bodies[uri] = await self._session.get(uri)
            except ResourceError as error:
                if error.busy and not bodies:  # leave a busy BMC alone until the next poll
                    raise
                problems.append(str(error))
        if problems and not bodies:
            raise SourceError(problems[0])
        return Reading(self._plan.series, self._plan.values(bodies), problems=problems)

    async def close(self) -> None:
        await self._session.close()


def _credentials(source: Source) -> Credentials | None:
    """With neither variable set, the service is read without a login, if it allows that."""
    if not (os.environ.get(source.user_env) or os.environ.get(source.password_env)):
        return None
    return Credentials(source.secret(source.user_env), source.secret(source.password_env))


def _fingerprint(origin: URL) -> str:
    try:
        certificate = ssl.get_server_certificate((origin.host or "", origin.port or 443), timeout=5)
    except OSError as error:
        raise SourceError(f"untrusted certificate, and no answer when asked for it again ({error})") from None
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest()


def _omissions(selection: Selection, plan: Plan) -> list[str]:
    stale = [
        channel.series
        for channel in selection.channels
        if all(is_stale(gauge.node.body) for gauge in channel.gauges)
    ]
    reasons = {
        "while the BMC marks them as stale": stale,
        f"so that a poll stays within {MAX_REQUESTS_PER_POLL} requests": plan.left_out,
    }
    return [
        f"readings of {', '.join(dict.fromkeys(each.entity.rpartition('/')[2] for each in series))} "
        f"are left out {reason}"
        for reason, series in reasons.items()
        if series
    ]
