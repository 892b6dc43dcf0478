"""One page of dcgm-exporter as GPU readings, facts and problems."""

import math
import operator
import re
from collections import Counter
from collections.abc import Sequence

from rackbench.collectors.devices.exporter import dcgm
from rackbench.collectors.devices.exporter.counters import read_counters
from rackbench.collectors.devices.exporter.exposition import Layout, SeriesLine, first_number, series_lines
from rackbench.core.errors import SourceError
from rackbench.core.rows import DEVICE, Fact, Observation, Sample, Series

KIND = "server"
_GPU_INDEX = re.compile(r"[0-9]{1,4}")


class NotDcgmError(SourceError):
    """The text is no page of dcgm-exporter, or the exporter has found no GPU yet."""


class GpuPage:
    """What a page says, and how to read later pages of the same layout. Raises SourceError."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        found = [line for line in series_lines(lines) if line.name.startswith("DCGM_FI_")]
        if not found:
            raise NotDcgmError("its page holds no DCGM_FI_ series; is this dcgm-exporter's /metrics?")
        known = [line for line in found if line.name in dcgm.FIELDS]
        of_gpus = list(filter(_is_of_gpu, known))
        _require_one_host(of_gpus)
        chosen = _one_line_for_each_series(of_gpus)
        base_units = any(dcgm.is_base_unit_field(line.name) for line in found)

        self.series = list(chosen)
        self.layout = Layout(lines, known, list(chosen.values()))
        self._scales = [_scale(line, base_units) for line in chosen.values()]
        self._memory_temps = [at for at, each in enumerate(self.series) if each.metric == "memory_temp_c"]
        self.facts = _facts(of_gpus) + _instance_facts(found)
        self.problems = _problems(chosen, self.samples(lines))

    def values(self, lines: Sequence[bytes]) -> list[float]:
        values = self.layout.values(lines)
        if not dcgm.NOT_READINGS.isdisjoint(values):
            values = [math.nan if value in dcgm.NOT_READINGS else value for value in values]
        for at in self._memory_temps:
            values[at] = values[at] or math.nan  # a GPU without that sensor reports 0
        return list(map(operator.mul, values, self._scales))

    def samples(self, lines: Sequence[bytes]) -> list[Sample]:
        readings = zip(self.series, self.values(lines), strict=True)
        return [
            Sample(entity, metric, value) for (entity, metric), value in readings if not math.isnan(value)
        ]


def read_page(text: str) -> Observation | None:
    """A saved page or counters file, or None if the text is neither."""
    if "DCGM_FI_" not in text:  # spares a long job log from being parsed as a page
        return None
    if counters := read_counters(text):
        return counters
    lines = text.encode().split(b"\n")
    try:
        page = GpuPage(lines)
    except NotDcgmError:
        return None
    except SourceError as error:
        return Observation(KIND, problems=[str(error)])
    return Observation(KIND, page.samples(lines), page.facts, page.problems)


def _is_of_gpu(line: SeriesLine) -> bool:
    return bool(_GPU_INDEX.fullmatch(line.labels.get("gpu", "")))


def _entity(line: SeriesLine) -> str:
    return f"{DEVICE}/gpu{int(line.labels['gpu'])}"


def _require_one_host(lines: Sequence[SeriesLine]) -> None:
    uuids: dict[str, str] = {}
    for line in lines:
        uuid = line.labels.get("UUID", "")
        if uuid.startswith("GPU-") and uuids.setdefault(_entity(line), uuid) != uuid:
            raise SourceError(
                f"its page holds several GPUs with the number {line.labels['gpu']}, so it covers several "
                "hosts; give the address of each host's own exporter"
            )


def _one_line_for_each_series(lines: Sequence[SeriesLine]) -> dict[Series, SeriesLine]:
    """MIG instances, and pods that share a GPU, each repeat the whole board's readings."""
    chosen: dict[Series, SeriesLine] = {}
    for line in sorted(lines, key=_best_first):
        metric = dcgm.FIELDS[line.name].metric
        if not (metric in dcgm.OF_AN_INSTANCE and _is_instance(line)):
            chosen.setdefault(Series(_entity(line), metric), line)
    return chosen


def _best_first(line: SeriesLine) -> tuple[int, int, bool]:
    return int(line.labels["gpu"]), dcgm.FIELDS[line.name].preference, _is_instance(line)


def _is_instance(line: SeriesLine) -> bool:
    return bool(line.labels.get("GPU_I_ID"))


def _scale(line: SeriesLine, base_units: bool) -> float:
    if line.name == dcgm.UTILIZATION_RATIO:
        has_fraction = b"." in line.value_text and first_number(line.value_text) <= 1  # 4.6 prints integers
        return 100.0 if base_units or has_fraction else 1.0
    return dcgm.FIELDS[line.name].scale


def _facts(lines: Sequence[SeriesLine]) -> list[Fact]:
    texts: dict[tuple[str, str], str] = {}
    for line in sorted(lines, key=_is_instance):
        for label, text in line.labels.items():
            if not text or text.startswith("<<<"):  # DCGM's blank strings, such as <<<NOT_SUPPORTED>>>
                continue
            if label in dcgm.FACT_LABELS:
                texts.setdefault((_entity(line), dcgm.FACT_LABELS[label]), text)
            elif label.lower() == "hostname":
                texts.setdefault((DEVICE, "hostname"), text)
    return [Fact(entity, name, text=text) for (entity, name), text in texts.items()]


def _instance_facts(lines: Sequence[SeriesLine]) -> list[Fact]:
    """How many series each board's MIG instances have. None of them is added to the board's readings."""
    counts = Counter(_entity(line) for line in lines if _is_instance(line) and _is_of_gpu(line))
    return [Fact(entity, "mig_instance_series", count) for entity, count in counts.items()]


def _problems(chosen: dict[Series, SeriesLine], samples: Sequence[Sample]) -> list[str]:
    gpus = list(dict.fromkeys(series.entity for series in chosen))
    taken = {Series(sample.entity, sample.metric) for sample in samples}
    problems = []
    for metric, what in (
        ("power_w", "power"),
        ("clock_event_reasons", "throttle reasons"),
        ("energy_wh_total", "energy counter (by which old readings are told from fresh ones)"),
    ):
        lacking = [gpu.rpartition("/")[2] for gpu in gpus if Series(gpu, metric) not in taken]
        if lacking or not gpus:
            which = "any GPU" if len(lacking) == len(gpus) else ", ".join(lacking)
            problems.append(f"The exporter gives no {what} for {which}. {dcgm.REMEDY}")
    if any(line.name in dcgm.REQUESTED_LIMITS for line in chosen.values()):
        problems.append(
            "The exporter gives the requested power limit only, and a BMC may enforce a lower one. "
            + dcgm.REMEDY
        )
    return problems
