"""The signs of throttling in one GPU's readings."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackbench.models.result import Cause
from rackbench.models.telemetry import Floats, Telemetry

Mask = NDArray[np.bool_]

# NVML's clock event reasons. The power cap (0x4), idling (0x1) and set clocks (0x2) are not throttling.
_IDLE_BIT = 0x1
_THERMAL_BITS = 0x20 | 0x40
_POWER_BRAKE_BIT = 0x80
_HARDWARE_SLOWDOWN_BIT = 0x8

HOT_C = 83.0  # for a GPU that reports no limit of its own
_HOT_MARGIN_K = 2.0
_HOT_BELOW_SLOWDOWN_K = 6.0  # the driver starts to slow a GPU before its hardware does
_WARM_C = 70.0
_SLOW_SHARE = 0.95
_MUCH_SLOWER_SHARE = 0.9
_UNDER_LIMIT_SHARE = 0.985
_BUSY_POWER_SHARE = 0.45
_BUSY_PCT = 80
_LASTING_S = 20.0
_LASTING_READINGS = 3
_LASTING_SHARE = 0.75
_CAP_CHANGE_S = 60.0  # for a new cap to reach every GPU, be trimmed and show in slow sensors


class Stretch(NamedTuple):
    """The slots of one stage, or of a whole recording that has none."""

    slots: slice
    cap_w: float | None
    load_was_set: bool


class Sign(NamedTuple):
    cause: Cause
    during: Mask
    text: str
    reported: bool  # by the GPU itself, not inferred


class Gpu:
    def __init__(self, entity: str, telemetry: Telemetry, stretches: Sequence[Stretch]) -> None:
        self.entity, self._telemetry, self._stretches = entity, telemetry, stretches

    def level(self, metric: str) -> Floats:
        values: Floats = self._telemetry.levels(metric, [self.entity])[0]
        return values

    def _read(self, metric: str) -> Floats:
        values: Floats = self._telemetry.readings(metric, [self.entity])[0]
        return values

    @cached_property
    def _reasons(self) -> Floats:
        return self._read("clock_event_reasons")

    @cached_property
    def _clock_mhz(self) -> Floats:
        return self.level("sm_clock_mhz")

    @cached_property
    def _power_w(self) -> Floats:
        return self.level("power_w")

    @cached_property
    def _limit_w(self) -> Floats:
        return self.level("power_limit_w")

    def watched(self) -> Mask:
        """When the readings could have shown throttling."""
        reported = np.isfinite(self.level("clock_event_reasons"))
        counted = np.isfinite(self.level("thermal_throttle_s_total"))
        return reported | counted | np.isfinite(self._clock_mhz + self._power_w)

    def signs(self, peers_clock_mhz: float) -> list[Sign]:
        signs = [*self._reported(), self._lowered_limit(), *self._inferred(peers_clock_mhz)]
        return [sign for sign in signs if sign.during.any()]

    def _reported(self) -> Iterator[Sign]:
        bits = np.nan_to_num(self._reasons).astype(np.int64)
        bits[bits & _IDLE_BIT > 0] = 0
        yield Sign("thermal", bits & _THERMAL_BITS > 0, "reported a thermal slowdown", True)
        yield Sign("power", bits & _POWER_BRAKE_BIT > 0, "reported the external power brake", True)
        unexplained = (
            bits & (_HARDWARE_SLOWDOWN_BIT | _THERMAL_BITS | _POWER_BRAKE_BIT) == _HARDWARE_SLOWDOWN_BIT
        )
        yield Sign("unknown", unexplained, "reported a hardware slowdown and no reason", True)
        held_s = self._read("thermal_throttle_s_total")
        taken = np.flatnonzero(np.isfinite(held_s))
        counting = np.zeros(len(held_s), dtype=bool)
        counting[taken[1:]] = np.diff(held_s[taken]) > 0
        yield Sign("thermal", counting, "counted time in thermal slowdown", True)

    def _lowered_limit(self) -> Sign:
        """The GPU runs against a limit below the one that the test set or that it had."""
        times_s, limit_w = self._telemetry.times_s, self._limit_w
        lowered = np.zeros(len(times_s), dtype=bool)
        for slots, cap_w, load_was_set in self._stretches:
            in_place = times_s[slots] >= times_s[slots][0] + _CAP_CHANGE_S * load_was_set
            expected_w = np.fmax.accumulate(np.where(in_place, limit_w[slots], np.nan))
            if cap_w is not None:
                expected_w[in_place] = np.minimum(cap_w, np.fmax.reduce(limit_w))
            lowered[slots] = limit_w[slots] < _MUCH_SLOWER_SHARE * expected_w
        binding = lowered & (self._power_w >= _SLOW_SHARE * limit_w)
        text = "ran against a power limit that something else had lowered"
        return Sign("power", self._lasting(binding, "power_limit_w"), text, False)

    def _inferred(self, peers_clock_mhz: float) -> Iterator[Sign]:
        """A busy GPU below its power limit should run at full clock, unless something else holds it back."""
        clock_mhz, power_w = self._clock_mhz, self._power_w
        if not np.isfinite(clock_mhz + power_w).any():
            return
        temperature_c, utilization_pct = self.level("temp_c"), self.level("utilization_pct")
        hot = self._hot(temperature_c)
        limit_known = np.isfinite(self._limit_w)
        share = power_w / np.where(self._limit_w > 0, self._limit_w, self._highest_so_far(power_w))
        busy = (share >= _BUSY_POWER_SHARE) & ~(utilization_pct < _BUSY_PCT)
        earlier_mhz = self._highest_so_far(np.where(busy, clock_mhz, np.nan))
        full_mhz = np.where(
            limit_known, np.fmax(np.nanquantile(clock_mhz, 0.99), peers_clock_mhz), earlier_mhz
        )
        slow = busy & (clock_mhz < _SLOW_SHARE * full_mhz)
        # Sensors differ in what they read at the cap. While cool, only the cap slows a GPU.
        capped = share[slow & ~hot]
        at_cap = min(1.0, float(np.median(capped))) if len(capped) >= _LASTING_S else 1.0
        held = slow & hot & (share < _UNDER_LIMIT_SHARE * at_cap)
        text = "ran hot, with its clock down and its power below the limit"
        yield Sign("thermal", self._lasting(held, "sm_clock_mhz"), text, False)
        if np.isfinite(self._reasons).any():
            return
        working = (busy | (utilization_pct >= _BUSY_PCT)) & limit_known & ~hot
        fallen = (
            working & (clock_mhz < _MUCH_SLOWER_SHARE * earlier_mhz) & (share < _MUCH_SLOWER_SHARE * at_cap)
        )
        fallen = self._lasting(fallen, "sm_clock_mhz")
        pinned = temperature_c >= np.maximum(_WARM_C, np.fmax.reduce(temperature_c) - _HOT_MARGIN_K)
        cause: Cause = "thermal" if fallen.any() and pinned[fallen].mean() >= _LASTING_SHARE else "unknown"
        yield Sign(cause, fallen, "lost clock speed while busy and well below its power limit", False)

    def _hot(self, temperature_c: Floats) -> Mask:
        margin_k = self.level("temp_margin_k")
        slowdown_c = np.fmax.reduce(self._read("slowdown_temp_c"))
        threshold_c = np.fmin(slowdown_c - _HOT_BELOW_SLOWDOWN_K, HOT_C)
        return np.where(np.isfinite(margin_k), margin_k <= _HOT_MARGIN_K, temperature_c >= threshold_c)

    def _highest_so_far(self, values: Floats) -> Floats:
        """Within each stage, once its cap is in place. A level counts when it has held for a few seconds."""
        times_s = self._telemetry.times_s
        held = np.minimum.reduce([np.roll(values, shift) for shift in range(_LASTING_READINGS + 2)])
        highest = np.full(len(values), np.nan)
        for slots, _, load_was_set in self._stretches:
            in_place = times_s[slots] >= times_s[slots][0] + _LASTING_S * load_was_set
            highest[slots] = np.fmax.accumulate(np.where(in_place & (held[slots] > 0), held[slots], np.nan))
        return highest

    def _lasting(self, mask: Mask, metric: str) -> Mask:
        """The marked slots that lie in a window which is mostly marked."""
        interval_s = self._telemetry.interval_s(self.entity, metric) or 0.0
        width = int(np.ceil(max(_LASTING_S, _LASTING_READINGS * interval_s) / self._telemetry.step_s))
        if len(mask) < width:
            return np.zeros(len(mask), dtype=bool)
        full = np.convolve(mask, np.ones(width), "valid") >= _LASTING_SHARE * width
        return mask & (np.convolve(full, np.ones(width)) > 0)
