"""Polls a BMC, PDU, power shelf or CDU over Redfish."""

import asyncio
import hashlib
import math
import os
import re
import ssl
from contextlib import suppress

from yarl import URL

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.redfish.discovery import select
from rackbench.collectors.devices.redfish.gauges import is_stale
from rackbench.collectors.devices.redfish.plan import TOTAL, Plan
from rackbench.collectors.devices.redfish.rounds import Rounds
from rackbench.collectors.devices.redfish.selection import Selection
from rackbench.collectors.devices.redfish.tree import Node, Tree
from rackbench.connections.http import HttpDevice, UntrustedCertificateError
from rackbench.connections.redfish import Credentials, RedfishSession
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import DEVICE, Fact, Observation
from rackbench.core.settings.sources import Source

LONGEST_LOGOUT_S = 10.0
_REQUESTS_TO_OPEN = 3  # the root, the login and the root again; a login that is cut short can leak a session


class RedfishCollector:
    def __init__(self, source: Source) -> None:
        scheme = "http" if source.address.scheme == "redfish+http" else "https"
        if source.fingerprint and scheme == "http":
            raise InputError(f"{source.url}: a fingerprint needs TLS; use redfish://")
        self._origin = URL(f"{scheme}://{source.address.netloc}")
        device = HttpDevice(self._origin, source.fingerprint)
        variables = f"{source.user_env} and {source.password_env}"
        self._session = RedfishSession(device, _credentials(source), variables)
        self._timeout_s = source.timeout_s
        self._members: set[str] = set()

    async def discover(self) -> Observation:
        try:
            async with asyncio.timeout(self._timeout_s * _REQUESTS_TO_OPEN):
                root = Node(await self._session.open())
        except UntrustedCertificateError as error:
            fingerprint = await asyncio.to_thread(_fingerprint, self._origin)
            raise SourceError(f"{error}; if this is your BMC, give its fingerprint: {fingerprint}") from None
        tree = Tree(self._session, self._timeout_s)
        selection = await select(tree, root)
        whole, lean = Plan(selection, pins_power=True), Plan(selection, pins_power=False)
        # Going on would settle a whole run on what a bad moment showed.
        lacks_total = selection.kind != "cdu" and TOTAL not in whole.series
        for failure in tree.failures:
            if not whole.series or (lacks_total and (failure.busy or not failure.status)):
                raise SourceError(str(failure))
        self._keep_members(whole)
        # The first poll, which `probe` shows, reads everything. Later ones spare the device.
        self._next = whole, Rounds(self._session, self._timeout_s, whole.each_poll + whole.in_turns, [])
        self._later = lean, Rounds(self._session, self._timeout_s, lean.each_poll, lean.in_turns)
        _set_stale_aside(selection)
        if self._origin.scheme == "https":
            with suppress(SourceError):
                fingerprint = await asyncio.to_thread(_fingerprint, self._origin)
                selection.facts.append(Fact(DEVICE, "fingerprint", text=fingerprint))
        problems = [*selection.problems, *map(str, tree.failures)]
        return Observation(selection.kind, facts=selection.facts, problems=problems)

    async def read(self) -> Reading:
        plan, rounds = self._next
        bodies, problems = await rounds.poll()
        if bodies:
            self._next = self._later
        return Reading(plan.series, plan.values(bodies), problems=problems)

    async def close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._session.close(), LONGEST_LOGOUT_S)

    def _keep_members(self, plan: Plan) -> None:
        """After a reconnection, what is left of several units or mains must not pass for the whole."""
        members = {each.entity for each in plan.series if re.search(r"/(unit|inlet)\d+$", each.entity)}
        if lost := sorted(self._members - members):
            raise SourceError(f"has fewer units or mains than before; it had {lost[-1]}")
        self._members = members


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


def _set_stale_aside(selection: Selection) -> None:
    stale = [each for each in selection.channels if all(is_stale(gauge.node.body) for gauge in each.gauges)]
    for (entity, metric), (gauge, *_) in stale:
        if math.isfinite(gauge.given):
            selection.set_aside(
                entity, f"stale_{metric}", gauge, "an old value, which the BMC marks as stale"
            )
    if parts := ", ".join(dict.fromkeys(each.series.entity.rpartition("/")[2] for each in stale)):
        selection.problems.append(f"readings of {parts} are left out while the BMC marks them as stale")
