"""Chooses the next caps from the rack power that the earlier ones gave."""

import numpy as np

TOLERANCE = 0.01  # of full power
LARGEST_STEP = 0.10  # of the caps found
CAUTION = 0.9  # of each step up is taken, so that an error in the slope still lands below the target

# Rack watts per watt of cap: at least 1, plus what supplies lose and fans add.
LEAST_SLOPE, GREATEST_SLOPE = 1.0, 1.5


class Climb:
    """Full power is unknown until it is reached, so it is extrapolated. Caps are summed over all GPUs."""

    def __init__(self, lowest_w: float, found_w: float) -> None:
        self._lowest_w, self._found_w = lowest_w, found_w
        self._caps_w: list[float] = []
        self._powers_w: list[float] = []

    def observe(self, caps_w: float, power_w: float) -> None:
        self._caps_w.append(caps_w)
        self._powers_w.append(power_w)

    @property
    def full_power_w(self) -> float:
        return self._powers_w[-1] + self._slope() * (self._found_w - self._caps_w[-1])

    @property
    def load(self) -> float:
        return self._powers_w[-1] / (self.full_power_w or 1)

    def next_caps_w(self, load: float) -> float | None:
        """None once the load is reached, or no cap comes closer."""
        caps_w, step_w = self._caps_w[-1], LARGEST_STEP * self._found_w
        if load < 1:
            if abs(load - self.load) <= TOLERANCE:
                return None
            wanted_w = (load - self.load) * self.full_power_w / self._slope()
            step_w = min(step_w, CAUTION * wanted_w)
        next_w = min(max(caps_w + step_w, self._lowest_w), self._found_w)
        return None if next_w == caps_w else next_w

    def _slope(self) -> float:
        if np.ptp(self._caps_w) < 0.05 * self._found_w:  # too close together to tell it from noise
            return LEAST_SLOPE
        return float(np.clip(np.polyfit(self._caps_w, self._powers_w, 1)[0], LEAST_SLOPE, GREATEST_SLOPE))
