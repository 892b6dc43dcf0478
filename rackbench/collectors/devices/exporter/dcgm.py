"""What DCGM's fields mean. Units go by the name: HELP is the site's own text, and often wrong."""

import math
from typing import NamedTuple

from rackbench.core.conversion import conversion

PREFIX = "DCGM_FI_DEV_"
UTILIZATION_RATIO = PREFIX + "GPU_UTIL_RATIO"  # 0-100 in DCGM 4.6, 0-1 from 4.7
REQUESTED_LIMITS = (PREFIX + "POWER_MGMT_LIMIT", PREFIX + "BOARD_POWER_LIMIT_REQUESTED_WATTS")
REMEDY = "Start it with the dcgm-counters.csv that `rackbench init` writes."

# For each metric, its fields and their units, best first.
_UNITS = {
    "power_w": dict.fromkeys(
        ("POWER_USAGE", "BOARD_POWER_WATTS", "POWER_USAGE_INSTANT", "BOARD_POWER_RAW_WATTS"), "W"
    ),
    "energy_wh_total": {"TOTAL_ENERGY_CONSUMPTION": "mJ", "GPU_ENERGY_JOULES_TOTAL": "J"},
    "power_limit_w": {
        "ENFORCED_POWER_LIMIT": "W",
        "BOARD_POWER_LIMIT_ENFORCED_WATTS": "W",
        "POWER_MGMT_LIMIT": "W",
        "BOARD_POWER_LIMIT_REQUESTED_WATTS": "W",
    },
    "temp_c": {"GPU_TEMP": "C", "GPU_TEMP_CELSIUS": "C"},
    "memory_temp_c": {"MEMORY_TEMP": "C", "MEMORY_TEMP_CELSIUS": "C"},
    "temp_margin_k": {"GPU_TEMP_LIMIT": "K", "GPU_TEMP_MARGIN_CELSIUS": "K"},
    "slowdown_temp_c": {"SLOWDOWN_TEMP": "C", "GPU_TEMP_SLOWDOWN_CELSIUS": "C"},
    "sm_clock_mhz": {"SM_CLOCK": "MHz", "SM_CLOCK_HERTZ": "Hz"},
    "memory_clock_mhz": {"MEM_CLOCK": "MHz", "MEMORY_CLOCK_HERTZ": "Hz"},
    "utilization_pct": {"GPU_UTIL": "%", "GPU_UTIL_RATIO": "%"},
    "clock_event_reasons": {"CLOCKS_EVENT_REASONS": "", "CLOCK_THROTTLE_REASONS": ""},
    "power_throttle_s_total": {
        "POWER_VIOLATION": "ns",
        "GPU_POWER_THROTTLE_SECONDS_TOTAL": "s",
        "CLOCKS_EVENT_REASON_SW_POWER_CAP_NS": "ns",
    },
    "thermal_throttle_s_total": {"THERMAL_VIOLATION": "ns", "GPU_THERMAL_THROTTLE_SECONDS_TOTAL": "s"},
}


class Field(NamedTuple):
    metric: str
    scale: float
    preference: int  # the lowest wins where a page has several fields for one metric


FIELDS = {
    PREFIX + name: Field(metric, conversion(unit, metric).scale, preference)
    for metric, units in _UNITS.items()
    for preference, (name, unit) in enumerate(units.items())
} | {
    f"DCGM_FI_PROF_{name}": Field("tensor_active_pct", 100.0, 0)
    for name in ("PIPE_TENSOR_ACTIVE", "TENSOR_UTIL_RATIO")
}
OF_AN_INSTANCE = ("utilization_pct", "tensor_active_pct")  # under MIG, these are not the whole board's

# "Blank", "not found", "not supported" and "no permission", as int32, double and int64. They are matched
# exactly, since a counter of nanoseconds passes the first two kinds in honest use.
NOT_READINGS = frozenset(
    [float(blank + cause) for blank in (2**31 - 16, 2**47, 2**63 - 16) for cause in range(4)]
    + [math.inf, -math.inf]
)

FACT_LABELS = {
    "modelName": "model",
    "UUID": "uuid",
    "pci_bus_id": "pci_bus_id",
    "DCGM_FI_DRIVER_VERSION": "driver_version",
    "DCGM_FI_SYSTEM_DRIVER_VERSION": "driver_version",
}


def is_base_unit_field(name: str) -> bool:
    """Such fields came with DCGM 4.7."""
    return name.startswith(PREFIX) and name.endswith(
        ("_HERTZ", "_JOULES_TOTAL", "_THROTTLE_SECONDS_TOTAL", "FB_USED_BYTES", "FB_FREE_BYTES")
    )
