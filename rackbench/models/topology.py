"""Which entities are feeds, nodes and GPUs, and in which rack."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from rackbench.core.settings.racks import Rack
from rackbench.core.tables import Recording
from rackbench.models.telemetry import Telemetry

Role = Literal["feed", "node", "cooler", "other"]

_GPU = re.compile(r"(^|/)gpu\d+$", re.IGNORECASE)
_ROLE_BY_KIND: dict[str, Role] = {
    "pdu": "feed",
    "power-shelf": "feed",
    "server": "node",
    "cooler": "cooler",
    "cdu": "cooler",
    "switch": "other",
}
_ROLE_BY_NAME: dict[str, Role] = {
    r"switch|^sw[\W_\d]|panel|busbar|(?<![a-z])ups": "other",
    r"pdu|feed|shelf|meter": "feed",
    r"cdu|rdhx|door|cooler|cra[ch]|pump": "cooler",
}


@dataclass(frozen=True)
class RackParts:
    """The entities of one rack. A feed or node that the site declares is listed even if it was never read."""

    name: str
    settings: Rack | None
    feeds: list[str]
    nodes: list[str]
    gpus: list[str]
    coolers: list[str]
    others: list[str]  # switches and the like: they draw power but are no level of the total
    was_read: bool = True  # else it is only in the site file

    @property
    def node_count(self) -> int | None:
        return (self.settings.node_count if self.settings else None) or len(self.nodes) or None

    @property
    def gpu_count(self) -> int | None:
        if self.settings and self.settings.gpus_per_node and self.node_count:
            return self.settings.gpus_per_node * self.node_count
        every_node_has_gpus = len({gpu.rpartition("/")[0] for gpu in self.gpus}) == self.node_count
        return len(self.gpus) if every_node_has_gpus else None


def find_racks(recording: Recording, telemetry: Telemetry) -> list[RackParts]:
    declared = {rack.name: rack for rack in recording.site.racks} if recording.site else {}
    metrics: tuple[str, ...] = (
        "power_w",
        "estimated_power_w",
        "current_a",
        "temp_c",
        "sm_clock_mhz",
        "supply_temp_c",
    )
    metrics += ("clock_event_reasons", "thermal_throttle_s_total")
    members: dict[str, set[str]] = defaultdict(set)
    panels = {panel.entity for panel in recording.site.panels} if recording.site else set()
    for entity in (entity for metric in metrics for entity in telemetry.entities(metric)):
        if _device(entity) not in panels:
            members[entity.split("/")[0]].add(entity)
    kinds = recording.fact_texts("kind")
    racks = [
        _sort_parts(name, declared.get(name), members[name], kinds) for name in sorted({*members, *declared})
    ]
    # A hall with only sensors and coolers is no rack.
    drawing = {_device(each) for metric in ("power_w", "current_a") for each in telemetry.entities(metric)}
    return [rack for rack in racks if rack.settings or rack.gpus or drawing & {*rack.feeds, *rack.nodes}]


def _device(entity: str) -> str:
    return "/".join(entity.split("/")[:2])


def _sort_parts(name: str, settings: Rack | None, entities: set[str], kinds: dict[str, str]) -> RackParts:
    gpus = sorted(entity for entity in entities if _GPU.search(entity) and entity.count("/") != 1)
    roles: dict[str, Role] = {}
    for device in {_device(entity) for entity in entities if "/" in entity}:
        own_name = device.partition("/")[2].lower()
        by_name = (role for pattern, role in _ROLE_BY_NAME.items() if re.search(pattern, own_name))
        roles[device] = _ROLE_BY_KIND.get(kinds.get(device, "")) or next(by_name, "node")
    if settings:
        roles |= {f"{name}/{host}": "node" for host in settings.hostnames}
        roles |= {settings.feed_entity(feed): "feed" for feed in settings.feeds}

    def having(role: Role) -> list[str]:
        return sorted(device for device in roles if roles[device] == role)

    return RackParts(
        name,
        settings,
        having("feed"),
        having("node"),
        gpus,
        having("cooler"),
        having("other"),
        bool(entities),
    )
