"""What a rack holds and what feeds it."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from rackbench.core.hostlist import expand_list
from rackbench.core.settings.base import Positive, Settings

Name = Annotated[str, Field(pattern=r"^[^/]+$")]
"""One step of an entity's path."""


class Feed(Settings):
    name: Name
    side: str | None = None  # feeds that fail together share one
    voltage_v: Positive  # line to line
    phases: Literal[1, 3]
    breaker_a: Positive


class Rack(Settings):
    name: Name
    cooling: Literal["dlc", "rdhx", "air", "immersion"] | None = None
    nodes: int | str | list[str] | None = None
    gpus_per_node: int | None = Field(default=None, gt=0)
    redundancy: Literal["2N", "N+1", "N"] | None = None
    feeds: list[Feed] = []

    @field_validator("nodes", mode="plain")
    @classmethod
    def _count_or_hostnames(cls, nodes: object) -> int | list[str]:
        if isinstance(nodes, str) and nodes.isdecimal():
            nodes = int(nodes)
        if isinstance(nodes, int) and nodes > 0:
            return nodes
        patterns = [nodes] if isinstance(nodes, str) else nodes
        if not (isinstance(patterns, list) and patterns and all(isinstance(each, str) for each in patterns)):
            raise ValueError('should be a count, or hostnames such as "gpu[01-04]"')
        return expand_list(",".join(patterns))

    @model_validator(mode="after")
    def _feeds_differ(self) -> Self:
        if len({feed.name for feed in self.feeds}) < len(self.feeds):
            raise ValueError("two feeds have the same name")
        return self

    @property
    def hostnames(self) -> list[str]:
        return self.nodes if isinstance(self.nodes, list) else []

    @property
    def node_count(self) -> int | None:
        return self.nodes if isinstance(self.nodes, int) else len(self.hostnames) or None

    def feed_entity(self, feed: Feed) -> str:
        return f"{self.name}/{feed.name}"
