"""The costs file."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rackbench.core.settings.base import Settings

Per = Literal["system", "rack", "node", "gpu"]


class Ranged(Settings):
    """A number, and how far off it may be."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return (self.value if self.low is None else self.low, self.value if self.high is None else self.high)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.ends[0] <= self.value <= self.ends[1]:
            raise ValueError("value must lie between low and high")
        return self


def _plain_number_too(entry: Any) -> Any:
    return entry if isinstance(entry, dict | Ranged) else {"value": entry}


def _between(least: float, most: float, hint: str = "") -> AfterValidator:
    def check(number: Ranged) -> Ranged:
        if number.ends[0] < least or number.ends[1] > most:
            raise ValueError(f"should be between {least:g} and {most:g}{hint}")
        return number

    return AfterValidator(check)


_AS_SHARE = "; write 8% as 0.08"
_Number = Annotated[Ranged, BeforeValidator(_plain_number_too)]
Amount = Annotated[_Number, _between(0, 1e15)]
Rate = Annotated[_Number, _between(0, 1, _AS_SHARE)]
ShareOfTime = Annotated[_Number, _between(0.001, 1, _AS_SHARE)]


class Capital(Settings):
    name: str
    price: Amount
    life_years: Annotated[_Number, _between(0.01, 200)]
    per: Per = "system"


class Recurring(Settings):
    name: str
    kind: Literal["labor", "parts", "licenses", "space", "other"] = "other"
    per_year: Amount | None = None
    share_of_capital: Rate | None = None  # each year, of all capital prices together
    per: Per = "system"

    @model_validator(mode="after")
    def _priced_once(self) -> Self:
        if (self.per_year is None) == (self.share_of_capital is None):
            raise ValueError("needs per_year or share_of_capital, and not both")
        if self.share_of_capital and self.per != "system":
            raise ValueError("share_of_capital covers the whole system; leave out `per`")
        return self


class Tariff(Settings):
    energy_per_kwh: Amount | None = None
    demand_per_kw_month: Amount | None = None


class Failures(Settings):
    """What goodput is derived from."""

    per_1000_node_days: Amount
    checkpoint_s: Amount
    restart_s: Amount
    job_nodes: Annotated[_Number, _between(1, 1e7)] | None = None  # by default the measured nodes


class Costs(Settings):
    currency: str = Field(default="USD", min_length=1)
    discount_rate: Rate | None = None
    utilization: ShareOfTime | None = None
    goodput: ShareOfTime | None = None
    pue: Annotated[_Number, _between(1, 10)] | None = None
    busy_power_w: Amount | None = None  # each of the three replaces what the run measured
    idle_power_w: Amount | None = None
    peak_power_w: Amount | None = None
    capital: list[Capital] = Field(default=[], max_length=200)
    recurring: list[Recurring] = Field(default=[], max_length=200)
    tariff: Tariff = Tariff()
    failures: Failures | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.goodput and self.failures:
            raise ValueError("give goodput or [failures], not both")
        if not self.capital and any(item.share_of_capital for item in self.recurring):
            raise ValueError("share_of_capital needs at least one [[capital]] entry")
        names = [f"capital {item.name!r}" for item in self.capital]
        names += [f"recurring {item.name!r}" for item in self.recurring]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{repeated[0]} is listed twice")
        return self
