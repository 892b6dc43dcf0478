"""When a GPU was first held back by something other than the test's own cap, and why."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from rackbench.core.rows import Stage
from rackbench.models.performance.results import Throttling
from rackbench.models.performance.spans import span_of
from rackbench.models.performance.throttle_signs import Gpu, Mask, Sign, Stretch
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Telemetry
from rackbench.models.topology import RackParts

_ENOUGH_COVERAGE = 0.9
_STAGE_OVERHANG_S = 10  # throttling that ends this soon in a stage belongs to the one before
_STATE = {
    "temp_c": "{:.0f} °C",
    "sm_clock_mhz": "{:.0f} MHz",
    "power_w": "{:.0f} W",
    "power_limit_w": "a limit of {:.0f} W",
}
_WORDS = {"thermal": "Thermal throttling", "power": "Power throttling"}

StageSlots = list[tuple[Stage, slice]]


class _Event(NamedTuple):
    slot: int
    entity: str
    sign: Sign


def find_throttling(stages: Sequence[Stage], telemetry: Telemetry, racks: list[RackParts]) -> Throttling:
    entities = [gpu for rack in racks for gpu in rack.gpus]
    spans = [(stage, span_of(stage, stages, telemetry)) for stage in stages]
    placed = [(stage, telemetry.slots(*span)) for stage, span in spans if span]
    placed = [(stage, slots) for stage, slots in placed if slots.stop > slots.start]
    stretches = [Stretch(slots, stage.cap_w, stage.load is not None) for stage, slots in placed]
    stretches = stretches or [Stretch(slice(0, len(telemetry.times_s)), None, False)]
    judged = np.zeros(len(telemetry.times_s), dtype=bool)
    for stretch in stretches:
        judged[stretch.slots] = True
    throttled = np.zeros(len(telemetry.times_s), dtype=bool)
    events, coverage = [], []
    for entity, peers_clock_mhz in _peer_clocks_mhz(telemetry, entities).items():
        gpu = Gpu(entity, telemetry, stretches)
        coverage.append(float(gpu.watched()[judged].mean()))
        if signs := gpu.signs(peers_clock_mhz):
            events.append(_first_event(entity, signs))
            throttled |= np.any([sign.during for sign in signs], axis=0)
    if events:
        return _found(events, len(entities), telemetry, placed, _stages_in(throttled, placed, telemetry))
    if not any(coverage):
        raise NotEnoughEvidence(
            "Nothing recorded could show throttling. Record each GPU's `clock_event_reasons`, or its clock, "
            "power, power limit and temperature; dcgm-exporter gives all of them."
        )
    summary = (
        "No GPU throttled. Running against a power cap that the test set, or the default one, does not count."
    )
    if np.mean(coverage) < _ENOUGH_COVERAGE:
        summary = (
            f"No throttling was seen, but the readings that could show it cover only {np.mean(coverage):.0%} "
            "of the GPU time. Check the GPU sources."
        )
    return Throttling(found=False, summary=summary)


def _peer_clocks_mhz(telemetry: Telemetry, gpus: list[str]) -> dict[str, float]:
    """For each GPU, the top clock that is usual in its node, whose GPUs are of one model."""
    tops_mhz: dict[str, list[float]] = {}
    for gpu in gpus:
        clock_mhz = telemetry.readings("sm_clock_mhz", [gpu])
        if np.isfinite(clock_mhz).any():
            tops_mhz.setdefault(gpu.rpartition("/")[0], []).append(float(np.nanquantile(clock_mhz, 0.99)))
    usual_mhz = {node: sorted(tops)[len(tops) // 2] for node, tops in tops_mhz.items()}
    return {gpu: usual_mhz.get(gpu.rpartition("/")[0], np.nan) for gpu in gpus}


def _first_event(entity: str, signs: list[Sign]) -> _Event:
    """A GPU's own report dates the onset better than an inference of the same cause."""
    reported = {sign.cause for sign in signs if sign.reported}
    kept = [sign for sign in signs if sign.reported or sign.cause not in reported]
    first = min(kept, key=lambda sign: int(np.argmax(sign.during)))
    return _Event(int(np.argmax(first.during)), entity, first)


def _stages_in(throttled: Mask, placed: StageSlots, telemetry: Telemetry) -> list[int]:
    numbers = []
    overhang = int(np.ceil(_STAGE_OVERHANG_S / telemetry.step_s))
    for stage, slots in placed:
        inherited = throttled[max(slots.start - overhang, 0) : slots.start].any()
        if throttled[slots][overhang if inherited else 0 :].any():
            numbers.append(stage.number)
    return numbers


def _found(
    events: list[_Event], gpu_count: int, telemetry: Telemetry, placed: StageSlots, stages: list[int]
) -> Throttling:
    slot, entity, sign = min(events, key=lambda event: event.slot)
    time = datetime.fromtimestamp(telemetry.times_s[slot], UTC)
    load = next((stage.load for stage, slots in placed if slots.start <= slot < slots.stop), None)
    levels = {metric: telemetry.levels(metric, [entity])[0, slot] for metric in _STATE}
    state = ", ".join(_STATE[metric].format(value) for metric, value in levels.items() if np.isfinite(value))
    evidence = [f"{entity} {sign.text}."]
    if state:
        evidence.append(f"At that moment it read {state}.")
    if not sign.reported:
        evidence.append("This is inferred from its readings; the GPU did not report it.")
    where = f", at {load:.0%} load" if load else ""
    return Throttling(
        found=True,
        summary=f"{_WORDS.get(sign.cause, 'Throttling of unknown cause')} was first seen on {entity} at "
        f"{time:%H:%M:%S} UTC{where}. In all, {len(events)} of {gpu_count} GPUs throttled.",
        time=time,
        entity=entity,
        cause=sign.cause,
        load=load,
        evidence=evidence,
        stages=stages,
    )
