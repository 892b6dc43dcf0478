"""The supply of a site: built once for a recording, then asked about any stretch of it."""

from collections.abc import Iterable, Mapping

from rackbench.core.settings.site import Site
from rackbench.models.facility.headroom import find_headroom
from rackbench.models.facility.power import Mask
from rackbench.models.facility.results import Headroom
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Telemetry
from rackbench.models.topology import RackParts


class Supply:
    """`ratings` are the devices' own `rated_current_a`. `breaks_s` are the starts of stages, as for Telemetry."""

    def __init__(
        self,
        site: Site | None,
        racks: list[RackParts],
        telemetry: Telemetry,
        ratings: Mapping[str, float],
        breaks_s: Iterable[float] = (),
    ) -> None:
        self._racks, self._telemetry = racks, telemetry

    def tightest(self, during: Mask) -> Headroom:
        racks = [rack for rack in self._racks if rack.settings and rack.settings.feeds] or self._racks
        if not racks:
            raise NotEnoughEvidence(
                "No rack's power was recorded. Add its PDUs or BMCs to the site's sources."
            )
        return min((self.of_rack(rack, during) for rack in racks), key=lambda each: each.headroom_w)

    def of_rack(self, rack: RackParts, during: Mask) -> Headroom:
        return find_headroom(rack, self._telemetry, during)

    def headroom_w(self, during: Mask) -> float:
        return self.tightest(during).headroom_w
