"""Nodes and GPUs that are slower than their peers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackbench.core.rows import Stage
from rackbench.models.performance.gpu_readings import median_of, node_of
from rackbench.models.performance.paces import CLOCK, Paces, clock_paces, timed_paces
from rackbench.models.performance.results import Outlier, OutlierEvidence
from rackbench.models.performance.stage_slots import place_stages
from rackbench.models.result import NotEnoughEvidence
from rackbench.models.telemetry import Floats, Telemetry
from rackbench.models.topology import RackParts

_MAD_TO_SIGMA = 1.4826
_LEAST_FOR_GPU = 0.03
_LEAST_FOR_NODE = 0.025
_SIGMAS_FOR_TIMES = 3.5
_SIGMAS_FOR_CLOCKS = 4.5  # a clock is only a hint of speed
_SIGMAS_FOR_NODE = 3.0
_SIGMAS_FOR_FEW_NODES = 2.0
_MANY_NODES = 8
_SURE_SHARE = 2 / 3  # of the limit; a median of few, scattered readings proves little
_IN_STEP = 0.005  # times that agree this well are those of one synchronous job


class _Slow(NamedTuple):
    entity: str
    evidence: OutlierEvidence


def find_outliers(stages: Sequence[Stage], telemetry: Telemetry, racks: list[RackParts]) -> list[Outlier]:
    """The slowest first. A node that is slow as a whole stands for its GPUs."""
    placed = place_stages(stages, telemetry)
    timed = list(timed_paces(placed, telemetry, racks))
    # A GPU's own times say more than its clock, unless the job makes every GPU wait for the slowest.
    measured = {gpu for paces in timed if _spread(paces.values) > _IN_STEP for gpu in paces.entities}
    clocked = [
        paces for paces in clock_paces(placed, telemetry, racks) if not measured.issuperset(paces.entities)
    ]
    if not timed and not clocked:
        raise NotEnoughEvidence(
            "Nothing recorded could show a slow node or GPU. That takes three or more under the same load, "
            "each with its `sm_clock_mhz`, `step_time_s` or `throughput`."
        )
    found: dict[str, list[OutlierEvidence]] = {}
    for paces in [*timed, *clocked]:
        for entity, evidence in _slow_in(paces):
            found.setdefault(entity, []).append(evidence)
    outliers = [_outlier(entity, each) for entity, each in found.items() if node_of(entity) not in found]
    return sorted(outliers, key=lambda outlier: (-outlier.slower_by, outlier.entity))


def _slow_in(paces: Paces) -> Iterator[_Slow]:
    members: dict[str, list[int]] = {}
    for index, entity in enumerate(paces.entities):
        members.setdefault(entity if paces.of_nodes else node_of(entity), []).append(index)
    if paces.of_nodes:
        yield from _slow_nodes(paces, members)
        return
    # Only a path of rack, node and GPU names a node, and one GPU cannot speak for it.
    nodes = {node: indexes for node, indexes in members.items() if "/" in node and len(indexes) > 1}
    slow_nodes = list(_slow_nodes(paces, nodes)) if len(nodes) > 1 else []
    yield from slow_nodes
    named = [index for slow in slow_nodes for index in nodes[slow.entity]]
    yield from _slow_gpus(paces, np.delete(paces.values, named))


def _slow_gpus(paces: Paces, peers: Floats) -> Iterator[_Slow]:
    sigmas = _SIGMAS_FOR_CLOCKS if paces.metric == CLOCK else _SIGMAS_FOR_TIMES
    limit = max(_LEAST_FOR_GPU, sigmas * _spread(peers))
    rule = (
        f"Slower than the median of {len(peers)} by more than {_LEAST_FOR_GPU:.0%} "
        f"and {sigmas:g} robust standard deviations"
    )
    lags, least_lags = np.array([paces.values, paces.at_least]) / median_of(peers) - 1
    for entity, slower_by, at_least in zip(paces.entities, lags, least_lags, strict=True):
        if slower_by > limit and at_least > _SURE_SHARE * limit:
            yield _Slow(entity, OutlierEvidence(metric=paces.metric, rule=rule, value=slower_by, limit=limit))


def _slow_nodes(paces: Paces, nodes: dict[str, list[int]]) -> Iterator[_Slow]:
    """With few nodes, the scatter of the GPUs inside them tells how much healthy nodes differ."""
    groups = [paces.values[indexes] for indexes in nodes.values()]
    means = np.array([group.mean() for group in groups])
    inside = 0.0 if paces.of_nodes else _spread_inside(groups)
    sigmas = _SIGMAS_FOR_NODE if len(nodes) >= _MANY_NODES else _SIGMAS_FOR_FEW_NODES
    rule = (
        f"Slower than the median of {len(nodes) - 1} other nodes by more than {_LEAST_FOR_NODE:.1%} "
        "and than chance explains"
    )
    for index, (node, group) in enumerate(zip(nodes, groups, strict=True)):
        others = np.delete(means, index)
        lags = group / median_of(others) - 1
        slower_by = float(lags.mean())
        sure = paces.at_least[nodes[node]].mean() / median_of(others) - 1 > 0
        by_chance = inside * np.sqrt((1 + 1 / len(others)) / len(group))
        limit = max(_LEAST_FOR_NODE, _SIGMAS_FOR_NODE * by_chance, sigmas * _spread(others))
        as_a_whole = np.mean(lags > slower_by / 4) >= 0.75
        if slower_by > limit and as_a_whole and sure:
            yield _Slow(node, OutlierEvidence(metric=paces.metric, rule=rule, value=slower_by, limit=limit))


def _spread(values: Floats) -> float:
    """The robust standard deviation, as a share of the median."""
    return _MAD_TO_SIGMA * median_of(np.abs(values / median_of(values) - 1))


def _spread_inside(groups: list[Floats]) -> float:
    """The same between the GPUs of one node, from the differences between neighbors."""
    differences = np.concatenate([group / np.roll(group, 1) - 1 for group in groups])
    return float(_MAD_TO_SIGMA * median_of(np.abs(differences)) / np.sqrt(2))


def _outlier(entity: str, evidence: list[OutlierEvidence]) -> Outlier:
    first = evidence[0]
    basis = "its clock under the same load" if first.metric == CLOCK else f"its `{first.metric}`"
    summary = f"{entity} is {first.value:.1%} slower than its peers, by {basis}."
    return Outlier(entity=entity, slower_by=first.value, summary=summary, evidence=evidence)
