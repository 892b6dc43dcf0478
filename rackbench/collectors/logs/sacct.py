"""Slurm's accounting, as `sacct --parsable` or `--parsable2` prints it."""

import re

from rackbench.collectors.logs.scanning import as_number, figures, numbered_lines
from rackbench.core.rows import JOB, Fact, Observation

_GPUS = re.compile(r"gres/gpu=(\d{1,9})")


def read_sacct(text: str) -> Observation | None:
    """A job's steps repeat its time and GPUs, so they are labeled: never add them to it."""
    if not re.search(r"(^|\|)JobID(Raw)?\|", text[:2000].lstrip()):
        return None
    seen, lines = Observation("sacct"), numbered_lines(text)
    header = next(lines)[1].strip().split("|")
    for number, line in lines:
        cells = line.strip().split("|")
        if len(cells) != len(header):
            seen.problems.append(
                f"Line {number} has {len(cells)} cells, not {len(header)}, and was left out."
            )
            continue
        row = dict(zip(header, cells, strict=True))
        job, _, step = row.get("JobID", row.get("JobIDRaw", "")).partition(".")
        labels = {"step": step} if step else {}
        gpus = _GPUS.search(row.get("AllocTRES", ""))
        values = {
            "elapsed_s": row.get("ElapsedRaw"),
            "nodes": row.get("NNodes"),
            "gpus": gpus and gpus[1],
            "energy_j": as_number(row.get("ConsumedEnergyRaw")) or None,  # 0 is no measurement
        }
        seen.facts.append(Fact(f"{JOB}/{job}", "state", text=row.get("State"), labels=labels, line=number))
        seen.facts += figures(f"{JOB}/{job}", values, labels, number)
    return seen
