"""The limits that stop a run."""

from pydantic import Field

from rackbench.core.settings.base import Settings


class Limits(Settings):
    # Above the 87 °C at which GPUs begin to throttle, so that the onset is seen; below their shutdown.
    gpu_temp_c: float = Field(default=90.0, gt=0, le=105)
    gpu_memory_temp_c: float = Field(default=95.0, gt=0, le=110)
    gpu_margin_k: float = Field(default=-3.0, ge=-10, le=50)  # a GPU begins to throttle at 0
    supply_temp_c: float = Field(default=45.0, gt=0, le=65)
    inlet_temp_c: float = Field(default=35.0, gt=0, le=50)
    flow_lpm: float | None = Field(default=None, ge=0)  # by default, half of what flowed at the start
    dew_margin_k: float = Field(default=2.0, ge=0, le=20)
    keep_redundancy: bool = True
    no_rack: bool = False  # rented nodes, whose feeds cannot be read
