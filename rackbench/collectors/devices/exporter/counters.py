"""An exporter's counters file: which fields it turns on, and which it should."""

import re

from rackbench.collectors.devices.exporter import dcgm
from rackbench.core.rows import DEVICE, Fact, Observation

_FIELD_LINE = re.compile(r"^[ \t]*(DCGM_\w+)[ \t]*,[ \t]*(?:gauge|counter|label)[ \t]*,", re.MULTILINE)


def read_counters(text: str) -> Observation | None:
    """None if the text is no counters file."""
    if not (names := _FIELD_LINE.findall(text)):
        return None
    facts = [
        Fact(DEVICE, "fields_on", len(names)),
        Fact(DEVICE, "violation_fields_on", sum("VIOLATION" in name for name in names)),
    ]
    given = {dcgm.FIELDS[name].metric for name in names if name in dcgm.FIELDS}
    lacking = dict.fromkeys(field.metric for field in dcgm.FIELDS.values() if field.metric not in given)
    problem = f"With this file the exporter gives no {', '.join(lacking)}. {dcgm.REMEDY}"
    return Observation("dcgm-counters", facts=facts, problems=[problem] if lacking else [])
