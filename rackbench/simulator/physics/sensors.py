"""A sensor never shows the truth: it lags, refreshes now and then, has noise and rounds."""

from collections.abc import Callable

import numpy as np

from rackbench.simulator.physics.arrays import TICK_S, Array, settle_share

Truth = Callable[[], Array | float]


class Sensors:
    """All sensors of a rack."""

    def __init__(self, random: np.random.Generator, frozen: set[str]) -> None:
        self._random, self._frozen = random, frozen
        self._all: list[tuple[str, Sensor]] = []
        self._ticks = 0

    def add(
        self, truth: Truth, *, lag_s: float, refresh_s: float, noise: float, step: float, name: str = ""
    ) -> "Sensor":
        """`noise` is a standard deviation, and `step` the resolution, both in the unit of the reading."""
        self._all.append((name, Sensor(truth, lag_s, refresh_s, noise, step)))
        return self._all[-1][1]

    def tick(self) -> None:
        self._ticks += 1
        for name, sensor in self._all:
            if name not in self._frozen:
                sensor.tick(self._ticks, self._random)


class Sensor:
    def __init__(self, truth: Truth, lag_s: float, refresh_s: float, noise: float, step: float) -> None:
        self._truth, self._noise, self._step = truth, noise, step
        self._settle_share, self._refresh_ticks = settle_share(lag_s), round(refresh_s / TICK_S)
        self._felt: Array = np.array(truth(), dtype=float)
        self._held = self._felt.copy()

    @property
    def reading(self) -> Array:
        return np.round(self._held / self._step) * self._step

    def tick(self, ticks: int, random: np.random.Generator) -> None:
        self._felt += (self._truth() - self._felt) * self._settle_share
        if ticks % self._refresh_ticks == 0:
            self._held = self._felt + random.normal(0, self._noise, self._felt.shape)
