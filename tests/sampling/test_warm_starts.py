"""`init=fit`. The hierarchy has known noise, so its posterior follows from one quadrature over its scale."""

import numpy as np
import pytest
from scipy import stats

import pymcx as pm
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.sampling.earlier_fit import EarlierFit
from pymcx.sampling.run.blocks import Runner, Settings
from tests.helpers.long_runs import assert_same, line, mixed, short_runs
from tests.helpers.monte_carlo import assert_mean, assert_moments, posterior


def _hierarchy(cfg):
    store = pm.Dim(cfg.store, name="store")
    effect = pm.Normal(pm.Normal(0, 10, name="mu"), pm.HalfNormal(3, name="tau"), dims=store, name="effect")
    pm.Normal(effect[store], 1, observed=cfg.y, name="y")


def sales(rows, new_stores=0, shift=0.0):
    """The first rows of one long table. The new stores sort before the others, and have its last rows."""
    random = np.random.default_rng(0)
    store, effects, noise = np.arange(500) % 20 + 10, 2 * random.normal(size=30), random.normal(size=500)
    store[400:] = np.where(np.arange(100) % 5 < new_stores, np.arange(100) % 5, store[400:])
    return pm.inline(_hierarchy, store=store[:rows], y=(effects[store] + noise + shift)[:rows])


def assert_right(model, fit):
    _, group, counts = np.unique(model.cfg.store, return_inverse=True, return_counts=True)
    means, taus = np.bincount(group, np.asarray(model.cfg.y)) / counts, np.linspace(0.3, 9, 600)
    priors = [100 + tau**2 * np.eye(len(means)) for tau in taus]
    logs = [stats.multivariate_normal(cov=x + np.diag(1 / counts)).logpdf(means) for x in priors]
    weights = np.exp(logs - np.max(logs)) * stats.norm.pdf(taus, scale=3)
    weights /= weights.sum()
    covariances = np.array([np.linalg.inv(np.linalg.inv(x) + np.diag(counts)) for x in priors])
    centres = covariances @ (counts * means)
    mean, draws = weights @ centres, posterior(fit)
    sd = np.sqrt(weights @ (np.diagonal(covariances, axis1=1, axis2=2) + (centres - mean) ** 2))
    assert_moments(draws["effect"], mean, sd, slack=0.02 * sd)
    assert_mean(draws["tau"], weights @ taus)


def steps(fit):
    return fit["posterior"].attrs["tuning_steps"]


@pytest.fixture(scope="module")
def last_week():
    return pm.sample(sales(400), seed=1)


@pytest.mark.parametrize("new_stores", [0, 2])
def test_a_refit_with_more_rows_takes_a_third_of_the_steps_and_is_right(last_week, new_stores):
    model = sales(420, new_stores)
    fit = pm.sample(model, init=last_week, seed=2)
    assert 3 * steps(fit) <= steps(last_week)
    assert_right(model, fit)


def test_a_start_from_quite_other_data_is_right(last_week):
    model = sales(420, shift=25.0)
    assert_right(model, pm.sample(model, init=last_week, seed=3))


def test_entries_are_matched_by_label_and_the_rest_are_new(last_week):
    model = sales(420, new_stores=2)
    target = target_of(model.record, plan_of(model.record))
    earlier = EarlierFit.of(last_week.isel(store=slice(None, None, -1)))
    warm = earlier.warm_start(model.record.trace, target, "hmc")
    (positions,) = target.from_centred(warm.positions, target.no_factors)
    effect = pm.sampling.checkpoint.resuming.values_at(target, positions, target.no_factors)["effect"]
    np.testing.assert_allclose(effect[:, 2:], earlier.draws["effect"].to_numpy()[:, ::-1], atol=1e-9)
    (span,) = (place.span for place in target.coordinates if place.name == "effect")
    assert warm.is_new[span].tolist() == [True] * 2 + [False] * 20


def test_a_loaded_fit_gives_the_same_draws_and_a_checkpoint_knows_it(last_week, tmp_path):
    pm.save(tmp_path / "fit.nc", sales(400), last_week)
    model, options = sales(420), {"seed": 2, "checkpoint": tmp_path / "run"}
    assert_same(
        pm.sample(model, init=pm.load(tmp_path / "fit.nc")[1], **options), pm.sample(model, init=last_week, seed=2)
    )
    assert pm.sample(model, init=last_week, **options)["posterior"].attrs["resumed_from"] > 1000
    with pytest.raises(pm.ArgumentError, match="init differs"):
        pm.sample(model, init=last_week.isel(draw=slice(500)), **options)


def test_a_given_tune_is_kept_and_unknowns_that_the_fit_lacks_start_as_usual(last_week):
    model, lacking = sales(420), pm.sample(sales(400), keep=["tau", "mu"], seed=1)
    assert steps(pm.sample(model, init=last_week, tune=60, seed=1)) == 60
    assert_right(model, pm.sample(model, init=lacking, seed=1))


def _root(cfg):
    w = pm.Normal(0, 3, name="w")
    pm.Normal(w**2 + cfg.x * w, 0.3, observed=cfg.y, name="y")


def test_a_mode_that_new_data_open_is_not_missed():
    """The old mode, at 2, stays where it was, so no gradient shows that the other has become the heavier."""
    x = np.array([-1.0, 1.0, 0.0, 0.0])
    earlier = pm.sample(pm.inline(_root, x=x, y=4 + 2 * x), init={"w": 2.0}, seed=1)
    with pytest.warns(pm.ConvergenceWarning):
        fit = pm.sample(pm.inline(_root, x=0 * x - 1, y=np.full(4, 2.0)), init=earlier, seed=1)
    assert (posterior(fit)["w"] < 0).any()


@short_runs
def test_discrete_unknowns_and_several_blocks_start_warm():
    earlier = pm.sample(mixed(), seed=1)
    fit = pm.sample(mixed(), init=earlier, chains=16, seed=2)
    assert steps(fit) < steps(earlier)
    total = np.arange(15, 90)
    weights = stats.poisson.pmf(total, 30) * stats.binom.pmf([[12], [15], [9]], total, 0.4).prod(0)
    assert_mean(posterior(fit)["total"], weights @ total / weights.sum())


def test_a_fit_of_another_model_or_without_draws_is_refused(last_week):
    with pytest.raises(pm.ArgumentError, match=r"none of this model's unknowns \(beta\)"):
        pm.sample(line(), init=last_week)
    with pytest.raises(pm.ArgumentError, match="without draws"):
        pm.sample(sales(400), init=last_week.isel(draw=slice(0)))


def _peak(cfg):
    place, height = pm.Uniform(0, 10, name="place"), pm.HalfNormal(2, name="height")
    pm.Normal(pm.Normal(0, 2, name="floor") + height * _bump(place), 0.5, observed=cfg.y, name="y")


def _bump(place):
    return np.exp(-(((np.linspace(0, 10, 500) - place) / 0.03) ** 2))


def test_a_narrow_peak_that_new_data_add_is_not_missed():
    """The old peak fits as well as ever, and only one place in 200 shows that the new one is the higher."""
    earlier = pm.sample(pm.inline(_peak, y=3 * _bump(2)), 300, init={"place": 2.0, "height": 3.0, "floor": 0.0}, seed=1)

    def is_used(y, seed):
        record = pm.inline(_peak, y=y).record
        target = target_of(record, plan_of(record))
        warm = EarlierFit.of(earlier).warm_start(record.trace, target, "hmc")
        return not Runner(target, Settings(seed, chains=8, width=8, warm_start=warm)).start(0).notes

    assert is_used(3 * _bump(2), seed=0)
    assert not any(is_used(3 * _bump(2) + 4 * _bump(7), seed) for seed in range(4))
