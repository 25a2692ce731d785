"""Data in every container gives the same model as a clean array, and bad data is refused with its cause."""

import collections
import datetime
import decimal
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

import pymcx as pm
from pymcx.backend.runtime import tf

X, Y = [1, 2, 3], [2, 4, 7]
DTYPES = ["int8", "uint8", "int32", "uint64", "float16", "float32", "longdouble", ">f8", "object"]
PANDAS_DTYPES = ["Int64", "UInt8", "Float32", "object", "category", "int64[pyarrow]", "double[pyarrow]"]
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "deque": collections.deque,
    "values of a dict": lambda x: dict(enumerate(x)).values(),
    "masked": np.ma.array,
    "decimals": lambda x: [decimal.Decimal(entry) for entry in x],
    "strided": lambda x: np.repeat(x, 2)[::2],
    "index": pd.Index,
    "extension array": pd.array,
    "categorical": pd.Categorical,
    "polars": pl.Series,
    "arrow": pa.array,
    "xarray": xr.DataArray,
    "tensor": tf.constant,
    **{dtype: lambda x, dtype=dtype: np.array(x, dtype) for dtype in DTYPES},
    **{f"series {dtype}": lambda x, dtype=dtype: pd.Series(x, [9, 5, 7], dtype) for dtype in PANDAS_DTYPES},
}
GAPPED = {
    "NaN": [1, np.nan, 3],
    "None": [1, None, 3],
    "NA": (1, pd.NA, 3),
    "mask": np.ma.masked_equal([1, 999, 3], 999),
    "masked entry": [1, np.ma.masked, 3],
    "polars": pl.Series([1, None, 3]),
    "arrow": pa.array([1, None, 3]),
    "xarray": xr.DataArray([1, np.nan, 3]),
    **{f"series {x}": pd.Series([1, None, 3], dtype=x) for x in PANDAS_DTYPES},
}


def regression(x, y, mean=lambda beta, x: beta * x):
    return pm.inline(lambda cfg: pm.Normal(mean(pm.Normal(0, 1, name="beta"), cfg.x), 1, name="y"), x=x).observe(y=y)


def likelihood(model):
    return model.log_prob_parts({"beta": 2})["y"]


def refused(error, *words):
    return pytest.raises(error, match="(?s)" + "".join(f"(?=.*{word})" for word in words))


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


@cases(CONTAINERS)
def test_every_container_gives_the_same_model(case):
    closed_over = pm.inline(
        lambda cfg: pm.Normal(pm.Normal(0, 1, name="beta") * case(X), 1, name="y", observed=case(Y))
    )
    indexed = regression(case([0, 1, 2]), Y, lambda beta, x: (beta * np.array(X))[x])
    for model in (regression(case(X), case(Y)), closed_over, indexed):
        assert likelihood(model) == pytest.approx(stats.norm.logpdf(Y, [2, 4, 6]).sum(), rel=1e-14)


@pytest.mark.parametrize(
    "make", [range, lambda n: pd.Series([False, True], dtype="boolean"), lambda n: pl.Series([False, True])]
)
def test_ranges_and_truth_values(make):
    assert likelihood(regression(make(2), make(2))) == pytest.approx(stats.norm.logpdf([0, 1], [0, 2]).sum())


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, lambda x: pd.DataFrame(x).convert_dtypes()])
def test_a_table_is_a_matrix_and_has_its_columns(table):
    numbers = {"a": X, "b": [True, False, True]}
    expected = likelihood(regression([2, 2, 4], Y))
    assert likelihood(regression(table(numbers), Y, lambda beta, x: x @ np.stack([beta, beta]))) == expected
    mixed = table({**numbers, "label": list("uvw")})
    assert likelihood(regression(mixed, Y, lambda beta, x: beta * (x.a + x["b"]))) == expected
    assert likelihood(regression(mixed, Y, lambda beta, x: beta * x[["a", "b"]].sum(1))) == expected
    with refused(pm.ModelError, "no column 'lable'", "'label'"):
        likelihood(regression(mixed, Y, lambda beta, x: x["lable"]))


def test_a_table_with_a_repeated_column_name():
    assert pm.Model(x=pd.DataFrame([[1, 2]], columns=["a", "a"])).cfg.x.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("count", "rate", "expected"), [(3, 4, -1.632876), (40000, 40000, -6.217258), (20000001, 2e7, -9.324560)]
)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "float32", "float64"])
def test_narrow_types_are_widened(dtype, count, rate, expected):
    given = np.array([count, rate]).astype(dtype)
    given = given if given.tolist() == [count, rate] else np.array([count, rate])
    model = pm.inline(lambda cfg: pm.Poisson(cfg.rate, name="y", observed=given[:1]), rate=given[1])
    assert model.log_prob({}) == pytest.approx(expected, abs=1e-6)


@cases(GAPPED)
def test_a_gap_in_an_observation_is_an_unknown(case):
    model = regression(X, case)
    point = {"beta": 2, "y_missing": [5]}
    assert model.evaluate(point)["y"].tolist() == [1, 5, 3]
    assert model.log_prob(point) == pytest.approx(stats.norm.logpdf([2, 1, 5, 3], [0, 2, 4, 6]).sum())


def test_gaps_move_with_new_data():
    model = regression(X, [None, 4, 7])
    assert model.test_point(sample=False)["y_missing"].shape == (1,)
    assert model.observe(y=[2, None, None]).evaluate({"beta": 0, "y_missing": [8, 9]})["y"].tolist() == [2, 8, 9]
    assert list(model.observe(y=Y).test_point()) == ["beta"]
    assert model.observe(y=[None] * 3).test_point()["y_missing"].shape == (3,)


@cases(GAPPED)
def test_a_gap_in_a_predictor_is_refused(case):
    with refused(pm.DataError, "'y'", "x has nan at position 1", "test_data.py"):
        regression(case, Y)


@cases(
    {
        "through a deterministic": lambda beta, x: pm.Deterministic(beta * x, name="mean"),
        "centred": lambda beta, x: beta * (x - x.mean()),
        "compared": lambda beta, x: beta * (x > 2),
        "compared twice": lambda beta, x: beta * ((x > 0) & (np.log(x) < 1)),
        "compared with a variable": lambda beta, x: 1.0 * (x < beta),
        "in a condition": lambda beta, x: np.where(x == 1, beta, 0),
        "as a condition": lambda beta, x: np.where(x, beta, 0),
        "in a plain choice": lambda beta, x: beta * np.where(x > 2, 1, 0),
        "after a plain choice": lambda beta, x: beta * (np.where(True, x, 0) > 2),
        "in the other branch": lambda beta, x: np.where(beta > 0, 0, beta * x),
        "as whole numbers": lambda beta, x: beta * x.astype(int),
        "as truth values": lambda beta, x: beta * x.astype(bool),
        "binned": lambda beta, x: beta * np.digitize(x, [2]),
        "in a potential": lambda beta, x: pm.Potential(beta * x, name="term").sum(),
        "in a custom density": lambda beta, x: pm.CustomDist(lambda z: -z * beta * x, name="z", observed=X),
        "in an observation": lambda beta, x: pm.Bernoulli(logits=beta, name="z", observed=x > 2),
    }
)
def test_no_route_hides_a_gap(case):
    with refused(pm.DataError, "x has nan at position 1"):
        regression([1, None, 3], Y, case)


@cases(
    {
        "choice": lambda beta, x: np.where(np.isnan(x), 0, beta * x),
        "filled": lambda beta, x: beta * np.nan_to_num(x),
        "guarded comparison": lambda beta, x: beta * np.where((x > 0) & ~np.isnan(x), x, 0),
        "guarded random comparison": lambda beta, x: np.where(np.isnan(x), 0, np.where(x < 9 * beta, beta * x, 0)),
        "self-comparison": lambda beta, x: np.where(x != x, 0, beta * x),
        "only recorded": lambda beta, x: np.where(np.isnan(x), 0, pm.Deterministic(beta * x, name="raw")),
        "statistics": lambda beta, x: beta * np.where(np.isnan(x), np.nanmedian(x) - np.nanmean(x), x),
    }
)
def test_a_gap_that_the_model_steps_around_is_no_fault(case):
    assert likelihood(regression([1, None, 3], Y, case)) == likelihood(regression([1, 0, 3], Y))


def test_a_gap_in_an_array_that_the_function_closes_over():
    x = np.array([1, np.nan, 3])
    for mean in (lambda beta, _: beta * x, lambda beta, _: np.where(x < beta, 1, 0)):
        with refused(pm.DataError, "'y'", "nan at position 1"):
            regression(0, Y, mean)


def test_a_predictor_with_gaps_can_be_an_observed_variable():
    model = regression([1, None, 3], Y, lambda beta, x: beta * pm.Normal(0, 1, name="x", observed=x))
    assert model.log_prob_parts({"beta": 2, "x_missing": [2]})["y"] == likelihood(regression(X, Y))


@pytest.mark.parametrize("role", ["x", "y"])
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (["1", "2", "3"], "text"),
        (pd.Series([1, "n/a", 3]), "text: 'n/a' at position 1"),
        (pl.Series(["a", "b", None]), "text"),
        (pd.Categorical(["a", "b", "a"]), "text"),
        (pd.date_range("2020", periods=3), "dates"),
        (pd.Series(pd.date_range("2020", periods=3, tz="UTC")), "dates"),
        (pd.Series(pd.period_range("2020", periods=3, freq="M")), "dates"),
        ([datetime.date(2020, 1, day) for day in X], "dates"),
        (pd.to_timedelta(X, "D"), "dates"),
        ([datetime.timedelta(day) for day in X], "dates"),
        ([[1, 2], [3], [4]], "ragged"),
        (pd.Series([[1, 2], [3], [4]]), "ragged"),
        ([1, np.inf, 3], "inf at position 1"),
        ([1, 2j, 3], "complex"),
        ([], "empty"),
        (pd.Series([], dtype=float), "empty"),
        ({1, 2, 3}, "not a set"),
    ],
)
def test_what_is_not_numbers_is_refused_with_its_cause(role, data, words):
    with refused(pm.DataError, rf"\b{role}\b", words):
        likelihood(regression(**{"x": X, "y": Y, role: data}))


def test_an_infinite_predictor_is_refused_though_the_parameter_is_finite():
    with refused(pm.DataError, "x has inf at position 1"):
        regression([1, np.inf, 3], Y, lambda beta, x: pm.math.sigmoid(beta * x))


def test_data_beyond_the_limit_is_refused_before_it_is_copied():
    with refused(pm.DataError, "limit"):
        pm.Model(x=np.broadcast_to(0.0, 2**31))


@pytest.mark.parametrize(("x", "y"), [(X, np.c_[Y]), (np.c_[X], Y), (X, pd.DataFrame({"y": Y}))])
def test_a_column_against_a_vector(x, y):
    with refused(pm.DataError, "'y'", r"\(3, 1\)", r"\(3,\)"):
        regression(x, y)


def test_observations_outside_the_support():
    counts = pm.inline(lambda cfg: pm.Poisson(2, name="y"))
    with refused(pm.DataError, "'y'", "2.6 at position 1"):
        counts.observe(y=[1, 2.6, 4])
    assert counts.observe(y=[1.0, 3.0, 4.0]).log_prob({}) == pytest.approx(-5.424636, abs=1e-6)
    with refused(pm.DataError, "y > 0", "0 at position 1"):
        pm.inline(lambda cfg: pm.Gamma(3, pm.Exponential(1, name="r"), name="y", observed=[1.5, 0, 2]))
    with refused(pm.DataError, "-1 at position 0"):
        pm.inline(lambda cfg: pm.Binomial(pm.Poisson(9, name="n"), 0.5, name="y", observed=[-1, 2]))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: pm.Normal(0, -1, name="v"), "scale of 'v' must be positive, but is -1"),
        (lambda: pm.Normal(0, [1, 0], name="v"), "0 at position 1"),
        (lambda: pm.Normal(0, pm.Deterministic(-1, name="s"), name="v"), "scale of 'v'"),
        (lambda: pm.Categorical([0.5, 0.6], name="v"), "sum to 1"),
        (lambda: pm.Bernoulli(1.5, name="v"), "between 0 and 1"),
        (lambda: pm.Uniform(2, 1, name="v"), "above low"),
        (lambda: pm.Normal(np.inf, 1, name="v"), "loc of 'v' is not finite"),
    ],
)
def test_invalid_constant_parameters(make, words):
    with refused(pm.Error, words, 'name="v"'):
        pm.inline(lambda cfg: make())


def effects(g):
    model = pm.inline(lambda cfg: pm.Deterministic(pm.Normal(0, 1, sample_shape=3, name="a")[cfg.g], name="row"), g=g)
    return model.evaluate({"a": [10, 20, 30]})["row"]


@pytest.mark.parametrize(
    ("g", "words"),
    [
        ([1, 2, 3], "g has 3 at position 2.*0 to 2"),
        ([0, 1, -1], "-1 at position 2.*missing label"),
        (pd.Categorical(["a", "b", None]).codes, "-1 at position 2"),
        ([0, None, 1], "gap.*position 1"),
        ([0, 1.5, 1], "1.5 at position 1"),
        (["a", "b"], "pm.Dim"),
    ],
)
def test_a_bad_index(g, words):
    with refused(pm.DataError, words):
        effects(g)


def test_a_written_negative_index_counts_from_the_end():
    assert effects(-1) == effects(2.0) == 30


def indexing(make_index, pick=lambda a, k: a[k]):
    return pm.inline(lambda cfg: pm.Normal(0, pick(pm.HalfNormal(1, sample_shape=3, name="a"), make_index()), name="y"))


def test_a_discrete_variable_that_can_index_out_of_range():
    with refused(pm.ModelError, "length 3", "'k' is 3", r"a\[k\]"):
        indexing(lambda: pm.DiscreteUniform(1, 3, name="k"))
    with refused(pm.ModelError, "length 3", "'k'"):
        indexing(lambda: pm.Categorical(np.ones(4) / 4, sample_shape=9, name="k"))
    with refused(pm.DataError, "'k' has 5 at position 1"):
        indexing(lambda: pm.Poisson(1, name="k", observed=[0, 5]))


def test_one_that_cannot_is_accepted():
    indexing(lambda: pm.DiscreteUniform(1, 3, name="k") - 1).test_point()
    indexing(lambda: pm.DiscreteUniform(0, 3, name="k"), lambda a, k: np.where(k < 3, a[k], 1)).test_point()
    indexing(lambda: pm.Categorical([0.5, 0.25, 0.25, 0], name="k")).test_point()


def test_rows_that_pandas_would_pair_differently_are_refused():
    x, y = pd.Series(X, list("abc"), name="dose"), pd.Series(Y, list("abc"))[::-1]
    attempts = [
        lambda: regression(x, y),
        lambda: regression({"inner": x}, y, lambda beta, x: beta * x["inner"]),
        lambda: regression(x.to_frame(), y, lambda beta, x: beta * x.dose),
        lambda: regression(xr.DataArray(x), y),
        lambda: regression(0, y, lambda beta, _: beta * x),
        lambda: pm.inline(lambda cfg: pm.Normal(x * pm.Normal(0, 1, name="beta"), 1, name="y", observed=y)),
    ]
    for attempt in attempts:
        with refused(pm.DataError, "index differs", "position 0"):
            likelihood(attempt())
    assert likelihood(regression(x, y).configure(x=x[::-1])) == likelihood(regression(X, Y))
    assert likelihood(regression(x, pd.Series(Y))) == likelihood(regression(X, Y))


def test_changing_an_array_afterwards_changes_nothing():
    x, y, centre, table = np.array(X, float), pd.Series(Y), np.ones(3), {"scale": [1.0]}

    @pm.inline(x=x, table=table)
    def model(cfg):
        beta = pm.Normal(centre, cfg.table["scale"], name="beta")
        pm.Normal(beta * cfg.x, 1, name="y")

    model.observe(y=y)
    x[:], y[:], centre[:], table["scale"][0] = 0, 0, 9, 9
    point = model.test_point(sample=False)
    assert point["beta"].tolist() == [1, 1, 1] and abs(model.test_point(seed=0)["beta"]).max() < 6
    model.evaluate(point)["y"][:] = model.variables["beta"].inputs["loc"][:] = 0
    assert model.log_prob(point) == pytest.approx(stats.norm.logpdf([1, 1, 1, *Y], [1, 1, 1, *X]).sum())


def test_the_levels_of_a_dim():
    def levels(labels):
        return list(pm.Dim(labels, name="d").levels)

    assert levels(pd.Categorical(["low", "high"], ["high", "mid", "low"])) == ["high", "mid", "low"]
    assert levels(pl.Series(["b", "a", "b"])) == levels(pd.Series(["b", "a"], dtype="string")) == ["b", "a"]
    assert levels(pd.to_datetime(["2021", "2020"])) == list(pd.to_datetime(["2020", "2021"]))
    with refused(pm.DataError, "missing label at position 1"):
        levels(["a", None])
    with refused(pm.DataError, "level 'a'", "1", "2"):
        pm.Dim(["a", "a"], name="d").align([1, 2])
    with refused(pm.DataError, "leave out", "'b'"):
        pm.Dim(["a", "b"], name="d").align([1], ["a"])


@cases({"pandas": pd.DataFrame, "arrow": pa.table, "records": lambda x: pd.DataFrame(x).to_records(index=False)})
def test_some_rows_of_a_table_keep_its_columns(case):
    def model(cfg):
        rows = cfg.table[cfg.table["g"] == "a"]
        pm.Normal(pm.Normal(0, 1, name="beta") * rows["x"], 1, name="y", observed=rows.y)

    table = case({"x": X, "y": Y, "g": list("aba")})
    found = pm.inline(model, table=table).log_prob_parts({"beta": 2})["y"]
    assert found == pytest.approx(stats.norm.logpdf([2, 7], [2, 6]).sum())


@cases({"None": ["m", None, "f"], "NaN": ["m", np.nan, "f"], "NA": pd.array(["m", None, "f"], dtype="string")})
def test_a_comparison_does_not_hide_a_missing_label(case):
    for is_male in (lambda x: x == "m", lambda x: x != "f"):
        with refused(pm.DataError, "x has .* at position 1", "pd.isna"):
            regression(case, Y, lambda beta, x, is_male=is_male: beta * is_male(x))
    model = regression(case, Y, lambda beta, x: beta * np.where(pd.isna(x), 0.5, x == "m"))
    assert model.log_prob_parts({"beta": 2})["y"] == pytest.approx(stats.norm.logpdf(Y, [2, 1, 0]).sum())


def test_a_comparison_does_not_hide_a_missing_date():
    with refused(pm.DataError, "position 1"):
        regression(pd.to_datetime(["2020", None, "2022"]), Y, lambda beta, x: beta * (x > np.datetime64("2021")))


@cases(
    {
        "centred": lambda home: (x := pm.Normal(0, 1, dims=home, name="a")) - x.mean(),
        "recorded": lambda home: pm.Deterministic(2 * pm.Normal(0, 1, dims=home, name="a"), name="b"),
        "without dims": lambda home: pm.Normal(0, 1, sample_shape=3, name="a"),
    }
)
def test_two_dims_that_order_the_same_labels_differently_cannot_index_one_array(case):
    def league(cfg):
        home, away = pm.Dim(cfg.home), pm.Dim(cfg.away)
        strength = case(home)
        pm.Normal(strength[home] - strength[away], 1, name="y", observed=Y)

    with refused(pm.ModelError, "'home'", "'away'", "same categories"):
        pm.inline(league, home=list("abc"), away=list("bca"))
    pm.inline(league, home=pd.Categorical(list("abc")), away=pd.Categorical(list("bca"))).test_point()


def test_each_of_two_such_dims_may_have_its_own_effects():
    @pm.inline(home=list("abc"), away=list("bca"))
    def league(cfg):
        home, away = pm.Dim(cfg.home), pm.Dim(cfg.away)
        attack, defence = pm.Normal(0, 1, dims=home, name="attack"), pm.Normal(0, 1, dims=away, name="defence")
        pm.Normal((2 * attack)[home] - (defence + attack.mean())[away], 1, name="y", observed=Y)

    league.test_point()


@cases({"Series": pd.Series, "dict": dict})
def test_values_that_bring_their_labels_are_aligned_by_them(case):
    for rows in (["a", "b"], ["a", "b", "a"], pd.Series(["a", "b"])):
        model = pm.inline(
            lambda cfg: pm.Deterministic(pm.Dim(cfg.g).align(cfg.u), name="aligned"), g=rows, u=case({"b": 2, "a": 1})
        )
        assert model.evaluate({})["aligned"].tolist() == [1, 2]


def test_the_index_of_a_column_is_not_taken_for_its_labels():
    table = pd.DataFrame({"partner": ["b", "a"], "age": [30, 40]}, index=["a", "b"])
    assert pm.Dim(table.partner).align(table.age).tolist() == [30, 40]
    assert pm.Dim([1, 0], name="g").align(pd.Series([30, 40])).tolist() == [40, 30]


@cases(
    {
        "uint64": np.uint64(9400111899223100000) + np.arange(50, dtype=np.uint64),
        "beyond 64 bits": [10**22 + k for k in range(50)],
        "of both signs": [-1, *(2**63 + k for k in range(49))],
    }
)
def test_large_ids_keep_their_digits(case):
    for labels in (case, pm.Model(table=pd.DataFrame({"id": case, "x": 0.5})).cfg.table["id"]):
        assert pm.Dim(labels, name="id").levels.tolist() == [int(x) for x in case]


@cases(
    {
        "float32": lambda x: np.array(x, np.float32),
        "float16": lambda x: np.array(x, np.float16),
        "nullable": lambda x: pd.Series(x, dtype="Float32"),
        "masked": lambda x: np.ma.array(x, dtype=np.float32),
        "polars": lambda x: pl.Series(x, dtype=pl.Float32),
    }
)
def test_a_narrow_reading_at_its_limit_is_censored(case):
    model = pm.inline(lambda cfg: pm.Censored(pm.Normal(pm.Normal(0, 5, name="beta"), 0.5), low=0.1, name="y"))
    expected = 80 * stats.norm.logcdf(0.1, 2, 0.5) + 20 * stats.norm.logpdf(0.5, 2, 0.5)
    assert likelihood(model.observe(y=case([0.1] * 80 + [0.5] * 20))) == pytest.approx(expected, rel=1e-12)


def test_a_narrow_float_is_the_decimal_that_it_prints_as():
    narrow = np.array([1234.567, 1e-7, -0.3, 2**30, 0, np.inf], np.float32)
    assert pm.Model(x=narrow).cfg.x.tolist() == [1234.567, 1e-7, -0.3, 2**30, 0, np.inf]
    noise = np.random.default_rng(0).lognormal(0, 20, 1000).astype(np.float32)
    assert np.array_equal(pm.Model(x=noise).cfg.x.astype(np.float32), noise)


@cases({"by name": lambda x: x["y"], "as an attribute": lambda x: x.y, "in a list": lambda x: x[["y", "z"]][:, 0]})
def test_a_column_name_that_is_used_twice_selects_nothing(case):
    table = pd.DataFrame(np.ones((3, 3)), columns=["y", "z", "y"])
    with refused(pm.DataError, "several columns named 'y'"):
        regression(table, Y, lambda beta, x: beta * case(x))
    assert likelihood(regression(table, Y, lambda beta, x: beta * x["z"])) == likelihood(regression([1, 1, 1], Y))


@cases(
    {
        "power": lambda t: t**2,
        "product": lambda t: t * t,
        "dot": lambda t: np.dot(t, t),
        "reduced": lambda t: np.prod(t[[0, 0]]),
    }
)
def test_whole_numbers_do_not_wrap(case):
    assert np.max(case(pm.Model(t=[1_700_000_000_000]).cfg.t)) == pytest.approx(2.89e24)
    assert case(pm.Model(t=[3]).cfg.t).dtype == np.int64


@cases({"case and spaces": ["Cook", "cook ", " Cook"], "accents": ["Zo\u00eb", "Zoe\u0308"], "inner": ["A  b", "A b"]})
def test_labels_that_look_alike_are_kept_apart_with_a_warning(case):
    with pytest.warns(UserWarning, match=", ".join(map(repr, case))):
        assert len(pm.Dim([*case, "Lake"], name="county")) == len(case) + 1


@cases(
    {
        "codes": lambda a, g: a[pd.Categorical(g).codes],
        "factorised": lambda a, g: a[pd.factorize(g)[0]],
        "codes as numbers": lambda a, g: a[0] * pd.Series(g).astype("category").cat.codes,
        "dummies": lambda a, g: pd.get_dummies(g).to_numpy(float) @ a,
        "one dummy": lambda a, g: a[0] * pd.get_dummies(g)["a"],
        "dummies but the first": lambda a, g: pd.get_dummies(g, drop_first=True).to_numpy() @ a[1:],
    }
)
def test_pandas_does_not_hide_a_missing_label(case):
    def mean(beta, g):
        return case(beta * np.array([1, 2]), g)

    with refused(pm.DataError, "x has None at position 2"):
        regression(["a", "b", None], Y, mean)
    regression(["a", "b", "a"], Y, mean)
    regression(["a", "b", None], Y, lambda beta, g: np.where(pd.isna(g), 0, mean(beta, g)))


@cases(
    {
        "plain NumPy": ([1, None, 3], lambda x: np.asarray(x) > 2),
        "a cast": ([1, None, 3], lambda x: np.array(x, dtype=int)),
        "Python": ([1, None, 3], lambda x: np.array([max(0, entry) for entry in x])),
        "a middle value": ([1, None, 3], lambda x: np.isclose(x, 1)),
        "a column of a table": (pd.DataFrame({"u": [1, None, 3], "v": X}), lambda x: np.asarray(x)[:, 0] > 2),
        "compared codes": (["a", None, "b"], lambda x: pd.Categorical(x).codes == 0),
        "a default": (["a", None, "b"], lambda x: np.array([{"a": 0, "b": 1}.get(label, 0) for label in x])),
        "codes from one": (["a", None, "b"], lambda x: pd.Categorical(x).codes + 1),
        "codes of numbers": ([7, None, 3], lambda x: pd.factorize(x)[0] + 1),
        "as text": (["a", None, "b"], lambda x: pm.Dim(x.astype(str), name="g").codes),
        "all of a row": ([[1, 1], [1, None], [1, 1]], lambda x: x.all(1)),
        "any of a row": (pd.DataFrame({"u": [1, None, 1], "v": 0}), lambda x: x.any(1)),
        "the sum of a row": (
            pd.DataFrame({"u": [1, None, 1], "v": 0}),
            lambda x: np.array(pd.DataFrame(x).sum(axis=1)),
        ),
        "beyond the data": ([1, None, 3], lambda x: np.asarray(x) > 5),
        "tested elsewhere": ([1, None, 3], lambda x: np.nan_to_num(x) + (np.asarray(x) > 2)),
        "filled elsewhere": ([1, None, 3], lambda x: np.array(((s := pd.Series(x)) > 2) + s.fillna(0))),
        "in a table": ([1, None, 3], lambda x: np.array(((t := pd.DataFrame(x)) > 2) + t.fillna(0))[:, 0]),
        "a label tested elsewhere": (["a", None, "b"], lambda x: pd.isna(x).sum() + (np.asarray(x) == "a")),
        "dates": (pd.to_datetime(["2020-01-01", None, "2020-02-01"]), lambda x: pd.DatetimeIndex(x).month == 1),
        "durations": (pd.to_timedelta([1, None, 2], "D"), lambda x: x.astype("timedelta64[D]").astype(float)),
        "weekends": (pd.to_datetime(["2020-01-01", None, "2020-02-03"]), lambda x: pd.DatetimeIndex(x).day_of_week > 4),
        "one of many labels": (
            ["a", None, *"bcdefghijklmnopqrstuvwxyz"],
            lambda x: (pd.Series(x) == "k").to_numpy()[:3],
        ),
        "tested in another loop": ([1, None, 3], lambda x: sum(math.isnan(v) for v in x) + (np.asarray(x) > 2)),
        "tested for its type": ([1, None, 3], lambda x: np.array([isinstance(v, float) and v > 2 for v in x.tolist()])),
        "negative": ([-1, None, 3], lambda x: (lambda plain: plain < 0)(np.asarray(x))),
    }
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_a_gap_does_not_pass_as_a_value_out_of_sight(case):
    with refused(pm.DataError, r"position \(?1"):
        regression(case[0], Y, lambda beta, x: beta * case[1](x))


@cases(
    {
        "a flag": lambda cfg: 0 if cfg.flag is None else 1,
        "NumPy": lambda cfg: np.where(np.isnan(cfg.z), 0, cfg.z),
        "pandas": lambda cfg: pd.Series(cfg.z).fillna(0).to_numpy(),
        "groups": lambda cfg: pd.Series(cfg.z).groupby(np.zeros(30)).transform("mean").to_numpy(),
        "a loop": lambda cfg: np.array([0 if math.isnan(entry) else entry for entry in cfg.z]),
        "a loop over positions": lambda cfg: np.array([cfg.z[i] != cfg.z[i] for i in range(30)]),
        "an outcome": lambda cfg: pm.Normal(0, 1, name="other", observed=cfg.z),
    }
)
def test_a_test_for_other_gaps_excuses_nothing(case):
    def model(cfg):
        pm.Normal(case(cfg) + 1.0 * (np.asarray(cfg.x) > 2), 1, name="y")

    column = np.where(np.arange(30) == 1, np.nan, np.arange(30))
    pm.inline(model, x=np.arange(30), z=column / 2, flag=None)
    with refused(pm.DataError, "x has nan at position 1"):
        pm.inline(model, x=column, z=column / 2, flag=None)


def filled_row_by_row(x):
    filled = np.array(x)
    for i in range(len(filled)):
        if np.isnan(filled[i]):
            filled[i] = 0
    return filled


def checked_in_each_row_of(x, rows):
    return np.array([0 if pd.isna(row.x) else row.x for row in rows(pd.DataFrame({"x": x, "g": "a"}))])


def checked_inside(container, fill):
    return np.array(fill(container))


def checked_in_a_generator(x):
    return np.fromiter((v if v == v else 0 for v in x.tolist()), float)


@cases(
    {
        "by position": lambda b, x: b * np.array([0 if np.isnan(x[i]) else x[i] for i in range(len(x))]),
        "in a list": lambda b, x: (
            b * (lambda v: np.array([v[i] if v[i] == v[i] else 0 for i in range(len(v))]))(list(x))
        ),
        "in a table": lambda b, x: (
            b * (lambda t: np.array([np.nan_to_num(t.loc[i, "x"]) for i in t.index]))(pd.DataFrame({"x": x}))
        ),
        "in place": lambda b, x: b * filled_row_by_row(x),
        "in tuples": lambda b, x: b * checked_in_each_row_of(x, pd.DataFrame.itertuples),
        "in rows": lambda b, x: b * checked_in_each_row_of(x, lambda table: (row for _, row in table.iterrows())),
        "entry by entry": lambda b, x: b * np.array([0 if v != v else v for v in x.tolist()]),
        "in pairs": lambda b, x: b * np.array([0 if v != v else v for _, v in enumerate(x.tolist())]),
        "in a generator": lambda b, x: b * checked_in_a_generator(x),
        "applied to rows": lambda b, x: (
            b * pd.DataFrame({"x": x}).apply(lambda row: 0 if pd.isna(row.x) else row.x, axis=1).to_numpy()
        ),
        "mapped": lambda b, x: b * np.where(list(map(math.isnan, x)), 0, np.asarray(x)),
        "a whole list": lambda b, x: b * checked_inside(x.tolist(), lambda v: np.nan_to_num(v)),
        "in xarray": lambda b, x: b * checked_inside(xr.DataArray(np.array(x)), lambda v: v.fillna(0)),
        "in polars": lambda b, x: b * checked_inside(pl.Series(np.array(x)), lambda v: v.fill_nan(0)),
        "on a random value": lambda b, x: np.where(np.isnan(mean := b * x), 0, mean),
        "in a step": lambda b, x: pm.scan(lambda _, row: np.where(np.isnan(row), 0, b * row), x, 0.0),
    }
)
@pytest.mark.parametrize("rows", [60, 1001])
def test_a_test_of_a_column_excuses_only_what_is_made_of_it(case, rows):
    x, y = np.where(np.isin(np.arange(rows), [3, 41, 58]), np.nan, np.arange(rows) / 7), np.zeros(rows)
    assert likelihood(regression(x, y, case)) == pytest.approx(likelihood(regression(np.nan_to_num(x), y)))
    with refused(pm.DataError, "x has nan at position"):
        regression(x, y, lambda beta, x: case(beta, x) + beta * (np.asarray(x) > 2))


def survey():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "bmi": random.normal(27, 4, 90),
            "smokes": random.integers(2, size=90) * 1.0,
            "school": np.array(["low", "mid", "high"] * 30, object),
            "date": pd.Timestamp("2020") + pd.to_timedelta(np.arange(90) * 8, "D"),
        }
    )
    for number, name in enumerate(table):
        table.loc[10 * number + 3 : 10 * number + 8, name] = None
    return table.assign(g=np.arange(90) % 4)


def predictors_in_a_model(make):
    def model(cfg):
        x = np.asarray(make(pd.DataFrame(dict(cfg))), float).reshape(90, -1)
        mean = pm.Deterministic(x @ pm.Normal(0, 1, sample_shape=x.shape[1], name="b"), name="mean")
        pm.Normal(mean, 1, name="y", observed=np.zeros(90))

    model = pm.inline(model, **survey())
    return model.evaluate({"b": 2.0 ** np.arange(model.variables["b"].shape[0])})["mean"]


def in_two_steps(first, second):
    return lambda table: second(table, first(table))


@cases(
    {
        "filled with a code": lambda d: d.smokes.fillna(0),
        "filled with -1": lambda d: d.smokes.fillna(-1),
        "filled with the reference": lambda d: pd.get_dummies(d.school.fillna("Missing"), drop_first=True),
        "combined": lambda d: d.bmi.combine_first(d.g) > 25,
        "replaced": lambda d: pd.get_dummies(d.school.replace(np.nan, "unknown")),
        "an indicator": lambda d: np.column_stack([d.school == "low", d.school == "mid", d.school.isna()]),
        "an indicator in NumPy": lambda d: np.column_stack([d.bmi.to_numpy() > 30, d.bmi.isna()]),
        "the mode": in_two_steps(lambda d: d.school.mode()[0], lambda d, top: pd.get_dummies(d.school.fillna(top))),
        "frequencies": in_two_steps(lambda d: d.school.value_counts(), lambda d, n: d.school.map(n).fillna(0)),
        "ranks": in_two_steps(lambda d: d.bmi.rank(pct=True), lambda d, ranks: ranks.fillna(0.5)),
        "quartiles": in_two_steps(lambda d: pd.qcut(d.bmi, 4), lambda d, q: pd.get_dummies(q, dummy_na=True)),
        "codes": in_two_steps(lambda d: pd.Categorical(d.school), lambda d, k: np.where(k.codes < 0, 3, k.codes)),
        "whole numbers": in_two_steps(
            lambda d: np.array([{"low": 1, "mid": 2, "high": 3}.get(x, np.nan) for x in d.school]),
            lambda d, k: np.nan_to_num(k),
        ),
        "groups kept for later": in_two_steps(
            lambda d: d.groupby("school"), lambda d, groups: d.smokes.fillna(groups.smokes.max().mean())
        ),
        "filled by group": lambda d: d.groupby("g").bmi.transform(lambda s: s.fillna(s.median())) > 27,
        "filled after a choice of rows": lambda d: d[d.g >= 0].school.map({"low": 0, "mid": 1, "high": 2}).fillna(0),
    }
)
def test_the_usual_ways_with_gaps_in_a_table_are_accepted(case):
    expected = np.asarray(case(survey()), float).reshape(90, -1)
    assert predictors_in_a_model(case) == pytest.approx(expected @ 2.0 ** np.arange(expected.shape[1]))


@cases(
    {
        "coded before a fill": ("school", lambda d: pd.get_dummies(d[["g", "school"]], drop_first=True).fillna(0)),
        "another is filled": ("school", lambda d: pd.get_dummies(d[["bmi", "school"]].fillna({"bmi": 25}))),
        "compared before a fill": ("bmi", lambda d: (d.bmi > 30).fillna(True)),
        "compared before grouping": ("smokes", lambda d: (d.smokes == 1).groupby(d.g).transform("mean")),
        "compared in groups": ("bmi", lambda d: d.groupby("g").bmi.transform(lambda s: s > s.median())),
        "bins": ("bmi", lambda d: pd.get_dummies(pd.cut(d.bmi, [0, 25, 30, 99]), drop_first=True)),
        "quartiles": ("bmi", lambda d: pd.get_dummies(pd.qcut(d.bmi, 4), drop_first=True)),
        "a weekday": ("date", lambda d: d.date.dt.day_of_week == 0),
        "a month": ("date", lambda d: d.date.dt.month == 12),
        "a fortnight": ("date", lambda d: d.date.between("2020-03-15", "2020-03-31")),
        "another's indicator": ("bmi", lambda d: np.column_stack([d.bmi > 30, d.school.isna()])),
    }
)
def test_the_usual_slips_with_gaps_in_a_table_are_refused(case):
    with refused(pm.DataError, f"{case[0]} has"):
        predictors_in_a_model(case[1])


def test_pandas_own_tests_for_gaps_excuse_nothing():
    with refused(pm.DataError, "x has nan at position 1"):
        regression([1, None, 3], Y, lambda beta, x: beta * (pd.cut(x, [0, 2, 4], labels=["a", "b"]) == "b"))


def test_a_missing_label_in_new_rows_is_no_reference_level():
    def mean(beta, x):
        return beta * pd.get_dummies(pd.Categorical(x, ["a", "b"]), drop_first=True).to_numpy()[:, 0]

    with refused(pm.DataError, "position 1"):
        pm.sample_posterior_predictive(regression(["a", "b", "a"], Y, mean), {"beta": 2}, {"x": ["b", None]})


def test_an_imputed_outcome_is_no_value_as_its_own_lag():
    with refused(pm.DataError, "y has nan at position 1"):
        pm.inline(lambda cfg: pm.Normal(np.asarray(cfg.y)[:-1] > 1, 1, name="z", observed=cfg.y[1:]), y=[1, None, 3, 2])


def filled_in_place(x):
    copy = np.array(x)
    np.nan_to_num(copy, copy=False)
    return copy > 2


def filled_later(x):
    is_high, table = np.log(np.asarray(x)) > 0, pd.DataFrame({"x": x})
    is_high[table["x"].isna().to_numpy()] = False
    return is_high


@cases(
    {
        "tested": lambda x: np.where(np.isnan(np.asarray(x)), 0, np.asarray(x) > 2),
        "filled by pandas": lambda x: pd.Series(x).fillna(0).to_numpy() > 2,
        "skipped by pandas": lambda x: np.array([0, 0, 1]) * pd.Series(x).sum() / pd.Series(x).count() * 3 / 5,
        "skipped by NumPy": lambda x: np.fmax(x, 2) - 2,
        "skipped in groups": lambda x: pd.Series(x).groupby([0, 0, 1]).transform("mean").to_numpy() > 2,
        "in place": filled_in_place,
        "afterwards": filled_later,
        "in a loop": lambda x: np.array([not math.isnan(entry) and entry > 2 for entry in x]),
        "by comparing": lambda x: np.array([entry > 2 if entry == entry else 0 for entry in x.tolist()]),
        "last in a loop": lambda x: np.array([1 if v > 2 else 0 if math.isnan(v) else v > 1 for v in x.tolist()]),
        "counted in rows": lambda x: pd.DataFrame(x).count(axis=1).to_numpy() * [0, 1, 1],
        "a correlation": lambda x: np.array([0, 0, 1]) * pd.Series(x).corr(pd.Series(X)),
        "under another name": lambda x, test=np.isnan: np.where(test(x), 0, np.asarray(x) > 2),
        "masked": lambda x: np.ma.masked_invalid(np.asarray(x)).filled(0) > 2,
        "a maximum": lambda x: np.array([0, 0, 1]) * pd.Series(x).max() / 3,
        "a table's maximum": lambda x: np.array([0, 0, 1]) * pd.DataFrame(x).max().item() / 3,
        "not used": lambda x: np.array([0, 0, 1]),
    }
)
def test_a_gap_may_be_handled_out_of_sight(case):
    found = likelihood(regression([1 / 3, None, 3], Y, lambda beta, x: beta * case(x)))
    assert found == pytest.approx(likelihood(regression([0, 0, 1], Y)))


@cases(
    {
        "filled": lambda g: pm.Dim(pd.Series(g).fillna("none"), name="g").codes,
        "chosen": lambda g: pm.Dim(np.where(pd.isna(g), "none", g.astype(str)), name="g").codes,
        "by pandas' option": lambda g: pd.factorize(g, use_na_sentinel=False)[0],
        "by its code": lambda g: (lambda codes: np.where(codes < 0, 1, 2 * codes))(pd.Categorical(g).codes),
        "by a renumbered code": lambda g: (lambda k: np.where(k == -1, 1, 2 * k))(pd.factorize(g)[0]),
        "as text": lambda g: 1 * pd.Series(g).str.contains("b", na=True).to_numpy(bool) + [0, 0, 1],
        "against None": lambda g: np.array([1 if label is None else 2 * (label == "b") for label in g]),
        "by type": lambda g: np.array([2 * (label == "b") if isinstance(label, str) else 1 for label in g]),
    }
)
def test_a_missing_label_may_be_given_a_level(case):
    found = likelihood(regression(["a", None, "b"], Y, lambda beta, g: beta * case(g)))
    assert found == likelihood(regression([0, 1, 2], Y))


@cases(
    {
        "in a loop": lambda beta, x: pm.scan(lambda state, row: state + beta * (row > 2), x, 0.0),
        "in a loop's choice": lambda beta, x: pm.scan(lambda state, row: np.where(row, state + beta, state), x, 0.0),
        "in a custom density": lambda beta, x: pm.CustomDist(lambda z: -z * beta * (x > 2), name="z", observed=X),
        "after a variable": lambda beta, x: 1.0 * (beta * x > 2),
    }
)
def test_a_comparison_made_later_does_not_hide_a_gap(case):
    with refused(pm.DataError, "x has nan at position 1"):
        regression([1, None, 3], Y, case)


@cases({"function": np.isnan, "comparison": lambda row: row != row})
def test_a_loop_may_step_around_its_gaps(case):
    def mean(beta, x):
        return pm.scan(lambda state, row: np.where(case(row), state, state + beta * (row > 2)), x, 0.0)

    assert likelihood(regression([1, None, 3], Y, mean)) == likelihood(regression([1, 0, 3], Y, mean))


@cases(
    {
        "filled": lambda beta, x: beta * np.nan_to_num(x),
        "compared": lambda beta, x: np.where(x != x, 0, beta * x),
        "in the graph": lambda beta, x: np.where((mean := beta * x) != mean, 0, mean),
    }
)
def test_new_rows_may_have_gaps_that_the_model_steps_around(case):
    model = regression(X, Y, lambda beta, x: pm.Deterministic(case(beta, x), name="mean"))
    found = pm.sample_posterior_predictive(model, {"beta": 2}, {"x": [5, None]})["predictions"]["mean"]
    assert found[0, 0].values.tolist() == [10, 0]


@pytest.mark.parametrize("dtype", [int, np.int8, np.uint8])
def test_a_gap_cast_to_a_whole_number_is_no_group_on_any_processor(dtype):
    assert pm.Model(g=[0, None, 1]).cfg.g.astype(dtype)[1] == (np.iinfo(dtype).min or np.iinfo(dtype).max)
    with refused(pm.DataError, "position 1"):
        likelihood(regression([0, None, 1], Y, lambda beta, x: (beta * np.array(X))[x.astype(dtype)]))


@cases(
    {
        "one entry": lambda t: t[0] ** 2,
        "statistics": lambda t: t.max() * t.min(),
        "a product of arrays": lambda t: np.kron(t, t)[0],
        "a contraction": lambda t: np.tensordot(t, t, 1) / 2,
    }
)
def test_no_square_of_a_timestamp_wraps(case):
    assert case(pm.Model(t=[17 * 10**11] * 2).cfg.t) == pytest.approx(2.89e24)


def test_a_square_that_would_wrap_in_place_is_refused():
    t = pm.Model(t=[17 * 10**11]).cfg.t.copy()
    t *= 2
    with refused(pm.DataError, "wrap around"):
        t **= 2


def test_ids_keep_their_digits_in_a_table_of_floats():
    table = pm.Model(table=pd.DataFrame({"id": [2**60, 2**60 + 1], "x": [0.5, 1]})).cfg.table
    assert table[:, 0].tolist() == [2**60, 2**60 + 1]


def test_a_float32_limit_equals_the_float32_readings_that_lie_on_it():
    readings = np.float32([0.1, 0.05])
    x = pm.Model(x=readings).cfg.x
    assert (x >= readings[0]).tolist() == [True, False]
    assert (x == readings).all()
