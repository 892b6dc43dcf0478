"""Which phase is the fullest after the worst loss that the rack is meant to survive."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rackbench.models.facility.derating import usable_a, usable_va, va_per_a
from rackbench.models.facility.feed_loads import FeedLoad, Inlet
from rackbench.models.telemetry import Floats

_STANDBY_SHARE = 0.02  # of the rack's load; a side with less shows nothing of how it is wired


class Strain(NamedTuple):
    load: FeedLoad
    phase: int
    lost: list[Inlet]
    steady_a: float

    @property
    def share_used(self) -> float:
        return self.steady_a / usable_a(self.load.inlet.feed)

    @property
    def lost_names(self) -> str:
        return ", ".join(inlet.feed.name for inlet in self.lost if inlet.listed) or "the other side"


def worst_strain(loads: list[FeedLoad], redundancy: str | None, window: int) -> Strain:
    strains = (strain for lost in _losses(loads, redundancy) for strain in _strains(loads, lost, window))
    return max(strains, key=lambda strain: round(strain.share_used, 9))  # of equals, the first


def moving_rms(values: Floats, window: int) -> Floats:
    """Along the last axis. Heating follows the square of the current, so a mean would understate it."""
    sums = np.cumsum(np.insert(values**2, 0, 0, axis=-1), axis=-1)
    rms: Floats = np.sqrt((sums[..., window:] - sums[..., :-window]) / window)
    return rms


def _losses(loads: list[FeedLoad], redundancy: str | None) -> list[tuple[int, ...]]:
    sides = sorted({load.inlet.side for load in loads}, reverse=True)
    if unrated := {load.inlet.side for load in loads if not load.inlet.listed}:
        return [tuple(unrated)]
    if redundancy == "N" or len(sides) == 1:
        return [()]
    return list(combinations(sides, (len(sides) + 1) // 2 if redundancy == "2N" else 1))


def _strains(loads: list[FeedLoad], lost_sides: tuple[int, ...], window: int) -> Iterator[Strain]:
    lost = [load for load in loads if load.inlet.side in lost_sides]
    left = [load for load in loads if load.inlet.side not in lost_sides]
    rack_va = sum(load.phase_va.sum() for load in loads)
    for load, share in zip(left, _takeover_shares(left, rack_va), strict=True):
        feed = load.inlet.feed
        phase_va = load.phase_va + share * sum(_on_phases(each.phase_va, feed.phases) for each in lost)
        steady_a = moving_rms(phase_va, window).max(axis=1) * feed.phases / va_per_a(feed)
        yield Strain(load, int(steady_a.argmax()), [each.inlet for each in lost], float(steady_a.max()))


def _takeover_shares(left: list[FeedLoad], rack_va: float) -> Floats:
    """Sides take equal shares. Within one, a feed with more of the servers takes more."""
    sides = np.array([load.inlet.side for load in left])
    carried = np.array([load.phase_va.sum() for load in left])
    in_use = np.bincount(sides, carried)[sides] > _STANDBY_SHARE * rack_va
    weights = np.where(in_use, carried, [usable_va(load.inlet.feed) for load in left])
    shares: Floats = weights / np.bincount(sides, weights)[sides] / len(set(sides))
    return shares


def _on_phases(phase_va: Floats, phases: int) -> Floats:
    moved: Floats = phase_va if len(phase_va) == phases else phase_va.sum(axis=0) / phases
    return moved
