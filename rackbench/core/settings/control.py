"""How a run sets the load."""

from typing import Literal

ControlChoice = Literal["nvidia-smi"]
