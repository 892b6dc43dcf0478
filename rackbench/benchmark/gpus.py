"""The GPUs that a run will cap, as they were found."""

from contextlib import suppress
from typing import NamedTuple

from rackbench.benchmark.changes import Changes, ShellFor
from rackbench.benchmark.controls import nvidia_smi
from rackbench.benchmark.controls.control import Cap
from rackbench.benchmark.journal import Setting
from rackbench.benchmark.waiting import Brake, list_failures, on_each_host
from rackbench.core.clock import Clock
from rackbench.core.errors import InputError, RackbenchError, SourceError
from rackbench.core.settings.site import Site


class Gpu(NamedTuple):
    entity: str
    min_cap_w: float
    setting: Setting


async def survey(site: Site, shell_for: ShellFor, clock: Clock, *, must_be_free: bool) -> list[Gpu]:
    """Changes nothing. Refuses nodes that are out of reach, incomplete or in use."""
    racks = {host: rack for rack in site.racks for host in rack.hostnames}

    async def inspect(host: str) -> list[Gpu]:
        rack, shell = racks[host], shell_for(host)
        found = await nvidia_smi.NvidiaSmiCaps(shell, False).read()
        if not found or len(found) != (rack.gpus_per_node or len(found)):
            raise SourceError(
                f"nvidia-smi lists {len(found)} GPUs, not {rack.gpus_per_node or 'one or more'}"
            )
        if must_be_free and (processes := await nvidia_smi.read_processes(shell)):
            raise SourceError(f"its GPUs run someone else's job ({processes[0]})")
        return [_describe(f"{rack.name}/{host}/gpu{limits.number}", host, limits) for limits in found]

    gpus, failures = await on_each_host(clock, racks, inspect)
    if failures:
        raise InputError(f"Nothing was changed. {list_failures(failures)}")
    return [gpu for host in racks for gpu in gpus[host]]


def _describe(entity: str, host: str, limits: Cap) -> Gpu:
    label = f"the power cap of {entity}"
    setting = Setting(host=host, key=limits.key, label=label, unit="W", found=limits.set_w)
    return Gpu(entity, min(limits.min_w, limits.set_w), setting)


class PowerCaps:
    """All caps as one knob: their sum, from the lowest that the GPUs allow to that of the caps found."""

    def __init__(self, gpus: list[Gpu], changes: Changes) -> None:
        self.gpus = gpus
        self.lowest_w = sum(gpu.min_cap_w for gpu in gpus)
        self.found_w = sum(gpu.setting.found for gpu in gpus)
        self.total_w = self.found_w
        self._changes = changes

    @property
    def mean_w(self) -> float:
        return self.total_w / len(self.gpus)

    async def set(self, total_w: float, brake: Brake) -> None:
        share = (total_w - self.lowest_w) / (self.found_w - self.lowest_w or 1)
        caps_w = [cap_at(share, gpu.min_cap_w, gpu.setting.found) for gpu in self.gpus]
        await self._changes.apply(
            [(gpu.setting, cap) for gpu, cap in zip(self.gpus, caps_w, strict=True)], brake
        )
        self.total_w = sum(caps_w)

    async def hold_down(self, host: str) -> None:
        """The lowest caps on one node, so that a node that fails keeps no other high."""
        lowest = [(gpu.setting, gpu.min_cap_w) for gpu in self.gpus if gpu.setting.host == host]
        with suppress(RackbenchError):  # the restore names each cap that is not back
            await self._changes.apply(lowest, Brake())


def cap_at(share: float, min_cap_w: float, found_w: float) -> float:
    """Whole watts between the ends, and never outside them."""
    if share >= 1:
        return found_w
    return min(max(float(int(min_cap_w + share * (found_w - min_cap_w))), min_cap_w), found_w)
