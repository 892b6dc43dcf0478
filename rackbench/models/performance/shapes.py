"""Fits of throughput against load: a line, smooth concave curves, and curves with a hinge.

Fits are to the logarithm of throughput, so noise is a share of it and every shape has a free scale.
"""

from typing import NamedTuple

import numpy as np

from rackbench.models.telemetry import Floats

_HINGE_PLACES = 160
_DRAWN_POINTS = 41
# Elasticity past a hinge, and how plausible each is beforehand: most limits leave a plateau.
_TAILS = np.array([-0.6, -0.3, -0.15, -0.07, 0.0, 0.05, 0.1, 0.2])
_TAIL_PRIOR = np.array([0.03, 0.04, 0.05, 0.1, 0.55, 0.1, 0.08, 0.05])
_NOISE_SCALES = np.array([0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8])
_NOISE_DOUBT = 0.7  # a standard deviation of the logarithm of that scale
_STEEPEST_TAIL_SHARE = 0.25  # of the elasticity just before the hinge


class Sweep(NamedTuple):
    """One entry for each tested load, ascending. `noise` is a standard error as a share of throughput."""

    loads: Floats
    throughputs: Floats
    noise: Floats
    measured_share: float = 1.0  # of the noise; the rest is an allowance for run-to-run scatter


class Fit(NamedTuple):
    misfit: float  # chi-squared
    drawn: list[tuple[float, float]]


class Hinge(NamedTuple):
    misfit: float  # of the most plausible hinge
    places: Floats
    misfits: Floats  # by place, rising shape and tail

    def weights(self, sweep: Sweep) -> Floats:
        """How likely the hinge is to lie at each place, over all sizes that the noise may have."""
        scales = _NOISE_SCALES[min(1.0, sweep.measured_share) <= _NOISE_SCALES]
        scales = scales * np.sqrt(max(1.0, self.misfit / len(sweep.loads) / scales[-1]))
        weights = np.zeros(len(self.places))
        for scale in scales:
            log_prior = -0.5 * np.log(scale) ** 2 / _NOISE_DOUBT**2 - (len(sweep.loads) - 1) * np.log(scale)
            weights += (np.exp(log_prior - self.misfits / (2 * scale**2)) * _TAIL_PRIOR).sum(axis=(1, 2))
        return weights / float(weights.sum())

    def misfit_near(self, likelihood: Floats) -> float:
        """Chi-squared of the best hinge, with a charge for lying away from the likeliest place."""
        return float((self.misfits.min(axis=(1, 2)) - 2 * np.log(likelihood / likelihood.max())).min())


class Line(NamedTuple):
    fit: Fit
    elasticity: float  # of the whole sweep
    elasticity_error: float


def fit_line(sweep: Sweep) -> Line:
    loads, throughputs, noise = sweep.loads, sweep.throughputs, sweep.noise
    fitted = np.polyval(np.polyfit(loads, throughputs, 1, w=1 / (noise * throughputs)), loads)
    misfit = (((fitted / throughputs - 1) / noise) ** 2).sum()
    power_law, covariance = np.polyfit(np.log(loads), np.log(throughputs), 1, w=1 / noise, cov="unscaled")
    drawn = [(float(loads[end]), float(fitted[end])) for end in (0, -1)]
    return Line(Fit(float(misfit), drawn), float(power_law[0]), float(np.sqrt(covariance[0, 0])))


def fit_smooth(sweep: Sweep) -> Fit:
    misfits, scales = _misfits(_smooth_shapes(sweep, sweep.loads), sweep)
    best = int(np.argmin(misfits))
    loads = np.linspace(sweep.loads[0], sweep.loads[-1], _DRAWN_POINTS)
    return _fit(misfits[best], loads, _smooth_shapes(sweep, loads)[best] + scales[best])


def fit_hinge(sweep: Sweep) -> Hinge:
    places = np.linspace(sweep.loads[0], sweep.loads[-1], _HINGE_PLACES + 2)[1:-1]
    misfits = np.stack([_misfits(_hinged(sweep, sweep.loads, place), sweep)[0] for place in places])
    step = 1e-4
    elasticities = (_rising_shapes(sweep, places) - _rising_shapes(sweep, places * (1 - step))).T / step
    misfits[_STEEPEST_TAIL_SHARE * elasticities[..., None] < _TAILS] = np.inf
    return Hinge(float(misfits[_most_plausible(misfits)]), places, misfits)


def draw_hinge(sweep: Sweep, hinge: Hinge, place: float) -> list[tuple[float, float]]:
    best = _most_plausible(hinge.misfits[np.argmin(np.abs(hinge.places - place))])
    misfit, scale = _misfits(_hinged(sweep, sweep.loads, place)[best], sweep)
    loads = np.union1d(np.linspace(sweep.loads[0], sweep.loads[-1], _DRAWN_POINTS), [place])
    return _fit(float(misfit), loads, _hinged(sweep, loads, place)[best] + scale).drawn


def _most_plausible(misfits: Floats) -> tuple[np.intp, ...]:
    return np.unravel_index(np.argmin(misfits - 2 * np.log(_TAIL_PRIOR)), misfits.shape)


def _rising_shapes(sweep: Sweep, loads: Floats) -> Floats:
    """Powers of the load above a fixed draw that does no work. A row for each shape."""
    fixed = sweep.loads[0] * np.array([0, 0.2, 0.4, 0.55, 0.7, 0.8])
    powers = np.geomspace(0.15, 1, 28)
    shapes: Floats = powers[:, None, None] * np.log(loads - fixed[:, None])
    return shapes.reshape(-1, len(loads))


def _smooth_shapes(sweep: Sweep, loads: Floats) -> Floats:
    """The rising shapes, gentler powers, and three ways of approaching a ceiling."""
    scaled = np.geomspace(0.1, 30, 200)[:, None] * loads / sweep.loads[-1]
    ceilings = [-np.expm1(-scaled), np.tanh(scaled), scaled / (1 + scaled)]
    gentle = np.linspace(0, 1, 101)[:, None] * np.log(loads)
    return np.concatenate([_rising_shapes(sweep, loads), gentle, *np.log(ceilings)])


def _hinged(sweep: Sweep, loads: Floats, place: float) -> Floats:
    """By rising shape, tail and load."""
    tails = _TAILS[:, None] * np.log(np.maximum(loads, place) / place)
    shapes: Floats = _rising_shapes(sweep, np.minimum(loads, place))[:, None, :] + tails
    return shapes


def _misfits(shapes: Floats, sweep: Sweep) -> tuple[Floats, Floats]:
    """Chi-squared of each shape at its best scale, and that scale."""
    weights = sweep.noise**-2
    residuals = np.log(sweep.throughputs) - shapes
    scales = (residuals * weights).sum(axis=-1) / weights.sum()
    return ((residuals - scales[..., None]) ** 2 * weights).sum(axis=-1), scales


def _fit(misfit: float, loads: Floats, logs: Floats) -> Fit:
    return Fit(float(misfit), list(zip(loads.tolist(), np.exp(logs).tolist(), strict=True)))
