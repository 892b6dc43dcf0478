"""The site file: racks to judge and sources to poll."""

from collections import Counter
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from rackbench.core.settings.base import Settings
from rackbench.core.settings.cooling import Room
from rackbench.core.settings.racks import Rack
from rackbench.core.settings.sources import Source, expand_sources


class Site(Settings):
    name: str = "site"
    room: Room | None = None
    racks: list[Rack] = []
    sources: Annotated[list[Source], BeforeValidator(expand_sources)] = []

    @model_validator(mode="after")
    def _nothing_twice(self) -> Self:
        names = [f"rack {rack.name}" for rack in self.racks]
        names += [f"source {source.entity} at {source.url}" for source in self.sources]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{repeated[0]} is listed twice")
        return self
