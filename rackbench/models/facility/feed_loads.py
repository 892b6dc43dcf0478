"""What each feed of a rack carried, phase by phase: measured where it can be, else worked out."""

import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from rackbench.core.settings.racks import Feed, Rack
from rackbench.models.facility.derating import usable_va, va_per_a
from rackbench.models.facility.power import Draw, Mask, draw_of, has_linked_units, inlets_of
from rackbench.models.facility.results import Level
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.topology import RackParts

Basis = Literal["phase currents", "feed current", "feed power", "share of the rack"]

LEAST_COVERAGE = 0.95  # of the time; with less, the highest load may have gone unseen

# Watts cannot exceed volt-amps; the allowance is for a voltage above nominal and for coarse readings.
_LEAST_VA_PER_W = 0.8


class Inlet(NamedTuple):
    entity: str
    feed: Feed
    side: int
    listed: bool = True  # else it stands for a side that the site file promises but does not rate


@dataclass(frozen=True)
class FeedLoad:
    inlet: Inlet
    basis: Basis
    phase_va: Floats  # a row for each phase: its amps times the nominal voltage
    power_w: Floats
    power_measured: bool = False


@dataclass(frozen=True)
class Loading:
    """The rack's feeds over the same slots, in all of which the whole draw is known."""

    loads: list[FeedLoad]
    measured_at: Level
    read: Mask  # which slots of the telemetry's axis those are
    interval_s: float  # of the slowest meter

    @property
    def power_w(self) -> Floats:
        total_w: Floats = np.sum([load.power_w for load in self.loads], axis=0)
        return total_w

    @property
    def apparent_va(self) -> Floats:
        total_va: Floats = np.sum([load.phase_va.sum(axis=0) for load in self.loads], axis=0)
        return total_va


def rated_inlets(rack: RackParts, settings: Rack, telemetry: Telemetry) -> list[Inlet]:
    inlets = [
        Inlet(settings.feed_entity(feed), feed, number)
        for number, side in enumerate(settings.sides)
        for feed in side
    ]
    unlisted = sorted(set(inlets_of(rack)) - {inlet.entity for inlet in inlets})
    if settings.lacks_a_side and (unlisted or not has_linked_units(inlets[0].entity, telemetry)):
        twins = unlisted or [f"{rack.name}/(other side)"]
        return inlets + [Inlet(entity, settings.feeds[0], 1, listed=False) for entity in twins]
    if unlisted:
        raise NotEnoughEvidence(
            f"{unlisted[0]} was measured but has no rating. Add it to [[racks.feeds]] in the site file, "
            "spelled exactly so."
        )
    return inlets


def load_from_feeds(rack: RackParts, inlets: list[Inlet], telemetry: Telemetry, during: Mask) -> Loading:
    """Feeds that were never read share what the nodes drew beyond those that were."""
    loads = [load for inlet in inlets if (load := _read_feed(inlet, telemetry, during))]
    unread = [inlet for inlet in inlets if inlet.entity not in {load.inlet.entity for load in loads}]
    level: Level = "feeds"
    meters = [(load.inlet.entity, "power_w") for load in loads if load.basis == "feed power"]
    meters += [
        (line, "current_a")
        for load in loads
        if load.basis != "feed power"
        for line in _lines(load.inlet.entity, telemetry)[:1] or [load.inlet.entity]
    ]
    if unread:
        draw = _draw_behind_feeds(rack, unread[0], telemetry)
        rest_w = np.maximum(draw.total_w - np.sum([load.power_w for load in loads], axis=0), 0)
        loads += _share_out(rest_w, unread, evenly=_is_redundant(rack))
        level, meters = draw.measured_at, [*meters, (draw.members[0], "power_w")]
    return _where_known(loads, level, meters, telemetry, during)


def load_from_nodes(rack: RackParts, inlets: list[Inlet], telemetry: Telemetry, during: Mask) -> Loading:
    draw = _draw_behind_feeds(rack, inlets[0], telemetry)
    loads = _share_out(draw.total_w, inlets, evenly=_is_redundant(rack))
    return _where_known(loads, draw.measured_at, [(draw.members[0], "power_w")], telemetry, during)


def _is_redundant(rack: RackParts) -> bool:
    return rack.settings is not None and rack.settings.redundancy != "N"


def _where_known(
    loads: list[FeedLoad], level: Level, meters: list[tuple[str, str]], telemetry: Telemetry, during: Mask
) -> Loading:
    read = during & np.all([np.isfinite(load.phase_va.sum(axis=0) + load.power_w) for load in loads], axis=0)
    loads = [replace(load, phase_va=load.phase_va[:, read], power_w=load.power_w[read]) for load in loads]
    return Loading(loads, level, read, max(telemetry.interval_s(*meter) or 0 for meter in meters))


def _read_feed(inlet: Inlet, telemetry: Telemetry, during: Mask) -> FeedLoad | None:
    """Currents where there are any, and the feed's power wherever they are missing."""
    feed = inlet.feed
    power_w, apparent_va, current_a = (
        telemetry.levels(metric, [inlet.entity])[0]
        for metric in ("power_w", "apparent_power_va", "current_a")
    )
    power_measured = bool(np.isfinite(power_w[during]).any())
    basis: Basis = "phase currents"
    phase_a = _phase_currents(inlet, telemetry)
    if not np.isfinite(phase_a.sum(axis=0)[during]).any() and (feed.phases == 1 or not power_measured):
        phase_a = np.where(np.isnan(current_a), np.nan, np.fmax(phase_a, current_a))
        basis = "phase currents" if feed.phases == 1 else "feed current"
    phase_va = phase_a * va_per_a(feed) / feed.phases
    from_amps_va = phase_va.sum(axis=0)
    if power_measured:
        trusted = np.isfinite(from_amps_va) & _can_carry(from_amps_va[during], power_w[during])
        if trusted[during].sum() < LEAST_COVERAGE * np.isfinite(power_w[during]).sum():
            basis = "feed power"
        total_va = np.where(np.isnan(apparent_va), power_w / feed.power_factor, np.fmax(apparent_va, power_w))
        estimate_va = np.where(np.isnan(power_w), np.nan, np.fmax(_balanced(total_va, feed), phase_va))
        phase_va = np.where(trusted, phase_va, estimate_va)
    elif not np.isfinite(from_amps_va[during]).any():
        return None
    power_w = np.where(np.isnan(power_w), from_amps_va * feed.power_factor, power_w)
    return FeedLoad(inlet, basis, phase_va, power_w, power_measured)


def _can_carry(apparent_va: Floats, power_w: Floats) -> bool:
    """Some PDUs report 0 A for lines that they do not measure."""
    both = np.isfinite(apparent_va + power_w)
    return bool(both.any() and apparent_va[both].sum() >= _LEAST_VA_PER_W * power_w[both].sum())


def _lines(entity: str, telemetry: Telemetry) -> list[str]:
    line = re.compile(rf"{re.escape(entity)}(/unit\d+)?(/inlet\d+)?/L[123]")
    return [each for each in telemetry.entities("current_a") if line.fullmatch(each)]


def _phase_currents(inlet: Inlet, telemetry: Telemetry) -> Floats:
    """Linked units add up, since the site file gives them one breaker."""
    lines = _lines(inlet.entity, telemetry)
    phase_a = np.full((3, len(telemetry.times_s)), np.nan)
    for row, name in enumerate(("L1", "L2", "L3")):
        if own := [line for line in lines if line.endswith(name)]:
            phase_a[row] = telemetry.levels("current_a", own).sum(axis=0)
    if inlet.feed.phases == 1:
        phase_a = np.fmax.reduce(phase_a, axis=0, keepdims=True)
    return phase_a


def _balanced(total_va: Floats, feed: Feed) -> Floats:
    return np.tile(total_va / feed.phases, (feed.phases, 1))


def _share_out(power_w: Floats, inlets: list[Inlet], evenly: bool) -> list[FeedLoad]:
    """Redundant supplies load their sides evenly whatever the breakers are. Else load follows rating."""
    ratings = np.array([usable_va(inlet.feed) * inlet.feed.power_factor for inlet in inlets])
    sides = np.array([inlet.side for inlet in inlets])
    weights = ratings / np.bincount(sides, ratings)[sides] if evenly else ratings
    return [
        FeedLoad(inlet, "share of the rack", _balanced(own_w / inlet.feed.power_factor, inlet.feed), own_w)
        for inlet, own_w in zip(inlets, np.outer(weights / weights.sum(), power_w), strict=True)
    ]


def _draw_behind_feeds(rack: RackParts, unread: Inlet, telemetry: Telemetry) -> Draw:
    lacking = f"Nothing was read from {unread.entity}."
    if not unread.listed:
        lacking = (
            f"{rack.name} is declared redundant, but one side is neither listed nor measured: "
            'add it to the site file, or set redundancy = "N" if there is none.'
        )
    try:
        draw = draw_of([rack], telemetry, ("nodes", "gpus"))
    except NotEnoughEvidence as reason:
        raise NotEnoughEvidence(f"{lacking} {reason}") from None
    if draw.measured_at == "nodes":
        return draw
    if not (rack.settings and rack.settings.non_gpu_power_w):
        raise NotEnoughEvidence(
            f"GPU power alone gives no headroom for {rack.name}. Record its feeds or its nodes, "
            "or declare the rest of its draw as non_gpu_power_w in the site file."
        )
    return replace(draw, total_w=draw.total_w + rack.settings.non_gpu_power_w)
