"""Logarithms and gamma functions in arithmetic that vectorises: XLA's float64 `log` is one libm call per entry."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pymcx.backend.lowering import Backend, backend, stored
from pymcx.backend.runtime import deferred, tf

WORTH_COMPILING_FROM = 128  # On fewer entries, the longer graph takes more time to compile than it saves.
STAGED_UP_TO = 2**11  # An array of up to so many entries is stored at no cost, since it stays in the first cache.
SHIFT = 8  # From this argument on, the asymptotic series of the gamma functions are exact to rounding.
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH = [2 / n for n in range(1, 21, 2)]  # 2 atanh(r) = r (2 + 2 r**2 / 3 + 2 r**4 / 5 + ...)
_PADE = [math.comb(6, k) / math.perm(12, k) for k in range(7)]  # exp(r) = p(r) / p(-r), to 2e-19 for |r| < log(2) / 2.
_LOG_TWO = 0.693145751953125, 1.4286068203094173e-06  # The first part is short, so that its multiples are exact.
_UNDERFLOW, _OVERFLOW = -1023 * math.log(2), 1024 * math.log(2)
BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6]  # The Bernoulli numbers B2 to B14.


def on_large_arrays(fast: Callable[[Any], Any], stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function that is `fast` on a large array in compiled code for a CPU, and `stock` elsewhere."""

    def choose(x: Any) -> Any:
        large = backend() is Backend.XLA_CPU and x.shape.num_elements() >= WORTH_COMPILING_FROM
        return fast(x) if large else stock(x)

    return choose


def _number(value: float) -> Any:
    return tf.constant(value, tf.float64)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """By Horner's rule. The constant term comes first."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        result = result * x + coefficient
    return result


def _log_ratio(numerator: Any, denominator: Any) -> Any:
    """2 atanh(numerator / denominator), for a ratio within 0.172 of zero."""
    ratio = numerator / denominator
    return ratio * polynomial(ratio * ratio, _ATANH)


def _split(x: Any) -> tuple[Any, Any]:
    """`x` as mantissa * 2**exponent, with the mantissa between sqrt(1/2) and sqrt(2)."""
    bits = tf.bitcast(x, tf.int64)
    exponent = tf.bitwise.right_shift(bits - _BITS_OF_ROOT_HALF, 52)
    return tf.bitcast(bits - tf.bitwise.left_shift(exponent, 52), tf.float64), tf.cast(exponent, tf.float64)


def _with_edges(x: Any, result: Any) -> Any:
    """`result`, but with the logarithm's own values where x is negative, zero, infinite or NaN."""
    edge = tf.where(x < 0, _number(math.nan), tf.where(tf.equal(x, 0), _number(-math.inf), x))
    return tf.where((x > 0) & (x < math.inf), result, edge)


def log(x: Any) -> Any:
    """For x = m 2**e, log(x) = 2 atanh((m - 1) / (m + 1)) + e log(2)."""
    mantissa, exponent = _split(x)
    return _with_edges(x, _log_ratio(mantissa - 1, mantissa + 1) + exponent * math.log(2))


def log1p(x: Any) -> Any:
    """As `log` of 1 + x, but where the exponent is 0 it uses x itself, whose last digits the sum has lost."""
    mantissa, exponent = _split(1 + x)
    excess = tf.where(tf.equal(exponent, 0), x, mantissa - 1)
    return _with_edges(1 + x, _log_ratio(excess, excess + 2) + exponent * math.log(2))


def _staged(x: Any) -> Any:
    """Ends a loop at `x`. A processor overlaps more passes of a short loop than of one long chain of operations."""
    return stored(x) if x.shape.num_elements() <= STAGED_UP_TO else x


def _exp_as_ratio(x: Any) -> tuple[Any, Any]:
    """A numerator and a denominator of exp(x): 2**n times Pade's approximant at x - n log(2)."""
    x = tf.where(x < _UNDERFLOW, _number(_UNDERFLOW), x)
    x = _staged(tf.where(x > _OVERFLOW, _number(_OVERFLOW), x))
    exponent = tf.math.rint(x * (1 / math.log(2)))
    rest = _staged((x - exponent * _LOG_TWO[0]) - exponent * _LOG_TWO[1])
    even, odd = polynomial(rest * rest, _PADE[::2]), rest * polynomial(rest * rest, _PADE[1::2])
    # Adding 2**52 puts a whole number into the last bits, and the shift makes those the exponent of a float.
    power = tf.bitcast(tf.bitwise.left_shift(tf.bitcast(exponent + (2.0**52 + 1023), tf.int64), 52), tf.float64)
    return power * (even + odd), even - odd


def _softplus_tail(x: Any) -> Any:
    """log(1 + t) for t = exp(-|x|), where the exponent of 1 + t can only be 0 or 1."""
    below, above = _exp_as_ratio(-tf.abs(x))
    large = below > (math.sqrt(2) - 1) * above
    numerator, denominator = tf.where(large, below - above, below), below + tf.where(large, 3 * above, 2 * above)
    return _log_ratio(numerator, denominator) + tf.where(large, _number(math.log(2)), _number(0))


def softplus_tail(x: Any) -> Any:
    """softplus(x) - max(x, 0)."""
    return on_large_arrays(_softplus_tail, lambda x: tf.math.log1p(tf.exp(-tf.abs(x))))(x)


def sigmoid(x: Any) -> Any:
    """On a large array it takes one division, where XLA's exponential would add a second."""
    numerator, denominator = on_large_arrays(_exp_as_ratio, lambda x: (tf.exp(x), _number(1)))(-x)
    return denominator / (denominator + numerator)


def shift_product(x: Any, derivative: int = 0) -> Any:
    """x (x + 1) ... (x + SHIFT - 1), or its first derivative. It takes tensors and nodes alike, as do the series."""
    pair = x * (x + (SHIFT - 1))  # Each product (x + k)(x + SHIFT - 1 - k) is this plus a constant.
    in_pairs = np.polynomial.Polynomial.fromroots([-k * (SHIFT - 1 - k) for k in range(SHIFT // 2)])
    value = polynomial(pair, in_pairs.deriv(derivative).coef.tolist())
    return value * (2 * x + (SHIFT - 1)) if derivative else value


def stirling_series(x: Any) -> Any:
    """log x! - (x + 1/2) log x + x - log(2 pi) / 2, for x >= SHIFT."""
    inverse = 1 / x
    return polynomial(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]) * inverse


def digamma_series(x: Any) -> Any:
    """log x - 1 / (2 x) - digamma(x), for x >= SHIFT."""
    inverse = 1 / x
    return polynomial(inverse * inverse, [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]) * (inverse * inverse)


def _rising(x: Any) -> tuple[Any, Any, Any]:
    """For x below SHIFT: x + SHIFT, `shift_product` and its derivative. Otherwise x, 1 and 0."""
    small, product, slope = x < SHIFT, shift_product(x), shift_product(x, 1)
    return tf.where(small, x + SHIFT, x), tf.where(small, product, _number(1)), tf.where(small, slope, _number(0))


_log = on_large_arrays(log, deferred.math.log)


def positive_lgamma(x: Any) -> Any:
    """For x >= 0, by Stirling's series. A small x is first raised, with lgamma(x) = lgamma(x + 1) - log(x)."""
    shifted, product, _ = _rising(x)
    result = (shifted - 0.5) * (_log(shifted) - 1) + (math.log(2 * math.pi) - 1) / 2 + stirling_series(shifted)
    return tf.where(x < 0, _number(math.nan), result - _log(product))


def positive_digamma(x: Any) -> Any:
    """The derivative of `positive_lgamma`, term by term."""
    shifted, product, slope = _rising(x)
    return _log(shifted) - 0.5 * (1 / shifted) - digamma_series(shifted) - slope / product
