"""torchtitan. Its `tps` is one GPU's, so the job's work comes from the batch that it announces."""

import re
from collections.abc import Iterator

from rackbench.collectors.logs.report import Memory, Report, amount, count, local_time_s, number

_FIELD = re.compile(r"\b(step|loss|tps|wps|tflops|mfu): {1,16}+(-?[\d.,]++)")
_BATCH = re.compile(r"global batch size (\d{1,12}),.{0,80}? sequence length (\d{1,12})")
_SAVED = re.compile(r"Finished saving the checkpoint.{0,60}?in ([\d.]{1,20}) seconds")


def read(line: str, memory: Memory) -> Iterator[Report]:
    if "ps: " in line and "memory: " in line:
        said = dict(_FIELD.findall(line))
        tokens = memory.get("tokens_per_step")
        yield Report(
            number=count(said.get("step")),
            work_per_step=tokens,
            unit="tokens" if tokens else None,
            local_time_s=local_time_s(line),
            metrics={
                "loss": number(said.get("loss")),
                "gpu_tflops": amount(said.get("tflops")),
                "mfu_pct": amount(said.get("mfu")),
            },
            claims={"reported_tokens_per_s_per_gpu": amount(said.get("tps", said.get("wps")))},
        )
    elif batch := _BATCH.search(line):
        memory["tokens_per_step"] = int(batch[1]) * int(batch[2])
        yield Report(facts={"global_batch_size": int(batch[1])})
    elif saved := _SAVED.search(line):
        yield Report(metrics={"checkpoint_time_s": amount(saved[1])})
