"""Smooths, spline bases, monotonic effects and scopes."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import pymcx as pm
from tests.helpers.fits import fit_of, predict

X, Z = np.random.default_rng(0).uniform(0, 10, (2, 120))
GROUP = np.array(["a", "b", "c"])[np.arange(120) % 3]


def with_term(term, **columns):
    return pm.inline(lambda cfg: pm.Normal(term(cfg), 1, name="y"), **columns).observe(y=np.zeros(120))


@pytest.mark.parametrize("period", [None, 10])
def test_the_prior_is_that_of_second_differences(period):
    """The fitted curve of a P-spline is B (B'B + k D'D)^-1 B'y. Given its sd, the smooth's must be that for some k."""
    model = with_term(lambda cfg: pm.smooth(cfg.x, size=8, period=period, name="f"), x=X)
    zero = {name: np.zeros(x.shape) for name, x in model.unobserved.items()} | {"f_sd": 1.0}
    curved = np.column_stack([model.evaluate(zero | {"f_weights": w})["f"] for w in np.eye(len(zero["f_weights"]))])
    np.testing.assert_allclose([curved.mean(0).max(), (curved**2).sum(1).mean()], [0, 1], atol=1e-9)
    if period:
        basis = BSpline.design_matrix(X, np.arange(-3, 12) * 10 / 8, 3).toarray() @ np.eye(8)[np.arange(11) % 8]
        differences = np.eye(8) - 2 * np.roll(np.eye(8), 1, 1) + np.roll(np.eye(8), 2, 1)
    else:
        basis = BSpline.design_matrix(X, X.min() + np.ptp(X) * np.arange(-3, 9) / 5, 3, True).toarray()
        differences = np.diff(np.eye(8), 2, axis=0)
    free = np.ones((120, 1)) if period else np.vander(X, 2)
    residual = np.eye(120) - free @ np.linalg.pinv(free)
    covariance = residual @ basis @ np.linalg.pinv(differences.T @ differences, 1e-10) @ basis.T @ residual
    np.testing.assert_allclose(curved @ curved.T, covariance / np.diag(covariance).mean(), atol=1e-8)


@pytest.mark.parametrize("size", [1.0, 1000.0])
def test_default_priors_find_a_curve_of_any_size(size):
    truth = np.sin(X) + 0.2 * X

    @pm.inline(x=X, y=size * (truth + np.random.default_rng(1).normal(0, 0.2, 120)))
    def model(cfg):
        mean = pm.Deterministic(pm.Flat(name="intercept") + pm.smooth(cfg.x, name="f"), name="mean")
        pm.Normal(mean, pm.HalfFlat(name="noise"), name="y", observed=cfg.y)

    mean = pm.sample(model, seed=1, progress=False)["posterior"]["mean"] / size
    # About ten functions are fitted to 120 rows, so the error should be near 0.2 * sqrt(10 / 120) = 0.06.
    assert np.sqrt(((mean.mean(("chain", "draw")) - truth) ** 2).mean()) < 0.1
    assert 0.04 < mean.std(("chain", "draw")).mean() < 0.09


TERMS = {
    "plain": lambda cfg: pm.smooth(cfg.x, name="f"),
    "cyclic": lambda cfg: pm.smooth(cfg.x, period=(1, 8), name="f"),
    "by group": lambda cfg: pm.smooth(cfg.x, by=pm.Dim(cfg.g), size=6, name="f"),
    "surface": lambda cfg: pm.smooth((cfg.x, cfg.z), size=(5, 4), period=(None, 10), name="f"),
    "surface by group": lambda cfg: pm.smooth(np.stack([cfg.x, cfg.z], 1), size=4, by=pm.Dim(cfg.g), name="f"),
    "basis": lambda cfg: pm.Deterministic(
        pm.spline_basis(cfg.x, 6, name="b") @ pm.Normal(0, 1, sample_shape=6, name="w"), name="f"
    ),
    "monotonic": lambda cfg: pm.monotonic(np.floor(cfg.x / 3), name="f"),
}


@pytest.mark.parametrize("name", TERMS)
def test_a_term_keeps_its_knots_for_new_rows_also_when_saved(name, tmp_path):
    table = pd.DataFrame({"x": X, "z": Z, "g": GROUP})
    model = with_term(TERMS[name], **table)
    point = model.test_point(seed=1)
    fitted = model.evaluate(point)["f"]
    pm.save(tmp_path / "model.nc", model, fit_of(model, **point).isel(draw=slice(2)))
    loaded, fit = pm.load(tmp_path / "model.nc")
    for either, rows in ((model, [7]), (loaded, [50, 3, 11])):
        np.testing.assert_allclose(predict(either, fit, table.iloc[rows])["f"][0], fitted[rows])
    if name in ("plain", "cyclic", "surface"):
        assert abs(fitted.mean()) < 1e-9


def test_curves_repeat_or_go_on_straight():
    for name, inputs, expected in (("plain", [20, 30, 40], [0]), ("cyclic", [2.5, 9.5, 16.5], [0])):
        model = with_term(TERMS[name], x=X)
        values = predict(model, model.test_point(seed=1), {"x": inputs})["f"][0]
        np.testing.assert_allclose(np.diff(values, 2), expected, atol=1e-9)
        assert (np.ptp(values) < 1e-9) == (name == "cyclic")


def test_a_spline_basis_is_scipys_at_quantiles():
    knots = np.r_[[X.min()] * 3, np.quantile(X, [0, 1 / 3, 2 / 3, 1]), [X.max()] * 3]
    np.testing.assert_allclose(
        pm.spline_basis(X, 6, name="b"), BSpline.design_matrix(X, knots, 3).toarray(), atol=1e-12
    )


def test_a_monotonic_effect_follows_the_order_of_its_categories():
    levels = pd.Categorical(np.array(["high", "low", "middle"])[np.arange(120) % 3], ["low", "middle", "high"])
    model = with_term(lambda cfg: pm.monotonic(cfg.level, name="f"), level=levels)
    point = {"f_steps": [0.2, 0.8]}
    np.testing.assert_allclose(model.evaluate(point)["f"][:3], [1, 0, 0.2])
    np.testing.assert_allclose(predict(model, point, {"level": ["middle", "high"]})["f"][0], [0.2, 1])
    with pytest.raises(pm.DataError, match="fitted without the level 'top'"):
        predict(model, point, {"level": ["top"]})
    unused = pd.Categorical(["middle", "high"], ["top", "high", "middle"])
    np.testing.assert_allclose(predict(model, point, {"level": unused})["f"][0], [0.2, 1])


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (lambda: pm.smooth(pm.Normal(0, 1, sample_shape=3, name="x"), name="f"), "must be data"),
        (lambda: pm.smooth([1, np.nan, 3], name="f"), "nan at position 1"),
        (lambda: pm.smooth([2, 2, 2], name="f"), "all equal"),
        (lambda: pm.smooth(X, size=3, name="f"), "4 or more"),
        (lambda: pm.smooth(X, size=10**6, name="f"), "memory"),
        (lambda: pm.smooth(X, period=-1, name="f"), "positive number"),
        (lambda: pm.smooth(X, by=GROUP, name="f"), "takes a pm.Dim"),
        (lambda: pm.smooth((X, X, X), name="f"), "one or two inputs"),
        (lambda: pm.monotonic(GROUP, name="f"), "order is unknown"),
        (lambda: pm.monotonic(pm.Poisson(1, sample_shape=3, name="x"), name="f"), "must be data"),
        (lambda: pm.scope(""), "takes a text"),
    ],
)
def test_bad_input_is_explained(term, words):
    with pytest.raises(pm.Error, match=words):
        pm.inline(lambda cfg: term())


def test_a_scope_prefixes_each_name_once_also_in_a_saved_model(tmp_path):
    def component(cfg):
        group = pm.Dim(cfg.g)
        with pm.scope("inner"):
            level = pm.Normal(pm.Constant(1.0, name="centre"), 1, dims=group, name="level")
        pm.Normal(level[group] + pm.smooth(cfg.x, size=4, period=9, name="f"), 1, name="y", observed=cfg.y)

    @pm.inline(g=list("abab"), x=[1, 2, 3, 4], y=[1, 2, np.nan, 4])
    def model(cfg):
        for name in ("one", "two"):
            with pm.scope(name):
                component(cfg)
        pm.Normal(0, 1, name="outside")

    names = [f"{x}_{y}" for x in ("one", "two") for y in ("inner_level", "f_sd", "f_weights", "f", "y_missing", "y")]
    pm.save(tmp_path / "model.nc", model, fit_of(model, **model.test_point(seed=1)).isel(draw=slice(2)))
    loaded, fit = pm.load(tmp_path / "model.nc")
    assert list(model.variables) == list(loaded.variables) == [*names, "outside"]
    assert fit["posterior"]["two_inner_level"].dims[2] == "two_g"
    assert "one_inner_centre" in fit["constant_data"]


def test_a_surface_pairs_a_column_with_an_input_by_level():
    def surface(first):
        @pm.inline(site=np.argsort(X), x=X, z=Z)
        def model(cfg):
            site = pm.Dim(cfg.site)
            pm.smooth((first(site, cfg.x), site.align(cfg.z)), name="f", dims=site)

        return model.evaluate(model.test_point(sample=False) | {"f_slope": [1.0, 0.0, 0.0]})["f"]

    by_level = Z[np.argsort(np.argsort(X))]
    for first in (lambda site, x: x, pm.Dim.align):
        np.testing.assert_allclose(surface(first), (by_level - Z.mean()) / Z.std(), atol=1e-9)


def test_alphabetical_categories_are_an_order_only_if_declared_so(tmp_path):
    def graded(grade):
        return with_term(lambda cfg: pm.monotonic(cfg.grade, name="f"), grade=grade)

    with pytest.raises(pm.DataError, match="ordered=True"):
        graded(pd.Series(GROUP).astype("category"))
    model, point = graded(pd.Categorical(GROUP, ordered=True)), {"f_steps": [0.3, 0.7]}
    pm.save(tmp_path / "graded.nc", model, fit_of(model, **point))
    for each in (model, pm.load(tmp_path / "graded.nc")[0]):
        np.testing.assert_allclose(each.evaluate(point)["f"][:3], [0, 0.3, 1])


def wavy(waves, rows=400, **options):
    random = np.random.default_rng(waves)
    x = random.uniform(0, 100, rows)

    @pm.inline(x=x, y=np.sin(2 * np.pi * waves * x / 100 + 1) + random.normal(0, 0.1, rows))
    def model(cfg):
        with pm.scope("north"):
            mean = pm.Normal(0, 5, name="level") + pm.smooth(cfg.x, name="f", **options)
        pm.Normal(mean, pm.HalfNormal(1, name="noise"), name="y", observed=cfg.y)

    return model


def advice_for(waves):
    with pytest.warns(pm.ConvergenceWarning, match="smooth 'north_f' takes a wave") as caught:
        pm.sample(wavy(waves), seed=1, progress=False)
    return re.search(r"period near ([\d.]+).*size=(\d+), scale=(\S+);", str(caught[0].message), re.DOTALL).groups()


@pytest.mark.parametrize("waves", [15, 40])
def test_a_wave_that_is_too_fast_is_warned_of_with_its_period(waves):
    assert float(advice_for(waves)[0]) == pytest.approx(100 / waves, rel=0.1)


def test_the_advised_options_follow_the_wave():
    _, size, scale = advice_for(8)
    fit = pm.sample(wavy(8, size=int(size), scale=float(scale)), seed=1, progress=False)
    assert float(fit["posterior"]["noise"].mean()) == pytest.approx(0.1, abs=0.02)


def test_a_wave_that_the_default_follows_draws_no_warning():
    assert float(pm.sample(wavy(4), seed=1, progress=False)["posterior"]["noise"].mean()) == pytest.approx(
        0.1, abs=0.02
    )
