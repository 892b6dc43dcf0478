"""GPU power caps, and who uses the GPUs, by nvidia-smi."""

from typing import NamedTuple

from rackbench.core.errors import SourceError
from rackbench.core.shell import Shell

NAME = "nvidia-smi"
TIMEOUT_S = 30.0


class GpuLimits(NamedTuple):
    number: int
    uuid: str
    cap_w: float
    min_cap_w: float


class PowerCapControl:
    """Keyed by UUID, since a GPU that falls off the bus renumbers the others."""

    async def read(self, shell: Shell) -> dict[str, float]:
        return {gpu.uuid: gpu.cap_w for gpu in await read_limits(shell)}

    async def apply(self, shell: Shell, key: str, value: float) -> None:
        await _run(shell, "-i", key, "-pl", f"{value:g}")


async def read_limits(shell: Shell) -> list[GpuLimits]:
    gpus = []
    for row in await _query(shell, "--query-gpu=uuid,index,power.limit,power.min_limit"):
        try:
            uuid, number, cap_w, min_cap_w = row
            gpus.append(GpuLimits(int(number), uuid, float(cap_w), float(min_cap_w)))
        except ValueError:
            raise SourceError(f"nvidia-smi gives no power limit for a GPU: {', '.join(row)}") from None
    return gpus


async def read_processes(shell: Shell) -> list[str]:
    """Names the processes that compute on any GPU of the node."""
    rows = await _query(shell, "--query-compute-apps=gpu_uuid,pid,process_name")
    return list(dict.fromkeys("process " + " ".join(row[1:]) for row in rows))


async def _query(shell: Shell, query: str) -> list[list[str]]:
    lines = (await _run(shell, query, "--format=csv,noheader,nounits")).splitlines()
    # Rows start with a UUID; a login script may print other lines.
    return [[cell.strip() for cell in line.split(",")] for line in lines if line.startswith(("GPU-", "MIG-"))]


async def _run(shell: Shell, *arguments: str) -> str:
    done = await shell.run([NAME, *arguments], TIMEOUT_S)
    if done.exit_status != 0:
        said = " ".join(f"{done.stdout} {done.stderr}".split())[:300]
        raise SourceError(f"nvidia-smi exited with status {done.exit_status}: {said}")
    return done.stdout
