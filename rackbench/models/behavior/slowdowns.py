"""Each time that throughput fell below its stage's level, with what moved first."""

from datetime import UTC, datetime

import numpy as np

from rackbench.models.behavior.causes import Explainer
from rackbench.models.behavior.episodes import Episode, find_episodes
from rackbench.models.behavior.pace import find_paces
from rackbench.models.behavior.pauses import find_pauses, outside
from rackbench.models.behavior.results import MOST_SLOWDOWNS, Slowdown
from rackbench.models.behavior.sentences import describe
from rackbench.models.performance.results import StageFigures
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.topology import RackParts

_POWER_BEFORE_S = 60.0
_LEAST_POWER_FALL = 0.03


def find_slowdowns(
    stages: list[StageFigures], telemetry: Telemetry, racks: list[RackParts], total_power_w: Floats | None
) -> list[Slowdown]:
    """Those that lost the most time, in time order. `total_power_w` lies on `telemetry.times_s`."""
    paces = find_paces(stages, telemetry)
    episodes = [
        episode
        for pace, pauses in zip(paces, find_pauses(paces, telemetry), strict=True)
        for episode in find_episodes(pace.only(outside(pace, pauses.routine)))
    ]
    worst = sorted(episodes, key=lambda episode: -episode.lost_s)[:MOST_SLOWDOWNS]
    explainer = Explainer(telemetry, racks)
    return [
        _slowdown(episode, explainer, _power_fall(episode, telemetry, total_power_w))
        for episode in sorted(worst, key=lambda episode: episode.start_s)
    ]


def _slowdown(episode: Episode, explainer: Explainer, power_fall: float | None) -> Slowdown:
    pace, why = episode.pace, explainer.explain(episode)
    return Slowdown(
        stage=pace.stage.number,
        start=datetime.fromtimestamp(episode.start_s, UTC),
        end=datetime.fromtimestamp(episode.end_s, UTC),
        recovered=bool(episode.end_s < pace.ends_s[-1]),
        depth=episode.depth,
        lost_s=episode.lost_s,
        work_lost=episode.lost_s * pace.level if pace.counts_work else None,
        cause=why.cause,
        summary=describe(episode, why, power_fall),
        evidence=[move.as_movement(episode) for move in why.moves],
    )


def _power_fall(episode: Episode, telemetry: Telemetry, total_power_w: Floats | None) -> float | None:
    if total_power_w is None:
        return None
    before_w = total_power_w[telemetry.slots(episode.start_s - _POWER_BEFORE_S, episode.start_s)]
    during_w = total_power_w[telemetry.slots(episode.start_s, episode.end_s)]
    if not ((before_w > 0).any() and np.isfinite(during_w).any()):
        return None
    fall = float(1 - np.nanmean(during_w) / np.nanmean(before_w))
    return fall if fall >= _LEAST_POWER_FALL else None
