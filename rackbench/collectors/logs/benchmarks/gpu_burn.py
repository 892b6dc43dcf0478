"""gpu-burn."""

import re

from rackbench.collectors.logs.scanning import figures, numbered_lines, verdict
from rackbench.core.rows import DEVICE, Fact, Observation

_LISTED = re.compile(r"GPU (\d{1,3}): .{1,100} \(UUID: ")
_JUDGED = re.compile(r"GPU (\d{1,3}): (OK|FAULTY)\s*$")
_RATE = re.compile(r"\((\d{1,12}) Gflop/s\)")


def read_gpu_burn(text: str) -> Observation | None:
    if "proc'd:" not in text and not re.search(r"Tested \d+ GPUs:", text):
        return None
    verdicts: dict[int, Fact] = {}
    rates: list[Fact] = []
    for number, line in numbered_lines(text):
        gpus = [int(listed[1])] if (listed := _LISTED.search(line)) else []
        if "proc'd:" in line and "errors:" in line:
            gpus = list(range(len(found := _RATE.findall(line))))
            rates = [
                fact for gpu in gpus for fact in figures(_gpu(gpu), {"burn_gflops": found[gpu]}, {}, number)
            ]
        for gpu in gpus:
            if gpu not in verdicts or verdicts[gpu].text == "pass":  # a second burn has begun
                verdicts[gpu] = verdict(_gpu(gpu), "burn", "incomplete", number)
        if judged := _JUDGED.search(line):
            gpu = int(judged[1])
            if gpu not in verdicts or verdicts[gpu].text != "fail":
                verdicts[gpu] = verdict(_gpu(gpu), "burn", "pass" if judged[2] == "OK" else "fail", number)
    return Observation("gpu-burn", facts=[*rates, *verdicts.values()])


def _gpu(number: int) -> str:
    return f"{DEVICE}/gpu{number}"
