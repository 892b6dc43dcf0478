"""What all findings share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Cause = Literal["thermal", "power", "network", "storage", "control", "workload", "unknown"]

Interval = tuple[float, float]
"""Low and high end of a 95% interval."""


class Result(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class NotEnoughEvidence(Exception):
    """A finding lacks its inputs. The message, which goes under `missing`, says which and what to do."""
