"""Power supplies: `device/psu1` and up, in the order of their bays."""

from typing import NamedTuple

from rackbench.collectors.devices.redfish.chassis import Chassis
from rackbench.collectors.devices.redfish.gauges import Gauge, excerpt, number
from rackbench.collectors.devices.redfish.selection import Selection
from rackbench.collectors.devices.redfish.tree import Node, Tree
from rackbench.core.rows import DEVICE


class Supply(NamedTuple):
    node: Node
    input: Gauge
    output: Gauge
    doubted: Gauge | None = None


async def find_supplies(tree: Tree, chassis: Chassis) -> list[Supply]:
    if listed := chassis.power.entries("PowerSupplies"):
        return [_old_supply(each) for each in listed]
    supplies = []
    for node in await tree.members(await tree.follow(chassis.node, "PowerSubsystem"), "PowerSupplies"):
        metrics = await tree.follow(node, "Metrics")
        taken, given = metrics.child("InputPowerWatts"), metrics.child("OutputPowerWatts")
        supplies.append(Supply(node, excerpt(taken, "W"), excerpt(given, "W")))
    return supplies


def _old_supply(node: Node) -> Supply:
    taken, given = Gauge(node, "PowerInputWatts", "W"), _old_output(node)
    # Older iDRACs put the rated input where the measured one belongs.
    input_w, rating_w = taken.value("power_w"), number(node.body.get("PowerCapacityWatts"))
    if input_w > rating_w > 0 and not given.value("power_w") > 0.7 * input_w:
        return Supply(node, Gauge(Node({}), "PowerInputWatts", "W"), given, doubted=taken)
    return Supply(node, taken, given)


def _old_output(supply: Node) -> Gauge:
    current = Gauge(supply, "PowerOutputWatts", "W")
    return current if current.has("power_w") else Gauge(supply, "LastPowerOutputWatts", "W")


def select_supplies(selection: Selection, supplies: list[Supply], total_w: float) -> None:
    outputs_w = [each.output.value("power_w") for each in supplies if each.output.value("power_w") > 0]
    # XCC gives the output of the whole server as that of each supply.
    repeated = len(outputs_w) > 1 and len(set(outputs_w)) == 1 and sum(outputs_w) > 1.5 * total_w
    for bay, supply in enumerate(supplies, 1):
        if supply.node.absent:
            continue
        entity = f"{DEVICE}/psu{bay}"
        selection.add(entity, "power_w", supply.input)
        if not repeated:
            selection.add(entity, "output_power_w", supply.output)
        if supply.doubted:
            selection.set_aside(entity, "unused_power_w", supply.doubted, "above the supply's rating")
        selection.rate(entity, supply.node, rated_power_w="PowerCapacityWatts")
        selection.describe(
            entity,
            supply.node,
            bmc_name="Name",
            model="Model",
            serial="SerialNumber",
            firmware="FirmwareVersion",
        )
