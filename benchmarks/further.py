"""Simulated data for nine further models, of kinds that the 13 real posteriors lack.

The stored references belong to exactly these numbers, so they come from `RandomState`, whose streams NumPy has
frozen. After any change here, run `python -m benchmarks.make_references`.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

SEED = 1


def _predictors(random: RandomState, rows: int, columns: int, correlation: float = 0.3) -> np.ndarray:
    shared = random.normal(size=(rows, 1))
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * random.normal(size=(rows, columns))


def cubic_bsplines(x: np.ndarray, count: int) -> np.ndarray:
    """`count` cubic B-splines on evenly spaced knots that cover [0, 1]."""
    distance = np.abs(x[:, None] * (count - 3) - np.arange(-1, count - 1))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def crossed(random: RandomState) -> dict[str, np.ndarray]:
    """1,200 responses of 60 subjects to 40 items."""
    subject, item, x = random.randint(60, size=1200), random.randint(40, size=1200), random.normal(size=1200)
    mean = 1 + 0.4 * x + random.normal(0, 0.6, 60)[subject] + random.normal(0, 0.4, 40)[item]
    return {"subject": subject, "item": item, "x": x, "y": random.normal(mean, 1)}


def negative_binomial(random: RandomState) -> dict[str, np.ndarray]:
    """500 overdispersed counts with 5 predictors."""
    X = _predictors(random, 500, 5)
    mean, concentration = np.exp(1.5 + X @ [0.5, -0.3, 0.2, 0.0, 0.1]), 3.0
    return {"X": X, "y": random.negative_binomial(concentration, concentration / (concentration + mean))}


def survival(random: RandomState) -> dict[str, np.ndarray]:
    """600 Weibull lifetimes with 4 predictors, about a third of them right-censored."""
    X = _predictors(random, 600, 4)
    lifetime = np.exp(1 + X @ [0.5, -0.4, 0.2, 0.0]) * random.weibull(1.5, 600)
    follow_up = random.uniform(0.5, 8, 600)
    return {"X": X, "time": np.minimum(lifetime, follow_up), "censored": lifetime > follow_up}


def ordinal(random: RandomState) -> dict[str, np.ndarray]:
    """600 ratings from 0 to 4 with 4 predictors."""
    X = _predictors(random, 600, 4)
    latent = X @ [0.8, -0.5, 0.3, 0.0] + random.logistic(size=600)
    return {"X": X, "y": np.searchsorted([-1.5, -0.4, 0.6, 1.8], latent)}


def splines(random: RandomState) -> dict[str, np.ndarray]:
    """400 points on a wavy curve, and a basis of 20 cubic B-splines."""
    x = np.sort(random.uniform(size=400))
    return {"basis": cubic_bsplines(x, 20), "y": random.normal(2 + np.sin(12 * x) * np.exp(-x) + x, 0.3)}


def horseshoe(random: RandomState) -> dict[str, np.ndarray]:
    """100 rows with 40 predictors, of which 4 matter."""
    X = _predictors(random, 100, 40)
    return {"X": X, "y": random.normal(0.5 + X[:, :4] @ [1.5, -1.0, 0.7, 0.5], 1)}


def dose_response(random: RandomState) -> dict[str, np.ndarray]:
    """20 responses at each of 12 doses, on a four-parameter Hill curve."""
    dose = np.repeat(np.geomspace(0.1, 100, 12), 20)
    return {"dose": dose, "y": random.normal(2 + 10 / (1 + (8 / dose) ** 1.3), 1)}


def volatility(random: RandomState) -> dict[str, np.ndarray]:
    """300 returns whose log variance is an AR(1) series."""
    phi, sigma = 0.92, 0.4
    h = [random.normal(0, sigma / np.sqrt(1 - phi**2))]
    for shock in random.normal(0, sigma, 299):
        h.append(phi * h[-1] + shock)
    return {"y": random.normal(0, np.exp((np.array(h) - 1) / 2))}


def growth(random: RandomState) -> dict[str, np.ndarray]:
    """The weights of 30 animals at five ages, each on a straight line of its own."""
    animal, age = np.repeat(np.arange(30), 5), np.tile([8.0, 15.0, 22.0, 29.0, 36.0], 30)
    mean = random.normal(105, 10, 30)[animal] + random.normal(6, 0.5, 30)[animal] * age
    return {"animal": animal, "age": age, "y": random.normal(mean, 6)}


SIMULATORS: dict[str, Callable[[RandomState], dict[str, np.ndarray]]] = {
    simulator.__name__: simulator
    for simulator in (
        crossed,
        negative_binomial,
        survival,
        ordinal,
        splines,
        horseshoe,
        dose_response,
        volatility,
        growth,
    )
}

# The horseshoe's local scales and slab have no finite variance, so there is no sd to check them against.
REPORTED = {
    "crossed": ("intercept", "slope", "sigma_subject", "sigma_item", "sigma", "u", "v"),
    "negative_binomial": ("alpha", "beta", "concentration"),
    "survival": ("alpha", "beta", "k"),
    "ordinal": ("cutpoints", "beta"),
    "splines": ("intercept", "tau", "w", "sigma"),
    "horseshoe": ("intercept", "beta", "tau", "sigma"),
    "dose_response": ("e0", "emax", "ed50", "hill", "sigma"),
    "volatility": ("mu", "phi", "sigma", "h"),
    "growth": ("mu_alpha", "mu_beta", "sigma_alpha", "sigma_beta", "sigma", "alpha", "beta"),
}


def simulate(name: str) -> dict[str, np.ndarray]:
    """The data of a further model: the same on every call."""
    return SIMULATORS[name](RandomState(SEED))
