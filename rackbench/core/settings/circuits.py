"""Ratings of the electrical parts, from a panel down to a busbar."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rackbench.core.settings.base import Positive, Settings, Share

Name = Annotated[str, Field(pattern=r"^[^/]+$")]
"""One step of an entity's path."""

Amps = Annotated[float, Field(ge=1, le=100_000)]
Watts = Annotated[float, Field(ge=500)]  # anything less was meant as kilowatts
Reserve = Annotated[float, Field(ge=0, lt=1)]  # share of the continuous limit that is kept free
Redundancy = Literal["2N", "N+1", "N"]
BreakerType = Literal["UL 489", "IEC 60898", "IEC 60947"]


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


class Derated(Settings):
    """Factors from the maker's tables."""

    ambient_derating: Share = 1
    neighbor_derating: Share = 1  # for loaded breakers side by side


class Circuit(Derated):
    """A breaker and the wire behind it."""

    name: Name
    voltage_v: float = Field(ge=12, le=100_000)  # line to line
    phases: Literal[1, 3]
    breaker_a: Amps
    standard: Literal["NEC", "NEC-100%", "IEC"] = "NEC"
    breaker_type: BreakerType | None = None
    cable: Cable | None = None
    reserve: Reserve = 0
    power_factor: float = Field(default=0.99, ge=0.1, le=1)  # used where it is not measured


class Banks(Derated):
    """The breakers inside one PDU, all alike."""

    breaker_a: Amps | None = None
    count: int | None = Field(default=None, gt=0, le=100)
    wiring: Literal["line-to-line", "line-to-neutral"] | None = None

    @model_validator(mode="after")
    def _counted_banks_are_rated(self) -> Self:
        if self.count and not self.breaker_a:
            raise ValueError("count needs breaker_a")
        return self


class Shelves(Settings):
    """A rack's power shelves, all alike and on one busbar."""

    count: int = Field(gt=0, le=100)
    supplies: int = Field(gt=0, le=100)  # in each shelf
    supply_w: Watts  # the output of one
    redundancy: Redundancy  # among the supplies of each shelf
    dual_input: bool = False  # each supply can run from either side
    ambient_derating: Share = 1
    reserve: Reserve = 0
    efficiency: float = Field(default=1, ge=0.5, le=1)  # used where their output is not measured

    @model_validator(mode="after")
    def _a_supply_is_left(self) -> Self:
        if self.redundancy != "N" and self.supplies < 2:
            raise ValueError(f"{self.redundancy} needs at least two supplies in each shelf")
        return self


class Busbar(Settings):
    voltage_v: float = Field(ge=10, le=1500)  # DC
    rated_a: Amps  # continuous
    ambient_derating: Share = 1
    reserve: Reserve = 0


class Panel(Circuit):
    racks: list[str] = []
    side: str | None = None  # the side of those racks that it feeds; by default all of them
    other_load_w: float | None = Field(default=None, ge=0)  # all else on it, where it is not metered

    @property
    def entity(self) -> str:
        return f"hall/{self.name}"
