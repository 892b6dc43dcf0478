"""Small ramps of one node with two GPUs, whose figures are known."""

import numpy as np

from tests.models.performance.tables import START_S, Table

HOLD_S = 600


def ramp(path, rate=1000, node_w=2000, caps_w=(500, 700), inlet_c=25, day=0, seed=0):
    """At a cap of 700 W the job does `rate` units a second and the node draws `node_w`."""
    table, random = Table(START_S + 86400 * day), np.random.default_rng(seed)
    for number, cap_w in enumerate(caps_w):
        times_s, share = number * HOLD_S + np.arange(0, HOLD_S, 5.0), cap_w / 700
        table.add("job", "load", times_s[:1], share)
        table.add("job", "throughput", times_s + 4, rate * share * random.normal(1, 0.002, len(times_s)))
        table.add("rack1/node01", "power_w", times_s, node_w * share)
        table.add("rack1/node01", "inlet_temp_c", times_s, inlet_c)
        for gpu in ("rack1/node01/gpu0", "rack1/node01/gpu1"):
            table.gpu(times_s, gpu, power_w=cap_w, power_limit_w=cap_w, temp_c=60, sm_clock_mhz=1900 * share)
    return table.write(path)


def costs(path, cooler=10_000, pue=1.2, rate=0.1, currency="USD", servers=100_000):
    path.write_text(
        f'currency = "{currency}"\npue = {pue}\n[tariff]\nenergy_per_kwh = {rate}\n'
        f'[[capital]]\nname = "servers"\nprice = {servers}\nper = "node"\nlife_years = 5\n'
        f'[[capital]]\nname = "cooler"\nprice = {cooler}\nper = "rack"\nlife_years = 10\n'
    )
    return path


def site(path):
    path.write_text('[[racks]]\nname = "rack1"\ncooling = "dlc"\nnodes = ["node01"]\ngpus_per_node = 2\n')
    return path
