"""What a rack holds and what feeds it."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from rackbench.core.hostlist import expand_list
from rackbench.core.settings.base import Positive, Settings

MAX_2N_SIDES = 8  # every way to lose half of them is tried
from rackbench.core.settings.cooling import Coolant, Cooler

Name = Annotated[str, Field(pattern=r"^[^/]+$")]
"""One step of an entity's path."""


class Cable(Settings):
    ampacity_a: Positive  # from the table, at 30 °C, in the column of the insulation
    insulation_c: Positive = 90
    terminal_ampacity_a: Positive | None = None  # the same wire in the column of its terminals
    ambient_c: float = Field(default=30, ge=-50)
    conductors: int = Field(default=3, gt=0)  # those that carry current in one raceway or bundle

    @model_validator(mode="after")
    def _cooler_than_its_insulation(self) -> Self:
        if self.insulation_c <= max(self.ambient_c, 30):
            raise ValueError("insulation_c must be above ambient_c and above 30; both are in °C")
        return self


class Feed(Settings):
    name: Name
    side: str | None = None  # feeds that fail together share one
    voltage_v: float = Field(ge=12, le=100_000)  # line to line
    phases: Literal[1, 3]
    breaker_a: float = Field(ge=1, le=100_000)
    standard: Literal["NEC", "NEC-100%", "IEC"] = "NEC"
    pdu_nameplate_a: Positive | None = None  # continuous: its maker has derated it already
    cable: Cable | None = None
    reserve: float = Field(default=0, ge=0, lt=1)  # share of the continuous limit that is kept free
    power_factor: float = Field(default=0.99, ge=0.1, le=1)  # used where the feed does not measure it


class Rack(Settings):
    name: Name
    cooling: Literal["dlc", "rdhx", "air", "immersion"] | None = None
    nodes: int | str | list[str] | None = None
    gpus_per_node: int | None = Field(default=None, gt=0)
    redundancy: Literal["2N", "N+1", "N"] | None = None
    non_gpu_power_w: Positive | None = None  # all else in the rack, for runs that measured only GPUs
    coolant: Coolant | None = None
    cdu: Cooler | None = None
    feeds: list[Feed] = Field(default=[], max_length=64)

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
    def _check_feeds(self) -> Self:
        if len({feed.name for feed in self.feeds}) < len(self.feeds):
            raise ValueError("two feeds have the same name")
        if self.redundancy == "2N" and len(self.sides) > MAX_2N_SIDES:
            raise ValueError(
                f"2N with more than {MAX_2N_SIDES} sides; give feeds that fail together the same `side`"
            )
        return self

    @property
    def hostnames(self) -> list[str]:
        return self.nodes if isinstance(self.nodes, list) else []

    @property
    def node_count(self) -> int | None:
        return self.nodes if isinstance(self.nodes, int) else len(self.hostnames) or None

    @property
    def sides(self) -> list[list[Feed]]:
        """The feeds, grouped by what fails together."""
        sides: dict[str, list[Feed]] = {}
        for feed in self.feeds:
            sides.setdefault((feed.side or feed.name).strip().casefold(), []).append(feed)
        return list(sides.values())

    @property
    def lacks_a_side(self) -> bool:
        """Whether the declared redundancy takes more sides than are listed."""
        return self.redundancy in ("2N", "N+1") and len(self.sides) < 2

    def feed_entity(self, feed: Feed) -> str:
        return f"{self.name}/{feed.name}"
