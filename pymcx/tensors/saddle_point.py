"""Densities and tails where counts or concentrations are huge.

A textbook density of size n is a sum of terms near n log n that nearly cancel, so it loses a digit for each digit of n.
Here the large terms are cancelled on paper, which leaves Stirling's remainder and the deviance of each count.
"""

from collections.abc import Sequence

from pymcx.backend.cpu.vector_math import SHIFT, stirling_series
from pymcx.graph.ops import special
from pymcx.tensors import formulas as f
from pymcx.tensors import math as pm_math
from pymcx.tensors.value import Numeric, Value

ROUNDING = 1e-14  # A textbook form is right to this share of its size.
LARGE = 1e6  # Up to this size, the textbook forms are right to 1e-8.

_deviance, _stirling_series = f.lift(special.deviance), f.lift(stirling_series)


def by_size(size: Value, textbook: Value, cancelled: Value) -> Value:
    """Picks the form of a density. Where `size` is data, the choice is made before compiling."""
    return f.where(size > LARGE, cancelled, textbook)


def by_concentration(concentration: Value, x: Value, textbook: Value, cancelled: Value) -> Value:
    """Picks the form of the density of a continuous `x`.

    Several rows under a random concentration keep the textbook form, which the compiler reduces to a few sums.
    Its rounding counts only where all rows agree to five digits or more, and a fit that gets there is warned of.
    """
    if concentration.known is not None:
        return by_size(concentration, textbook, cancelled)
    return cancelled if x.size == 1 else textbook


def _log_peak(k: Value) -> Value:
    """k log k - k - log k!, the log of the Poisson probability of k at the mean k."""
    direct = f.xlogy(k, k) - k - f.log_gamma(k + 1)
    return f.where(k < SHIFT, direct, -0.5 * f.log(k) - special.LOG_ROOT_TWO_PI - _stirling_series(k))


def log_poisson(k: Value, log_mean: Value, log_ratio: Value) -> Value:
    """k log m - m - log k!, for any k > 0 and the mean m. `log_ratio` is log(m / k), as exactly as it is known."""
    return _log_peak(k) - _deviance(k, log_mean, log_ratio)


def _log_part(k: Value, rest: Value, log_p: Value) -> Value:
    """`log_poisson` of the count k, whose mean is p times the total k + `rest`."""
    log_ratio = log_p + pm_math.softplus(f.log(rest) - f.log(k))
    return f.where(k > 0, log_poisson(k, log_p + f.log(k + rest), log_ratio), -rest * f.exp(log_p))


def log_binomial(successes: Value, failures: Value, log_p: Value, log_q: Value) -> Value:
    """The binomial's log probability, as that of two Poisson counts given their sum. They need not be whole."""
    parts = _log_part(successes, failures, log_p) + _log_part(failures, successes, log_q)
    return parts - _log_peak(successes + failures)


def log_multinomial(counts: Value, log_probs: Value) -> Value:
    """As `log_binomial`, for any number of counts along the last axis."""
    total = counts.sum(-1)
    return _log_part(counts, total[..., None] - counts, log_probs).sum(-1) - _log_peak(total)


def log_beta_kernel(a: Value, b: Value, log_p: Value, log_q: Value) -> Value:
    """log(p**a q**b / B(a, b)), where p + q = 1."""
    return log_binomial(a, b, log_p, log_q) + f.log(a) + f.log(b) - f.log(a + b)


def log_dirichlet_kernel(concentration: Value, log_probs: Value) -> Value:
    """As `log_beta_kernel`, along the last axis."""
    return log_multinomial(concentration, log_probs) + f.log(concentration).sum(-1) - f.log(concentration.sum(-1))


def normal_score(parts: Sequence[tuple[Value, Value]], score: Value, skew: Numeric) -> Value:
    """The z at which the normal CDF equals that of a gamma or a beta of large concentration.

    This is Barndorff-Nielsen's z = w + log(u / w) / w, whose relative error in either tail is of the order of one over
    the concentration. `parts` holds each (k, log(m / k)), whose deviances sum to w**2 / 2. `score` is u, the distance
    from the mean in standard deviations, and `skew` is the limit of log(u / w) / w at the mean.
    """
    root = f.sqrt(2 * sum(_deviance(k, f.log(k) + log_ratio, log_ratio) for k, log_ratio in parts))
    distance = f.sqrt(sum((f.sqrt(k) * f.expm1(log_ratio)) ** 2 for k, log_ratio in parts))
    # Far out the correction is below the rounding of w, and u may overflow.
    correction = f.where(root < special.FAR_OUT, f.log(distance / root) / root, 0.0)
    side = f.where(score < 0, -1.0, 1.0)
    central = abs(score) < 1e-3  # Here w has no slope and u / w no digits, so both are taken from their series.
    # The correction is split into `skew` and a small rest. The gradient leaves the rest out, since its slope is no
    # larger than the error of the approximation itself.
    rest = f.where(central, -skew * score**2, side * correction - skew)
    return f.where(central, score, side * root) + skew + f.stop_gradient(rest)
