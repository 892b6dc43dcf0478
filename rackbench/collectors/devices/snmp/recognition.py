"""Finds the profile that fits a device: by its sysObjectID, or else by what it serves."""

from collections.abc import Sequence

from rackbench.collectors.devices.snmp.client import Client
from rackbench.collectors.devices.snmp.discovery import Inventory, take_inventory
from rackbench.collectors.devices.snmp.profile import Profile, built_in_profiles
from rackbench.core.errors import SourceError


async def recognize(client: Client, sys_object_id: str) -> tuple[Profile, Inventory]:
    profiles = built_in_profiles()
    if of_vendor := [profile for profile in profiles if profile.recognizes(sys_object_id)]:
        return await first_served(client, of_vendor)
    # Signs take few requests. The rest finds a device that is sold under another name.
    for profile in sorted(profiles, key=lambda each: not each.signs):
        if profile.signs and not await _shows_a_sign(client, profile):
            continue
        if (inventory := await take_inventory(client, profile)).points:
            return profile, inventory
    raise SourceError(
        f"no profile for this device, whose sysObjectID is {sys_object_id}; built in are "
        f"{', '.join(profile.name for profile in profiles)}; "
        "for another, write a profile and name it in the source's `profile`"
    )


async def first_served(client: Client, profiles: Sequence[Profile]) -> tuple[Profile, Inventory]:
    problems: list[str] = []
    for profile in profiles:
        inventory = await take_inventory(client, profile)
        if inventory.points:
            return profile, inventory
        problems += inventory.problems
    names = " or ".join(repr(profile.name) for profile in profiles)
    raise SourceError("; ".join([f"the device has no readings of the profile {names}", *problems[:1]]))


async def _shows_a_sign(client: Client, profile: Profile) -> bool:
    for sign in profile.signs:
        rows = await client.walk(f"{profile.base}.{sign.oid}")
        if any(isinstance(value, int) and value >= sign.minimum for value in rows.values()):
            return True
    return False
