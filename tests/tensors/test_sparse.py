"""SciPy's sparse matrices give what the same dense ones do: in a density, in prediction and in a saved model."""

import numpy as np
import pytest
import xarray as xr
from scipy import sparse, stats

import pymcx as pm
from pymcx.backend.runtime import tf
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.node import placeholder, walk
from pymcx.tensors.value import Value, as_value

COLUMNS = 500


def matrix(rows, per_row, seed=0):
    """Some rows are empty, and some entries are given twice."""
    generator, count = np.random.default_rng(seed), int(rows * per_row)
    places = generator.integers(0, rows, count), generator.integers(0, COLUMNS, count)
    return sparse.coo_array((generator.normal(size=count), places), (rows, COLUMNS))


@pytest.mark.parametrize("per_row", [0, 1.5, 20, 200])
@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("shape", "use"),
    [
        ((COLUMNS,), lambda a, x: a @ x),
        ((COLUMNS, 2), lambda a, x: a @ x),
        ((40,), lambda a, x: x @ a),
        ((3, 40), lambda a, x: x @ a),
    ],
)
def test_a_product_and_its_gradient_equal_the_dense_ones(per_row, kind, shape, use):
    a, unknown = kind(matrix(40, per_row)), placeholder(shape)
    point = {unknown: np.random.default_rng(1).normal(size=shape)}
    found = np.sin(use(a, Value(unknown))).node
    expected = np.sin(use(as_value(a.toarray()), Value(unknown))).node
    for one, other in zip(*(evaluate([x, *gradients([x], [unknown])], point) for x in (found, expected)), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-12)
    assert per_row == 200 or max(node.size for node in walk([found])) < 40 * COLUMNS / 4


def fit_at(point):
    draws = {name: (["chain", "draw", name + "_dim_0"][: 2 + np.ndim(x)], [[x]]) for name, x in point.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(draws, {"chain": [0], "draw": [0]})})


def regression(cfg):
    b, u = pm.Normal(0, 1, sample_shape=cfg.A.shape[1], name="b"), pm.Normal(0, 1, name="u")
    pm.Normal(pm.Deterministic(cfg.A @ b + u * cfg.x + (cfg.A * 2.0) @ b, name="mean"), 1, name="y")


POINT = {"b": np.random.default_rng(2).normal(size=COLUMNS), "u": 0.5}


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csc_matrix])
@pytest.mark.parametrize("rows", [1, 7, 40])
def test_new_rows_are_predicted_also_by_the_saved_model(kind, rows, tmp_path):
    a, x = kind(matrix(40, 3)), np.linspace(0, 1, 40)
    model = pm.inline(regression, A=a, x=x).observe(y=x)
    density = stats.norm.logpdf([*POINT["b"], 0.5, *(3 * a @ POINT["b"] - x / 2)]).sum()
    np.testing.assert_allclose(model.log_prob(POINT), density)
    pm.save(tmp_path / "model", model, fit_at(POINT))
    new = {"A": kind(matrix(rows, 3 * (rows > 1), seed=5)), "x": np.ones(rows)}
    for version in (model, pm.load(tmp_path / "model")[0]):
        found = pm.sample_posterior_predictive(version, POINT, new, seed=1)["predictions"]["mean"]
        np.testing.assert_allclose(found[0, 0], 3 * new["A"] @ POINT["b"] + 0.5)
        with pytest.raises(pm.DataError, match="still have 40 rows: A"):
            pm.sample_posterior_predictive(version, POINT, {"x": new["x"]})


def test_a_predictor_and_its_saved_model_take_new_rows(tmp_path):
    model = pm.inline(regression, A=matrix(40, 3), x=np.linspace(0, 1, 40)).observe(y=np.zeros(40))
    predictor, a, x = pm.Predictor(model, fit_at(POINT)), matrix(7, 3, seed=5), np.ones(7)
    np.testing.assert_allclose(predictor({"A": a, "x": x})["mean"].ravel(), 3 * a @ POINT["b"] + 0.5)
    predictor.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    found = served(A=tf.constant(a.toarray()), x=tf.constant(x))["mean"]
    np.testing.assert_allclose(np.ravel(found), 3 * a @ POINT["b"] + 0.5)


def test_a_closed_over_matrix_and_a_map_are_saved(tmp_path):
    a, ring = matrix(40, 3), sparse.csr_array(np.roll(np.eye(40), 1, 0) + np.roll(np.eye(40), -1, 0))

    @pm.inline(ring=ring)
    def model(cfg):
        pm.Normal(a.T @ (cfg.ring.T @ pm.CAR(cfg.ring, 0.5, name="effect")), 1, observed=POINT["b"], name="y")

    point = {"effect": np.linspace(0, 1, 40)}
    pm.save(tmp_path / "model", model, fit_at(point))
    assert pm.load(tmp_path / "model")[0].log_prob(point) == model.log_prob(point)


@pytest.mark.parametrize(
    ("use", "error", "text"),
    [
        (lambda a, b: sparse.csr_matrix(a) * b, pm.ModelError, "A @ b"),
        (lambda a, b: b[0] * a, pm.ModelError, "A @ b"),
        (lambda a, b: a * b, pm.ModelError, "A @ b"),
        (lambda a, b: a.T @ b, pm.ModelError, "do not fit"),
        (lambda a, b: (a * np.nan) @ b, pm.DataError, "finite numbers, but has nan at position"),
    ],
)
def test_any_other_use_is_refused(use, error, text):
    with pytest.raises(error, match=text):
        pm.inline(lambda cfg: use(cfg.A, pm.Normal(0, 1, sample_shape=COLUMNS, name="b")), A=matrix(40, 3)).test_point()


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(
    "product",
    [lambda m, a, x: m @ a, lambda m, a, x: a @ m.T, lambda m, a, x: m @ x + 0 * a[0], lambda m, a, x: x @ m.T],
)
def test_its_columns_stay_with_the_rows_of_a_dim(kind, product):
    @pm.inline(store=[30, 10, 20], x=[3, 1, 2], m=kind(np.array([[1.0, 0, 0], [0, 10, 100]])))
    def model(cfg):
        store = pm.Dim(cfg.store)
        pm.Deterministic(product(cfg.m, pm.Normal(0, 1, dims=store, name="a"), store.align(cfg.x)), name="total")

    assert model.evaluate({"a": {30: 3, 10: 1, 20: 2}})["total"].tolist() == [3, 210]


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_columns_for_text_levels_must_show_their_order(kind):
    def total(rows):
        def model(cfg):
            pm.Deterministic(cfg.m @ pm.Normal(0, 1, dims=pm.Dim(cfg.g), name="a"), name="total")

        return pm.inline(model, g=list("qqp"), m=kind(np.array(rows))).evaluate({"a": {"q": 5, "p": 7}})["total"]

    assert total([[1, 0], [2, 0], [0, 1]]).tolist() == [5, 10, 7]
    with pytest.raises(pm.DataError, match="cannot be known"):
        total([[1, 0], [0, 2], [3, 3]])
