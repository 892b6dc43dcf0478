"""Readings that a service gives as words. A word that is not known gives no reading."""

import math
from collections.abc import Callable
from typing import Any

_LEAKING = {"OK": 0.0, "Warning": 1.0, "Critical": 1.0}
_NVML_BITS = {  # by the names in NVIDIA's BMC firmware
    "NA": 0x0,
    "None": 0x0,
    "Idle": 0x1,
    "SWPowerCap": 0x4,
    "ClockOptimizedForPower": 0x4,
    "HWSlowdown": 0x8,
    "SyncBoost": 0x10,
    "ClockOptimizedForThermalEngage": 0x20,
    "HWThermalSlowdown": 0x40,
    "HWPowerBrakeSlowdown": 0x80,
}


def _leaking(state: Any) -> float:
    return _LEAKING.get(str(state), math.nan)


def _clock_event_reasons(names: Any) -> float:
    if not isinstance(names, list):
        return math.nan
    bits = {_NVML_BITS.get(str(name), math.nan) for name in names}
    return sum(bit for bit in bits if bit > 0) or sum(bits)


DECODERS: dict[str, Callable[[Any], float]] = {
    "leak_detected": _leaking,
    "clock_event_reasons": _clock_event_reasons,
}
