"""Hard targets: each is sampled rightly at the defaults, or else warned of."""

import json
import warnings

import numpy as np
import pytest
from scipy import special, stats

import pymcx as pm
from pymcx.sampling.adaptation import metric, trajectory
from tests.helpers.monte_carlo import assert_mean, assert_moments, posterior


def leapfrog_steps(fit):
    """Of an average transition. A draw may be several."""
    return fit["sample_stats"]["n_steps"].sum() / fit["posterior"].attrs["proposals"]


@pytest.mark.parametrize("prior", ["HalfCauchy", "HalfNormal"])
@pytest.mark.parametrize("groups", [3, 60])
def test_a_spread_that_may_be_zero_is_right_in_both_tails(prior, groups):
    y = stats.norm.ppf((np.arange(groups) + 0.5) / groups) * 1.1

    @pm.inline(y=y)
    def model(cfg):
        effects = pm.Normal(0, getattr(pm, prior)(25, name="spread"), sample_shape=groups, name="effects")
        pm.Normal(effects, 1, name="y", observed=cfg.y)

    grid = np.geomspace(1e-6, 1e5, 20001)
    density = getattr(stats, prior.lower().replace("normal", "norm")).logpdf(grid, scale=25) + np.log(grid)
    density += stats.norm.logpdf(y[:, None], scale=np.hypot(grid, 1)).sum(0)
    below = np.cumsum(special.softmax(density))
    fit = pm.sample(model, seed=1)
    for share in (0.02, 0.5, 0.98):
        assert_mean(posterior(fit)["spread"] < np.interp(share, below, grid), share, slack=0.001)
    if groups == 60:  # On the log scale, a draw takes from 10 to 40 steps.
        assert fit["sample_stats"]["n_steps"].mean() < 10


def test_a_spread_keeps_an_upper_tail_that_warm_up_may_not_see():
    @pm.inline
    def model(cfg):
        spread = pm.Mixture([0.5, 0.5], pm.HalfNormal([0.5, 100]), name="spread")
        pm.Normal(pm.Normal(0, spread, name="effect"), 1, observed=0.5, name="y")

    grid = np.linspace(0, 1000, 200_001)
    density = stats.halfnorm.pdf(grid, scale=[[0.5], [100]]).sum(0) * stats.norm.pdf(0.5, scale=np.hypot(grid, 1))
    exact = density[grid > 20].sum() / density.sum()
    # Some seeds visit the tail too rarely, and warn.
    with warnings.catch_warnings(action="ignore", category=pm.ConvergenceWarning):
        shares = np.array([(posterior(pm.sample(model, seed=seed))["spread"] > 20).mean() for seed in range(12)])
    assert shares.min() > exact / 10
    assert abs(shares.mean() - exact) < 5 * shares.std() / np.sqrt(len(shares) - 1)


def test_neals_funnel():
    @pm.inline
    def model(cfg):
        pm.Normal(0, np.exp(pm.Normal(0, 3, name="v") / 2), sample_shape=9, name="x")

    fit = pm.sample(model, seed=1)
    draws = posterior(fit)
    assert set(draws) == {"v", "x"}
    assert not fit["sample_stats"]["diverging"].any()
    assert_moments(draws["v"], 0, 3)
    assert_mean(draws["v"] < -6, stats.norm.cdf(-2))
    assert_moments(draws["x"] * np.exp(-draws["v"] / 2)[..., None], 0, 1)


@pytest.mark.parametrize("noise", [[1e-3] * 12, [30.0] * 12, [1e-3, 0.1, 3, 100] * 3])
def test_groups_with_strong_weak_and_mixed_data(noise):
    noise = np.array(noise)
    y = np.random.default_rng(0).normal(50, np.hypot(1, noise))

    @pm.inline(noise=noise, y=y)
    def model(cfg):
        theta = pm.Normal(pm.Flat(name="mu"), pm.HalfNormal(2, name="tau"), sample_shape=12, name="theta")
        pm.Normal(theta, cfg.noise, observed=cfg.y, name="y")

    tau = np.linspace(1e-3, 12, 6000)
    precision = 1 / (tau[:, None] ** 2 + noise**2)
    mu = precision @ y / precision.sum(1)
    fit_of = np.log(precision).sum(1) - np.log(precision.sum(1)) - (precision * (y - mu[:, None]) ** 2).sum(1)
    weights = np.exp((fit_of - fit_of.max()) / 2) * stats.norm.pdf(tau, 0, 2)
    fit = pm.sample(model, seed=2)
    assert leapfrog_steps(fit) < 10
    assert_mean(posterior(fit)["tau"], np.average(tau, weights=weights), 2e-3)
    assert_mean(posterior(fit)["mu"], np.average(mu, weights=weights), 2e-3)


@pytest.mark.parametrize(("centre", "noise"), [(50, 1e-3), (1e4, 1e-2), (1e6, 10)])
def test_precise_groups_far_from_the_start(centre, noise):
    y = np.random.default_rng(0).normal(centre, 300 * noise, 12)

    @pm.inline(y=y, noise=noise)
    def model(cfg):
        theta = pm.Normal(pm.Flat(name="mu"), pm.HalfCauchy(1, name="tau"), sample_shape=12, name="theta")
        pm.Normal(theta, cfg.noise, observed=cfg.y, name="y")

    for seed in range(8):
        fit = pm.sample(model, seed=seed)
        assert fit["sample_stats"]["n_steps"].mean() < 30
        assert_mean(posterior(fit)["mu"], y.mean())


@pytest.mark.parametrize(("low", "high", "noise"), [(0, 1, 0.1), (0.5, np.inf, 0.1), (-np.inf, 0.7, 0.01)])
def test_truncated_groups_have_no_funnel(low, high, noise):
    y = np.array([0.62, 0.55, 0.7, 0.58, 0.66, 0.51])

    @pm.inline
    def model(cfg):
        mu, s = pm.Uniform(0, 1, name="mu"), pm.HalfNormal(0.2, name="s")
        pm.Normal(pm.TruncatedNormal(mu, s, low, high, sample_shape=6, name="a"), noise, observed=y, name="y")

    def log_inside(centre, sd):
        lower, upper = (low - centre) / sd, (high - centre) / sd
        inner = np.clip(0, lower, upper)
        return stats.norm.logpdf(inner) - stats.truncnorm.logpdf(inner, lower, upper)

    mu, s = np.linspace(0.001, 0.999, 300)[:, None, None], np.linspace(0.001, 0.8, 300)[:, None]
    sd = (s**-2 + noise**-2) ** -0.5
    each = stats.norm.logpdf(y, mu, np.hypot(s, noise)) + log_inside(sd**2 * (mu / s**2 + y / noise**2), sd)
    weights = np.exp((each - log_inside(mu, s)).sum(-1)).sum(0) * stats.norm.pdf(s[:, 0], 0, 0.2)
    for seed in range(3):
        fit = pm.sample(model, seed=seed)
        assert_mean(posterior(fit)["s"], np.average(s[:, 0], weights=weights), 5e-4)
        assert fit["sample_stats"]["diverging"].mean() <= (0 if (low, high) == (0, 1) else 0.001)


def test_a_centred_walk_with_weak_noise_written_as_a_hundred_variables():
    y = np.random.default_rng(1).normal(size=100)

    @pm.inline
    def model(cfg):
        scale, states = pm.HalfNormal(0.1, name="scale"), [0.0]
        for t in range(100):
            states.append(pm.Normal(states[-1], scale, name=f"x{t}"))
        pm.Normal(states[1:], 1, observed=y, name="y")

    scales, overlap = np.linspace(1e-4, 0.4, 400), np.minimum.outer(*[np.arange(1, 101)] * 2)
    evidence = np.array([stats.multivariate_normal(cov=np.eye(100) + s**2 * overlap).logpdf(y) for s in scales])
    weights = np.exp(evidence - evidence.max()) * stats.norm.pdf(scales, 0, 0.1)
    assert_mean(posterior(pm.sample(model, seed=3))["scale"], np.average(scales, weights=weights), 5e-4)


def test_a_random_bound_moves_with_its_variable():
    @pm.inline
    def model(cfg):
        pm.Uniform(0, pm.Uniform(1, 3, name="b"), name="x")

    draws = posterior(pm.sample(model, seed=4))
    assert (draws["x"] < draws["b"]).all()
    assert_mean(draws["b"], 2)
    assert_mean(draws["x"], 1)


def test_noise_is_not_shared_and_zero_is_a_seed():
    @pm.inline
    def model(cfg):
        pm.Normal(pm.Normal(0, 1, name="u"), 2, name="w")
        pm.Normal(0, 1, name="v")

    draws, again, other = (posterior(pm.sample(model, chains=16, seed=seed)) for seed in (0, 0, 1))
    assert_moments(draws["u"] - draws["v"], 0, np.sqrt(2))
    assert_moments(draws["w"] - draws["u"], 0, 2)
    assert len({chain.tobytes() for chain in draws["u"]}) == 16
    np.testing.assert_array_equal(draws["u"], again["u"])
    assert not np.array_equal(draws["u"], other["u"])


def test_scales_from_a_millionth_to_a_million():
    scales = np.logspace(-6, 6, 13)

    @pm.inline
    def model(cfg):
        pm.Normal(0, scales, name="x")

    assert_moments(posterior(pm.sample(model, seed=5))["x"] / scales, 0, 1)


@pytest.mark.parametrize(("level", "spread"), [(1e6, 1.0), (1e6, 1e-2), (-3e8, 1e5)])
def test_data_and_predictors_far_from_the_start(level, spread):
    generator = np.random.default_rng(2)
    x = generator.normal(5e6, 1e6, 50)
    y = level + spread * (x / 1e6 + generator.normal(size=50))

    @pm.inline(x=x, y=y)
    def model(cfg):
        mean = pm.Flat(name="a") + pm.Flat(name="b") * cfg.x
        pm.Normal(mean, pm.HalfFlat(name="sigma"), observed=cfg.y, name="y")

    line = stats.linregress(x, y)
    draws = posterior(pm.sample(model, seed=6))
    assert_moments(draws["a"], line.intercept, line.intercept_stderr * np.sqrt(48 / 45))
    assert_moments(draws["b"], line.slope, line.stderr * np.sqrt(48 / 45))


@pytest.mark.parametrize(("low", "high"), [(0.5, np.inf), (4.0, np.inf), (2.0, 2.05)])
def test_a_wall_does_not_collapse_the_step_size(low, high):
    @pm.inline(low=low, high=high)
    def model(cfg):
        x = pm.Normal(0, 1, name="x")
        pm.Normal(0, 1, name="free")
        pm.Potential(np.where((x > cfg.low) & (x < cfg.high), 0, -np.inf), name="wall")

    fit, exact = pm.sample(model, seed=7), stats.truncnorm(low, high)
    assert not fit["sample_stats"]["diverging"].any()
    assert leapfrog_steps(fit) < 10
    assert_moments(posterior(fit)["x"], exact.mean(), exact.std())
    assert_moments(posterior(fit)["free"], 0, 1)


def test_an_observation_bounds_its_parameter():
    @pm.inline
    def model(cfg):
        pm.Uniform(0, pm.HalfFlat(name="top"), observed=[310.0, 120, 977, 430, 666, 801, 25, 540], name="y")

    assert_mean(posterior(pm.sample(model, seed=8))["top"], 977 * 7 / 6)


def test_a_thousand_strongly_correlated_dimensions():
    @pm.inline
    def model(cfg):
        x = pm.Flat(sample_shape=1000, name="x")
        pm.Potential(-(x[0] ** 2 + ((x[1:] - 0.99 * x[:-1]) ** 2).sum() / (1 - 0.99**2)) / 2, name="series")

    fit = pm.sample(model, 500, seed=11)
    assert fit["sample_stats"]["n_steps"].mean() < 40
    x = posterior(fit)["x"]
    assert_moments(x[..., ::200], 0, 1)
    assert_mean((x[..., 100:] * x[..., :-100]).mean(-1), 0.99**100)


def test_divergences_make_warm_up_go_on_and_are_warned_of_if_they_remain():
    @pm.inline
    def model(cfg):
        v, x = pm.Normal(0, 3, name="v"), pm.Flat(sample_shape=9, name="x")
        pm.Potential(-(x**2) * np.exp(-v) / 2 - v / 2, name="a funnel that no distribution declares")

    with pytest.warns(pm.ConvergenceWarning):
        fit = pm.sample(model, 200, seed=12)
    assert "warm-up went on" in " ".join(json.loads(fit["posterior"].attrs["notes"]))
    assert np.ptp(fit["sample_stats"]["step_size"].values[:, 150:]) == 0


def test_proposals_with_an_invalid_parameter_are_counted_by_cause():
    @pm.inline
    def model(cfg):
        pm.Poisson(pm.Normal(0, 1, name="rate"), observed=0, name="y")

    with pytest.warns(pm.ConvergenceWarning, match="rate of 'y'"):
        pm.sample(model, seed=13)


def test_no_valid_start_names_the_term():
    @pm.inline
    def model(cfg):
        pm.Normal(0, -pm.HalfNormal(1, name="s"), observed=[1, 2], name="y")

    with pytest.raises(pm.SamplingError, match=r"(?s)No valid starting point.*scale.*'y'"):
        pm.sample(model, seed=14)


def test_an_init_of_zero_density_is_refused_and_a_valid_one_is_used():
    @pm.inline
    def model(cfg):
        pm.Normal(0, pm.HalfNormal(1, name="s"), sample_shape=2, name="x")

    with pytest.raises(pm.ArgumentError, match="init has zero density"):
        pm.sample(model, init={"s": -1.0})
    stay = {name: pm.Metropolis(1e-9) for name in ("s", "x")}
    with pytest.warns(pm.ConvergenceWarning):
        draws = posterior(pm.sample(model, 20, tune=0, step=stay, init={"s": 0.3}, seed=15))
    np.testing.assert_allclose(draws["s"], 0.3, atol=1e-6)


def test_an_unused_flat_variable_is_refused():
    @pm.inline
    def model(cfg):
        pm.Deterministic(pm.Flat(name="forgotten") + pm.Normal(0, 1, name="x"), name="sum")

    with pytest.raises(pm.ModelError, match="'forgotten' has an improper prior"):
        pm.sample(model)


def test_the_memory_of_a_chain_does_not_pass_for_a_wide_direction():
    draws = np.random.default_rng(0).normal(size=(5000, 40, 8))
    for step in range(1, 40):
        draws[:, step] = 0.9 * draws[:, step - 1] + np.sqrt(1 - 0.9**2) * draws[:, step]
    unit = metric.diagonal(np.ones(5000), 8)
    assert trajectory.widest(draws.reshape(5000, -1), unit, 8) < 2  # the widest of 5,000 entries, by chance
    draws += 30 * np.random.default_rng(1).normal(size=(40, 8)) / np.sqrt(5000)
    assert trajectory.widest(draws.reshape(5000, -1), unit, 8) == pytest.approx(30, rel=0.2)
