from types import SimpleNamespace
from rackbench.benchmark import gpus as old

async def survey(site, control, shell_for, clock, must_be_free):
    found = await old.survey(site, shell_for, clock, must_be_free=must_be_free)
    hosts = {g.setting.host for g in found}
    return SimpleNamespace(entities=[g.entity for g in found], gpus={h: [g for g in found if g.setting.host == h] for h in hosts}, facts=[], sentences=[])

class knob_for:
    notches = None
    def __init__(self, control, fleet, hosts, changes, workload):
        self.caps = old.PowerCaps([g for h in hosts for g in fleet.gpus[h]], changes)
        self.span_w, self.share, self.hold_down = self.caps.found_w - self.caps.lowest_w, 1.0, self.caps.hold_down
    @property
    def cap_w(self):
        return self.caps.mean_w
    async def set(self, share, brake):
        await self.caps.set(self.caps.lowest_w + share * self.span_w, brake)
        self.share = share
