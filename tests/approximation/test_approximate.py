"""`pm.approximate` against closed forms and the reference posteriors."""

import functools
import warnings

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import pymcx as pm
from benchmarks import posteriors
from benchmarks.models import MODELS
from pymcx.approximation.checks import pareto_k

METHODS = ("laplace", "advi", "fullrank_advi")
needs_posteriors = pytest.mark.skipif(not posteriors.available(), reason="the reference posteriors are absent")


@functools.cache
def real(name):
    return MODELS[name](posteriors.load(name))


def quietly(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=pm.ConvergenceWarning):
        return pm.approximate(*args, **kwargs)


def assert_matches(fit, reference, mean=0.2, sd=0.15):
    for name, summary in reference.items():
        draws = fit["posterior"][name].values[0]
        assert np.all(np.abs(draws.mean(0) - summary["mean"]) < mean * summary["sd"]), name
        np.testing.assert_allclose(draws.std(0), summary["sd"], rtol=sd, err_msg=name)


@needs_posteriors
@pytest.mark.parametrize("method", ["laplace", "fullrank_advi"])
@pytest.mark.parametrize("name", ["kidiq", "wells", "ar5", "diamonds"])
def test_nearly_gaussian_posteriors(name, method):
    assert_matches(pm.approximate(real(name), method, draws=2000, seed=1), posteriors.reference(name))


@needs_posteriors
def test_mean_field_warns_of_strong_correlation_on_every_seed():
    for seed in range(20):
        with pytest.warns(pm.ConvergenceWarning, match="(?s)Pareto k.*'beta'.*fullrank_advi"):
            fit = pm.approximate(real("kidiq"), "advi", draws=10, seed=seed)
        assert fit["posterior"].attrs["pareto_k"] > 0.7
    assert not pm.diagnose(fit).ok and "Pareto k" in pm.diagnose(fit)


@needs_posteriors
@pytest.mark.parametrize("name", ["eight_schools", "radon"])
def test_a_centred_hierarchy(name):
    # The draws of a spread are log-normal, with a kurtosis near 35. It takes so many to know their sd to 2%.
    assert_matches(quietly(real(name), "advi", draws=20_000, seed=1), posteriors.reference(name), sd=0.35)
    assert_matches(quietly(real(name), "laplace", draws=20_000, seed=1), posteriors.reference(name), mean=0.35, sd=0.25)


@pytest.fixture(scope="module")
def line():
    @pm.inline(x=[1, 2, 3])
    def model(cfg):
        beta = pm.Normal(0, 1, name="beta")
        pm.Deterministic(2 * beta, name="twice")
        pm.Normal(beta * cfg.x, 1, observed=[2, 4, 7], name="y")

    return model


@pytest.mark.parametrize("method", METHODS)
def test_a_gaussian_posterior_is_exact_and_its_fit_is_a_usual_one(line, method, tmp_path):
    fit = pm.approximate(line, method=method, draws=4000, seed=0)
    assert_matches(fit, {"beta": {"mean": 31 / 15, "sd": 15**-0.5}}, mean=4 / 4000**0.5, sd=4 / 8000**0.5)
    evidence = stats.multivariate_normal(np.zeros(3), np.eye(3) + np.outer([1, 2, 3], [1, 2, 3])).logpdf([2, 4, 7])
    np.testing.assert_allclose(fit["sample_stats"]["log_weight"], evidence, atol=1e-6)
    if method != "laplace":
        assert fit["posterior"].attrs["elbo"][-1] == pytest.approx(evidence, abs=1e-6)
    assert list(az.summary(fit).index) == ["beta", "twice"] and pm.diagnose(fit).ok
    fit.to_netcdf(str(tmp_path / "fit.nc"))
    assert az.from_netcdf(str(tmp_path / "fit.nc"))["posterior"].attrs["pareto_k"] == fit["posterior"].attrs["pareto_k"]
    again = pm.approximate(line, method=method, draws=4000, seed=0)
    assert np.array_equal(again["posterior"]["beta"], fit["posterior"]["beta"])


def test_prediction_and_loo_take_the_fit(line):
    fit = pm.approximate(line, draws=4000, seed=0)
    predicted = pm.sample_posterior_predictive(line, fit, data={"x": [4]}, seed=0)["predictions"]["y"].values
    np.testing.assert_allclose([predicted.mean(), predicted.std()], [8.266667, 1.437591], atol=4 * 1.44 / 4000**0.5)
    with warnings.catch_warnings(action="ignore"):  # of three rows, each is influential
        assert np.isfinite(az.loo(pm.compute_log_likelihood(line, fit), pointwise=True).pareto_k).all()


def test_the_verdict_does_not_depend_on_draws():
    @pm.inline
    def model(cfg):
        pm.Gamma(3, 2, name="x")

    few, many = (quietly(model, "advi", draws=draws, seed=0)["posterior"] for draws in (1, 20_000))
    assert few.attrs["pareto_k"] == many.attrs["pareto_k"] and few["x"].shape == (1, 1)
    # On the log scale, the ELBO of N(m, s) is 3 m - 2 exp(m + s**2 / 2) + log s.
    logs = np.log(many["x"].values)
    np.testing.assert_allclose([logs.mean(), logs.std()], [np.log(1.5) - 1 / 6, 3**-0.5], atol=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_summed_out_variables_and_gaps_are_drawn(method):
    y = np.array([-0.3, 0.2, 4.4, 3.7, 2.0])

    @pm.inline
    def model(cfg):
        shift = pm.Normal(4, 0.3, name="shift")
        pm.Normal(shift * pm.Bernoulli(0.5, sample_shape=5, name="z"), 1, observed=y, name="y")
        pm.Normal(pm.Normal(0, 1, name="mu"), 1, observed=[1, np.nan, 3], name="w")

    fit, grid = pm.approximate(model, method, draws=4000, seed=0), np.linspace(2, 6, 401)[:, None]
    weights = stats.norm.pdf(grid[:, 0], 4, 0.3) * (stats.norm.pdf(y) + stats.norm.pdf(y, grid)).prod(1)
    chances = np.average(special.expit(grid * y - grid**2 / 2), 0, weights)
    np.testing.assert_allclose(fit["posterior"]["z"].values[0].mean(0), chances, atol=0.035)
    assert_matches(fit, {"w_missing": {"mean": 4 / 3, "sd": 1.154701}}, mean=0.07, sd=0.05)


def test_a_model_of_discrete_unknowns_alone_is_exact():
    @pm.inline
    def model(cfg):
        pm.Normal(pm.DiscreteUniform(5, 6, name="k"), 1, observed=5.3, name="y")

    draws = pm.approximate(model, draws=4000, seed=0)["posterior"]["k"].values
    assert np.mean(draws == 5) == pytest.approx(0.549834, abs=0.032)


@pytest.mark.parametrize("method", METHODS)
def test_a_kink_keeps_its_width_and_no_draw_passes_a_wall(method):
    @pm.inline
    def model(cfg):
        pm.Laplace(0, 10, name="kinked")
        pm.Potential(np.where(pm.Normal(0, 1, name="walled") > -2, 0, -np.inf), name="wall")

    posterior = quietly(model, method, seed=0)["posterior"]
    assert posterior["walled"].shape == (1, 1000) and posterior["walled"].min() > -2
    assert 9 < posterior["kinked"].std() < 15
    assert posterior["walled"].std() == pytest.approx(stats.truncnorm(-2, np.inf).std(), rel=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_an_improper_posterior_is_refused(method):
    @pm.inline
    def model(cfg):
        total = pm.Flat(name="a") + pm.Flat(name="b") + pm.Normal(0, 1, name="c") * np.arange(3)
        pm.Normal(total, 1, observed=[1, 2, 4], name="y")

    with pytest.raises(pm.ModelError, match="improper: 'a' and 'b' can"):
        pm.approximate(model, method, seed=0)


def test_mean_field_with_thousands_of_parameters():
    random = np.random.default_rng(0)
    y = random.normal(random.normal(1, 2, 2000), 1)

    @pm.inline
    def model(cfg):
        theta = pm.Normal(pm.Flat(name="mu"), pm.HalfFlat(name="tau"), sample_shape=2000, name="theta")
        pm.Normal(theta, 1, observed=y, name="y")

    tau = np.sqrt(y.var() - 1)  # with so many groups, its posterior is close to the likelihood's quadratic form
    reference = {
        "mu": {"mean": y.mean(), "sd": y.std() / 2000**0.5},
        "tau": {"mean": tau, "sd": y.var() / tau / 4000**0.5},
    }
    assert_matches(quietly(model, "advi", seed=0), reference)


@pytest.mark.parametrize("shape", [0.2, 0.6, 0.9])
def test_pareto_k_recovers_a_known_shape(shape):
    ratios = stats.genpareto(shape).rvs(1_000_000, random_state=np.random.default_rng(0))
    assert pareto_k(np.log(ratios)) == pytest.approx(shape, abs=4 * (1 + shape) / 3000**0.5 + 0.01)


def test_bad_arguments(line):
    with pytest.raises(pm.ArgumentError, match="Did you mean 'fullrank_advi'"):
        pm.approximate(line, "fullrank")
    with pytest.raises(pm.ArgumentError, match="draws"):
        pm.approximate(line, draws=0)
