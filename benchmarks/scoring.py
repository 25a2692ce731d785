"""The effective sample size of a fit, and whether it is right. Every engine is scored by this code."""

from collections.abc import Callable, Mapping
from typing import Any

import arviz as az
import numpy as np
import xarray as xr
from scipy import stats

from benchmarks.posteriors import Reference

Draws = Mapping[str, np.ndarray]  # name -> array [chain, draw, ...]

# ArviZ 1.0 changed its default tail quantiles, so they are always passed.
TAIL_QUANTILES = (0.05, 0.95)
SD_TOLERANCE = 0.15
HEAVY_KURTOSIS = 10
RHAT_LIMIT = 1.01
RHAT_LIMIT_MANY_VALUES = 1.02
MANY_VALUES = 100


def draws_of(fit: Any, names: Any) -> dict[str, np.ndarray]:
    """The posterior draws of the variables in `names` (a reference will do), from an ArviZ result."""
    return {name: np.asarray(fit["posterior"][name]) for name in names}


def min_ess(draws: Draws) -> float:
    """The least of the bulk and tail ESS over every value of every variable; 0 where a value is not finite."""
    values = _flatten(draws)
    bulk = az.ess(values, method="bulk")["x"]
    tail = az.ess(values, method="tail", prob=TAIL_QUANTILES)["x"]
    return float(np.nan_to_num(np.minimum(bulk.values, tail.values).min()))


def convergence_problems(draws: Draws) -> list[str]:
    """The variables whose R-hat is above 1.01 (1.02 where there are over 100 values), or is not a number."""
    count = sum(np.size(values[0, 0]) for values in draws.values())
    limit = RHAT_LIMIT_MANY_VALUES if count > MANY_VALUES else RHAT_LIMIT
    found = []
    for name, values in draws.items():
        with np.errstate(invalid="ignore", divide="ignore"):
            rhat = az.rhat(_flatten({name: values}))["x"].values.reshape(values.shape[2:])
        found += _worst(name, rhat, limit, "R-hat is {:.3f}")
    return found


def mean_problems(draws: Draws, reference: Reference, errors: float = 4.5) -> list[str]:
    """The variables with a mean that is over `errors` combined Monte Carlo errors from the reference."""
    found = []
    for name, values in draws.items():
        expected = reference[name]
        distance = np.abs(values.mean(axis=(0, 1)) - expected["mean"]) / np.hypot(_mcse(values), expected["mcse_mean"])
        found += _worst(name, distance, errors, "the mean is {:.1f} Monte Carlo errors from the reference")
    return found


def problems(
    draws: Draws, reference: Reference, errors: float = 4.5, long_run: Callable[[], Draws] | None = None
) -> list[str]:
    """What is wrong with a fit, as one line per variable and check. A right fit has none.

    A fit is right when its R-hats pass, every mean is within `errors` combined Monte Carlo errors of the
    reference, and every sd is within 15% of it or within `errors` of its own Monte Carlo errors. A value whose
    kurtosis is above 10 is judged by its 5% and 95% quantiles instead of its sd, against those of `long_run()` if that
    is given. Variables that the reference lacks are ignored.
    """
    found, scored = [], {}
    for name, expected in reference.items():
        if name not in draws:
            found.append(f"{name}: missing from the fit")
        elif np.shape(draws[name])[2:] != np.shape(expected["mean"]):
            found.append(f"{name}: shape {np.shape(draws[name])[2:]}, not {np.shape(expected['mean'])}")
        else:
            scored[name] = np.asarray(draws[name], dtype=float)
    found += convergence_problems(scored) + mean_problems(scored, reference, errors)
    for name, values in scored.items():
        expected = reference[name]
        sd_error = np.abs(values.std(axis=(0, 1), ddof=1) / expected["sd"] - 1)
        is_excused = sd_error <= errors * _mcse(values, "sd") / expected["sd"]
        is_heavy = stats.kurtosis(values, axis=(0, 1), fisher=False) > HEAVY_KURTOSIS
        if long_run is not None and is_heavy.any():
            is_excused |= is_heavy
            distance = np.where(is_heavy, _tail_distance(values, long_run()[name]), 0)
            found += _worst(name, distance, errors, "a tail quantile is {:.1f} Monte Carlo errors from a long run's")
        found += _worst(name, np.where(is_excused, 0, sd_error), SD_TOLERANCE, "the sd is {:.0%} from the reference")
    return found


def _mcse(values: np.ndarray, method: str = "mean", **options: float) -> np.ndarray:
    return az.mcse(_flatten({"x": values}), method=method, **options)["x"].values.reshape(values.shape[2:])


def _tail_distance(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The larger difference between the tail quantiles of two runs, in combined Monte Carlo errors."""
    distances = []
    for prob in TAIL_QUANTILES:
        first, second = (np.quantile(x, prob, axis=(0, 1)) for x in (values, others))
        error = np.hypot(*(_mcse(x, "quantile", prob=prob) for x in (values, others)))
        distances.append(np.abs(first - second) / np.maximum(error, 1e-300))
    return np.max(distances, 0)


def summarise(draws: Draws) -> Reference:
    """A reference from a long run."""
    return {
        name: {
            "mean": values.mean(axis=(0, 1)),
            "sd": values.std(axis=(0, 1), ddof=1),
            "mcse_mean": _mcse(values),
        }
        for name, values in draws.items()
    }


def _flatten(draws: Draws) -> xr.Dataset:
    """Every value as one variable `x`, laid out so that each value's draws are contiguous."""
    rows = [np.moveaxis(np.reshape(values, (*np.shape(values)[:2], -1)), -1, 0) for values in draws.values()]
    return xr.Dataset({"x": (("value", "chain", "draw"), np.ascontiguousarray(np.concatenate(rows), dtype=float))})


def _worst(name: str, figures: np.ndarray, limit: float, message: str) -> list[str]:
    failing = ~(figures <= limit)  # NaN fails too
    if not failing.any():
        return []
    position = np.unravel_index(np.argmax(figures), np.shape(figures))
    label = f"{name}[{', '.join(map(str, position))}]" if position else name
    others = f" ({failing.sum()} values fail)" if failing.sum() > 1 else ""
    return [f"{label}: {message.format(figures[position])}{others}"]
