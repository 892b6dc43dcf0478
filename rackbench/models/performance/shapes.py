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
_STEEPEST_TAIL_SHARE = 0.25  # of the elasticity just before the hinge


class Sweep(NamedTuple):
    """One entry for each tested load, ascending. `noise` is a standard error as a share of throughput."""

    loads: Floats
    throughputs: Floats
    noise: Floats


class Fit(NamedTuple):
    misfit: float  # chi-squared
    drawn: list[tuple[float, float]]


class Hinge(NamedTuple):
    fit: Fit
    places: Floats
    misfits: Floats  # by place, rising shape and tail

    def weights(self, noise_inflation: float) -> Floats:
        """How likely the hinge is to lie at each place."""
        likelihood = np.exp((self.fit.misfit - self.misfits) / (2 * noise_inflation))
        weights: Floats = (likelihood * _TAIL_PRIOR).sum(axis=(1, 2))
        weights /= weights.sum()
        return weights


class Line(NamedTuple):
    fit: Fit
    elasticity: float  # of the whole sweep
    elasticity_error: float


def fit_line(sweep: Sweep) -> Line:
    from statsmodels.regression.linear_model import WLS

    loads, throughputs, noise = sweep
    ones = np.ones(len(loads))
    line = WLS(throughputs, np.column_stack([ones, loads]), weights=(noise * throughputs) ** -2).fit()
    power_law = WLS(np.log(throughputs), np.column_stack([ones, np.log(loads)]), weights=noise**-2).fit()
    drawn = [(float(loads[end]), float(line.fittedvalues[end])) for end in (0, -1)]
    error = np.sqrt(power_law.normalized_cov_params[1, 1])
    return Line(Fit(float(line.ssr), drawn), float(power_law.params[1]), float(error))


def fit_smooth(sweep: Sweep) -> Fit:
    misfits, scales = _misfits(_smooth_shapes(sweep, sweep.loads), sweep)
    best = int(np.argmin(misfits))
    loads = np.linspace(sweep.loads[0], sweep.loads[-1], _DRAWN_POINTS)
    return _fit(misfits[best], loads, _smooth_shapes(sweep, loads)[best] + scales[best])


def fit_hinge(sweep: Sweep) -> Hinge:
    places = np.linspace(sweep.loads[0], sweep.loads[-1], _HINGE_PLACES + 2)[1:-1]
    misfits, scales = np.stack([_misfits(_hinged(sweep, sweep.loads, place), sweep) for place in places], 1)
    step = 1e-4
    elasticities = (_rising_shapes(sweep, places) - _rising_shapes(sweep, places * (1 - step))).T / step
    misfits[_STEEPEST_TAIL_SHARE * elasticities[..., None] < _TAILS] = np.inf
    best = np.unravel_index(np.argmin(misfits - 2 * np.log(_TAIL_PRIOR)), misfits.shape)
    place = places[best[0]]
    loads = np.union1d(np.linspace(sweep.loads[0], sweep.loads[-1], _DRAWN_POINTS), [place])
    fit = _fit(misfits[best], loads, _hinged(sweep, loads, place)[best[1], best[2]] + scales[best])
    return Hinge(fit, places, misfits)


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
