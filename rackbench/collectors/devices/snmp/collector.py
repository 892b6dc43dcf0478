"""Recognizes an SNMP v2c device, finds its rows once, and then asks for only those."""

from rackbench.collectors.collector import Reading
from rackbench.collectors.devices.snmp.client import Client
from rackbench.collectors.devices.snmp.discovery import as_text, take_inventory
from rackbench.collectors.devices.snmp.layout import Layout
from rackbench.collectors.devices.snmp.plan import Plan
from rackbench.collectors.devices.snmp.profile import Profile, built_in_profiles
from rackbench.core.errors import InputError, SourceError
from rackbench.core.rows import DEVICE, Fact, Observation
from rackbench.core.settings.sources import Source

DEFAULT_PORT = 161
SYS_OBJECT_ID = "1.3.6.1.2.1.1.2.0"


class SnmpCollector:
    def __init__(self, source: Source) -> None:
        address = source.address
        if address.path.strip("/") or address.query or address.fragment:
            raise InputError(  # without the address, whose tail may be a community
                f"{source.entity}: an SNMP address is snmp://host[:port], with nothing after it; "
                f"the community comes from {source.community_env}"
            )
        self._source = source
        self._community = source.secret(source.community_env)
        self._own_profile = Profile.load(source.profile) if source.profile else None
        self._layout = Layout()
        self._client: Client | None = None

    async def discover(self) -> Observation:
        await self.close()
        address = self._source.address
        self._client = await Client.connect(
            address.hostname or "", address.port or DEFAULT_PORT, self._community, self._source.timeout_s
        )
        sys_object_id = await self._identify(self._client)
        self._profile = self._own_profile or _recognize(sys_object_id)
        await self._make_plan(self._client)
        facts = [
            Fact(DEVICE, "profile", text=self._profile.name),
            Fact(DEVICE, "sys_object_id", text=sys_object_id),
            *self._plan.facts,
        ]
        return Observation(self._profile.kind, facts=facts, problems=self._plan.problems)

    async def read(self) -> Reading:
        assert self._client, "discover comes first"
        reply = await self._client.get(self._plan.oids)
        if not reply:
            raise SourceError("the device answers, but with none of its readings")
        if not self._plan.is_outdated(reply):
            return Reading(self._plan.series, self._plan.values(reply))
        await self._make_plan(self._client)
        problems = ["a linked unit came or went while it was polled", *self._plan.problems]
        values = self._plan.values(await self._client.get(self._plan.oids))
        return Reading(self._plan.series, values, facts=self._plan.facts, problems=problems)

    async def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    async def _identify(self, client: Client) -> str:
        try:
            return as_text((await client.get([SYS_OBJECT_ID])).get(SYS_OBJECT_ID)) or "unknown"
        except TimeoutError:
            raise SourceError(  # an agent ignores a wrong community, so the causes cannot be told apart
                f"no answer; check the address, the community in "
                f"{self._source.community_env}, and that the device allows SNMP v2c from this machine"
            ) from None

    async def _make_plan(self, client: Client) -> None:
        inventory = await take_inventory(client, self._profile)
        if not inventory.points:
            causes = [
                f"the device has no readings of the profile {self._profile.name!r}",
                *inventory.problems,
            ]
            raise SourceError("; ".join(causes[:2]))
        self._layout.add(place for place, _ in [*inventory.points, *inventory.facts])
        plan = Plan(inventory, self._layout)
        await client.fit_request_size(plan.oids)
        self._plan = plan


def _recognize(sys_object_id: str) -> Profile:
    for profile in built_in_profiles():
        if profile.recognizes(sys_object_id):
            return profile
    raise SourceError(
        f"no profile for this device, whose sysObjectID is {sys_object_id}; built in are "
        f"{', '.join(profile.name for profile in built_in_profiles())}; "
        "for another, write a profile and name it in the source's `profile`"
    )
