"""Stand-ins for GPU tools. Files beside them set their state and record their calls."""

import json
import sys

from tests.servers.sshd import write_program

_NVIDIA_SMI = r"""
import os, sys, time
folder = os.path.dirname(sys.argv[0])
arguments = sys.argv[1:]
state = open(folder + "/state").read().split()
with open(folder + "/calls", "a") as calls:
    print(os.getpid(), *os.environ.values(), file=calls)
word = "throttle" if "old" in state else "event"
present = [1, 2] if "lost" in state else [0, 1, 2]
gpus = [
    {
        "index": index,
        "uuid": f"GPU-a{slot}",
        "power.draw": f"{600 + slot}.50 W",
        "temperature.gpu": 50,
        "temperature.memory": "N/A",
        f"clocks_{word}_reasons.active": "0x0000000000000088",
    }
    for index, slot in enumerate(present)
]
lost = "Unable to determine the device handle for GPU0: 0000:19:00.0: Unknown Error"
if "hang" in state:
    time.sleep(600)
elif "babble" in state:
    while True:
        print("x" * 100_000)
elif arguments == ["--help-query-gpu"]:
    print("\n".join(f'"{name}"\nIts meaning.\n' for name in gpus[0]))
elif arguments == ["-L"]:
    print(lost, *(f"GPU {gpu['index']}: Stand-in (UUID: {gpu['uuid']})" for gpu in gpus), sep="\n")
elif "lost" in state and "-i" not in arguments:
    print(lost)
    sys.exit(15)
elif "-x" in arguments:
    reports = (f"<gpu><uuid>{gpu['uuid']}</uuid><serial>s-{gpu['uuid']}</serial></gpu>" for gpu in gpus)
    print("<nvidia_smi_log><cuda_version>12.2</cuda_version>", *reports, "</nvidia_smi_log>")
else:
    fields = arguments[0].removeprefix("--query-gpu=").split(",")
    rows = [fields, *([gpu[field] for field in fields] for gpu in gpus)]
    print("\n".join(", ".join(map(str, row)) for row in rows))
"""


def install_nvidia_smi(folder):
    """Its `state` file may hold: old, lost, hang, babble."""
    write_program(folder / "nvidia-smi", f"#!{sys.executable} -IS\n{_NVIDIA_SMI}")
    (folder / "state").write_text("")


def install_amd_smi(folder, slots):
    static = [
        {"gpu": n, "asic": {"market_name": "MI300X"}, "bus": {"bdf": f"0000:0{slot}:00.0"}}
        for n, slot in enumerate(slots)
    ]
    metric = [
        {
            "gpu": number,
            "power": {"socket_power": {"value": 700 + slot, "unit": "W"}},
            "temperature": {
                "edge": "N/A",
                "hotspot": {"value": 71, "unit": "C"},
                "mem": {"value": 65535, "unit": "C"},
            },
            "energy": {"total_energy_consumption": {"value": 7200.0, "unit": "J"}},
        }
        for number, slot in enumerate(slots)
    ]
    (folder / "static").write_text(json.dumps(static, indent=4))
    (folder / "metric").write_text(json.dumps({"gpu_data": metric}, indent=4))
    write_program(
        folder / "amd-smi", f'#!/bin/sh\necho "[WARNING] not in group render" >&2\ncat {folder}/$1\n'
    )
