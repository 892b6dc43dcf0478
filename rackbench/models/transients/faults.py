"""The faults of a run's drills, as its facts date them."""

import json
from typing import NamedTuple

from rackbench.core.rows import Stage
from rackbench.core.settings.events import DRILL_FACT, DrillKind, Moment
from rackbench.core.tables import Recording


class Fault(NamedTuple):
    stage: Stage
    kind: DrillKind
    target: str
    moments_s: dict[Moment, float]


def find_faults(recording: Recording) -> list[Fault]:
    stages = {str(stage.number): stage for stage in recording.stages if stage.kind == "drill"}
    faults: dict[int, Fault] = {}
    facts = recording.facts.filter(name=DRILL_FACT).select("text", "labels", "time_s").drop_nulls()
    for moment, text, time_s in facts.iter_rows():
        labels = json.loads(text)
        if stage := stages.get(labels.get("stage")):
            fault = faults.setdefault(stage.number, Fault(stage, labels["kind"], labels["target"], {}))
            fault.moments_s[moment] = time_s
    return [faults[number] for number in sorted(faults)]
