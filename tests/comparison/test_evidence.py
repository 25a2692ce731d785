"""The evidence, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import integrate, signal, special, stats

import pymcx as pm
from pymcx.comparison.bridge import log_ratio
from tests.helpers.evidence import CASES
from tests.helpers.fits import SIZE, fit_of, noise


def assert_covers(found, exact):
    assert abs(found.value - exact) <= 4.5 * found.error + 1e-6 and found.error < 0.025


@pytest.mark.parametrize("name", ["hierarchy", "populations"])
def test_the_evidence_of_a_fit_is_the_exact_one(name):
    model, exact = CASES[name]()
    assert_covers(pm.log_evidence(model, pm.sample(model, seed=1), seed=1), exact)


def test_the_error_is_the_spread_over_seeds_when_draws_are_correlated():
    """The posterior is exp(3) N(0, 1), drawn by a chain with an autocorrelation of 0.8, and the proposal N(1, 1.5)."""
    generator, scores = np.random.default_rng(0), []
    for _ in range(200):
        draws = signal.lfilter([0.6], [1, -0.8], generator.normal(size=(4, 600)))[:, 100:]
        points = generator.normal(1, 1.5, (4, 1000)), draws
        found = log_ratio(*(3 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 1.5) for x in points))
        scores.append((found.value - 3) / found.error)
    assert abs(np.mean(scores)) < 0.3 and 0.8 < np.std(scores) < 1.2


def priors():
    path = np.eye(5, k=1) + np.eye(5, k=-1)
    path[3, 4] = path[4, 3] = 0
    return {
        "ICAR": lambda: pm.ICAR(path, pm.LogNormal(0, 0.3, name="s"), name="x"),
        "CAR": lambda: pm.CAR(path[:4, :4], correlation=0.5, scale=2.0, name="x"),
        "Ordered": lambda: pm.Ordered(pm.Normal(0, 2, sample_shape=3), name="x"),
        "ZeroSumNormal": lambda: pm.ZeroSumNormal(pm.LogNormal(0, 0.3, name="s"), 4, name="x"),
        "Dirichlet": lambda: pm.Dirichlet([2.0, 3.0, 1.0], name="x"),
        "LKJ": lambda: pm.LKJ(3, 2.0, name="x"),
        "CholeskyLKJ": lambda: pm.CholeskyLKJ(3, 2.0, name="x"),
        "Wishart": lambda: pm.Wishart(5.0, np.eye(2) + 0.5, name="x"),
        "VonMises": lambda: pm.VonMises(2.0, 0.3, sample_shape=2, name="x"),
        "Truncated": lambda: pm.TruncatedNormal(0.3, pm.LogNormal(0, 0.3, name="s"), 0, 1, name="x"),
        "walk": lambda: pm.GaussianRandomWalk(
            scale=pm.LogNormal(0, 0.3, name="s"), init=pm.Normal(0, 1), steps=6, name="x"
        ),
        "discrete bound": lambda: pm.Uniform(0, pm.DiscreteUniform(1, 4, name="k"), name="x"),
        "counts": lambda: pm.Normal(pm.Poisson(4.0, sample_shape=3, name="k"), 1, name="x"),
        "CustomDist": lambda: pm.CustomDist(
            lambda x: -abs(x - 1) - np.log(2), lambda rng, shape: 1 + rng.laplace(size=shape), name="x"
        ),
    }


@pytest.mark.parametrize("name", priors())
def test_a_prior_alone_has_the_evidence_one(name):
    model = pm.inline(lambda cfg: priors()[name]())
    drawn = pm.sample_prior_predictive(model, draws=np.prod(SIZE), seed=1)["prior"]
    fit = fit_of(model, **{key: x.values.reshape(*SIZE, *x.shape[2:]) for key, x in drawn.data_vars.items()})
    assert_covers(pm.log_evidence(model, fit, seed=1), 0.0)


def test_summing_out_everything_is_exact():
    @pm.inline
    def coin(cfg):
        pm.Binomial(10, np.where(pm.Bernoulli(0.3, name="z") == 1, 0.8, 0.5), observed=7, name="y")

    found = pm.log_evidence(coin, fit_of(coin, z=noise() > 0))
    assert found == pytest.approx((np.log(stats.binom.pmf(7, 10, [0.5, 0.8]) @ [0.7, 0.3]), 0))


def test_gaps_are_integrated_out_and_whole_weights_repeat_rows():
    @pm.inline
    def mean(cfg):
        pm.Normal(pm.Normal(0, 1, name="mu"), 1, observed=[1.0, None, 2.0], weights=[2, 1, 1], name="y")

    exact = integrate.quad(lambda mu: stats.norm.pdf([0, 1, 1, 2], mu).prod(), -9, 9)[0]
    assert_covers(pm.log_evidence(mean, fit_of(mean, mu=1 + noise() / 2), seed=1), np.log(exact))


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: pm.Flat(sample_shape=2, name="x"), "'x' is flat"),
        (lambda: pm.Flat(-9, 9, sample_shape=2, name="x"), "'x' is flat"),
        (lambda: pm.GaussianRandomWalk(scale=1.0, init=pm.Flat(), steps=2, name="x"), "'x' is flat"),
        (lambda: pm.Ordered(pm.Normal([0, 1], 1), name="x"), "chance that its entries increase"),
        (lambda: pm.CustomDist(lambda x: -(x**2) / 2, sample_shape=2, name="x"), "integrates to 2.507"),
        (lambda: pm.CustomDist(lambda x: -(x**2).sum(), sample_shape=2, name="x"), "cannot be checked"),
        (lambda: pm.CustomDist(lambda x: -special.gammaln(x + 1), support="count", name="x"), "integrates to 2.718"),
        (lambda: pm.Potential(-pm.Normal(0, 1, name="x"), name="tilt"), "potential 'tilt'"),
        (lambda: pm.Normal(pm.Normal(0, 1, name="x"), 1, observed=[1], weights=[0.5], name="y"), "not whole"),
        (
            lambda: pm.SARIMA(pm.HalfNormal(1, name="x"), difference=1, observed=[1, 2], name="y"),
            "start of 'y' is flat",
        ),
        (lambda: pm.Normal(0, pm.Normal(1, 1, name="x"), observed=1, name="y"), r"positive, and about [12]\d%"),
        (lambda: pm.SARIMA(1, [pm.Normal(0, 1, name="x")], observed=[1, 2], name="y"), r"ar of 'y' .* about [23]\d%"),
    ],
)
def test_an_unnormalised_model_is_refused(declare, words):
    model = pm.inline(lambda cfg: declare())
    with pytest.raises(pm.ModelError, match=words):
        pm.log_evidence(model, fit_of(model, x=1.0))


def test_a_vague_prior_whose_draws_underflow_is_accepted():
    model = pm.inline(lambda cfg: pm.Exponential(pm.Gamma(0.001, 0.001, name="x"), observed=[1] * 9, name="y"))
    exact = 0.001 * np.log(0.001) - special.gammaln(0.001) + special.gammaln(9.001) - 9.001 * np.log(9.001)
    draws = stats.gamma.ppf(stats.norm.cdf(noise()), 9.001) / 9.001
    assert_covers(pm.log_evidence(model, fit_of(model, x=draws), seed=1), exact)


def test_a_fit_that_cannot_give_the_evidence_is_refused():
    model = pm.inline(lambda cfg: pm.Normal(0, 1, name="x"))
    with pytest.raises(pm.SamplingError, match="can be trusted"):
        pm.log_evidence(model, fit_of(model, x=noise() + np.array([[0], [9]])))
    approximate = fit_of(model, x=noise())
    approximate["posterior"].attrs["approximation"] = "laplace"
    with pytest.raises(pm.ArgumentError, match="posterior itself"):
        pm.log_evidence(model, approximate)
    skewed = pm.inline(lambda cfg: pm.Cauchy(0, 1, sample_shape=40, name="x"))
    with pytest.raises(pm.SamplingError, match="hardly overlap"):
        pm.log_evidence(skewed, fit_of(skewed, x=noise(40) / noise(40, seed=1)), seed=1)


def two_clusters(form):
    y = np.repeat([-5.0, 5.0], 4)
    if form == "listed":
        a, b, w = pm.Normal(0, 9, name="a"), pm.Normal(0, 9, name="b"), pm.Beta(1, 1, name="w")
        return pm.Mixture(np.stack([w, 1 - w]), [pm.Normal(a, 1), pm.Normal(b, 1)], observed=y[1:], name="y")
    prior = {"loc": [-5, 5], "scale": 1} if form == "told apart" else {"loc": 0, "scale": 9, "sample_shape": 2}
    mu = pm.Ordered(pm.Normal(**prior), name="mu") if form == "ordered" else pm.Normal(**prior, name="mu")
    pm.Normal([0, 9], 1, name="other")
    if form == "labels":
        return pm.Normal(mu[pm.Categorical([0.5, 0.5], sample_shape=8, name="z")], 1, observed=y, name="y")
    return pm.Mixture([0.5, 0.5], pm.Normal(mu, 1), observed=y, name="y")


@pytest.mark.parametrize("form", ["batch", "listed", "labels"])
def test_chains_that_share_one_labelling_of_a_mixture_are_refused(form):
    model, mu = pm.inline(lambda cfg: two_clusters(form)), [-5, 5] + noise(2) / 2
    draws = {"a": mu[..., 0], "b": mu[..., 1], "w": stats.beta.ppf(stats.norm.cdf(noise(seed=1)), 4, 5)}
    draws |= {"mu": mu, "other": np.array([0, 9]) + noise(2, seed=2), "z": np.repeat([0, 1], 4)}
    fit = fit_of(model, **{name: draws[name] for name in model.record.trace.latents})
    with pytest.raises(pm.SamplingError, match="swap labels"):
        pm.log_evidence(model, fit, seed=1)


@pytest.mark.parametrize(("form", "mean", "sd", "labellings"), [("ordered", 0, 9, 2), ("told apart", 5, 1, 1)])
def test_a_mixture_with_one_labelling_has_its_evidence(form, mean, sd, labellings):
    model, precision = pm.inline(lambda cfg: two_clusters(form)), 4 + sd**-2
    mu = np.array([-1, 1]) * (20 + mean / sd**2) / precision + noise(2) / np.sqrt(precision)
    cluster = stats.multivariate_normal.logpdf([5 - mean] * 4, cov=np.eye(4) + sd**2) + 4 * np.log(0.5)
    found = pm.log_evidence(model, fit_of(model, mu=mu, other=np.array([0, 9]) + noise(2, seed=2)), seed=1)
    assert_covers(found, 2 * cluster + np.log(labellings))
