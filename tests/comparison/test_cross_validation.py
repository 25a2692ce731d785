"""`pm.cross_validate` against the closed forms of normal models."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymcx as pm
from pymcx.backend.program import statistics
from tests.helpers.elpd import pointwise

GENERATOR = np.random.default_rng(0)
X, GROUP = GENERATOR.normal(size=40), GENERATOR.permutation(np.repeat(list("abcde"), 8))
COVARIANCE = np.outer(X, X) + 0.25 * (GROUP[:, None] == GROUP) + np.eye(40)
Y = GENERATOR.multivariate_normal(np.zeros(40), COVARIANCE)


@pm.inline(x=X, g=GROUP, y=Y, day=pd.date_range("2024-01-01", periods=40))
def grouped(cfg):
    g = pm.Dim(cfg.g, name="g")
    mean = pm.Normal(0, 0.5, dims=g, name="a")[g] + pm.Normal(0, 1, name="b") * cfg.x
    pm.Normal(mean, 1, name="y", observed=cfg.y)


def given(covariance, y, row, rows):
    """The log density of one entry of a normal vector, given some others."""
    weights = np.linalg.solve(covariance[rows][:, rows], covariance[rows, row])
    return stats.norm.logpdf(y[row], weights @ y[rows], np.sqrt(covariance[row, row] - weights @ covariance[rows, row]))


def assert_close(found, exact):
    assert not found["warning"]
    np.testing.assert_allclose(pointwise(found), exact, atol=0.05, rtol=0.03)


@pytest.mark.parametrize("folds", [4, "g", pd.Series(np.arange(40) // 15)], ids=["random", "by Dim", "by label"])
def test_each_row_is_scored_by_a_fit_without_its_fold(folds):
    found = pm.cross_validate(grouped, folds, seed=1)
    fold = found["fold"].to_numpy()
    assert len(set(fold)) == (4 if isinstance(folds, int) else 5 if isinstance(folds, str) else 3)
    assert_close(found, [given(COVARIANCE, Y, row, fold != fold[row]) for row in range(40)])
    assert 0 < found["p" if hasattr(found, "elpd") else "p_loo"] < 15


def test_folds_share_one_program_and_arviz_compares_the_results():
    found = pm.cross_validate(grouped, 3, seed=1)
    before = statistics["compilations"]
    worse = pm.cross_validate(grouped.copy().configure(x=X[::-1]), 6, seed=1)
    assert statistics["compilations"] == before
    assert az.compare({"worse": worse, "right": found}).index[0] == "right"
    assert "elpd" in str(found)


@pytest.mark.parametrize("origins", [[25, 33], ["2024-01-26", "2024-02-03"]])
def test_origins_fit_the_past_and_score_up_to_the_next(origins):
    found = pm.cross_validate(grouped, origins, seed=1)
    assert pointwise(found)["y_dim_0"].to_numpy().tolist() == list(range(25, 40))
    assert_close(found, [given(COVARIANCE, Y, row, np.arange(25 if row < 33 else 33)) for row in range(25, 40)])
    assert len(az.compare({"a": found, "b": found})) == 2


@pytest.mark.parametrize("form", ["series", "lag"])
def test_a_step_is_scored_given_its_past(form):
    @pm.inline(y=Y)
    def model(cfg):
        b = pm.Normal(0, 1, name="b")
        if form == "lag":
            return pm.Normal(b * cfg.y[:-1], 1, name="y", observed=cfg.y[1:])
        pm.AutoRegressive(b, 1, pm.Normal(0, 1), name="y", observed=cfg.y)

    precision = 1 + Y[:29] @ Y[:29]
    mean, lagged = Y[:29] @ Y[1:30] / precision, Y[29:-1]
    exact = stats.norm.logpdf(Y[30:], mean * lagged, np.sqrt(1 + lagged**2 / precision))
    assert_close(pm.cross_validate(model, [30], seed=1), exact)


def test_a_point_of_a_process_is_given_only_the_other_folds():
    x, y = X[:12], Y[:12]

    @pm.inline
    def model(cfg):
        pm.gp.Marginal(pm.gp.SquaredExponential(1, 1), x, 1, mean=pm.Normal(0, 1, name="m"), name="y", observed=y)

    covariance, fold = np.exp(-0.5 * np.subtract.outer(x, x) ** 2) + 1 + np.eye(12), np.arange(12) % 3
    exact = [given(covariance, y, row, fold != fold[row]) for row in range(12)]
    assert_close(pm.cross_validate(model, fold, seed=1), exact)


def test_the_visits_to_a_site_stay_together_unless_the_folds_part_them():
    y = GENERATOR.binomial(1, 0.5 * GENERATOR.binomial(1, 0.6, (20, 1)), (20, 2))

    @pm.inline(y=y)
    def model(cfg):
        z = pm.Bernoulli(pm.Beta(2, 2, name="psi"), sample_shape=20, name="z")
        pm.Bernoulli(0.5 * z[:, None], name="y", observed=cfg.y)

    psi = np.linspace(0.001, 0.999, 500)[:, None]

    def sites(y):
        return np.log(psi * 0.5 ** y.shape[1] + (1 - psi) * (y.sum(1) == 0))

    def averaged(terms, fitted):
        posterior = np.log(psi * (1 - psi)) + fitted.sum(1, keepdims=True)
        return logsumexp(posterior + terms, 0) - logsumexp(posterior)

    found = pm.cross_validate(model, 2, seed=1)
    fold = found["fold"].to_numpy()
    assert_close(found, np.choose(fold, [averaged(sites(y), sites(y[fold != k])) for k in range(2)]))
    by_visit = [averaged(sites(y) - sites(other), sites(other)) for other in (y[:, 1:], y[:, :1])]
    assert_close(pm.cross_validate(model, np.tile([0, 1], (20, 1)), seed=1), np.stack(by_visit, 1))


@pytest.mark.parametrize(
    ("folds", "words"),
    [
        (1, "2 or more"),
        (2.5, "whole number"),
        (41, "only 40 observations"),
        ([0, 1, 0, 1], "no label for each row"),
        ([0, 20], "before the origin 0"),
        ([20, 40], "from the origin 40"),
        (["a", "b"], "cannot be compared"),
        (np.zeros(40), "one fold"),
        ("gg", "no Dim"),
    ],
)
def test_bad_folds_are_refused(folds, words):
    with pytest.raises(pm.ArgumentError, match=words):
        pm.cross_validate(grouped, folds)


@pytest.mark.parametrize("folds", [np.arange(8) % 4, [4, 6]], ids=["by label", "in time"])
def test_an_outlier_that_no_draw_of_its_fold_supports(folds):
    y = np.array([0.1, -0.1, 0.2, 0.0, 0.3, 14.0, -0.2, 0.1])

    @pm.inline(y=y)
    def model(cfg):
        own = pm.Normal(pm.Normal(0, 1, name="mu"), 2, sample_shape=8, name="own")
        pm.Normal(own, 1, observed=cfg.y, name="y")

    if len(folds) == 8:
        exact = [given(1 + 5 * np.eye(8), y, row, folds != folds[row]) for row in range(8)]
    else:
        exact = [given(1 + 5 * np.eye(8), y, row, np.arange(8) < row // 2 * 2) for row in range(4, 8)]
    found = pm.cross_validate(model, folds, seed=1)
    assert not found["warning"]
    np.testing.assert_allclose(pointwise(found), exact, atol=0.3)  # A bridge aims at an error of 0.05.


def test_more_outliers_than_are_repaired_are_warned_of():
    @pm.inline(y=np.tile([30.0, 0], 7))
    def model(cfg):
        pm.Normal(pm.Normal(0, 2, sample_shape=14, name="own"), 1, observed=cfg.y, name="y")

    with pytest.warns(pm.ConvergenceWarning, match="2 of 14 points .* most likely too low"):
        assert pm.cross_validate(model, np.arange(14) % 2, seed=1)["warning"]
