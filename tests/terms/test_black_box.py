"""NumPy functions inside a model, against the closed form of a linear regression."""

import traceback

import numpy as np
import pytest
from scipy import stats

import pymcx as pm
from tests.helpers.fits import fit_of
from tests.helpers.monte_carlo import assert_moments, posterior

X, Y = np.array([-1.0, -0.5, 0.0, 0.5, 1.0]), np.array([-0.8, 0.1, 0.9, 2.2, 2.9])
DESIGN = np.stack([np.ones(5), X], 1)
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(2) / 4)
MEAN, SD = COVARIANCE @ DESIGN.T @ Y, np.sqrt(np.diag(COVARIANCE))


def line(b, x):
    return np.array([float(b[0]) + float(b[1]) * value for value in x])


def slopes(b, x):
    return np.stack([np.ones(len(x)), x], 1)


def regression(function=line, gradient=None):
    @pm.inline(x=X, y=Y)
    def model(cfg):
        mean = pm.black_box(function, len(cfg.x), gradient)(pm.Normal(0, 2, sample_shape=2, name="b"), cfg.x)
        pm.Normal(pm.Deterministic(mean, name="mean"), 1, observed=cfg.y, name="y")

    return model


@pytest.mark.parametrize(("gradient", "method"), [(slopes, "HMC"), (None, "Metropolis")])
def test_the_posterior_is_the_exact_one(gradient, method):
    model = regression(gradient=gradient)
    assert pm.step_methods(model) == {"b": method}
    draws = posterior(pm.sample(model, seed=1))
    assert_moments(draws["b"], MEAN, SD)
    np.testing.assert_allclose(draws["mean"], draws["b"] @ DESIGN.T)


def test_a_likelihood_of_several_arguments_with_a_count_summed_out():
    def log_likelihood(a, k, *, y):
        return stats.norm.logpdf(y, a + [0.0, 2.0][k]).sum()

    box = pm.black_box(log_likelihood, (), lambda a, k, y: ((y - a - 2 * k).sum(), None))

    @pm.inline
    def model(cfg):
        pm.Potential(box(pm.Normal(0, 1, name="a"), pm.Bernoulli(0.3, name="k"), y=Y), name="likelihood")

    grid = np.linspace(-3, 3, 60_001)
    given = [stats.norm.logpdf(Y[:, None], grid + 2 * k).sum(0) + np.log(p) for k, p in enumerate((0.7, 0.3))]
    assert pm.find_map(model, seed=1)["a"] == pytest.approx(
        grid[(np.logaddexp(*given) - grid**2 / 2).argmax()], abs=1e-3
    )


def test_the_state_of_a_loop_and_the_result_of_another_box_stay_real_numbers():
    def recursion(tanh):
        @pm.inline
        def model(cfg):
            rate = pm.Deterministic(tanh(pm.Normal(0, 1, name="r")), name="rate")
            states = pm.scan(lambda state, x: tanh(state) + x * tanh(rate), np.ones(4), 0.0)
            pm.Normal(states, 1, observed=np.ones(4), name="y")

        return model.log_prob({"r": -0.7})

    assert recursion(pm.black_box(np.tanh, ())) == pytest.approx(recursion(np.tanh))


def test_an_unknown_that_is_also_used_outside_the_box_takes_metropolis_steps():
    @pm.inline
    def model(cfg):
        a = pm.Normal(pm.Normal(0, 1, name="centre"), 1, name="a")
        pm.Normal(a + pm.black_box(np.sin, ())(a), 1, observed=1.0, name="y")

    assert pm.step_methods(model) == {"centre": "HMC", "a": "Metropolis"}


def test_an_exception_in_the_middle_of_a_run_arrives_whole():
    class BlowUp(ValueError):
        pass

    calls = []

    def fragile(b, x):
        calls.append(b)
        if len(calls) > 2000:
            raise BlowUp("too stiff", 7)
        return line(b, x)

    with pytest.raises(BlowUp) as caught:
        pm.sample(regression(fragile), seed=1)
    assert caught.value.args == ("too stiff", 7) and len(calls) < 2003
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"


def test_it_predicts_new_rows_and_cannot_be_saved(tmp_path):
    model = regression()
    fit = fit_of(model, b=[1.0, 2.0]).isel(draw=slice(5))
    predicted = pm.sample_posterior_predictive(model, fit, {"x": [2.0, 3.0]}, seed=1)["predictions"]["mean"]
    np.testing.assert_allclose(predicted[0, 0], [5, 7])
    with pytest.raises(pm.ModelError, match=r"(?s)cannot be saved.*mean = pm.black_box"):
        pm.save(tmp_path / "model.nc", model, fit)


def test_the_fit_of_another_function_is_refused():
    first, second = (regression(lambda b, x, power=power: line(b, x) ** power) for power in (1, 2))
    with pytest.raises(pm.ModelError, match="does not belong"):
        pm.compute_log_likelihood(second, fit_of(first, b=[1.0, 2.0]))


@pytest.mark.parametrize(
    ("function", "gradient", "words"),
    [
        (lambda b, x: line(b, x)[1:], slopes, r"gave a result of shape \(4,\)"),
        (lambda b, x: None, slopes, "must return real numbers"),
        (lambda b, x: line(b, x) + np.random.default_rng().normal(), slopes, "two results for the same arguments"),
        (line, lambda b, x: slopes(b, x).T, r"here \(5, 2\)"),
        (line, lambda b, x: -slopes(b, x), "wrong gradient"),
    ],
)
def test_a_faulty_function_is_named(function, gradient, words):
    with pytest.raises(pm.ModelError, match=words):
        pm.find_map(regression(function, gradient), seed=1)


def test_arguments_and_result_are_paired_by_the_rows_of_a_dim():
    @pm.inline(year=[3, 1, 4, 2], y=[30.0, 10.0, 40.0, 20.0])
    def model(cfg):
        year = pm.Dim(cfg.year)
        level = pm.Normal(0, 1, dims=year, name="level")
        pm.Potential(pm.black_box(lambda a, y: -np.sum((a - y) ** 2), ())(level, cfg.y), name="distance")
        pm.Normal(pm.black_box(lambda a: a[0], 4)([level, level]), 1, observed=cfg.y, name="by_level")
        by_row = pm.black_box(lambda b, t: b * t, 4)(pm.Normal(0, 1, name="b"), cfg.year)
        pm.Normal(by_row, 1, dims=year, observed=cfg.y, name="by_row")
        y = np.array([30.0, 10.0, 40.0, 20.0])
        pm.Potential(pm.black_box(lambda a: -np.sum((a - y) ** 2), ())(level), name="closed_over")

    parts = model.log_prob_parts({"level": {1: 10, 2: 20, 3: 30, 4: 40}, "b": 10})
    exact_fit = 4 * stats.norm.logpdf(0)
    np.testing.assert_allclose([parts["distance"], parts["by_level"], parts["by_row"]], [0, exact_fit, exact_fit])
    assert parts["closed_over"] == 0
