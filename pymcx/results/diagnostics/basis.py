"""Checks each Hilbert-space basis against the fitted kernel, and against the data.

A basis loses some of the kernel's variance in two ways: it has no sines above its highest frequency, and it pins the
function to zero at the ends of its span. Both losses follow from the kernel's correlation at the fitted length scale.

But a small basis biases that length scale. One with too few sines takes the signal for noise, and one with a near
boundary must bend sooner than the data do. So the data are also asked directly whether they hold a wave that the basis
lacks, and whether the exact process would take a longer length scale.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import spatial

from pymcx.distributions.gp.hilbert import Basis
from pymcx.model.trace import Trace
from pymcx.results.diagnostics.evidence import Finding
from pymcx.results.diagnostics.unvisited import COMPARABLE
from pymcx.results.diagnostics.waves import DATA_DRAWS, FREQUENCIES, ROWS, at_draws, slope_in, strongest
from pymcx.results.draws import HeldDraws

# Shares of the kernel's variance. The advice leaves room below the limit, since the length scale moves in a refit.
MOST_LOST, ADVISED_LOSS = 0.05, 0.01
_KERNEL_DRAWS = 16  # The kernel is looked at in so many draws.
_GROUPS = 100  # The inputs are gathered in so many groups, for which an exact process costs a millisecond.
_STRETCHES = (1, 2, 4)  # The multiples of the fitted length scale that the exact process is tried with.
_GROWTHS = 2 ** (np.arange(49) / 4)  # The factors by which a basis, or its margin, is enlarged on trial.


class _Near(NamedTuple):
    """At a few draws: the kernel's correlations, the function, and the slope of the log density in the function."""

    correlations: np.ndarray
    functions: np.ndarray
    slopes: np.ndarray


def small_bases(trace: Trace, draws: HeldDraws, methods: Mapping[str, str]) -> Iterator[Finding]:
    """One finding for each basis that has too few functions or too near a boundary, with the sizes to use."""
    bases: list[Basis] = [x for x in trace.memory.bases if x.name in trace.deterministics]
    for basis in bases:
        (correlations,) = at_draws(trace, draws, [basis.correlations], _KERNEL_DRAWS)
        near = _Near(
            *at_draws(trace, draws, [basis.correlations, basis.function, slope_in(trace, basis.name)], DATA_DRAWS)
        )
        if not all(np.isfinite(x).all() for x in (correlations, *near)):  # As with an amplitude of zero.
            continue
        reasons, growths, boundary = dict[str, None](), np.ones(len(basis.counts)), basis.boundary.copy()
        for rows, column in itertools.product(_telling_groups(basis, correlations), range(len(growths))):
            kernel, where = basis.kernels[rows[0]], f" along column {column}" if len(growths) > 1 else ""
            own = correlations[:, kernel, column]
            lost, growth = _shortfall(_lost_above(basis, column, own))
            if lost > MOST_LOST:
                reasons[f"its sines hold only {1 - lost:.0%} of the variance at the fitted length scale{where}"] = None
            growths[column] = max(growths[column], growth)
            if basis.is_periodic:
                continue
            group = dataclasses.replace(basis, inputs=basis.inputs[rows])
            in_group = _Near(near.correlations[:, kernel], near.functions[:, rows], near.slopes[:, rows])
            number = _missing_wave(group, column, in_group.slopes)
            period = 2 * basis.width[column] / max(number, 1)
            if 0 < number <= basis.counts[column]:
                yield _ignored_wave(trace, basis, f"{period:.3g}{where}")
            elif number:
                reasons[f"the data vary{where} with a period near {period:.3g}, faster than any of its sines"] = None
                # A kernel needs frequencies beyond its main one.
                growths[column] = max(growths[column], 2 * number / basis.counts[column])
            lost, growth = _shortfall(_lost_at_ends(basis, column, own, _stretch_wanted(group, column, in_group)))
            if lost > MOST_LOST:
                reasons[f"its boundary is too near for the length scale{where}, and biases it"] = None
                wanted = math.ceil(10 * (1 + (basis.boundary[column] - 1) * growth)) / 10
                boundary[column] = max(boundary[column], wanted)
        if reasons:
            # A wider span needs more sines.
            counts = np.ceil(basis.counts * growths * (boundary / basis.boundary)).astype(int)
            text = f"The basis of HilbertSpace {basis.name!r} is too small: {'; '.join(reasons)}."
            span = "" if basis.is_periodic else f", boundary={_argument(boundary)}"
            advice = f"Fit again with basis={_argument(counts)}{span}."
            yield Finding("basis", text, advice, (basis.name,), str(trace.variables[basis.name].source or ""))


def _telling_groups(basis: Basis, correlations: np.ndarray) -> list[np.ndarray]:
    """The rows of the groups that ask most of a basis: the largest, the roughest and the smoothest."""
    reach = correlations.mean((0, 2, 3))[basis.kernels]
    groups = {np.bincount(basis.groups).argmax(), basis.groups[reach.argmin()], basis.groups[reach.argmax()]}
    return [np.flatnonzero(basis.groups == group) for group in sorted(groups)]


def _ignored_wave(trace: Trace, basis: Basis, period: str) -> Finding:
    """A long length scale with much noise is a mode of its own, which chains do not leave under a tight prior."""
    text = (
        f"HilbertSpace {basis.name!r} takes a wave in the data, with a period near {period}, for noise. Its basis "
        "holds that wave, but the fitted kernel rules it out, and a mode with a shorter length scale may be far better."
    )
    advice = "Let the prior of the length scale reach a quarter of that period, or give the wave a term of its own."
    return Finding("basis", text, advice, (basis.name,), str(trace.variables[basis.name].source or ""))


def _argument(numbers: np.ndarray) -> str:
    return str(numbers.tolist() if len(numbers) > 1 else numbers.item())


def _shortfall(losses: np.ndarray) -> tuple[float, float]:
    """From losses [draw, growth]: the present one at a typical draw, and the growth that suits nine draws in ten."""
    enough = np.quantile(losses, 0.9, axis=0) <= ADVISED_LOSS
    return float(np.median(losses[:, 0])), float(_GROWTHS[enough.argmax() if enough.any() else -1])


def _correlation_at(basis: Basis, column: int, correlations: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return np.reshape([np.interp(distances, basis.lags[column], row) for row in correlations], (-1, *distances.shape))


def _lost_above(basis: Basis, column: int, correlations: np.ndarray) -> np.ndarray:
    """The share of the variance above the frequency w is 2 / pi times the integral of (1 - c(t / w)) sin(t) / t.

    Here c is the correlation at a distance. A Gaussian taper makes the integral converge, and blurs w by 5%.
    """
    t, step = np.linspace(0.125, 79.875, 320, retstep=True)
    weights = 2 / np.pi * np.sin(t) / t * np.exp(-((t / 20) ** 2) / 2) * step
    highest = np.pi * basis.counts[column] / basis.width[column] * _GROWTHS
    return (1 - _correlation_at(basis, column, correlations, t / highest[:, None])) @ weights


def _lost_at_ends(basis: Basis, column: int, correlations: np.ndarray, stretch: float) -> np.ndarray:
    """At a distance d from a pinned end, the share c(2 d) of the variance is lost. This is its mean over the inputs.

    The length scale is taken `stretch` times as long as it was fitted.
    """
    x = np.quantile(basis.inputs[:, column], np.linspace(0, 1, 101))
    margins = (basis.width[column] - np.ptp(x)) / 2 * _GROWTHS[:, None]
    distances = np.stack([margins + x - x[0], margins + x[-1] - x])
    losses = _correlation_at(basis, column, correlations, 2 * distances / stretch)
    return np.minimum(losses.sum(1), 1).mean(-1)


def _missing_wave(basis: Basis, column: int, slopes: np.ndarray) -> int:
    """The number of the sine, in the basis or beyond, that the fit lacks most, if by more than chance; or 0."""
    if not basis.length_scale_is_fitted:  # The kernel then rules fast waves out, whatever the data say.
        return 0
    rows = np.random.default_rng(0).permutation(len(basis.inputs))[:ROWS]
    finest = len(np.unique(basis.inputs[rows, column])) * basis.boundary[column]  # Faster sines are aliases.
    numbers = np.arange(1, min(finest, basis.counts[column] + FREQUENCIES)).astype(int)
    if not len(numbers):
        return 0
    further, others = basis.sines(rows, column, numbers), np.ones((len(rows), 1))
    for other in range(len(basis.counts)):
        if other != column:
            sines = basis.sines(rows, other, np.arange(1, basis.counts[other] + 1))
            others = (others[:, :, None] * sines[:, None]).reshape(len(rows), -1)
    found = strongest(further, others, slopes[:, rows])
    return 0 if found is None else int(numbers[found])


def _stretch_wanted(basis: Basis, column: int, near: _Near) -> int:
    """The multiple of the fitted length scale that the data favour under the exact process, if by a clear margin; or 1.

    Near a draw f, the likelihood is like that of readings f + g / h with the precision h, where g is its slope and h
    the mean of g**2. The marginal likelihood of such readings has a closed form. Each length scale gets its best
    amplitude, up to ten times the size of the readings.
    """
    if not basis.length_scale_is_fitted or not near.slopes.any(1).all():
        return 1
    scaled = basis.inputs / basis.width
    anchors = np.unique(np.random.default_rng(0).permutation(scaled)[:_GROUPS], axis=0)
    groups = spatial.KDTree(anchors).query(scaled)[1]
    sizes = np.bincount(groups)
    centres = np.stack([np.bincount(groups, x) / sizes for x in basis.inputs.T])
    distances, evidence = np.abs(centres[:, :, None] - centres[:, None]), np.zeros(len(_STRETCHES))
    for correlations, function, slope in zip(*near, strict=True):
        precision = np.mean(slope**2)
        readings = np.bincount(groups, function + slope / precision) / sizes
        weights, variances = np.sqrt(sizes * precision), np.mean(readings**2) * np.geomspace(1e-3, 100, 30)[:, None]
        for number, stretch in enumerate(_STRETCHES):
            # The product over the columns is exact for a squared exponential, and close enough for the others.
            matrix = np.outer(weights, weights)
            for other, apart in enumerate(distances):
                lags = basis.lags[other] * (stretch if other == column else 1)
                matrix *= np.interp(apart, lags, correlations[other])
            eigenvalues, vectors = np.linalg.eigh(matrix)
            totals = 1 + variances * np.maximum(eigenvalues, 0)
            evidence[number] -= ((weights * readings @ vectors) ** 2 / totals + np.log(totals)).sum(1).min() / 2
    return _STRETCHES[evidence.argmax()] if (evidence.max() - evidence[0]) / len(near.slopes) > COMPARABLE else 1
