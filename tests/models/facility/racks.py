"""Small racks with known readings."""

import numpy as np

from rackbench.core.rows import Sample
from rackbench.core.settings.site import Site
from rackbench.core.tables import Recording, samples_frame
from rackbench.models.telemetry import Telemetry
from rackbench.models.topology import find_racks

START_S = 1_798_804_800


def feed(name, **settings):
    return {"name": name, "voltage_v": 415, "phases": 3, "breaker_a": 60, **settings}


def recorded(series, step_s=1, **rack):
    """`series` maps "entity metric", below rack1, to a constant or a list in which NaN is a gap."""
    samples = [
        Sample(f"rack1/{key.split()[0]}", key.split()[1], float(value), float(START_S + slot * step_s))
        for key, values in series.items()
        for slot, value in enumerate([values] * 240 if np.isscalar(values) else values)
        if not np.isnan(value)
    ]
    site = Site.check({"racks": [{"name": "rack1", **rack}]})
    recording = Recording("test", samples_frame(samples, "test").lazy(), site=site)
    telemetry = Telemetry(recording.samples)
    return find_racks(recording, telemetry), telemetry, np.ones(len(telemetry.times_s), bool)
