"""This process's place in the job."""

import os
import sys
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist

GIB = 2**30


class Rank(NamedTuple):
    number: int
    local_number: int
    count: int
    device: torch.device
    gpu_memory_bytes: int  # of the job's smallest GPU, so that all ranks choose the same sizes; 0 on CPUs

    @property
    def on_gpu(self) -> bool:
        return self.gpu_memory_bytes > 0


def join() -> Rank:
    local_number = int(os.environ["LOCAL_RANK"])
    device = _device(local_number)
    store, number, count = next(dist.rendezvous("env://"))
    place = {"store": _unused_part(store, number, count), "rank": number, "world_size": count}
    memory_bytes = 0
    if device.type == "cuda":
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device, **place)
        memory = torch.tensor([torch.cuda.get_device_properties(device).total_memory], device=device)
        dist.all_reduce(memory, dist.ReduceOp.MIN)
        memory_bytes = int(memory.item())
    else:
        dist.init_process_group("gloo", **place)
    return Rank(number, local_number, count, device, memory_bytes)


def _unused_part(store: dist.Store, number: int, count: int) -> dist.Store:
    """torchrun keeps its store over a restart, with the addresses of dead ranks in it.

    Its count of restarts differs between nodes, so rank 0 names a new part to each rank that asks.
    """
    own = uuid.uuid4().hex
    if number == 0:
        while store.add(f"rackbench/told/{own}", 0) < count - 1:
            for other in range(1, count):
                store.set(f"rackbench/answer/{store.get(f'rackbench/asking/{other}').decode()}", own)
            time.sleep(0.05)
        return dist.PrefixStore(own, store)
    store.set(f"rackbench/asking/{number}", own)
    part = store.get(f"rackbench/answer/{own}").decode()
    store.add(f"rackbench/told/{part}", 1)
    return dist.PrefixStore(part, store)


def _device(local_number: int) -> torch.device:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return torch.device("cpu")
    if torch.cuda.is_available():
        if local_number >= torch.cuda.device_count():
            sys.exit(f"more ranks than the {torch.cuda.device_count()} GPUs of this node")
        return torch.device("cuda", local_number)
    # A toy job on the CPUs would pass for a benchmark of the GPUs.
    if Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists():
        sys.exit(
            f"PyTorch {torch.__version__} cannot use this node's GPUs: install a build for their driver, "
            "or set CUDA_VISIBLE_DEVICES to nothing to load the CPUs"
        )
    return torch.device("cpu")
