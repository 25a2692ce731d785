"""SARIMA, structural series and vector autoregressions, against statsmodels' filters and smoothers."""

import math

import numpy as np
import pytest
from scipy import signal, stats
from statsmodels.tsa.statespace.mlemodel import MLEModel
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents
from statsmodels.tsa.statespace.varmax import VARMAX

import pymcx as pm
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.node import placeholder, walk
from pymcx.graph.ops import compiled
from pymcx.tensors.noise import Noise
from pymcx.tensors.value import Value, as_value
from tests.helpers.fits import assert_normal
from tests.helpers.series import draws, known, split

parts = pm.structural
STEPS = 30
_generator = np.random.default_rng(0)
X = _generator.normal(size=(STEPS + 3, 2))
Y = 5 + _generator.normal(size=STEPS).cumsum() + np.resize([2.0, -1, 0, -1], STEPS)
GAPS = {"whole": [], "gaps": [9, 10, 22, 29], "gaps at the start": [0, 2, 6, 15]}
ORDERS = {
    "white noise": {},
    "ARMA": {"ar": [0.5, -0.3], "ma": [0.4, 0.2, -0.1]},
    "autoregression": {"ar": [0.5], "seasonal_ar": [-0.4]},
    "airline": {"ma": [-0.4], "seasonal_ma": [-0.6], "difference": 1, "seasonal_difference": 1},
    "everything": {"ar": [0.3], "ma": [0.2], "seasonal_ar": [0.5, -0.2], "seasonal_ma": [0.3], "difference": 2},
}


def with_gaps(places):
    return np.where(np.isin(np.arange(STEPS), places), np.nan, Y)


def sarimax(y, ar=(), ma=(), seasonal_ar=(), seasonal_ma=(), difference=0, seasonal_difference=0):
    seasonal = (len(seasonal_ar), seasonal_difference, len(seasonal_ma), 4)
    model = SARIMAX(y, X[:STEPS], (len(ar), difference, len(ma)), seasonal, use_exact_diffuse=True)
    return model.smooth([0.7, -0.2, *ar, *ma, *seasonal_ar, *seasonal_ma, 1.3**2])


def sarima(orders, steps=STEPS):
    return pm.SARIMA(1.3, **orders, period=4, loc=pm.PerStep(X[:steps] @ [0.7, -0.2]))


@pytest.mark.parametrize("gaps", GAPS.values(), ids=GAPS)
@pytest.mark.parametrize("orders", ORDERS.values(), ids=ORDERS)
def test_the_likelihood_of_sarima(orders, gaps):
    y, dist = with_gaps(gaps), sarima(orders)
    # statsmodels counts the constant of a normal density for each diffuse value too.
    lost = orders.get("difference", 0) + 4 * orders.get("seasonal_difference", 0)
    exact = sarimax(y, **orders).llf + lost * 0.5 * np.log(2 * np.pi)
    assert known(dist.log_prob_of_present(y)) == pytest.approx(exact, abs=1e-5 if gaps else 1e-8)
    assert known(dist.log_factors(*split(y))).sum() == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("steps", [3, 5, 6, 7, 12])
def test_a_batch_of_series_hardly_longer_than_their_lags(steps):
    ar, ma, y = np.array([0.5, -0.7])[:, None, None], np.array([0.4, -2.0, 0.1])[:, None], Y[:steps]
    dist = pm.SARIMA([1.0, 2.0, 3.0], ar, ma, seasonal_ar=[0.3], seasonal_ma=[0.6], period=4, steps=steps)
    model = SARIMAX(y, order=(1, 0, 1), seasonal_order=(1, 0, 1, 4), enforce_invertibility=False)
    exact = [[model.loglike([a, m, 0.3, 0.6, (k + 1) ** 2]) for k, m in enumerate(ma.flat)] for a in ar.flat]
    np.testing.assert_allclose(known(dist.log_prob_of_present(y)), exact, rtol=1e-8)


def test_roots_near_one_cost_only_the_first_values_their_digits():
    """The variance is 1e13 times that of the noise. After four values, the autoregression gives the density exactly."""
    polynomial, noise = np.poly([0.99] * 4), np.random.default_rng(0).normal(size=300)
    y, dist = signal.lfilter([1], polynomial, noise), pm.SARIMA(1, -polynomial[1:])
    whole, start = (known(dist.with_length(count).log_prob_of_present(y[:count])) for count in (300, 5))
    assert whole - start == pytest.approx(stats.norm.logpdf(noise[5:]).sum(), abs=1e-4)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """Compiling each smoother would take seconds. The manual's recipes and one test here run the compiled ones."""
    monkeypatch.setattr(compiled, "COMPILED_FROM", math.inf)


def test_a_compiled_smoother_gives_the_same_draws(monkeypatch):
    def season():
        dist = pm.Structural([parts.Season(7, 0.3, pm.Normal(0, 3))], 0.5, STEPS)
        return dist.hidden(*split(with_gaps([4])), Noise("s"))["_season"]

    expected = draws(season(), 8)
    monkeypatch.setattr(compiled, "COMPILED_FROM", 0)
    assert any(node.op is compiled.COMPILED for node in walk([season().node]))
    np.testing.assert_allclose(draws(season(), 8), expected, atol=1e-10)


@pytest.mark.parametrize("name", ["ARMA", "airline"])
def test_the_gaps_forecasts_and_pointwise_terms_of_sarima(name):
    y, dist = with_gaps([2, 15, 29]), sarima(ORDERS[name])
    reference, gaps = sarimax(y, **ORDERS[name]), np.isnan(y)
    smoothed = reference.get_prediction(information_set="smoothed")
    assert_normal(draws(dist.fill(*split(y), Noise("g")), 2000)[:, [15, 29]], *moments(smoothed, [15, 29]))
    ahead = sarima(ORDERS[name], STEPS + 3).forecast(*split(y), 3, Noise("f"))
    assert_normal(draws(ahead, 2000), *moments(reference.get_forecast(3, exog=X[STEPS:]), slice(None)))
    pointwise = known(dist.pointwise_log_prob(*split(y)))
    for step in (0, 3, 20):
        without = sarimax(np.where(np.arange(STEPS) == step, np.nan, y), **ORDERS[name])
        assert pointwise[step] == pytest.approx(reference.llf - without.llf, abs=1e-5)
    assert np.isnan(pointwise[gaps]).all()


def test_the_forecast_of_a_differenced_series_without_gaps():
    ahead = sarima(ORDERS["airline"], STEPS + 3).forecast(*split(Y), 3, Noise("f"))
    reference = sarimax(Y, **ORDERS["airline"]).get_forecast(3, exog=X[STEPS:])
    assert_normal(draws(ahead, 2000), *moments(reference, slice(None)))


def moments(prediction, places):
    return prediction.predicted_mean[places], prediction.se_mean[places]


def test_a_level_far_from_zero_costs_a_differenced_series_no_digits():
    y, dist = with_gaps([0, 2, 15]), pm.SARIMA(1.3, **ORDERS["airline"], period=4, steps=STEPS)
    far = y + 1e6 + 1e4 * np.arange(STEPS) + np.resize([1e5, 0, 3e4, 0], STEPS)
    assert known(dist.log_prob_of_present(far)) == pytest.approx(known(dist.log_prob_of_present(y)), abs=1e-5)


def every_component(scales, steps=STEPS):
    start = pm.Normal(1, 3)
    return pm.Structural(
        [
            parts.Trend(scales[0], scales[1], start),
            parts.Season(4, scales[2], start),
            parts.TrigonometricSeason(7.5, 2, scales[3], start, label="waves"),
            parts.Cycle(9.0, scales[4], scales[5]),
            parts.Autoregression([scales[6], -0.2], scales[7]),
            parts.Regression(X[:steps], [0.7, -0.2]),
        ],
        scales[8],
    )


SCALES = np.array([0.5, 0.1, 0.2, 0.15, 0.8, 0.3, 0.4, 0.6, 0.7])


def unobserved_components(y):
    options = {"cycle": True, "stochastic_cycle": True, "damped_cycle": True, "autoregressive": 2, "exog": X[:STEPS]}
    model = UnobservedComponents(y, "lltrend", seasonal=4, freq_seasonal=[{"period": 7.5, "harmonics": 2}], **options)
    parameters = [*SCALES[[8, 0, 1, 2, 3, 5, 7]] ** 2, 2 * np.pi / 9, 0.8, 0.4, -0.2, 0.7, -0.2]
    model.update(np.array(parameters))
    start = model.ssm.initialization
    start.clear()
    start.set((0, 9), "known", constant=np.ones(9), stationary_cov=9 * np.eye(9))
    start.set((9, 13), "stationary")
    model.loglikelihood_burn = 0
    return model.smooth(parameters)


@pytest.mark.parametrize("gaps", GAPS.values(), ids=GAPS)
def test_the_likelihood_of_a_structural_series(gaps):
    y = with_gaps(gaps)
    assert known(every_component(SCALES).log_prob_of_present(y)) == pytest.approx(unobserved_components(y).llf)


def test_the_components_are_drawn_from_the_smoother_and_carried_on():
    y, count = with_gaps([0, 9, 29]), 2000
    reference, hidden = unobserved_components(y), every_component(SCALES).hidden(*split(y), Noise("s"))
    future, ahead = every_component(SCALES, STEPS + 3).onward(hidden, STEPS, Noise("f"))
    *found, future, regression = draws([*hidden.values(), future, ahead["_regression"]], count)
    found = dict(zip(hidden, found, strict=True))
    expected = {"_trend": reference.level, "_trend_slope": reference.trend, "_season": reference.seasonal}
    expected |= {"_cycle": reference.cycle, "_autoregression": reference.autoregressive}
    for name, component in expected.items():
        assert_normal(found[name], component.smoothed, np.sqrt(component.smoothed_cov))
    waves, covariance = reference.smoothed_state[[5, 7]].sum(0), reference.smoothed_state_cov[[5, 7]][:, [5, 7]]
    assert_normal(found["_waves"], waves, np.sqrt(covariance.sum((0, 1))))
    np.testing.assert_allclose(np.r_[found["_regression"][0], regression[0]], X @ [0.7, -0.2])
    assert_normal(future, *moments(reference.get_forecast(3, exog=X[STEPS:]), slice(None)))


def test_drifting_coefficients():
    model = MLEModel(Y, 2, initialization="known", initial_state=np.ones(2), initial_state_cov=9 * np.eye(2))
    model["design"], model["transition"], model["selection"] = X[:STEPS].T[None], np.eye(2), np.eye(2)
    model["state_cov"], model["obs_cov"] = np.diag([0.2**2, 0.3**2]), [[0.7**2]]
    reference = model.smooth([])
    dist = pm.Structural([parts.DriftingRegression(X[:STEPS], [0.2, 0.3], pm.Normal(1, 3))], 0.7)
    assert known(dist.log_prob(Y)) == pytest.approx(reference.llf)
    found = draws(dist.hidden(*split(Y), Noise("s"))["_regression_coefficients"], 2000)
    assert_normal(found, reference.smoothed_state.T, np.sqrt(reference.smoothed_state_cov.diagonal()))


def varying(p):
    ramp = np.linspace(1, 2, STEPS)
    season = parts.Season(6, pm.PerStep(p[1] * ramp[1:]), pm.Normal(p[2], p[3]))
    drifting = parts.DriftingRegression(X[:STEPS], p[4], pm.Normal(0, 1))
    return pm.Structural([season, drifting, parts.Regression(ramp, p[5], label="ramp")], pm.PerStep(p[0] * ramp))


DIFFERENTIATED = {
    "every component": every_component,
    "known matrices": lambda p: pm.Structural([parts.Trend(p[0], p[1], pm.Normal(p[2], p[3]))], p[4], STEPS),
    "known matrices, scales that vary": varying,
    "airline": lambda p: sarima({**ORDERS["airline"], "ma": [-p[0]], "seasonal_ma": [p[1]]}),
    "ARIMA": lambda p: pm.SARIMA(p[0], [p[1], p[2]], [p[3]], loc=p[4], difference=1, steps=STEPS),
    "a batch of pairs": lambda p: pm.LinearGaussianStateSpace(
        np.eye(2), p[:2, None, None] * np.eye(2), [[1, 0], [0.5, 1]], p[2] * np.eye(2) + p[3], pm.Normal(p[4], 1), 15,
        transition_offset=p[5:7], observation_offset=p[7],
    ),
}  # fmt: skip


@pytest.mark.parametrize("gaps", ["whole", "gaps"])
@pytest.mark.parametrize("build", DIFFERENTIATED.values(), ids=DIFFERENTIATED)
def test_the_gradient_is_that_of_the_density(build, gaps):
    point = placeholder(SCALES.shape)
    dist = build(Value(point))
    density = dist.log_prob_of_present(with_gaps(GAPS[gaps]).reshape(dist.event_shape)).sum().node
    direction = np.random.default_rng(1).normal(size=len(SCALES))
    above, below = (evaluate([density], {point: SCALES + step * direction})[0] for step in (1e-3, -1e-3))
    slope = evaluate(gradients([density], [point]), {point: SCALES})[0]
    assert slope @ direction == pytest.approx((above - below) / 2e-3, rel=1e-3, abs=2e-3)


def test_a_vector_autoregression():
    lags, covariance = np.array([[[0.5, 0.1], [-0.2, 0.3]], [[0.1, 0.0], [0.2, -0.1]]]), np.array([[1, 0.3], [0.3, 2]])
    dist = pm.VectorAutoRegressive(lags, covariance, pm.Normal(0, 2), STEPS, constant=[0.2, -0.1])
    parameters = np.r_[0.2, -0.1, np.hstack(lags).ravel(), np.linalg.cholesky(covariance)[np.tril_indices(2)]]
    holed = X[:STEPS].copy()
    holed[7, 0] = holed[12] = holed[29, 1] = np.nan
    for y in (X[:STEPS], holed):
        reference = VARMAX(y, order=(2, 0)).smooth(parameters)
        exact = reference.llf_obs[2:].sum() + stats.norm(0, 2).logpdf(y[:2]).sum()
        assert known(dist.log_prob_of_present(y)) == pytest.approx(exact)
    ahead = draws(dist.forecast(*split(holed), 3, Noise("f")), 2000)
    assert_normal(ahead, *moments(reference.get_forecast(3), slice(None)))


@pytest.mark.parametrize(("prior", "sign"), [(pm.Stationary, 1), (pm.Invertible, -1)])
def test_the_prior_of_coefficients_is_uniform_over_those_with_roots_outside_the_circle(prior, sign):
    box = np.random.default_rng(2).uniform([-3, -3, -1], [3, 3, 1], (60_000, 3))
    companions = np.concatenate([sign * box[:, None], np.broadcast_to(np.eye(2, 3), (len(box), 2, 3))], 1)
    is_inside = abs(np.linalg.eigvals(companions)).max(1) < 1
    # The stationary region of order 3 has the volume 16 / 3.
    assert 72 * is_inside.mean() == pytest.approx(16 / 3, rel=0.07)
    np.testing.assert_allclose(known(prior(3).log_prob(box)), np.where(is_inside, np.log(3 / 16), -np.inf))
    found = draws(prior(3).draw(Noise("p")), 4000)
    assert min(stats.ks_2samp(found[:, k], box[is_inside, k]).pvalue for k in range(3)) > 1e-5
    free = placeholder((3,))
    value, terms = prior(3).support.constrain(Value(free))
    at = {free: np.array([0.3, -1.0, 2.0])}
    jacobian = evaluate([gradients([entry.node], [free])[0] for entry in value], at)
    assert evaluate([terms.sum().node], at)[0] == pytest.approx(np.linalg.slogdet(jacobian)[1])
    np.testing.assert_allclose(known(prior(3).support.unconstrain(as_value(evaluate([value.node], at)[0]))), at[free])
