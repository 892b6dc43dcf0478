"""The job that loads the rack, and how it is launched."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rackbench.core.settings.base import Settings
from rackbench.core.settings.sources import RelativePath


class Work(Settings):
    command: list[str] | None = Field(default=None, min_length=1)
    follow: RelativePath | None = None
    launcher: Literal["local"] = "local"
    work_unit: str = Field(default="units", min_length=1)

    @model_validator(mode="after")
    def _one_job(self) -> Self:
        if (self.command is None) == (self.follow is None):
            raise ValueError("needs either command (a job to start) or follow (the log of one that runs)")
        return self
