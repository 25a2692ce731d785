"""Series. The references are joint normal densities, sums over all paths, and plain loops."""

import itertools
import math

import numpy as np
from scipy import linalg, special, stats

import pymcx as pm
from tests.cases import Case, Reference


def autoregression(coefficients, scale, constant, loc, spread, steps):
    """The joint normal law of a series whose first values are independent normals."""
    order, differences = len(coefficients), np.eye(steps)
    for t in range(order, steps):
        differences[t, t - order : t] = -np.asarray(coefficients)[::-1]
    first, inverse = np.arange(steps) < order, np.linalg.inv(differences)
    root = inverse * np.where(first, spread, scale)
    return inverse @ np.where(first, loc, constant), root @ root.T


def state_space(transition, transition_covariance, observation, observation_covariance, mean, covariance, steps):
    """The mean and covariance of all states, flattened, followed by all observations."""
    transition, observation = np.atleast_2d(transition, observation)
    size = len(transition)
    carry = np.linalg.inv(np.eye(size * steps) - np.kron(np.eye(steps, k=-1), transition))
    seen = np.kron(np.eye(steps), observation) @ carry
    mixing = np.block([[carry, np.zeros(seen.T.shape)], [seen, np.eye(len(seen))]])
    noise = linalg.block_diag(covariance, *[transition_covariance] * (steps - 1), *[observation_covariance] * steps)
    return mixing[:, :size] @ np.atleast_1d(mean), mixing @ noise @ mixing.T


def paths(initial, transition, log_emission):
    """Every path of states, and its joint log density with the observations; `log_emission` is (steps, states)."""
    steps, count = log_emission.shape
    every = np.array(list(itertools.product(range(count), repeat=steps)))
    with np.errstate(divide="ignore"):
        prior = np.log(initial)[every[:, 0]] + np.log(transition)[every[:, :-1], every[:, 1:]].sum(1)
    return every, prior + log_emission[np.arange(steps), every].sum(1)


def _normal(mean, covariance, shape):
    dist = stats.multivariate_normal(mean, covariance)
    moments = {"mean": mean.reshape(shape), "var": np.diag(covariance).reshape(shape)}
    return Reference(logpdf=lambda x: dist.logpdf(np.ravel(x)), **moments)


def _observations(*system, shape):
    mean, covariance = state_space(*system, shape[0])
    count = math.prod(shape)
    return _normal(mean[-count:], covariance[-count:, -count:], shape)


def _markov(initial, transition, log_emission, means, variances, steps):
    occupied = np.array([initial @ np.linalg.matrix_power(transition, t) for t in range(steps)])
    mean = occupied @ means

    def density(x):
        return special.logsumexp(paths(initial, transition, log_emission(np.asarray(x)[:, None]))[1])

    return Reference(logpdf=density, logpmf=density, mean=mean, var=occupied @ (variances + means**2) - mean**2)


def _garch(omega, alpha, beta, initial_scale, loc):
    def variances(squares):
        found = [initial_scale**2]
        for t in range(3):
            found.append(omega + alpha * squares(t, found[-1]) + beta * found[-1])
        return np.array(found)

    return Reference(
        logpdf=lambda x: stats.norm(loc, np.sqrt(variances(lambda t, _: (x[t] - loc) ** 2))).logpdf(x).sum(),
        mean=np.full(4, loc),
        var=variances(lambda _, variance: variance),
    )


def _arma(scale, ar, ma, loc):
    weights = np.r_[1, (ar + ma) * ar ** np.arange(200)] * scale
    return _normal(np.full(4, loc), linalg.toeplitz(np.correlate(weights, weights, "full")[200:204]), (4,))


def _triangle(sign):
    """The stationary coefficients of order 2 fill the triangle with the corners (-2, -1), (2, -1) and (0, 1)."""
    return Reference(logpdf=lambda x: -math.log(4), mean=sign * np.array([0, -1 / 3]), var=np.array([2 / 3, 2 / 9]))


_POINTS = [np.array([0.3, -1.2, 0.8, 2.5]), np.array([40.0, 41.0, -7.0, 0.0])]
_CHAIN = {"initial": np.array([0.3, 0.7]), "transition": np.array([[0.8, 0.2], [0.35, 0.65]])}
_BAD_CHAINS = [{"initial": np.array([0.5, 0.6])}, {"transition": np.array([[1.2, -0.2], [0.5, 0.5]])}]
_ONE_WAY = {"initial": np.array([1.0, 0.0]), "transition": np.array([[0.5, 0.5], [0.0, 1.0]])}

CASES = [
    Case(
        lambda loc, spread, scale, drift: pm.GaussianRandomWalk(pm.Normal(loc, spread), scale, 4, drift=drift),
        {"loc": 1.0, "spread": 2.0, "scale": 0.7, "drift": -0.3},
        lambda loc, spread, scale, drift: _normal(*autoregression([1], scale, drift, loc, spread, 4), (4,)),
        _POINTS,
        invalid=[{"scale": -1.0}, {"spread": 0.0}],
    ),
    Case(
        lambda coefficients, scale, constant: pm.AutoRegressive(
            coefficients, scale, pm.Normal(1, 2), 4, constant=constant
        ),
        {"coefficients": np.array([0.6, -0.3]), "scale": 0.7, "constant": 0.4},
        lambda coefficients, scale, constant: _normal(*autoregression(coefficients, scale, constant, 1, 2, 4), (4,)),
        _POINTS,
        invalid=[{"scale": 0.0}],
    ),
    Case(
        lambda **parameters: pm.GARCH11(**parameters, steps=4),
        {"omega": 0.4, "alpha": 0.15, "beta": 0.5, "initial_scale": 0.8, "loc": 0.2},
        _garch,
        _POINTS,
        invalid=[{"omega": 0.0}, {"alpha": -0.1}, {"beta": -0.1}, {"initial_scale": -1.0}],
        edges=[({"alpha": 0.0, "beta": 0.0, "omega": 0.64}, np.full(4, 0.2), 4 * stats.norm(0, 0.8).logpdf(0))],
    ),
    Case(
        lambda initial, transition: pm.MarkovChain(initial, transition, 4),
        _CHAIN,
        lambda initial, transition: _markov(
            initial, transition, lambda x: np.where(x == [0, 1], 0, -np.inf), np.arange(2), 0, 4
        ),
        [np.array([0.0, 1.0, 1.0, 0.0])],
        outside=[np.array([0.0, 2.0, 1.0, 0.0]), np.array([0.0, 0.5, 1.0, 0.0])],
        invalid=_BAD_CHAINS,
        edges=[(_ONE_WAY, np.array([0.0, 1.0, 1.0, 1.0]), math.log(0.5))],
    ),
    Case(
        lambda initial, transition, means: pm.HiddenMarkovModel(initial, transition, pm.Normal(means, 1.0), 4),
        _CHAIN | {"means": np.array([-0.5, 1.0])},
        lambda initial, transition, means: _markov(initial, transition, stats.norm(means).logpdf, means, 1, 4),
        _POINTS,
        invalid=_BAD_CHAINS,
        edges=[(_ONE_WAY | {"means": np.zeros(2)}, np.zeros(4), 4 * stats.norm.logpdf(0))],
        batches=False,  # an axis before the emission's last is time
    ),
    Case(
        lambda initial, transition: pm.HiddenMarkovModel(initial, transition, pm.Poisson([1.0, 6.0]), 4),
        _CHAIN,
        lambda initial, transition: _markov(
            initial, transition, stats.poisson([1, 6]).logpmf, np.array([1, 6]), np.array([1, 6]), 4
        ),
        [np.array([0.0, 7.0, 3.0, 900.0])],
        outside=[np.array([0.0, -1.0, 1.0, 0.0]), np.array([0.0, 0.5, 1.0, 0.0])],
        label="counts",
    ),
    Case(
        lambda g, q, h, r, loc, spread: pm.LinearGaussianStateSpace(
            g, q, h, r, pm.MultivariateNormal(loc, scale_tril=spread), 3
        ),
        {
            "g": np.array([[0.9, 0.4], [-0.2, 0.7]]),
            "q": np.array([[0.5, 0.1], [0.1, 0.3]]),
            "h": np.array([[1.0, 0.5], [-0.3, 0.8]]),
            "r": np.array([[0.6, -0.2], [-0.2, 0.9]]),
            "loc": np.array([1.0, -1.0]),
            "spread": np.array([[1.2, 0.0], [0.3, 0.8]]),
        },
        lambda g, q, h, r, loc, spread: _observations(g, q, h, r, loc, spread @ spread.T, shape=(3, 2)),
        [np.array([[0.3, -1.2], [0.8, 2.5], [30.0, 0.0]])],
        invalid=[{"q": np.array([[0.5, 1.0], [1.0, 0.3]])}, {"r": np.array([[0.6, 0.2], [-0.2, 0.9]])}],
    ),
    Case(
        lambda g, q, h, r: pm.LinearGaussianStateSpace(g, q, h, r, pm.Normal(1, 2), 4),
        {"g": 0.8, "q": 0.5, "h": 1.5, "r": 0.6},
        lambda g, q, h, r: _observations(g, q, h, r, 1, 4, shape=(4,)),
        _POINTS,
        invalid=[{"q": -0.1}, {"r": -0.1}],
        edges=[
            (
                {"g": 0.0, "q": 0.0},
                np.zeros(4),
                stats.norm([1.5, 0, 0, 0], np.sqrt([9.6, 0.6, 0.6, 0.6])).logpdf(0).sum(),
            )
        ],
        batches=False,  # a batch of numbers needs its matrix axes
        label="scalar",
    ),
    Case(
        lambda scale, ar, ma, loc: pm.SARIMA(scale, ar, ma, loc=loc, steps=4),
        {"scale": 0.7, "ar": np.array([0.5]), "ma": np.array([0.3]), "loc": 0.4},
        _arma,
        _POINTS,
        invalid=[{"scale": 0.0}, {"ar": np.array([1.1])}],
    ),
    Case(
        lambda step, noise: pm.Structural([pm.structural.Level(step, pm.Normal(1, 2))], noise, 4),
        {"step": 0.7, "noise": 0.6},
        lambda step, noise: _observations(1, step**2, 1, noise**2, 1, 4, shape=(4,)),
        _POINTS,
        invalid=[{"step": -0.1}, {"noise": -0.1}],
    ),
    Case(
        lambda lags, covariance: pm.VectorAutoRegressive(lags, covariance, pm.Normal(1, 2), 3),
        {"lags": np.array([[[0.9, 0.4], [-0.2, 0.7]]]), "covariance": np.array([[0.5, 0.1], [0.1, 0.3]])},
        lambda lags, covariance: _observations(
            lags[0], covariance, np.eye(2), np.zeros((2, 2)), np.ones(2), 4 * np.eye(2), shape=(3, 2)
        ),
        [np.array([[0.3, -1.2], [0.8, 2.5], [30.0, 0.0]])],
        invalid=[{"covariance": np.array([[0.5, 1.0], [1.0, 0.3]])}],
    ),
    *(
        Case(
            lambda concentration, dist=dist: dist(2, concentration),
            {"concentration": 1.0},
            lambda concentration, sign=sign: _triangle(sign),
            [sign * np.array([1.2, -0.5])],
            outside=[sign * np.array([0.7, 0.5])],
            invalid=[{"concentration": 0.0}],
        )
        for dist, sign in ((pm.Stationary, 1), (pm.Invertible, -1))
    ),
]
