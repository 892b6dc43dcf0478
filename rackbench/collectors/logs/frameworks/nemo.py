"""NeMo's dllogger file and its console lines."""

from collections.abc import Iterator, Mapping

from rackbench.collectors.logs.frameworks.json_line import objects_with
from rackbench.collectors.logs.report import Memory, Report, amount, cells, count, number, unix_time_s

_STEP_TIME = "train_step_timing in s"


def read_dllogger(line: str, memory: Memory) -> Iterator[Report]:
    for record in objects_with("data", line) if "DLLL " in line else ():
        if isinstance(data := record["data"], dict):
            yield Report(facts={"global_batch_size": amount(data.get("cfg/global_batch_size"))})
            if _STEP_TIME in data:
                step = _step({"global_step": record.get("step"), **data})
                yield step._replace(time_s=unix_time_s(number(record.get("timestamp"))))


def read_console(line: str, memory: Memory) -> Iterator[Report]:
    if f"{_STEP_TIME}:" in line:
        yield _step(cells(line))


def _step(said: Mapping[str, object]) -> Report:
    batch, consumed = amount(said.get("global_batch_size")), amount(said.get("consumed_samples"))
    return Report(
        number=count(said.get("global_step")),
        work_total=None if batch else consumed,  # the console may round it to four digits
        work_per_step=batch,
        unit="samples" if batch or consumed else None,
        step_time_s=amount(said.get(_STEP_TIME)),
        metrics={
            "loss": number(said.get("reduced_train_loss")),
            "gpu_tflops": amount(said.get("TFLOPS_per_GPU")),
        },
        facts={"global_batch_size": batch},
    )
