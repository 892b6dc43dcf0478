"""Pages of dcgm-exporter with the shipped counters file, rewritten several times a second."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from perf.devices.nginx import nginx
from perf.processes import loopback_hosts

_REFRESH_S = 0.2
_COUNTERS = [
    line.split(", ")
    for line in (files("rackbench") / "config" / "dcgm-counters.csv").read_text().splitlines()
    if line.startswith("DCGM_") and ", label," not in line
]


@contextmanager
def exporters(folder: Path, count: int, gpus: int) -> Iterator[list[str]]:
    """Gives each host:port."""
    folder.mkdir()
    done = threading.Event()

    def refresh() -> None:
        while not done.is_set():
            (folder / "next").write_text(_page(gpus))
            (folder / "next").replace(folder / "metrics")
            done.wait(_REFRESH_S)

    refresher = threading.Thread(target=refresh)
    refresher.start()
    try:
        with nginx(
            folder, loopback_hosts(71, count), 'default_type "text/plain; version=0.0.4";'
        ) as addresses:
            yield addresses
    finally:
        done.set()
        refresher.join()


def _page(gpus: int) -> str:
    lines = []
    for name, kind, meaning in _COUNTERS:
        lines += [f"# HELP {name} {meaning}\n", f"# TYPE {name} {kind}\n"]
        lines += [f"{name}{{{_labels(gpu)}}} {_value(name, kind, gpu)}\n" for gpu in range(gpus)]
    return "".join(lines)


def _labels(gpu: int) -> str:
    return (
        f'gpu="{gpu}",UUID="GPU-00000000-0000-0000-0000-{gpu:012}",pci_bus_id="00000000:{gpu:02}:00.0",'
        f'device="nvidia{gpu}",modelName="Simulated H100 80GB HBM3",Hostname="node",'
        'DCGM_FI_DRIVER_VERSION="580.105.08"'
    )


def _value(name: str, kind: str, gpu: int) -> str:
    if kind == "counter":
        return str(round(time.monotonic() * (650_000 + gpu)))
    if "POWER" in name:
        return f"{round(random.uniform(600, 700), 3):.6f}"
    return f"{random.random():.6f}" if "TENSOR" in name else str(random.randint(60, 80))
