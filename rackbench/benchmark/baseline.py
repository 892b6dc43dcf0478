"""The conditions in which a run began, so that two runs can be told to be comparable."""

from rackbench.benchmark.readings import Readings
from rackbench.core.rows import Fact

_CONDITIONS = (
    *("inlet_temp_c", "supply_air_temp_c", "humidity_pct", "dew_point_c"),
    *("supply_temp_c", "return_temp_c", "flow_lpm", "voltage_v"),
)


def conditions(readings: Readings) -> list[Fact]:
    return [
        Fact(series.entity, f"baseline_{series.metric}", latest.value, time_s=latest.time_s)
        for series, latest in readings.latest.items()
        if series.metric in _CONDITIONS
    ]
