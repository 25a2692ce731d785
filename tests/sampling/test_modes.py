"""Starts and restarts: the mode with the mass is found, none is erased, and a start far out does no harm."""

import json
import warnings

import numpy as np
import pytest
from scipy import special, stats

import pymcx as pm
from pymcx.model.target.posterior import plan_of, target_of
from tests.helpers.monte_carlo import assert_mean, assert_moments, posterior


def first_starts(function, seed=0):
    model = pm.inline(function)
    return target_of(model.record, plan_of(model.record)).start(np.random.default_rng(seed), 8, 0, [])


def notes(fit):
    return " ".join(json.loads(fit["posterior"].attrs["notes"]))


def sampled(model, **options):
    """The fit, and the text of its warning if it has one."""
    with warnings.catch_warnings(record=True, action="always", category=pm.ConvergenceWarning) as caught:
        fit = pm.sample(model, **options)
    return fit, " ".join(str(x.message) for x in caught if x.category is pm.ConvergenceWarning)


def test_half_of_the_starts_lie_on_both_sides_of_the_centre_and_half_are_as_wide_as_the_prior():
    near, wide = np.split(first_starts(lambda cfg: pm.Normal(3, 100, sample_shape=500, name="x")), 2, 1)
    assert ((near > 3).sum(1) == 2).all() and np.abs(near - 3).max() < 1
    assert stats.kstest(wide.ravel(), stats.norm(3, 100).cdf).pvalue > 1e-4


@pytest.mark.parametrize("seed", range(5))
def test_the_starts_reach_both_tails_and_every_declared_mode_however_rare(seed):
    def state(cfg):
        pm.Normal(100 * pm.Categorical([0.998, 0.001, 0.001], name="z"), 1, name="x")

    def component(cfg):
        pm.Mixture([0.001, 0.998, 0.001], pm.Normal([0, 100, 200], 1), name="x")

    (wide,) = first_starts(lambda cfg: pm.Normal(0, 100, name="x"), seed)
    assert wide.min() < -100 and wide.max() > 100
    for function in (state, component):
        assert set(np.rint(first_starts(function, seed)[0] / 100)) == {0, 1, 2}


def wave(highest, frequency):
    generator = np.random.default_rng(0)
    t = generator.uniform(0, 10, 100)

    @pm.inline(t=t, y=np.sin(frequency * t) + generator.normal(0, 0.3, 100))
    def model(cfg):
        pm.Normal(np.sin(pm.Uniform(0, highest, name="w") * cfg.t), 0.3, observed=cfg.y, name="y")

    return model


@pytest.mark.parametrize(("highest", "frequency", "tune"), [(10, 9, None), (10, 9, 1000), (50, 37, None)])
def test_a_frequency_is_found_among_its_many_false_modes(highest, frequency, tune):
    model = wave(highest, frequency)
    outcomes = [sampled(model, seed=seed, tune=tune) for seed in range(6)]
    assert all(warning or np.abs(posterior(fit)["w"] - frequency).max() < 0.1 for fit, warning in outcomes)
    assert sum(not warning for _, warning in outcomes) >= 4
    assert tune is None or {fit["posterior"].attrs["tuning_steps"] for fit, _ in outcomes} == {tune}


def test_a_mode_that_one_start_reached_is_warned_of_if_there_is_no_further_search():
    fit, warning = sampled(with_a_mode_of_no_mass(), init=[{"x": 0.0}] + [{"x": 60.0}] * 7, seed=1)
    assert "a better may exist" in warning and "a better may exist" in pm.diagnose(fit)


@pytest.mark.parametrize(("prior", "noise"), [(0.4, 10), (0.001, 3)])
def test_the_state_that_the_data_favour_is_found(prior, noise):
    @pm.inline
    def model(cfg):
        x = pm.Normal(20 * pm.Bernoulli(prior, name="z"), 1, name="x")
        pm.Normal(x, noise, observed=[19, 21, 20], name="y")

    for seed in range(3):
        fit, warning = sampled(model, seed=seed)
        # Under the wider noise P(z) is 0.996, so the other mode has too much mass to be dropped.
        assert posterior(fit)["z"].any() and (warning or posterior(fit)["z"].mean() > 0.98)
        assert noise == 10 or not warning


def test_a_root_on_the_far_side_of_the_priors_centre_is_found():
    @pm.inline
    def model(cfg):
        x = pm.Normal(4.5, 10, name="x")
        pm.Normal([x**2, x], [0.1, 0.5], observed=[25, -5], name="y")

    for seed in range(4):
        assert np.abs(posterior(pm.sample(model, seed=seed))["x"] + 5).max() < 0.1


@pytest.mark.parametrize("correlation", [0, 0.999999])
def test_a_low_mode_of_equal_mass_is_not_erased_whether_it_is_wide_or_a_ridge(correlation):
    # The ridge is as steep along each axis as the narrow mode is, and has all its volume along the diagonals.
    pair = np.array([[1, correlation], [correlation, 1]])
    precision = np.linalg.inv(np.kron(np.eye(6), pair))

    @pm.inline
    def model(cfg):
        x = pm.Flat(sample_shape=12, name="x")
        low = (np.linalg.slogdet(precision)[1] - (x + 30) @ precision @ (x + 30)) / 2
        narrow = -(((x - 30) / 1e-3) ** 2).sum() / 2 - 12 * np.log(1e-3)
        pm.Potential(np.logaddexp(low, narrow), name="modes")

    with pytest.warns(pm.ConvergenceWarning):
        fit = pm.sample(model, 50, tune=250, init=[{"x": np.full(12, side)} for side in (-30.0, 30.0) * 4], seed=9)
    assert (posterior(fit)["x"][::2].mean((1, 2)) < 0).all() and "restarted" not in notes(fit)


def with_a_mode_of_no_mass():
    @pm.inline
    def model(cfg):
        x = pm.Flat(name="x")
        pm.Potential(np.logaddexp(-(x**2) / 2, -100 - (x - 60) ** 2 / 2), name="modes")

    return model


def test_a_chain_in_a_mode_of_no_mass_is_restarted_and_the_fit_says_so():
    fit = pm.sample(with_a_mode_of_no_mass(), init=[{"x": 0.0}] * 7 + [{"x": 60.0}], seed=10)
    assert_moments(posterior(fit)["x"], 0, 1)
    assert "restarted" in notes(fit)


def test_splines_for_a_mean_and_a_log_scale_do_not_freeze():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 60, 100)
    basis, y = np.maximum(x[:, None] - np.linspace(5, 55, 10), 0), generator.normal(50 * np.sin(x / 8), 1 + x / 3)

    def spline(k):
        weights = pm.Normal(0, pm.HalfStudentT(3, 36, name=f"s{k}"), sample_shape=10, name=f"w{k}")
        return pm.StudentT(3, 0, 10, name=f"a{k}") + basis @ weights

    model = pm.inline(lambda cfg: pm.Normal(spline(1), np.exp(spline(2)), observed=y, name="y"))
    for seed in range(3):
        fit, warning = sampled(model, seed=seed)
        noise = np.exp(posterior(fit)["a2"][..., None] + posterior(fit)["w2"] @ basis.T).mean((0, 1))
        assert "frozen" not in warning and "mixed" not in warning
        assert np.median(noise / (1 + x / 3)) == pytest.approx(1, abs=0.25)


def test_vague_priors_on_a_log_rate_do_not_freeze():
    counts = np.random.default_rng(0).poisson([5, 40], (30, 2))

    @pm.inline
    def model(cfg):
        pm.Poisson(np.exp(50 * pm.Normal(0, 1000, sample_shape=2, name="b")), observed=counts, name="y")

    for seed in range(6):  # Under so flat a prior, each rate is Gamma(total, 30).
        assert_mean(np.exp(50 * posterior(pm.sample(model, seed=seed))["b"]), counts.mean(0))


def test_the_vague_priors_of_old_textbooks_do_no_harm():
    y = np.random.default_rng(0).normal(500, 3, 40)

    @pm.inline
    def model(cfg):
        pm.Normal(pm.Normal(0, 1e5, name="mu"), pm.Gamma(1e-3, 1e-3, name="tau") ** -0.5, observed=y, name="y")

    for seed in range(6):
        assert_moments(posterior(pm.sample(model, seed=seed))["mu"], y.mean(), y.std() / np.sqrt(37))


@pytest.mark.parametrize(
    ("centre", "concentration", "angles"),
    [(0, 8, [3.0, -3.1, 2.9, -2.9, 3.1]), (0, 1e5, [3.141, -3.141]), (1, 0.3, [-2.0, -2.3])],
)
def test_every_chain_of_an_angle_crosses_where_the_circle_closes(centre, concentration, angles):
    @pm.inline
    def model(cfg):
        pm.VonMises(pm.VonMises(centre, 0.5, name="mu"), concentration, observed=angles, name="y")

    resultant = 0.5 * np.exp(1j * centre) + concentration * np.exp(1j * np.array(angles)).sum()
    exact = stats.vonmises(abs(resultant), np.angle(resultant))
    for seed in range(3):
        fit = pm.sample(model, seed=seed)
        mu = posterior(fit)["mu"]
        assert np.abs(mu).max() <= np.pi and fit["sample_stats"]["n_steps"].mean() < 40
        assert np.abs((mu > 0).mean(1) - (exact.cdf(np.pi) - exact.cdf(0))).max() < 0.1
        assert_mean(np.cos(mu - np.angle(resultant)), special.i1e(abs(resultant)) / special.i0e(abs(resultant)))


def test_a_narrow_peak_is_found_though_every_start_leads_away_from_it():
    @pm.inline
    def model(cfg):
        place = pm.Uniform(-10, 10, name="place")
        pm.Normal(place, 0.5, observed=0.0, name="rough")
        pm.Normal(30 * np.exp(-(((place - 6) / 0.05) ** 2)), 1, observed=30.0, name="sharp")

    for seed in range(3):
        assert np.abs(posterior(sampled(model, seed=seed)[0])["place"] - 6).max() < 0.1


def test_the_stronger_of_two_sharp_frequencies_is_found_or_the_fit_warns():
    generator = np.random.default_rng(0)
    t = generator.uniform(0, 400, 100)

    @pm.inline(y=np.sin(2 * t) + 1.4 * np.sin(7 * t) + generator.normal(0, 0.5, 100))
    def model(cfg):
        w, a, b = pm.Uniform(0, 10, name="w"), pm.Normal(0, 2, name="a"), pm.Normal(0, 2, name="b")
        pm.Normal(a * np.sin(w * t) + b * np.cos(w * t), 0.5, observed=cfg.y, name="y")

    runs = [sampled(model, seed=seed) for seed in range(4)]
    found = [np.abs(posterior(fit)["w"] - 7).max() < 0.01 for fit, _ in runs]
    assert any(found) and all(is_right or said for is_right, (_, said) in zip(found, runs, strict=True))


def test_only_frequencies_and_places_are_scanned():
    t = np.linspace(0, 9, 20)

    @pm.inline
    def model(cfg):
        w, centre, edge, slope, width = (pm.HalfNormal(5, name=x) for x in ("w", "centre", "edge", "slope", "width"))
        mean = np.sin(w * t) + np.exp(-((t - centre) ** 2) / width**2) + np.maximum(t - edge, 0) + np.exp(slope * t)
        pm.Normal(mean, pm.HalfNormal(1, name="noise"), observed=t, name="y")

    assert list(target_of(model.record, plan_of(model.record)).start.needle_entries) == [0, 1, 2]


def best_mode(model):
    """The draws, of a fit that may say that few starts reached its mode."""
    fit, warning = sampled(model, seed=1)
    assert not warning or (warning.count("\n- ") == 1 and "so few starts reached" in warning)
    return posterior(fit)


@pytest.mark.parametrize(
    ("prior", "size"),
    [
        (lambda: pm.HalfCauchy(2.5, name="spread"), 1e4),
        (lambda: pm.HalfStudentT(3, 2.5, name="spread"), 1e3),
        (lambda: np.sqrt(pm.InverseGamma(2, 1, name="variance")), 1e6),
    ],
)
def test_groups_in_far_larger_units_than_their_prior_are_not_taken_for_noise(prior, size):
    generator = np.random.default_rng(0)
    group = np.arange(200) % 10
    y = size * (generator.normal(size=10)[group] + generator.normal(0, 0.2, 200))

    @pm.inline(group=group, y=y)
    def model(cfg):
        effect = pm.Normal(0, prior(), sample_shape=10, name="effect")
        pm.Normal(effect[cfg.group], pm.HalfCauchy(2.5, name="noise"), observed=cfg.y, name="y")

    means = np.bincount(group, y) / 20
    within = np.sqrt(((y - means[group]) ** 2).sum() / 190)
    # Shrinkage and the priors move the mean of the noise by under 1%, and the other mode is five times as large.
    assert_mean(best_mode(model)["noise"], within, slack=0.01 * within)


@pytest.mark.parametrize("size", [1e4, -1e6])
def test_a_slope_in_far_larger_units_than_its_prior_is_not_taken_for_noise(size):
    generator = np.random.default_rng(0)
    x = generator.normal(size=200)
    y = size * (x + generator.normal(0, 0.2, 200))

    @pm.inline(x=x, y=y)
    def model(cfg):
        slope = pm.StudentT(3, 0, 2.5, name="slope")
        pm.Normal(slope * cfg.x, pm.HalfCauchy(2.5, name="noise"), observed=cfg.y, name="y")

    # The prior's tail falls as the fourth power, which moves the mean by four times the variance over the slope.
    assert_mean(best_mode(model)["slope"], x @ y / (x @ x), slack=0.001 * abs(size))
