"""The steps from the breakers' nameplates down to the draw at which the first limit is reached."""

from collections.abc import Callable, Iterable

from rackbench.core.settings.racks import Feed
from rackbench.models.facility.derating import Limit, binding_limit, limits_of, usable_a, usable_va, va_per_a
from rackbench.models.facility.failover import Strain
from rackbench.models.facility.feed_loads import Inlet
from rackbench.models.facility.results import WalkStep


def walk_down(inlets: list[Inlet], strain: Strain, power_factor: float, capacity_w: float) -> list[WalkStep]:
    """Steps that change nothing are left out."""
    feeds = [inlet.feed for inlet in inlets]

    def total_va(amps: Callable[[Feed], float]) -> float:
        return sum(amps(feed) * va_per_a(feed) for feed in feeds)

    left_va = sum(usable_va(inlet.feed) for inlet in inlets if inlet not in strain.lost)
    lower = [limit for limit in map(binding_limit, feeds) if limit.part != "breaker"]
    steps = [
        ("Nameplate", _nameplates(feeds), total_va(lambda feed: feed.breaker_a)),
        (
            "Continuous load",
            _distinct(_breaker(feed).rule for feed in feeds),
            total_va(lambda feed: _breaker(feed).current_a),
        ),
        (
            "Cable and PDU",
            _distinct(f"{limit.part}: {limit.rule}" for limit in lower),
            total_va(lambda feed: binding_limit(feed).current_a),
        ),
        (
            "Reserve",
            _distinct(f"{100 * feed.reserve:g}% kept free" for feed in feeds if feed.reserve),
            total_va(usable_a),
        ),
        ("Loss of a side", f"without {strain.lost_names}", left_va),
        ("Power factor", f"{power_factor:.3f} W for each VA at the nominal voltage", left_va * power_factor),
        ("Uneven load", "the fullest phase of the fullest feed reaches its limit first", capacity_w),
    ]
    walk: list[WalkStep] = []
    for name, rule, left_w in steps:
        if not walk or abs(left_w - walk[-1].capacity_w) > 1e-6 * left_w:
            walk.append(WalkStep(name=name, rule=rule, capacity_w=left_w))
    return walk


def _breaker(feed: Feed) -> Limit:
    return limits_of(feed)[0]


def _nameplates(feeds: list[Feed]) -> str:
    ratings = [
        f"{'√3 × ' if feed.phases == 3 else ''}{feed.voltage_v:g} V × {feed.breaker_a:g} A" for feed in feeds
    ]
    return " + ".join(
        f"{ratings.count(each)} × {each}".removeprefix("1 × ") for each in dict.fromkeys(ratings)
    )


def _distinct(rules: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(rules))
