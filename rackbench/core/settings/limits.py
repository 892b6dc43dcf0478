"""The limits that stop a run."""

from pydantic import Field

from rackbench.core.settings.base import Settings


class Limits(Settings):
    # Above the 87 °C at which GPUs begin to throttle, so that the onset is seen; below their shutdown.
    gpu_temp_c: float = Field(default=90.0, gt=0, le=105)
