"""A slowdown and its cause in one sentence."""

from rackbench.core.metrics import CATALOG, is_counter
from rackbench.core.units import format_duration
from rackbench.models.behavior.causes import Explanation
from rackbench.models.behavior.episodes import Episode
from rackbench.models.behavior.moves import Move
from rackbench.models.behavior.signals import Signal


def describe(episode: Episode, why: Explanation, power_fall: float | None) -> str:
    fell = f"Throughput fell {episode.depth:.0%} for {format_duration(episode.end_s - episode.start_s)}"
    if why.swing:
        signal, entity, low, high, period_s = why.swing
        return (
            f"{fell} while {signal.name} at {entity} swung between {_figure(low)} and "
            f"{_amount(high, signal)} every {format_duration(period_s)}; {_timed(why.moves[-1], episode)}."
        )
    if why.cause != "unknown":
        first, *later = why.moves
        strongest = max(later, key=lambda move: move.signal.weight, default=None)
        return (
            f"{fell}: {_timed(first, episode)}{f', and {_timed(strongest, episode)}' if strongest else ''}."
        )
    if len(why.moves) > 1:
        return (
            f"{fell}: {' and '.join(map(_change, why.moves))}, too close together to tell which came first."
        )
    if why.moves:
        return f"{fell}: {_timed(why.moves[0], episode)}, and nothing recorded shows why."
    effect = f"; power fell {power_fall:.0%}, as it does whenever the job waits" if power_fall else ""
    return f"{fell}, and nothing recorded shows why{effect}."


def _timed(move: Move, episode: Episode) -> str:
    timing = move.as_movement(episode)
    if timing.lead_s > timing.resolution_s:
        return f"{_change(move)} starting {format_duration(timing.lead_s)} earlier"
    within_s = max(timing.resolution_s, -timing.lead_s)
    return f"{_change(move)} within {format_duration(within_s)} of the fall"


def _change(move: Move) -> str:
    signal = move.signal
    if signal.bits:
        return f"{move.entity} reported {signal.name}"
    verb = "rose" if signal.direction > 0 else "fell"
    return (
        f"{signal.name} at {move.entity} {verb} from {_figure(move.before)} to {_amount(move.during, signal)}"
    )


def _amount(value: float, signal: Signal) -> str:
    unit = CATALOG[signal.metric].unit
    amount = f"{_figure(value)}{'' if unit in ('', '%') else ' '}{unit}"
    return f"{amount} a second" if is_counter(signal.metric) else amount


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"
