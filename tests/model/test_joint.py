"""Gaussian unknowns that the data tie together: which are found, and that their coordinates are exact and white."""

import dataclasses

import arviz as az
import numpy as np
import pytest
from scipy import stats

import pymcx as pm
from pymcx.distributions.univariate.spreads import support_as_spread
from pymcx.graph.evaluation import Evaluator, Mapper
from pymcx.graph.gradient import gradients
from pymcx.graph.node import constant, placeholder
from pymcx.graph.ops.feedback import feedback
from pymcx.model.target.layout import Layout
from pymcx.model.target.posterior import build_target, plan_of, target_of
from pymcx.tensors.value import as_value

random = np.random.default_rng(0)
GROUP, OTHER, X = np.repeat([0, 1, 2], [40, 2, 18]), np.arange(60) % 4, random.normal(size=60)
Y = 3 + np.array([-1.0, 0.5, 1.5])[GROUP] + random.normal(size=60)
BASIS, MANY, RING = random.normal(size=(60, 7)), np.arange(60) % 20, [(k, (k + 1) % 60) for k in range(60)]


def scale(name):
    return pm.HalfNormal(1, name=name)


def crossed():
    b = pm.Normal([1, 0], [2, 0.5], name="b")
    early = pm.Deterministic(2 * b, name="early")
    u = pm.Normal(0.3, scale("s"), sample_shape=3, name="u")
    v = pm.StudentT(4, 0, scale("t"), sample_shape=4, name="v")
    return early[0] + early[1] * X + u[GROUP] - 2 * v[OTHER]


def nested():
    top = pm.Normal(pm.Flat(name="mean"), scale("s"), sample_shape=4, name="top")
    return pm.Normal(top[np.arange(12) % 4], scale("t"), name="low")[MANY % 12] + pm.Normal(0, 1, name="b") * X


def series():
    level = pm.GaussianRandomWalk(pm.Normal(1, 3), scale("s"), steps=60, drift=pm.Normal(0, 1, name="b"), name="level")
    return level + pm.AutoRegressive(-np.ones(3), scale("t"), pm.Flat(), steps=60, name="season")


def spectrum():
    weights = pm.Normal(0, 1, sample_shape=7, name="w")
    return pm.Normal(0, 5, name="b") + BASIS @ (weights * scale("s") * np.exp(-scale("t") * np.arange(7)))


def areal():
    local, spatial = pm.Normal(0, 1, sample_shape=60, name="local"), pm.ICAR(edges=RING, name="spatial")
    return pm.Normal(0, 5, name="b") + scale("s") * (local + scale("t") * spatial)


def slopes():
    a, b = (pm.Normal(pm.Normal(0, 1, name=f"m{k}"), scale(f"s{k}"), sample_shape=20, name=k) for k in "ab")
    return a[MANY] + b[MANY] * (3 + X)


def standardised_slopes():
    a, b = (scale(f"s{k}") * pm.Normal(0, 1, sample_shape=20, name=k) for k in "ab")
    return a[MANY] + b[MANY] * (3 + X)


def correlated_slopes():
    factor = pm.HalfNormal(1, sample_shape=2, name="s")[:, None] * np.array([[1, 0], [0.6, 0.8]])
    line = pm.MultivariateNormal(
        pm.Normal(0, 1, sample_shape=2, name="m"), scale_tril=factor, sample_shape=20, name="a"
    )
    return line[MANY, 0] + line[MANY, 1] * (3 + X)


def alone():
    return pm.Normal(pm.Normal(0, 1, name="m"), scale("s"), sample_shape=20, name="a")[MANY] + pm.Flat(name="b") * X


def product():
    return (
        pm.Normal(0, scale("s"), sample_shape=3, name="u")[GROUP]
        * pm.Normal(0, scale("t"), sample_shape=4, name="v")[OTHER]
    )


# For each predictor: the unknowns that move jointly, in order, and those whose factors have more than a diagonal.
FOUND = {
    crossed: (["u", "v", "b"], []),
    nested: (["top", "low", "mean", "b"], []),
    series: (["level", "season", "b"], []),
    spectrum: (["w", "b"], []),
    areal: (["local", "spatial", "b"], []),
    slopes: ([], ["b"]),
    standardised_slopes: ([], ["b"]),
    correlated_slopes: ([], ["a"]),
    alone: ([], []),
    product: ([], []),
}


def model_of(predictor):
    return pm.inline(lambda cfg: pm.Normal(predictor(), scale("noise"), observed=Y, name="y"))


def fitted(target, centred, rounds=1):
    factors = target.no_factors
    for _ in range(rounds):
        (position,) = target.from_centred(centred, factors)
        (gradient,) = Mapper([target.position], [target.gradient], [target.factors])(position, factors)
        with np.errstate(all="ignore"):
            factors = target.recentring.fitted(*target.centred_and_slopes(position, gradient, factors), factors)
    return factors


def derivative(function, point):
    return np.array([(function(point + h) - function(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))])


@pytest.mark.parametrize("predictor", FOUND)
def test_ties_are_found_and_the_change_of_variables_is_exact(predictor):
    model, generator = model_of(predictor), np.random.default_rng(1)
    plan = plan_of(model.record)
    layout = Layout(model.record.trace, plan, recentre=True)
    assert (layout.joint.names if layout.joint else [], list(layout.extras)) == FOUND[predictor]
    centred_layout = Layout(model.record.trace, plan, recentre=False)
    for name, free in centred_layout.free.items():  # A spread has a transform of its own, which is tested below.
        centred_layout.free[name] = dataclasses.replace(free, support=layout.free[name].support)
    target, plain = target_of(model.record, plan), build_target(centred_layout, jacobian=True)
    point = generator.normal(size=target.dimension) / 2
    at = Evaluator([target.position, target.factors], [target.recentring.centred, target.log_density, target.gradient])
    for factors in (target.no_factors, fitted(target, generator.normal(size=(target.dimension, 40)) / 2)):
        centred, density, gradient = at(point, factors)
        jacobian = derivative(lambda x, factors=factors: at(x, factors)[0], point)
        (expected,) = Evaluator([plain.position], [plain.log_density])(centred)
        assert density == pytest.approx(expected + np.linalg.slogdet(jacobian)[1], abs=1e-5)
        np.testing.assert_allclose(
            gradient, derivative(lambda x, factors=factors: at(x, factors)[1], point), 1e-5, 1e-4
        )
        np.testing.assert_allclose(target.from_centred(centred[:, None], factors)[0][:, 0], point, atol=1e-9)
    assert not np.array_equal(factors, target.no_factors)


@pytest.mark.parametrize("dist", [pm.HalfNormal(0.2), pm.TruncatedNormal(3, 1, low=0.5)])
def test_the_transform_of_a_spread_keeps_its_prior_and_takes_the_wall_from_its_tail(dist):
    support, free = support_as_spread(dist), np.linspace(-25, 12, 3701)
    x, log_jacobian = support.constrain(as_value(free))
    density = (dist.log_prob(x) + log_jacobian).known
    assert np.exp(density).sum() * 0.01 == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(support.unconstrain(x).known[1000:], free[1000:], atol=1e-8)
    assert np.abs(np.diff(density, 2)).max() / 0.01**2 < 30  # On the log scale it passes 1e10.


@pytest.mark.parametrize("predictor", [nested, series, spectrum, areal, slopes, standardised_slopes, correlated_slopes])
def test_at_the_scales_of_the_fit_the_unknowns_are_standard_normal(predictor):
    model = model_of(predictor)
    target = target_of(model.record, plan_of(model.record))
    moving = FOUND[predictor][0] or ["a", "b"]
    entries = np.r_[tuple(place.span for place in target.coordinates if place.name in moving)]
    centred = np.full((target.dimension, 200), -0.4)
    centred[entries] = np.random.default_rng(2).normal(size=(len(entries), 200))
    factors, origin = fitted(target, centred, rounds=2), centred[:, :1].copy()
    origin[entries] = 0
    points = origin + np.eye(target.dimension + 1)[:-1, [*entries, -1]]
    (slopes,) = Mapper([target.position], [target.gradient], [target.factors])(points, factors)
    np.testing.assert_allclose(slopes[entries], -np.eye(len(entries), len(entries) + 1), atol=1e-3)


@pytest.mark.parametrize("prior_sd", [0.3, 20.0])
def test_three_groups_match_quadrature_in_short_trajectories(prior_sd):
    @pm.inline
    def model(cfg):
        b = pm.Normal(1, prior_sd, name="b")
        u = pm.Normal(0, pm.HalfNormal(3, name="s"), sample_shape=3, name="u")
        pm.Normal(b + u[GROUP], 1, observed=Y, name="y")

    counts, scales = np.bincount(GROUP), np.linspace(0.005, 15, 1500)
    gaps = np.bincount(GROUP, Y) / counts - 1
    covariances = [prior_sd**2 + np.diag(s**2 + 1 / counts) for s in scales]
    weights = stats.halfnorm(0, 3).pdf(scales) * [stats.multivariate_normal(cov=c).pdf(gaps) for c in covariances]
    solved = np.linalg.solve(covariances, gaps[:, None])[..., 0]
    means = {"s": scales, "b": 1 + prior_sd**2 * solved.sum(1), "u": scales[:, None] ** 2 * solved}
    fit = pm.sample(model, chains=8, seed=1, init={"b": 2.0})
    errors = az.mcse(fit)
    for name, by_scale in means.items():
        missed = fit["posterior"][name].mean(("chain", "draw")) - np.average(by_scale, 0, weights)
        assert (abs(missed) < 4.5 * errors[name]).all()
    assert fit["sample_stats"]["n_steps"].mean() < 8


@pytest.mark.parametrize("bounds", [(0, 3, 4, 9), (0, 70, 140)])
def test_feedback_solves_its_system_and_has_the_right_gradient(bounds):
    generator, size = np.random.default_rng(3), bounds[-1]
    level = np.searchsorted(bounds, np.arange(size), "right")
    matrix = generator.normal(size=(size, size)) * (level[:, None] > level)
    inputs, gains, weights = generator.normal(size=(3, size))
    nodes = placeholder((size,)), placeholder((size,))
    sums = feedback(constant(matrix), *nodes, bounds)
    found = Evaluator(nodes, [sums, *gradients([sums * weights], nodes)])(inputs, gains)
    solved = np.linalg.solve(np.eye(size) + matrix * gains, matrix)
    expected = solved @ inputs, weights @ solved, -(weights @ solved) * (solved @ inputs)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_an_entry_with_its_own_scale_keeps_a_factor_only_if_its_slope_follows_its_value():
    @pm.inline
    def model(cfg):
        x = pm.Normal(0, pm.HalfCauchy(1, sample_shape=2, name="local"), name="x")
        pm.Normal(x, 1, observed=[0.0, 1.0], name="y")

    target, generator = target_of(model.record, plan_of(model.record)), np.random.default_rng(4)
    centred, slopes = generator.normal(size=(2, 4, 200))
    slopes[2] = 3 - 5 * centred[2]
    factors = target.recentring.fitted(centred, slopes, target.no_factors).reshape(2, 4)
    np.testing.assert_allclose(factors[:, 2:], [[5, 0], [3, 0]])
