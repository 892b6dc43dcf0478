"""The air around a rack."""

import numpy as np

from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats
from rackbench.models.thermal.physics import dew_point_c
from rackbench.models.thermal.results import Estimate
from rackbench.models.thermal.window import Group, Window, within
from rackbench.models.topology import RackParts

AIR_ERROR_K = 1.0  # of a server's inlet sensor
_DEW_POINT_ERROR_K = 1.0  # what 3 points of humidity and 0.5 K amount to in a usual room
_AIR_BESIDE_HUMIDITY = ("inlet_temp_c", "temp_c", "return_air_temp_c", "supply_air_temp_c", "exhaust_temp_c")


class Air:
    def __init__(self, rack: RackParts, window: Window) -> None:
        self._rack, self._window = rack, window

    def at_servers(self) -> Group | None:
        return self._window.find("inlet_temp_c", self._rack.nodes)

    def inlet(self) -> Group:
        """The nearest sensors that were read: the servers', the rack's, the room's, an air cooler's."""
        if group := self.at_servers() or self._nearest("inlet_temp_c") or self._nearest("supply_air_temp_c"):
            return group
        raise NotEnoughEvidence("No inlet_temp_c of the servers or the room was recorded.")

    def humidity(self) -> Group:
        if group := self._nearest("humidity_pct"):
            return group
        raise NotEnoughEvidence("No humidity_pct was recorded.")

    def fans(self, metric: str) -> Group:
        nodes = tuple(f"{node}/" for node in self._rack.nodes)
        fans = [each for each in self._window.telemetry.entities(metric) if f"{each}/".startswith(nodes)]
        return self._window.need(metric, fans, "the servers")

    def dew_margin_k(self, supply: Group, probe_error_k: float) -> Estimate:
        """At the worst moment, from the coldest supply to the highest dew point."""
        coldest_c = np.fmin.reduce(supply.matrix, axis=0)
        margin_k = np.fmin.reduce(coldest_c - np.max(self._dew_points_c(), axis=0))
        return within(margin_k, _DEW_POINT_ERROR_K, probe_error_k)

    def _dew_points_c(self) -> list[Floats]:
        """Relative humidity means something only with the temperature of the same place."""
        window, points_c = self._window, []
        reported, humid = self._nearest("dew_point_c"), self._nearest("humidity_pct")
        for entity in reported.entities if reported else []:
            points_c.append(window.need("dew_point_c", [entity], entity).filled)
        for entity in humid.entities if humid else []:
            humidity_pct = window.need("humidity_pct", [entity], entity).filled
            air = self._air_beside(entity)
            if air and ((humidity_pct > 0) & (humidity_pct <= 100)).all():
                points_c.append(dew_point_c(air.filled, humidity_pct))
        if not points_c:
            raise NotEnoughEvidence(
                "No dew point is known. Record dew_point_c, or humidity_pct and temp_c at one place."
            )
        return points_c

    def _air_beside(self, entity: str) -> Group | None:
        """Some PDUs list a probe's two halves as two sensors. That is clear only if there is one probe."""
        window, device = self._window, entity.rpartition("/")[0]
        for metric in _AIR_BESIDE_HUMIDITY:
            if air := window.find(metric, [entity]):
                return air
        probes = [each for each in window.telemetry.entities("temp_c") if each.startswith(f"{device}/")]
        return window.find("temp_c", probes) if device in self._rack.feeds and len(probes) == 1 else None

    def _nearest(self, metric: str) -> Group | None:
        """In the rack, else anywhere; but not the inlet of a server in another rack."""
        window, name = self._window, self._rack.name
        everywhere = window.telemetry.entities(metric)
        if own := window.find(metric, [each for each in everywhere if each.split("/")[0] == name]):
            return own
        if metric == "inlet_temp_c":
            powered = set(window.telemetry.entities("power_w"))
            everywhere = [each for each in everywhere if each not in powered]
        return window.find(metric, everywhere)
