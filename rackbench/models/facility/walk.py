"""The steps from the nameplates down to the draw at which the first limit is reached."""

from collections.abc import Callable, Iterable

from rackbench.core.settings.circuits import Circuit
from rackbench.models.facility.derating import (
    WARM_BREAKER,
    Limit,
    binding_limit,
    limits_of,
    usable_a,
    va_per_a,
)
from rackbench.models.facility.results import WalkStep

Step = tuple[str, str, float]
"""A name, its arithmetic and what it leaves."""


def derating_steps(feeds: list[Circuit]) -> list[Step]:
    """In volt-amps. Each step is the lowest limit so far, never a product of them."""

    def total_va(amps: Callable[[Circuit], float]) -> float:
        return sum(amps(feed) * va_per_a(feed) for feed in feeds)

    warm = [limit.rule for limit in map(_warm_breaker, feeds) if limit.part == WARM_BREAKER]
    lower = [limit for limit in map(binding_limit, feeds) if limit.part not in ("breaker", WARM_BREAKER)]
    return [
        ("Nameplate", _nameplates(feeds), total_va(lambda feed: feed.breaker_a)),
        (
            "Continuous load",
            _distinct(limits_of(feed)[0].rule for feed in feeds),
            total_va(lambda feed: limits_of(feed)[0].current_a),
        ),
        ("Ambient and neighbors", _distinct(warm), total_va(lambda feed: _warm_breaker(feed).current_a)),
        (
            "Cable and PDU",
            _distinct(f"{limit.part}: {limit.rule}" for limit in lower),
            total_va(lambda feed: binding_limit(feed).current_a),
        ),
        ("Reserve", _distinct(kept_free(feed.reserve) for feed in feeds if feed.reserve), total_va(usable_a)),
    ]


def kept_free(reserve: float) -> str:
    return f"{100 * reserve:g}% kept free"


def as_walk(steps: Iterable[Step]) -> list[WalkStep]:
    """Steps that change nothing are left out."""
    walk: list[WalkStep] = []
    for name, rule, left_w in steps:
        if not walk or abs(left_w - walk[-1].capacity_w) > 1e-6 * left_w:
            walk.append(WalkStep(name=name, rule=rule, capacity_w=left_w))
    return walk


def _warm_breaker(feed: Circuit) -> Limit:
    own = (limit for limit in limits_of(feed) if limit.part in ("breaker", WARM_BREAKER))
    return min(own, key=lambda limit: limit.current_a)


def _nameplates(feeds: list[Circuit]) -> str:
    ratings = [
        f"{'√3 × ' if feed.phases == 3 else ''}{feed.voltage_v:g} V × {feed.breaker_a:g} A" for feed in feeds
    ]
    return " + ".join(
        f"{ratings.count(each)} × {each}".removeprefix("1 × ") for each in dict.fromkeys(ratings)
    )


def _distinct(rules: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(rules))
