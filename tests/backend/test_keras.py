"""A Keras layer inside a model, against the same network in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import pymcx as pm
from tests.helpers.fits import fit_of

X = np.random.default_rng(0).normal(size=(6, 3))
Y = X @ [1.0, 0.0, -1.0]


@pytest.fixture(scope="module")
def keras():
    return pytest.importorskip("keras")


def seeded(net):
    rng = np.random.default_rng(2)
    net.set_weights([rng.normal(0, len(w) ** -0.5, w.shape) for w in net.get_weights()])
    return net


def network(x, first, bias, second, offset):
    return (np.tanh(x @ first + bias) @ second + offset)[:, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fixed_and_random_weights_give_the_density_of_the_network(keras, dtype):
    layers = [keras.layers.Dense(4, activation="tanh", dtype=dtype), keras.layers.Dense(1, dtype=dtype)]
    net = seeded(keras.Sequential([keras.Input((3,), dtype=dtype), *layers]))
    weights = net.get_weights()

    @pm.inline
    def fixed(cfg):
        pm.Normal(net(pm.Normal(0, 1, sample_shape=(6, 3), name="x"))[:, 0], 1, observed=Y, name="y")

    @pm.inline(x=X)
    def random(cfg):
        drawn = [pm.Normal(0, 1, sample_shape=w.shape, name=f"w{k}") for k, w in enumerate(weights)]
        mean = pm.Deterministic(net.stateless_call(drawn, [], cfg.x)[0][:, 0], name="mean")
        pm.Normal(mean, 1, observed=Y, name="y")

    expected = stats.norm.logpdf(Y, network(X, *weights)).sum() + stats.norm.logpdf(X).sum()
    assert fixed.log_prob({"x": X}) == pytest.approx(expected, 1e-6)
    point = {f"w{k}": 2 * w.astype(float) + 0.1 for k, w in enumerate(weights)}
    expected = stats.norm.logpdf(Y, network(X, *point.values())).sum()
    assert random.log_prob(point) == pytest.approx(expected + sum(stats.norm.logpdf(w).sum() for w in point.values()))
    fit = fit_of(random, **point).isel(draw=slice(2))
    predicted = pm.sample_posterior_predictive(random, fit, {"x": X[:2] + 1}, seed=1)["predictions"]["mean"]
    np.testing.assert_allclose(predicted[0, 0], network(X[:2] + 1, *point.values()), atol=1e-5)


@pytest.mark.parametrize("is_centred", [False, True])
def test_single_precision_is_not_taken_for_a_statistic_and_does_not_hide_one(keras, is_centred):
    layers = [keras.Input((3,)), keras.layers.Dense(64, activation="tanh"), keras.layers.Dense(1)]
    net = seeded(keras.Sequential(layers))
    rows = np.random.default_rng(1).normal(size=(40, 3))

    @pm.inline(x=rows[:37])
    def model(cfg):
        output = tf.cast(net(cfg.x * pm.Normal(1, 1, name="scale"))[:, 0], tf.float64)
        if is_centred:  # The statistic is under a millionth of the level.
            output = 1e5 + output - 0.1 * tf.reduce_mean(output)
        pm.Normal(pm.Deterministic(output, name="mean"), 1, observed=np.zeros(37), name="y")

    fit, new = fit_of(model, scale=2.0).isel(draw=slice(2)), rows[37:] + 1
    if is_centred:
        with pytest.raises(pm.ModelError, match="uses a statistic of the data"):
            pm.sample_posterior_predictive(model, fit, {"x": new}, seed=1)
    else:
        predicted = pm.sample_posterior_predictive(model, fit, {"x": new}, seed=1)["predictions"]["mean"]
        np.testing.assert_allclose(predicted[0, 0], network(2 * new, *net.get_weights()), atol=1e-5)


def test_the_gradient_reaches_random_weights(keras):
    layer = keras.layers.Dense(1, use_bias=False)
    layer.build((None, 3))

    @pm.inline
    def ridge(cfg):
        mean, _ = layer.stateless_call([pm.Normal(0, 1, sample_shape=(3, 1), name="w")], [], X)
        pm.Normal(mean[:, 0], 1, observed=Y, name="y")

    found = pm.sample(ridge, seed=1)["posterior"]["w"].mean(("chain", "draw"))[:, 0]
    np.testing.assert_allclose(found, np.linalg.solve(X.T @ X + np.eye(3), X.T @ Y), atol=0.06)


def test_a_layer_without_weights_is_refused(keras):
    with pytest.raises(pm.ModelError, match="has no weights yet"):
        pm.inline(lambda cfg: pm.Normal(keras.layers.Dense(1)(X), 1, name="x"))
