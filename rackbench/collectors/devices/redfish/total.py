"""Which reading is the power of the whole server."""

import math
from typing import NamedTuple

from rackbench.collectors.devices.redfish.chassis import Chassis, is_sled
from rackbench.collectors.devices.redfish.gauges import Gauge, excerpt, measuring, sum_w
from rackbench.collectors.devices.redfish.supplies import Supply

AGREEMENT = 0.15  # readings of one power differ by up to this share: they are not taken at one moment
_LEAST_CONVERSION_LOSS = 0.03

_PART = r"cpu|cpus|processor|gpu|gpus|mem|memory|dimm|fan|fans|storage|vr|vrm|vreg|psu \d+|ps \d+"
_WHOLE = r"(total|tot|system( board)?|sys|chassis|platform|server|node)"
_FILLER = r"(power|pwr|watts|consumption|consumed|reading|for|the|input|in|pin|ac|0)"
_WHOLE_POWER = rf"({_FILLER} )*{_WHOLE}( ({_WHOLE}|{_FILLER}))*"
_WHOLE_CONTEXTS = ("", "Chassis", "Intake", "SystemBoard", "ACInput", "DCBus", "PowerSubsystem")


class Total(NamedTuple):
    terms: list[Gauge]  # to be added up; none if there is no total
    problems: list[str]
    unused: tuple[Gauge, ...] = ()  # other totals, with other values

    @property
    def power_w(self) -> float:
        return sum_w(self.terms)


def find_total(chassis: Chassis, supplies: list[Supply]) -> Total:
    fitted = [each for each in supplies if not each.node.absent]
    inputs = [each.input for each in fitted]
    input_w, output_w = sum_w(inputs), sum_w([each.output for each in fitted])
    declared, named = _declared(chassis), _named(chassis)
    if live := _live(declared) or _unanimous(_live(named)):
        total = min(live, key=lambda each: abs(each.value("power_w") - input_w)) if input_w > 0 else live[0]
        total_w = total.value("power_w")
        is_output = math.isclose(total_w, output_w, rel_tol=_LEAST_CONVERSION_LOSS)
        if is_output and total_w < input_w * (1 - _LEAST_CONVERSION_LOSS):
            return Total(inputs, [], tuple(live))
        unused = tuple(each for each in live if each.value("power_w") != total_w)
        return Total([total], _doubts(total, live, input_w), unused)
    if input_w > 0 and not is_sled(chassis.node):
        return Total(inputs, [])
    if rivals := _live(named):
        labels = ", ".join(each.label for each in rivals)
        return Total(
            [], [f"no total power: the sensors {labels} could each be it, and they disagree"], tuple(rivals)
        )
    if silent := [each for each in declared + named if each.field in each.node.body]:
        return Total(silent[:1], [f"no total power yet: {silent[0].origin} is empty or 0 W"])
    return Total([], ["no total power: the BMC gives none, nor the input power of every supply"])


def _declared(chassis: Chassis) -> list[Gauge]:
    """Totals by the schemas, the newer first. Further PowerControl entries are parts of the first."""
    controls = [
        Gauge(each, "PowerConsumedWatts", "W")
        for each in chassis.power.entries("PowerControl")
        if each.text("PhysicalContext") in _WHOLE_CONTEXTS
    ]
    controls = [each for each in controls if not each.mentions(_PART)]
    controls = [each for each in controls if each.mentions(_WHOLE)] or controls
    current = excerpt(chassis.environment.child("PowerWatts"), "W")
    return measuring([*([] if current.mentions(_PART) else [current]), *controls[:1]], "power_w")


def _named(chassis: Chassis) -> list[Gauge]:
    """Sensors whose whole name says so. PhysicalContext cannot tell: BMCs give one to all their sensors."""
    found = [
        each
        for each in measuring(chassis.sensors, "power_w")
        if each.is_named(_WHOLE_POWER)
        and not each.mentions(_PART)
        and each.node.text("PhysicalSubContext") != "Output"
    ]
    return _live([each for each in found if each.mentions("input|in|pin|ac")]) or found


def _doubts(total: Gauge, rivals: list[Gauge], input_w: float) -> list[str]:
    total_w = total.value("power_w")
    others = {each.origin: each.value("power_w") for each in rivals} | {"the supplies' input": input_w}
    doubts = [
        f"total power is {total_w:.0f} W by {total.origin}, which is used, but {other_w:.0f} W by {other}"
        for other, other_w in others.items()
        if other_w > 0 and not math.isclose(total_w, other_w, rel_tol=AGREEMENT)
    ]
    if total.mentions("hsc|hotswap|dc|out|output"):
        doubts.append(
            f"total power is on the DC side ({total.label}): it leaves out the loss in the supplies"
        )
    return doubts


def _live(gauges: list[Gauge]) -> list[Gauge]:
    return [each for each in gauges if each.value("power_w") > 0]


def _unanimous(gauges: list[Gauge]) -> list[Gauge]:
    """The highest first, since input exceeds output; none if they cannot all be the same power."""
    ranked = sorted(gauges, key=lambda each: -each.value("power_w"))
    agree = ranked and math.isclose(sum_w(ranked[:1]), sum_w(ranked[-1:]), rel_tol=AGREEMENT)
    return ranked if agree else []
