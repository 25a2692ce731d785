"""The exact likelihood of a stationary ARMA series without gaps, with no covariance matrix inside the loop.

Past its first p values, a series less its autoregression is a moving average of order q. The likelihood is that of
the moving average, times that of the first values given it. A step takes (p + 3) q products, where Kalman's filter
takes several times max(p, q) ** 2. The autoregression stays out of the recursion, which would carry its rounding errors
to the end: near a unit root those are large.
"""

import numpy as np

from pymcx.distributions.series import arma
from pymcx.distributions.series.base import time_first, time_last
from pymcx.distributions.series.sparse import joined
from pymcx.distributions.univariate.real import LOG_ROOT_TWO_PI
from pymcx.tensors import formulas as f
from pymcx.tensors.matrix_functions import cholesky, solve_triangular
from pymcx.tensors.scan import Values, sweep
from pymcx.tensors.value import Value, as_value


def _innovations(ma: Value, series: Value, others: Value | None) -> tuple[Value, Value]:
    """The errors of prediction of a moving average, and their variances for noise of variance 1, by Schur's recursion.

    The errors have a row for `series`, and one for each row of `others`, which is a series that goes on with zeros.
    """

    def step(state: Values, row: Values) -> tuple[Values, Values]:
        # Each row of `ahead` is what the past predicts of the next steps of a series. The last row is Schur's second
        # generator, which changes as such a prediction does. `tie` is the covariance of those steps with this error.
        ahead, tie, variance = state
        errors = row[0][..., None, None] * np.eye(ahead.shape[-2], 1) - ahead[..., :1]
        gains, moved = errors / variance, joined([ahead[..., 1:], [0.0]], -1)
        reflection = gains[..., -1:, :]
        updated = [moved + gains * tie, tie + reflection * moved[..., -1:, :]]
        return [*updated, variance - reflection * errors[..., -1:, :]], [errors[..., :-1, 0], variance[..., 0, 0]]

    covariances = arma.moving_covariances(ma[..., :0], ma, ma.shape[-1] + 1)[..., None, :]
    variance, tie, nothing = covariances[..., :1], covariances[..., 1:], np.zeros((1, ma.shape[-1]))
    ahead = joined([nothing, tie] if others is None else [nothing, -others, tie], -2)
    errors, variances = sweep(step, [ahead, tie, variance], [time_first(series)]).emitted
    return time_last(errors), time_last(variances)


def log_likelihood(ar: Value, ma: Value, scale: Value, first: Value, moving: Value) -> Value:
    """The log density of a series, from its `first` values, one for each of `ar`, and the `moving` average after."""
    if ma.shape[-1]:
        errors, variances = _innovations(ma, moving, arma.ties_to_later(ar, ma) if ar.shape[-1] else None)
        weighted = errors / variances[..., None, :]
        squares, log_determinant = (errors[..., 0, :] * weighted[..., 0, :]).sum(-1), f.log(variances).sum(-1)
    else:
        squares, log_determinant = (moving**2).sum(-1), as_value(0.0)
    if ar.shape[-1]:
        residuals, covariance = first[..., None], arma.autocovariance_matrix(ar, ma)
        if ma.shape[-1]:
            explained = weighted[..., 1:, :] @ errors.mT
            residuals, covariance = residuals - explained[..., :1], covariance - explained[..., 1:]
        factor = cholesky(covariance)
        squares = squares + (solve_triangular(factor, residuals) ** 2).sum((-2, -1))
        log_determinant = log_determinant + 2 * f.log(factor.diagonal(0, -2, -1)).sum(-1)
    length = ar.shape[-1] + moving.shape[-1]
    return -0.5 * (squares / scale**2 + log_determinant) - length * (f.log(scale) + LOG_ROOT_TWO_PI)
