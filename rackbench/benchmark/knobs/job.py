"""Knobs that need no root, since they change only our own job."""

from contextlib import suppress

from rackbench.benchmark.waiting import Brake
from rackbench.benchmark.workloads import Workload
from rackbench.core.errors import RackbenchError

LEAST_DUTY = 0.1


class _JobKnob:
    cap_w = span_w = None

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.share = 1.0

    async def hold_down(self, host: str) -> None:
        with suppress(RackbenchError):
            await self._workload.set_duty(0)


class DutyKnob(_JobKnob):
    notches = None

    async def set(self, share: float, brake: Brake) -> None:
        brake.raise_if_pulled()
        await self._workload.set_duty(1 - (1 - share) * (1 - LEAST_DUTY))
        self.share = share


class NodeKnob(_JobKnob):
    def __init__(self, workload: Workload, nodes: int) -> None:
        super().__init__(workload)
        self.notches = [step / (nodes - 1) for step in range(nodes)]
        self._count: int | None = None

    async def set(self, share: float, brake: Brake) -> None:
        brake.raise_if_pulled()
        count = max(1, sum(notch <= share + 1e-9 for notch in self.notches))
        if count != self._count:
            await self._workload.set_nodes(count)
        self._count, self.share = count, self.notches[count - 1]
