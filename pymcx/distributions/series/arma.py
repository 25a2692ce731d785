"""Lag polynomials, and the stationary start of x[t] = sum of ar[k] * x[t - 1 - k] + e[t] + sum of ma[k] * e[t - 1 - k].

Coefficients lie along the last axis, from lag 1 on.
"""

import numpy as np

from pymcx.distributions.constraints import Condition
from pymcx.distributions.series.sparse import joined
from pymcx.tensors import formulas as f
from pymcx.tensors.matrix_functions import solve, solve_triangular
from pymcx.tensors.scan import Values
from pymcx.tensors.value import Value


def _at(x: Value, places: np.ndarray) -> Value:
    """`x[..., places]`, with 0 for a place beyond either end."""
    return joined([x, [0.0]], -1)[..., np.where((places >= 0) & (places < x.shape[-1]), places, x.shape[-1])]


def with_seasons(plain: Value, seasonal: Value, period: int) -> Value:
    """The coefficients c of 1 + c(B) = (1 + plain(B)) * (1 + seasonal(B**period))."""
    places = np.arange(1, plain.shape[-1] + period * seasonal.shape[-1] + 1)
    if not len(places):
        return plain
    polynomial = joined([[1.0], plain], -1)
    product = _at(polynomial, places)
    for k in range(seasonal.shape[-1]):
        product = product + seasonal[..., k : k + 1] * _at(polynomial, places - period * (k + 1))
    return product


def partial_autocorrelations(ar: Value) -> Value:
    """They all lie between -1 and 1 exactly if the process is stationary. This is Levinson's recursion, backwards."""
    found: Values = []
    for _ in range(ar.shape[-1]):
        last, earlier = ar[..., -1:], ar[..., :-1]
        found.insert(0, last)
        ar = (earlier + last * earlier[..., ::-1]) / (1 - last**2) if earlier.size else earlier
    return f.concatenate(found, -1)


def from_partial_autocorrelations(partial: Value) -> Value:
    """The inverse of `partial_autocorrelations`."""
    ar = partial[..., :1]
    for k in range(1, partial.shape[-1]):
        last = partial[..., k : k + 1]
        ar = f.concatenate([ar - last * ar[..., ::-1], last], -1)
    return ar


def is_stationary(ar: Value) -> Value:
    return (abs(partial_autocorrelations(ar)) < 1).all(-1)


def stationary_start(subject: str, ar: Value) -> Condition:
    """The requirement on the coefficients of a series that starts in its stationary distribution."""
    quality = "those of a stationary process (pm.Stationary is a prior that keeps them so; difference a trend away)"
    return Condition(subject, quality, ar, is_stationary(ar))


def _impulse_response(ar: Value, ma: Value, count: int) -> Value:
    """The weights of e[t], e[t - 1], ... in x[t], as a column."""
    lags = np.arange(count)
    moving = _at(joined([[1.0], ma], -1), lags[:, None])
    return solve_triangular(_at(joined([[1.0], -ar], -1), lags[:, None] - lags), moving)


def moving_covariances(ar: Value, ma: Value, count: int) -> Value:
    """The covariances of x[t] with the moving averages in x[t], x[t + 1], ..., for noise of variance 1."""
    moving, terms = joined([[1.0], ma], -1), np.arange(ma.shape[-1] + 1)
    response = _impulse_response(ar, ma, len(terms)) if ar.shape[-1] else moving[..., None]
    return (_at(moving, np.arange(count)[:, None] + terms) @ response)[..., 0]


def autocovariance_matrix(ar: Value, ma: Value) -> Value:
    """The covariance of as many consecutive values as `ar` has, for noise of variance 1, by Yule and Walker."""
    lags = np.arange(ar.shape[-1] + 1)
    polynomial = joined([[1.0], -ar], -1)
    equations = _at(polynomial, lags[:, None] - lags) + _at(polynomial, np.where(lags > 0, lags[:, None] + lags, -1))
    sides = moving_covariances(ar, ma, len(lags))[..., None]
    return solve(equations, sides)[..., 0][..., abs(lags[:-1, None] - lags[:-1])]


def ties_to_later(ar: Value, ma: Value) -> Value:
    """The covariances of the first values, one for each of `ar`, with the moving averages of the steps after them."""
    first, later = np.arange(ar.shape[-1]), ar.shape[-1] + np.arange(ma.shape[-1])
    return _at(moving_covariances(ar, ma, ma.shape[-1] + 1), later - first[:, None])


def state_size(ar: Value, ma: Value) -> int:
    """Entry j of the state is the part of x[t + j] that comes from values before t and from noise up to t."""
    return max(ar.shape[-1], ma.shape[-1] + 1)


def _in_force(x: Value, steps: np.ndarray, places: np.ndarray) -> Value:
    """`x[..., steps, places]` of `timed` coefficients, with 0 beyond the last lag. The last step's hold after it."""
    count, lags = x.shape[-2:]
    flat = np.where(places < lags, np.minimum(steps, count - 1) * lags + places, -1)
    return _at(x.reshape(*x.shape[:-2], count * lags), flat)


def first_state_covariance(ar: Value, ma: Value) -> Value:
    """For noise of variance 1, and `timed` coefficients of which the first have held since long before."""
    rows, lags = np.arange(state_size(ar, ma)), np.arange(ar.shape[-1])
    of_noise = _in_force(joined([[1.0], ma], -1), rows[:, None], rows[:, None] + rows)
    if not len(lags):
        return of_noise @ of_noise.mT
    of_values, first = _in_force(ar, rows[:, None], rows[:, None] + lags), (ar[..., 0, :], ma[..., 0, :])
    between = _at(_impulse_response(*first, len(rows))[..., 0], rows - 1 - lags[:, None])
    shared = of_values @ between @ of_noise.mT
    return of_values @ autocovariance_matrix(*first) @ of_values.mT + shared + shared.mT + of_noise @ of_noise.mT


def state_dynamics(ar: Value, ma: Value) -> tuple[Value, Value]:
    """From `timed` coefficients: the transitions between steps, and the columns that their noise takes."""
    rows = np.arange(state_size(ar, ma))

    def leading_on(x: Value) -> Value:
        """Entry j of the state that a transition makes takes the coefficient that is in force j steps later."""
        return _in_force(x, np.arange(1, max(x.shape[-2], 2))[:, None] + rows, rows)[..., None]

    return joined([leading_on(ar), np.eye(len(rows), len(rows) - 1)], -1), leading_on(joined([[1.0], ma], -1))
