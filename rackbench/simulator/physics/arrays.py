"""The physics works on whole arrays: one value for each node, or for each GPU of each node."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

TICK_S = 0.5  # fixed, so that the rack behaves the same however often it is looked at


def settle_share(time_constant_s: float) -> float:
    """How much of the way to its target a first-order lag goes in one tick."""
    return -math.expm1(-TICK_S / time_constant_s)
