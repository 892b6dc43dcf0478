"""fio's JSON output."""

from typing import Any

from rackbench.collectors.logs.scanning import as_number, dig, figures, json_document, verdict
from rackbench.core.rows import DEVICE, Observation


def read_fio(text: str) -> Observation | None:
    if '"fio version"' not in text:
        return None
    seen = Observation("fio")
    jobs = json_document(text).get("jobs")
    if not isinstance(jobs, list) or not jobs:
        seen.facts.append(verdict(DEVICE, "fio", "incomplete"))
        return seen
    for job in jobs:
        name = {"job": str(dig(job, "jobname"))}
        seen.facts.append(verdict(DEVICE, "fio", "pass" if dig(job, "error") == 0 else "fail", labels=name))
        for direction in ("read", "write"):
            if dig(job, direction, "iops"):
                seen.facts += figures(DEVICE, _results(job[direction]), name | {"direction": direction})
    return seen


def _results(direction: dict[str, Any]) -> dict[str, Any]:
    latency_us = as_number(dig(direction, "clat", "mean"))  # before fio 3
    return {
        "fio_iops": direction["iops"],
        "fio_bandwidth_kib_per_s": direction.get("bw"),
        "fio_mean_latency_ns": dig(direction, "clat_ns", "mean") if latency_us is None else latency_us * 1000,
    }
