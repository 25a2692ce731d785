"""ArviZ's importance sampling, and its results, under either version. ArviZ is imported at first use, as it is slow."""

import math
import warnings
from typing import Any

import numpy as np
import xarray as xr

from pymcx.comparison.outcomes import Units
from pymcx.prediction.fitted import LEADING
from pymcx.results.diagnostics import estimators
from pymcx.results.fit import from_groups, uses_data_trees

FEWEST_DRAWS = 100  # The Pareto tail is fitted to a fifth of these, and fewer than 20 say nothing of its shape.
MOST_VALUES = 500  # The efficiency only sets the length of that tail, so a rough mean is enough.
PIECE_ENTRIES = 2**22  # ArviZ makes several copies of what it is given, so it gets 32 MB at a time.


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Over the axes chain and draw."""
    peak = values.max((0, 1))
    peak = np.where(np.isfinite(peak), peak, 0.0)
    with np.errstate(divide="ignore"):  # SciPy's logsumexp takes several times as long, and no empty array.
        return np.asarray(peak + np.log(np.exp(values - peak).mean((0, 1))))


def effective_draws(values: np.ndarray) -> np.ndarray:
    """How many draws `log_mean_exp` rests on, by Kish's formula. It is 0 where every value is minus infinity."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(values - values.max((0, 1)))
    return np.nan_to_num(weights.sum((0, 1)) ** 2 / (weights**2).sum((0, 1)))


def good_k(draws: int) -> float:
    """The Pareto k up to which importance sampling with so many draws is reliable, as ArviZ has it."""
    return min(1 - 1 / math.log10(draws), 0.7)


def relative_efficiency(posterior: xr.Dataset) -> float:
    """The mean ESS of a posterior's values for each draw, as `az.loo` has it. Of many values, a sample serves."""
    chains, draws = (posterior.sizes[axis] for axis in LEADING)
    if chains == 1 or draws < estimators.FEWEST_DRAWS:
        return 1.0
    stride = -(-sum(x.size for x in posterior.values()) // (chains * draws * MOST_VALUES))
    arrays = [x.transpose(*LEADING, ...).to_numpy().reshape(chains, draws, -1) for x in posterior.values()]
    series = np.concatenate([x[..., ::stride] for x in arrays], -1, dtype=float).transpose(2, 0, 1)
    halves = np.concatenate([series[..., : draws // 2], series[..., -(draws // 2) :]], 1)
    return float(np.nanmean(1 / estimators.autocorrelation_time(halves)))


def importance_sampling(log_likelihood: np.ndarray, efficiency: float) -> np.ndarray:
    """The rows elpd, Pareto k, in-sample log density and variance, of an array with the axes chain, draw and unit."""
    chains, draws, count = log_likelihood.shape
    width = max(PIECE_ENTRIES // (chains * draws), 1)
    pieces = [_smoothed(log_likelihood[..., start : start + width], efficiency) for start in range(0, count, width)]
    return np.hstack([np.empty((4, 0)), *pieces])


def _smoothed(log_likelihood: np.ndarray, efficiency: float) -> np.ndarray:
    import arviz

    # Where many draws share the largest weight, the weights are bounded, and ArviZ finds no tail to fit.
    ties = (log_likelihood == log_likelihood.min((0, 1))).sum((0, 1))
    has_tail = ties < math.sqrt(log_likelihood[..., 0].size)
    elpd, k = np.zeros(len(ties)), np.zeros(len(ties))
    elpd[~has_tail] = -log_mean_exp(-log_likelihood[..., ~has_tail])
    if has_tail.any():
        labels = dict(zip(LEADING, map(np.arange, log_likelihood.shape), strict=False))
        group = xr.Dataset({"y": ((*LEADING, "unit"), log_likelihood[..., has_tail])}, labels)
        scale = {} if uses_data_trees() else {"scale": "log"}
        with warnings.catch_warnings(action="ignore"):  # It warns of the high k that the caller goes on to repair.
            found = arviz.loo(from_groups({"log_likelihood": group}), pointwise=True, reff=efficiency, **scale)
        elpd[has_tail], k[has_tail] = found["elpd_i" if uses_data_trees() else "loo_i"], found["pareto_k"]
    return np.stack([elpd, np.where(np.isnan(k), np.inf, k), log_mean_exp(log_likelihood), log_likelihood.var((0, 1))])


def result(
    units: Units,
    elpd: np.ndarray,
    p: float,
    draws: int,
    warning: bool,
    *,
    k: np.ndarray | None = None,
    folds: int = 0,
    **more: Any,
) -> Any:
    """ArviZ's result for LOO, which has the Pareto `k`, or for so many `folds`. `more` become further attributes."""
    total, se = float(elpd.sum()), math.nan
    if len(elpd) > 1 and np.isfinite(elpd).all():
        se = math.sqrt(len(elpd) * elpd.var(ddof=1 if uses_data_trees() else 0))  # Each version has its own convention.
    shared: dict[str, Any] = {"n_samples": draws, "n_data_points": units.size, "warning": warning, "scale": "log"}
    shared |= {"good_k": None} if k is None else {"good_k": good_k(draws), "pareto_k": units.labelled(k, "pareto_k")}
    if not uses_data_trees():
        from arviz.stats.stats_utils import ELPDData

        # Before 1.0 it knows only LOO and WAIC, and reads the first three entries by position.
        entries = {"elpd_loo": total, "se": se, "p_loo": p, "loo_i": units.labelled(elpd, "loo_i")}
        entries |= shared | more
        return ELPDData(data=list(entries.values()), index=list(entries))
    from arviz_stats import utils

    fields: dict[str, Any] = {"elpd": total, "se": se, "p": p, "elpd_i": units.labelled(elpd, "elpd_i")} | shared
    found = utils.ELPDDataLOOKFold(n_folds=folds, **fields) if k is None else utils.ELPDDataLOO(**fields)
    vars(found).update(more)
    return found
