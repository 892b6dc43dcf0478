"""How much more a rack may draw: judged in amps on the worst phase after the loss of a side."""

import contextlib
import math

from rackbench.core.settings.racks import Rack
from rackbench.core.units import format_power
from rackbench.models.facility.caveats import Caveat, coverage_caveats, evidence_caveats, site_caveats
from rackbench.models.facility.derating import binding_limit, usable_a
from rackbench.models.facility.failover import Strain, moving_rms, worst_strain
from rackbench.models.facility.feed_loads import Loading, load_from_feeds, load_from_nodes, rated_inlets
from rackbench.models.facility.power import Mask
from rackbench.models.facility.results import Headroom, Level
from rackbench.models.facility.walk import walk_down
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.statistics import mean_interval
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.topology import RackParts

SUSTAINED_S = 60
_METER_TOLERANCE: dict[Level, float] = {"feeds": 0.02, "nodes": 0.05, "gpus": 0.10}


def find_headroom(rack: RackParts, telemetry: Telemetry, during: Mask) -> Headroom:
    if not (settings := rack.settings) or not settings.feeds:
        raise NotEnoughEvidence(
            f"No feed of {rack.name} is rated. Give a site file (--site) with its [[racks.feeds]]."
        )
    inlets = rated_inlets(rack, settings, telemetry)
    loadings = [load_from_feeds(rack, inlets, telemetry, during)]
    # A PDU that fell silent at the highest load must not make the rack look lighter.
    seen = loadings[0].read & loadings[0].power_w.any()
    unseen = during & ~seen
    if unseen.sum() * telemetry.step_s >= SUSTAINED_S or not seen.any():
        with contextlib.suppress(NotEnoughEvidence):
            loadings.append(load_from_nodes(rack, inlets, telemetry, unseen))
    usable = [loading for loading in loadings if loading.power_w.any() and loading.apparent_va.any()]
    if not usable:
        raise NotEnoughEvidence(
            f"In that time the meters of {rack.name} read zero or were never all read at once. "
            "Check their sources and clocks."
        )
    gaps = list(coverage_caveats(seen.sum() / during.sum()))
    found = []
    for loading in usable:
        caveats = [
            *evidence_caveats(rack, loading, telemetry, during),
            *gaps,
            *site_caveats(settings, loading),
        ]
        found.append(_judge(loading, settings, caveats, telemetry.step_s))
    return min(found, key=lambda headroom: headroom.headroom_w)


def _judge(loading: Loading, settings: Rack, caveats: list[Caveat], step_s: float) -> Headroom:
    power_w = loading.power_w
    window = min(max(round(max(SUSTAINED_S, loading.interval_s) / step_s), 1), len(power_w))
    sustained_w = moving_rms(power_w, window)
    start, steady_w = int(sustained_w.argmax()), float(sustained_w.max())
    strain = worst_strain(loading.loads, settings.redundancy, window)
    capacity_w = steady_w / strain.share_used  # all loads are taken to grow together
    power_factor = steady_w / moving_rms(loading.apparent_va, window).max()
    headroom_w = capacity_w - steady_w
    margin_w = _margin_w(power_w[start : start + window], loading.measured_at)
    upper_bound = any(caveat.hides_load for caveat in caveats)
    return Headroom(
        place=_place(strain),
        limited_by=_limited_by(strain),
        capacity_w=capacity_w,
        steady_w=steady_w,
        steady_window_s=window * step_s,
        peak_w=max(power_w.max(), steady_w),
        headroom_w=headroom_w,
        limit_a=usable_a(strain.load.inlet.feed),
        steady_a=strain.steady_a,
        measured_at=loading.measured_at,
        headroom_interval_w=(headroom_w - margin_w, headroom_w + margin_w),
        upper_bound=upper_bound,
        summary=_summary(strain, headroom_w, upper_bound),
        walk=walk_down([load.inlet for load in loading.loads], strain, power_factor, capacity_w),
        notes=[caveat.text for caveat in caveats] + _peak_notes(power_w.max(), steady_w, capacity_w),
    )


def _margin_w(window_w: Floats, level: Level) -> float:
    low_w, high_w = mean_interval(window_w) or (0, 0)
    return math.hypot((high_w - low_w) / 2, _METER_TOLERANCE[level] * window_w.mean())


def _place(strain: Strain) -> str:
    inlet = strain.load.inlet
    phase_known = strain.load.basis == "phase currents" and inlet.feed.phases == 3
    return f"{inlet.entity}/L{strain.phase + 1}" if phase_known else inlet.entity


def _limited_by(strain: Strain) -> str:
    feed = strain.load.inlet.feed
    limit = binding_limit(feed)
    reserve = f", less {100 * feed.reserve:g}% reserve" if feed.reserve else ""
    loss = f", after the loss of {strain.lost_names}" if strain.lost else ""
    return f"{limit.part} of {feed.name} ({limit.rule}{reserve}){loss}"


def _summary(strain: Strain, headroom_w: float, upper_bound: bool) -> str:
    if headroom_w >= 0:
        verdict = f"{'At most ' if upper_bound else ''}{format_power(headroom_w)} is left"
    else:
        verdict = f"{'At least ' if upper_bound else ''}{format_power(-headroom_w)} over the limit"
    place = _place(strain)
    carries = f"without {strain.lost_names}, {place} would carry" if strain.lost else f"{place} carries"
    return (
        f"{verdict}: {carries} {strain.steady_a:.1f} A of a usable {usable_a(strain.load.inlet.feed):.1f} A."
    )


def _peak_notes(peak_w: float, steady_w: float, capacity_w: float) -> list[str]:
    if not steady_w <= capacity_w < peak_w:
        return []
    return [
        f"The sustained draw fits, but short peaks pass the limit by {format_power(peak_w - capacity_w)}."
    ]
