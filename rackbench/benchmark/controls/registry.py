"""Controls by the name that plans and journals use."""

from rackbench.benchmark.controls import nvidia_smi
from rackbench.benchmark.controls.control import Control

CONTROLS: dict[str, Control] = {nvidia_smi.NAME: nvidia_smi.PowerCapControl()}
