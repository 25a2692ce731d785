"""Data meets a labelled axis by its labels, in any order. Where the pairing cannot be known, it is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pymcx as pm
from pymcx.backend.runtime import tf
from pymcx.prediction.fitted import match
from pymcx.results.draws import Draws
from pymcx.results.fit import data_groups, dataset, from_groups, make_fit

STORES = [30, 10, 20]
DAYS = pd.date_range("2024-01-01", periods=20)


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def labelled(model, point):
    """Every variable at a point, under the labels that a fit would give it."""
    return dataset(model.record.trace, model.evaluate(point), ())


def fit_at(model, point):
    values = model.evaluate(point)
    draws = {name: np.broadcast_to(values[name], (2, 3, *np.shape(values[name]))) for name in model.unobserved}
    return from_groups({"posterior": dataset(model.record.trace, draws)})


def test_an_observation_stays_with_the_labels_that_it_was_listed_beside():
    @pm.inline
    def model(cfg):
        store = pm.Dim(STORES, name="store")
        pm.Normal(pm.Normal(0, 99, dims=store, name="mu"), 0.1, dims=store, name="y", observed=STORES)

    assert model.log_prob_parts({"mu": [10, 20, 30]})["y"] == pytest.approx(3 * stats.norm.logpdf(0, 0, 0.1))
    assert data_groups(model.record.trace)["observed_data"]["y"].sel(store=10) == 10


@pytest.mark.parametrize("in_cfg", [False, True])
def test_a_series_given_newest_first_is_forecast_forwards(in_cfg):
    @pm.inline(day=DAYS[::-1], y=np.arange(20)[::-1])
    def model(cfg):
        day, drift = pm.Dim(cfg.day if in_cfg else DAYS[::-1], name="day"), pm.Normal(0, 2, name="drift")
        pm.GaussianRandomWalk(pm.Normal(0, 9), 1e-6, drift=drift, dims=day, name="y", observed=cfg.y)

    ahead = pm.sample_posterior_predictive(model, fit_at(model, {"drift": 1}), forecast=2, seed=1)["predictions"]["y"]
    assert list(ahead.indexes["day"]) == list(pd.date_range("2024-01-21", periods=2))
    np.testing.assert_allclose(ahead[0, 0], [20, 21], atol=1e-4)


def test_so_is_one_with_a_predictor():
    @pm.inline(day=DAYS[::-1], x=np.arange(20)[::-1], y=np.zeros(20))
    def model(cfg):
        day = pm.Dim(cfg.day)
        level = pm.GaussianRandomWalk(pm.Normal(0, 9), 1e-6, dims=day, name="level")
        pm.Normal(level + cfg.x, 1e-6, dims=day, name="y", observed=cfg.y)

    fit = fit_at(model, {"level": np.arange(20)})
    ahead = pm.sample_posterior_predictive(model, fit, {"x": [100, 200]}, forecast=2, seed=1)["predictions"]["y"]
    np.testing.assert_allclose(ahead[0, 0], [119, 219], atol=1e-4)


ROWS = pd.DataFrame({"g": list("qqpp"), "v": [5, 5, 0, 0]})
MEANS = ROWS.groupby("g").v.mean()


def group_means(means):
    model = pm.inline(lambda cfg: pm.Normal(0, 1, dims=pm.Dim(ROWS.g), name="y")).observe(y=means)
    return labelled(model, {})["y"].to_series().to_dict()


@cases({"Series": MEANS, "unnamed": MEANS.rename_axis(None), "dict": MEANS.to_dict(), "xarray": MEANS.to_xarray()})
def test_an_observation_with_labels_is_matched_by_them(case):
    assert group_means(case) == {"q": 5, "p": 0}


@cases(
    {
        "no labels": (MEANS.to_numpy(), "cannot be known"),
        "lacking": ({"p": 0, "Q": 5}, "leave out the level.* 'q'"),
        "all different": (MEANS.rename(str.upper).rename_axis(None), "leave out"),
        "surplus": ({"p": 0, "q": 5, "r": 1}, "no levels of its Dim"),
        "repeated": (pd.Series([0, 5, 1], list("pqq")), "several entries for 'q'"),
    }
)
def test_an_observation_that_cannot_be_matched_is_refused(case):
    with pytest.raises(pm.DataError, match=case[1]):
        group_means(case[0])


# Each is a function of `a`, a variable, and `x`, a column; both are 10, 20, 30 at the stores of those numbers.
@cases(
    {
        "arithmetic": lambda a, x, store: 2 * a - x,
        "through functions": lambda a, x, store: np.log(np.exp(a)) + pm.math.softplus(a - np.sqrt(x**2)) - np.log(2),
        "choice": lambda a, x, store: np.where(x > 15, a, 10),
        "stacked": lambda a, x, store: np.stack([a, x]).max(0),
        "listed": lambda a, x, store: np.array([2, -1]) @ pm.math.take([a, x], [0, 1]),
        "masked": lambda a, x, store: a + a[x > 15].sum() - x[store.levels > 15].sum(),
        "square": lambda a, x, store: (a[:, None] + 0 * x[None, :]).T.mean(0) * 2 - x,
        "transposed data": lambda a, x, store: 2 * a - np.stack([x, 0 * x]).T[:, 0],
        "swapped data": lambda a, x, store: 2 * a - (x[:, None] * np.ones(3)).swapaxes(0, 1)[0],
        "columns side by side": lambda a, x, store: 2 * a - np.c_[np.ones(3), x] @ np.array([0, 1]),
        "along each row": lambda a, x, store: 2 * a - np.diff(np.fliplr(np.c_[x, 0 * x]), 1, 1)[:, 0],
        "product": lambda a, x, store: a + a @ x - 1400,
        "per row": lambda a, x, store: a[store] * 2 - x,
        "by codes": lambda a, x, store: a[store.codes] * 2 - a,
        "aligned": lambda a, x, store: store.align(x) * 2 - x,
        "levels": lambda a, x, store: store.levels * 2 - a,
        "data indexed": lambda a, x, store: x[store],
        "running sum": lambda a, x, store: np.diff(np.cumsum(a), prepend=0) * 2 - x,
        "loop": lambda a, x, store: pm.scan(lambda state, row: 2 * row[0] - row[1], (a, x), 0.0),
        "loop over a state": lambda a, x, store: pm.scan(lambda state, _: 2 * a - state, np.arange(1), x)[0],
        "density": lambda a, x, store: a + pm.Normal(a, 1).log_prob(x).sum() - 3 * stats.norm.logpdf(0),
    }
)
@pytest.mark.parametrize("x", [STORES, pd.Series({20: 20, 30: 30, 10: 10})], ids=["plain", "labelled"])
def test_data_meets_a_variable_by_label(case, x):
    @pm.inline(store=STORES, x=x)
    def model(cfg):
        store = pm.Dim(cfg.store)
        pm.Deterministic(case(pm.Normal(0, 1, dims=store, name="a"), cfg.x, store), dims=store, name="result")

    np.testing.assert_allclose(model.evaluate({"a": [10, 20, 30]})["result"], [10, 20, 30])


@cases(
    {
        "parameter": lambda x, store: pm.Normal(x, x, dims=store, name="a"),
        "component": lambda x, store: pm.Truncated(pm.Normal(x, x), low=x - 1e4, dims=store, name="a"),
        "mixture": lambda x, store: pm.Mixture([0.5, 0.5], [pm.Normal(x, x)] * 2, dims=store, name="a"),
        "event": lambda x, store: pm.MultivariateNormal(x, covariance=np.diag(x**2), dims=store, name="a"),
        "custom": lambda x, store: pm.CustomDist(pm.Normal(x, x, dims=store).log_prob, dims=store, name="a"),
        "inherited": lambda x, store: pm.Normal(store.levels, x, name="a"),
    }
)
def test_parameters_meet_their_dims_by_label(case):
    model = pm.inline(lambda cfg: case(cfg.x, pm.Dim(cfg.store)), store=STORES, x=STORES)
    expected = stats.norm.logpdf([1, 2, 3], [10, 20, 30], [10, 20, 30]).sum()
    assert model.log_prob({"a": {20: 2, 10: 1, 30: 3}}) == pytest.approx(expected)
    assert [dim.name for dim in model.variables["a"].dims] == ["store"]


@cases(
    {
        "made in the function": lambda a, x: a + np.arange(3),
        "a lag": lambda a, x: a[1:] + x[1:],
        "after TensorFlow": lambda a, x: a + tf.exp(a),
    }
)
def test_an_order_that_cannot_be_known_is_refused(case):
    def model(cfg):
        pm.Deterministic(case(pm.Normal(0, 1, dims=pm.Dim(cfg.store), name="a"), cfg.x), name="result")

    with pytest.raises(pm.DataError, match="Dim 'store'"):
        pm.inline(model, store=STORES, x=STORES).test_point()
    pm.inline(model, store=sorted(STORES), x=STORES).test_point()


# Each gives the expected values where the rows are sorted, and so must give those or be refused where they are not.
BY_POSITION = {
    "running sum": (lambda a, x: a + x.cumsum(), [20, 50, 90, 140]),
    "difference": (lambda a, x: a + np.diff(x, prepend=0), [20, 30, 40, 50]),
    "rolled": (lambda a, x: a + np.roll(x, 1), [50, 30, 50, 70]),
    "lagged": (lambda a, x: a + np.concatenate([[0], x[:-1]]), [10, 30, 50, 70]),
    "convolved": (lambda a, x: a + np.convolve(x, [0, 1])[:4], [10, 30, 50, 70]),
    "scanned": (lambda a, x: a + pm.scan(lambda state, row: state + row, x, 0.0), [20, 50, 90, 140]),
    "reversed": (lambda a, x: a + x[::-1], [50] * 4),
    "sorted": (lambda a, x: a + np.sort(x), [20, 40, 60, 80]),
    "sorted by hand": (lambda a, x: a + x[x.argsort()], [20, 40, 60, 80]),
    "beside a column": (lambda a, x: a + (x - np.cumsum(x)), [10, 10, 0, -20]),
    "counted": (lambda a, x: a + x * np.arange(4), [10, 40, 90, 160]),
    "looped": (lambda a, x: np.stack([a[t] + x[t] for t in range(4)]), [20, 40, 60, 80]),
    "stacked": (lambda a, x: np.stack(list(a)) + x, [20, 40, 60, 80]),
}


def by_position(expression, rows, aligned=False):
    @pm.inline(day=rows, x=rows)
    def model(cfg):
        day = pm.Dim(cfg.day)
        a = pm.Normal(0, 1, dims=day, name="a")
        pm.Deterministic(expression(a, day.align(cfg.x) if aligned else cfg.x), name="result")

    return model.evaluate({"a": sorted(rows)})["result"].tolist()


@cases(BY_POSITION)
def test_what_depends_on_the_order_of_the_rows_does_not_meet_levels_in_another(case):
    assert by_position(case[0], [10, 20, 30, 40]) == case[1]
    with pytest.raises(pm.DataError, match="Dim 'day'"):
        by_position(case[0], [40, 30, 20, 10])


@pytest.mark.parametrize("name", ["running sum", "difference", "rolled", "lagged", "convolved", "scanned", "looped"])
def test_aligned_data_is_worked_on_along_the_levels(name):
    assert by_position(BY_POSITION[name][0], [30, 10, 40, 20], aligned=True) == BY_POSITION[name][1]


def test_a_lagged_variable_meets_data_by_label():
    assert by_position(lambda a, x: np.concatenate([[0], a[:-1]]) + x, [30, 10, 40, 20]) == [10, 30, 50, 70]


@cases(
    {
        "a count": lambda store: np.arange(3) / 3,
        "looked up": lambda store: pd.Series(STORES, STORES).loc[store.levels].to_numpy(),
        "listed": lambda store: store.levels.tolist(),
    }
)
def test_an_array_that_may_be_in_the_order_of_the_levels_does_not_follow_a_written_list(case):
    def model(cfg):
        store = pm.Dim(STORES, name="store")
        pm.Normal(case(store), 1, dims=store, name="a")

    with pytest.raises(pm.DataError, match="cannot be known"):
        pm.inline(model).test_point()


@cases(
    {
        "sorted": lambda a, store: pm.Normal(pd.Series(STORES, STORES).sort_index().values, 1, dims=store, name="b"),
        "grouped": lambda a, store: a + pd.Series(STORES).groupby(STORES).mean().to_numpy(),
        "counted from one": lambda a, store: a * np.arange(1, 4),
        "a grid": lambda a, store: a * np.linspace(-1, 1, 3),
    }
)
def test_nor_does_an_array_of_a_function_that_sorts_or_counts(case):
    def model(cfg):
        store = pm.Dim(cfg.stores.tolist(), name="store")
        case(pm.Normal(0, 1, dims=store, name="a"), store)

    pm.inline(model, stores=sorted(STORES)).test_point()
    with pytest.raises(pm.DataError, match="cannot be known"):
        pm.inline(model, stores=STORES).test_point()


@cases(
    {
        "since the first": (lambda x, day: pm.Normal(x - x[0], 1, dims=day, name="a"), [0, 10, 20]),
        "until the last": (lambda x, day: pm.Normal(float(x[-1]) - x, 1, dims=day, name="a"), [20, 10, 0]),
        "a start": (lambda x, day: pm.GaussianRandomWalk(pm.Normal(x[0], 1), 1, dims=day, name="a"), [10] * 3),
    }
)
def test_the_first_row_does_not_stand_for_another_first_level(case):
    def mode(rows, prepare=lambda x, day: x):
        model = pm.inline(lambda cfg: case[0](prepare(cfg.x, day := pm.Dim(cfg.day)), day), day=rows, x=rows)
        return model.test_point(sample=False)["a"].tolist()

    assert mode([10, 20, 30]) == mode([30, 20, 10], lambda x, day: day.align(x)) == case[1]
    with pytest.raises(pm.DataError, match="first or last row"):
        mode([30, 20, 10])


def test_a_first_row_that_stays_among_the_rows_is_plain_numpy():
    @pm.inline(store=STORES, x=STORES)
    def model(cfg):
        store = pm.Dim(cfg.store)
        pm.Normal(pm.Normal(0, 1, dims=store, name="a")[store] + cfg.x - cfg.x[0], 1, name="y")

    assert model.test_point(sample=False)["y"].tolist() == [0, -20, -10]


def test_data_along_one_dim_is_indexed_by_the_labels_of_another():
    def model(cfg):
        pm.Deterministic(pm.Dim(cfg.home).align(cfg.size)[pm.Dim(cfg.away)], name="visitor")

    data = {"home": list("abca"), "size": [1, 2, 3, 1]}
    assert pm.inline(model, **data, away=list("bcab")).evaluate({})["visitor"].tolist() == [2, 3, 1, 2]
    with pytest.raises(pm.DataError, match=r"leave out the level.* 'z'"):
        pm.inline(model, **data, away=list("bzab")).evaluate({})


def test_the_codes_of_a_dim_do_not_index_another_that_orders_the_same_levels_otherwise():
    def model(cfg):
        pm.Deterministic(pm.Normal(0, 1, dims=pm.Dim(cfg.home), name="a")[pm.Dim(cfg.away).codes], name="visitor")

    with pytest.raises(pm.ModelError, match="levels differ"):
        pm.inline(model, home=list("abc"), away=list("bca"))


@cases(
    {
        "pandas": lambda a, g: a[pd.Categorical(g).codes],
        "NumPy": lambda a, g: a[np.unique(g, return_inverse=True)[1]],
        "dummies": lambda a, g: pd.get_dummies(g).to_numpy() @ a,
    }
)
def test_codes_in_another_order_than_the_levels_are_refused(case):
    def model(cfg):
        pm.Deterministic(case(pm.Normal(0, 1, dims=pm.Dim(cfg.g), name="a"), cfg.g), name="result")

    assert pm.inline(model, g=list("ppq")).evaluate({"a": {"q": 5, "p": 0}})["result"].tolist() == [0, 0, 5]
    with pytest.raises(pm.DataError, match="another order than its levels"):
        pm.inline(model, g=list("qpp")).test_point()


def test_one_row_for_each_level_is_matched_through_its_index():
    rows = pd.DataFrame({"g": [30, 30, 10, 20], "u": [3.0, 3.0, 1.0, 2.0]})
    model = pm.inline(
        lambda cfg: pm.Normal(cfg.u, 1, dims=pm.Dim(cfg.g), name="a"), g=rows.g, u=rows.drop_duplicates().u
    )
    assert model.test_point(sample=False)["a"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("role", ["loc", "observed"])
def test_a_list_that_may_have_been_made_from_the_levels_is_refused(role):
    def model(cfg):
        store = pm.Dim(STORES, name="store")
        pm.Normal(**{"loc": 0, role: [label / 10 for label in store.levels]}, scale=1, dims=store, name="y")

    with pytest.raises(pm.DataError, match="cannot be known"):
        pm.inline(model).test_point()


def test_a_fit_gives_its_data_back_to_a_model_that_has_other_data():
    @pm.inline(store=STORES, x=STORES, y=STORES)
    def model(cfg):
        store = pm.Dim(cfg.store)
        mean = pm.Normal(0, 1, dims=store, name="a")[store] + cfg.x
        pm.Normal(mean, 1, dims=store, name="y", observed=cfg.y)

    fit = make_fit(model.record.trace, Draws({"a": np.zeros((2, 3, 3))}, {}), {})
    restored = match(model.configure(x=[1, 2, 3], y=[0, 0, 0]).record, fit, parents=True, restore=True).record
    assert np.array_equal(restored.trace.observed["y"].data, [10, 20, 30])


def test_an_intervention_needs_labels_where_the_rows_and_the_fit_differ_in_order():
    model = pm.inline(lambda cfg: pm.Normal(0, 1, dims=pm.Dim(STORES, name="store"), name="a"))
    assert pm.do(model, a={30: 3, 20: 2, 10: 1}).evaluate({})["a"].tolist() == [1, 2, 3]
    assert pm.do(model, a=7).evaluate({})["a"].tolist() == [7, 7, 7]
    with pytest.raises(pm.DataError, match="cannot be known"):
        pm.do(model, a=[3, 1, 2])


def test_a_shuffled_index_of_row_numbers_is_not_guessed_to_be_labels():
    values = pd.Series([5, 6, 7], [2, 0, 1])
    with pytest.raises(pm.DataError, match="row numbers or levels"):
        pm.Dim([1, 2, 0], name="g").align(values)
    assert pm.Dim([1, 2, 0], name="g").align(values.rename_axis("g")).tolist() == [6, 7, 5]


GRID = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], ["p", "q"], ["u", "v"])


@cases(
    {
        "table": GRID.iloc[::-1, ::-1],
        "transposed": GRID.T.iloc[::-1],
        "xarray": xr.DataArray(GRID.T.iloc[::-1], dims=("column", "row")),
        "xarray without coordinates": xr.DataArray(GRID.T.to_numpy(), dims=("column", "row")),
        "polars": pl.DataFrame({"v": [2.0, 4.0], "u": [1.0, 3.0]}),
    }
)
def test_either_axis_is_matched(case):
    @pm.inline(grid=case)
    def model(cfg):
        dims = pm.Dim(GRID.index, name="row"), pm.Dim(GRID.columns, name="column")
        pm.Deterministic(pm.Normal(cfg.grid, 1, dims=dims, name="a") + np.sqrt(cfg.grid**2), name="sum")
        pm.Normal(0, 1, dims=dims, name="y", observed=cfg.grid)

    values = model.evaluate({"a": case})
    for found in (values["y"], values["sum"] / 2, model.test_point(sample=False)["a"]):
        np.testing.assert_array_equal(found, GRID)
    np.testing.assert_array_equal(pm.do(model, a=case).evaluate({})["a"], GRID)


def test_a_dim_keeps_its_order_through_pickle():
    store = pickle.loads(pickle.dumps(pm.Dim(STORES, name="store").codes)).indexes_into.dim
    model = pm.inline(lambda cfg: pm.Deterministic(cfg.x + store.codes, dims=store, name="sum"), x=STORES)
    assert model.evaluate({})["sum"].tolist() == [10, 21, 32]


def test_pandas_may_not_multiply_a_table_by_position():
    for dims, table in [(pm.Dim(["v", "u"], name="column"), lambda g: GRID), (None, pd.get_dummies)]:

        def model(cfg, dims=dims, table=table):
            pm.Normal(table(cfg.g) @ pm.Normal([0, 0], 1, dims=dims, name="a"), 1, name="y")

        with pytest.raises(pm.ModelError, match="without regard to labels or gaps"):
            pm.inline(model, g=["a", "b", None])


def test_a_new_table_is_matched_by_its_index():
    table = pd.DataFrame({"u": [1.0, 2.0, 3.0], "v": 0.0}, [10, 20, 30])

    @pm.inline(store=STORES, X=table)
    def model(cfg):
        mean = pm.Normal(0, 1, name="slope") * cfg.X.sum(1)
        pm.Normal(mean, 1e-6, dims=pm.Dim(cfg.store), name="y", observed=[3, 1, 2])

    new = {"store": [20, 30, 10], "X": 2 * table.iloc[::-1]}
    found = pm.sample_posterior_predictive(model, fit_at(model, {"slope": 1}), new, seed=1)["predictions"]["y"]
    np.testing.assert_allclose(found.sel(store=[10, 20, 30])[0, 0], [2, 4, 6], atol=1e-4)


def test_a_start_is_matched_by_label():
    model = pm.inline(lambda cfg: pm.Uniform([9, 0], [10, 1], dims=pm.Dim(["q", "p"], name="g"), name="a"))
    assert np.isfinite(pm.find_map(model, init={"a": pd.Series({"p": 0.5, "q": 9.5})})["a"]).all()


SHOPS = pd.DataFrame(
    {"shop": [7, 3, 9, 5], "town": list("yxxz"), "size": [1.0, 2.0, 4.0, 8.0], "price": [0.3, -1.0, 2.0, 0.5]}
).assign(sales=[2.0, np.nan, -1.0, 6.0])
TOWNS = pd.DataFrame({"rent": [1.0, 2.0, 3.0], "spread": [0.5, 1.5, 2.5]}, list("xyz"))
POINT = {
    "slope": pd.Series({"price": 0.7, "size": -0.2}),
    "base": pd.Series({"z": 0.1, "x": 0.2, "y": 0.4}),
    "own": pd.Series({9: 1.0, 7: 2.0, 5: 3.0, 3: 5.0}),
    "sales_missing": [1.5],
}


def chain_of_shops(cfg):
    shop, town = pm.Dim(cfg.shop), pm.Dim(cfg.town)
    slope = pm.Normal(0, 1, dims=pm.Dim(["size", "price"], name="feature"), name="slope")
    base = pm.Normal(town.align(cfg.rent), cfg.spread, dims=town, name="base")
    own = pm.Normal(shop.align(cfg.X["size"]), 1, dims=shop, name="own")
    pm.Deterministic(base[town] * cfg.X["size"], dims=shop, name="worth")
    pm.Deterministic(base * cfg.rent, dims=town, name="cost")
    pm.Normal(
        pm.Deterministic(own[shop] + cfg.X @ slope, dims=shop, name="mean"),
        1e-6,
        dims=shop,
        name="sales",
        observed=cfg.sales,
    )


def by_feature_and_town(cfg):
    town = pm.Dim(cfg.town)
    slope = pm.Normal(0, 1, dims=pm.Dim(["size", "price"], name="feature"), name="slope")
    base = pm.Normal(cfg.rent, 1, dims=town, name="base")
    mean = pm.Deterministic(base[town] + cfg.X @ slope, dims=pm.Dim(cfg.shop), name="mean")
    pm.Normal(mean, 1, name="sales", observed=np.nan_to_num(cfg.sales))


def meaning(shops, towns, columns, as_plain):
    """Everything that a user can get from the model, by label."""
    given = {key: shops[key].to_numpy() if as_plain else shops[key] for key in ("shop", "town", "sales")}
    table = shops[list(columns)].reset_index(drop=True) if as_plain else shops[list(columns)]
    model = pm.inline(chain_of_shops, **given, X=table, rent=towns.rent, spread=towns.spread.to_dict())
    fit, groups = fit_at(model, POINT), data_groups(model.record.trace)
    changed = pm.do(model, base=towns.rent)
    new_rows = {"X": table.assign(price=2 * table.price), "shop": given["shop"], "town": given["town"]}
    by_town = pm.inline(by_feature_and_town, **given, X=table, rent=towns.rent)
    by_town_fit = fit_at(by_town, {key: POINT[key] for key in ("slope", "base")})
    found = {
        **labelled(model, POINT),
        "log density": xr.DataArray(model.log_prob(POINT)),
        "intervention": labelled(changed, POINT)["cost"],
        "observed": groups["observed_data"]["sales"],
        "constant": groups["constant_data"]["X"].sel({groups["constant_data"]["X"].dims[1]: "size"}, drop=True),
        "replicate": pm.sample_posterior_predictive(model, fit, seed=1)["posterior_predictive"]["sales"][0, 0].round(3),
        "prediction": pm.sample_posterior_predictive(by_town, by_town_fit, new_rows, seed=1)["predictions"]["mean"][
            0, 0
        ],
    }
    return {name: x.sortby(list(x.dims)) for name, x in found.items()}


@pytest.fixture(scope="module")
def in_order():
    found = meaning(SHOPS.sort_values("shop"), TOWNS, ["size", "price"], False)
    assert found["mean"].sel(shop=7) == pytest.approx(2 - 0.2 * 1 + 0.7 * 0.3)
    assert found["prediction"].sel(shop=7) == pytest.approx(0.4 - 0.2 * 1 + 0.7 * 0.6)
    assert found["constant"].sel(shop=9) == 4
    return found


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.permutations(range(4)), st.permutations(range(3)), st.permutations(["size", "price"]), st.booleans())
def test_shuffling_rows_or_columns_never_changes_the_meaning(in_order, shops, towns, columns, as_plain):
    for name, found in meaning(SHOPS.iloc[shops], TOWNS.iloc[towns], columns, as_plain).items():
        xr.testing.assert_allclose(found, in_order[name])


def test_means_that_pandas_sorted_do_not_pass_for_levels_in_another_order():
    def by_labels(cfg):
        means = pd.Series(cfg.y).groupby(np.asarray(cfg.g)).mean().to_numpy()
        pm.Normal(means, 1, dims=pm.Dim(cfg.g), name="a")

    def beside_codes(cfg):
        g = pm.Dim(cfg.g)
        means = pd.Series(cfg.y).groupby(np.asarray(cfg.g)).mean().to_numpy()
        pm.Deterministic(pm.Normal(means, 1, dims=g, name="a")[g.codes], name="by_row")

    def aligned(cfg):
        g = pm.Dim(cfg.g)
        means = pd.Series(cfg.y).groupby(np.asarray(g.codes)).mean().to_numpy()
        pm.Normal(g.align(means, g.levels), 1, dims=g, name="a")

    rows, point = {"g": list("qqpp"), "y": [5.0, 5, 0, 0]}, {"a": {"q": 5, "p": 0}}
    for function in (by_labels, beside_codes):
        with pytest.raises(pm.DataError, match="which level"):
            pm.inline(function, **rows).log_prob(point)
    for model in (pm.inline(aligned, **rows), pm.inline(by_labels, **{k: x[::-1] for k, x in rows.items()})):
        assert model.log_prob(point) == pytest.approx(-np.log(2 * np.pi))
