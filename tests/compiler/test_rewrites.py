"""Every rewrite is an identity: on generated densities, value and gradient equal those of the plain graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pymcx as pm
from pymcx.backend import program
from pymcx.compiler.dependence import NONE, apart, partition
from pymcx.compiler.packing import pack_terms
from pymcx.compiler.simplify import Simplifier
from pymcx.compiler.sums import rewrite_sum, sum_by_state
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.node import placeholder, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.tensors.value import Value, as_value
from tests.helpers.likelihoods import GROUPS, LIKELIHOODS, MEANS, Problem, total_of


def assert_same(plain, rewritten, unknowns, generator, spread=1.0):
    point = {node: generator.normal(0, spread, node.shape) for node in unknowns}
    expected, found = (evaluate([x, *gradients([x], unknowns)], point) for x in (plain, rewritten))
    for one, other in zip(expected, found if np.isfinite(expected[0]) else found[:1], strict=False):
        np.testing.assert_allclose(other, one, rtol=1e-7, atol=1e-9 * (1 + np.nan_to_num(abs(expected[0]), posinf=0)))


@settings(max_examples=250, derandomize=True, deadline=None)
@given(
    st.sampled_from(MEANS), st.sampled_from(LIKELIHOODS), st.booleans(), st.sampled_from([0.3, 3]), st.integers(0, 999)
)
def test_a_rewritten_likelihood_equals_the_plain_one(mean, likelihood, discrete, spread, seed):
    problem = Problem(seed, discrete=discrete)
    terms = [likelihood(problem, mean(problem)).node]
    assert_same(total_of(terms), rewrite_sum(terms, Simplifier()).masked(), problem.unknowns, problem.generator, spread)


@pytest.mark.parametrize("family, cdf", [(pm.OrderedLogistic, special.expit), (pm.OrderedProbit, special.ndtr)])
def test_the_infinite_ends_of_an_ordinal_regression_stay_out_of_a_design_matrix(family, cdf):
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=200), generator.integers(0, 4, 200)

    @pm.inline
    def model(cfg):
        family(pm.Flat(sample_shape=3, name="cutpoints"), pm.Flat(name="slope") * x, observed=y, name="y")

    def expected(point):
        edges = np.r_[-np.inf, point[:3], np.inf]
        return np.log(cdf(edges[y + 1] - point[3] * x) - cdf(edges[y] - point[3] * x)).sum()

    target, point = target_of(model.record, plan_of(model.record)), np.array([-1, 0.2, 1, 0.5])
    value, gradient = evaluate([target.log_density, target.gradient], {target.position: point})
    slopes = [(expected(point + step) - expected(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose([value, *gradient], [expected(point), *slopes], rtol=1e-6)


def unused_log_of_zero(p):
    return LIKELIHOODS[0](p, np.log(p.scale * np.arange(6))[1 + p.other % 5] + p.a * p.X[:, 0])


def weightless_log_of_zero(p):
    mean = np.log(np.exp(p.effect) * np.arange(GROUPS))[p.other] + p.a * p.X[:, 0]
    return Value(ew.weighted(1.0 * (p.other > 0), ((mean - p.y) ** 2).node))


@pytest.mark.parametrize("term", [unused_log_of_zero, weightless_log_of_zero])
def test_an_infinity_that_no_row_uses_stays_out_of_a_design_matrix(term):
    problem = Problem(0)
    terms = [term(problem).node]
    rewritten = rewrite_sum(terms, Simplifier()).masked()
    point = {x: np.full(x.shape, 0.5) for x in problem.unknowns}
    assert all(np.isfinite(x).all() for x in evaluate([rewritten, *gradients([rewritten], problem.unknowns)], point))
    assert_same(total_of(terms), rewritten, problem.unknowns, problem.generator)


@pytest.mark.parametrize("mean", MEANS[:11])
def test_a_normal_likelihood_with_a_linear_mean_does_not_grow_with_its_rows(mean):
    problem = Problem(0, rows=5000)
    value = rewrite_sum([LIKELIHOODS[0](problem, mean(problem)).node], Simplifier()).value
    assert max(node.size for node in walk([value, *gradients([value], problem.unknowns)])) < 1000


@pytest.mark.parametrize("mean", [lambda p: 0 * p.b[:2] + 1, lambda p: p.b[:2], lambda p: p.a - p.X @ p.pair[:3] + 9])
def test_the_rows_of_a_multivariate_normal_reduce_to_their_r_factor(mean):
    problem = Problem(3, rows=5000)
    covariance = np.exp(problem.effect[:2]) * np.eye(2) + problem.scale
    term = pm.MultivariateNormal(mean(problem), covariance).log_prob(as_value(problem.X[:, :2] ** 2)).node
    value = rewrite_sum([term], Simplifier()).masked()
    assert max(node.size for node in walk([value])) < 1000
    assert_same(total_of([term]), value, problem.unknowns, problem.generator)


def test_equal_rows_are_merged_and_indexing_needs_no_scatter():
    problem = Problem(1, rows=20_000, discrete=True)
    value = rewrite_sum([LIKELIHOODS[4](problem, MEANS[9](problem)).node], Simplifier()).value
    nodes = walk([value, *gradients([value], problem.unknowns)])
    assert max(node.size for node in nodes) < 2000
    assert "scatter" not in {node.op.name for node in nodes}


def test_the_r_factor_keeps_its_digits_on_nearly_collinear_data():
    x, unknowns = 1e6 + np.linspace(0, 1, 200), [placeholder(()), placeholder(())]
    noise = np.random.default_rng(2).normal(0, 1e-3, 200)
    squares = (3 * x + noise - Value(unknowns[0]) - Value(unknowns[1]) * x) ** 2
    (found,) = evaluate([rewrite_sum([squares.node], Simplifier()).value], dict(zip(unknowns, [0.0, 3.0], strict=True)))
    np.testing.assert_allclose(found, noise @ noise, rtol=1e-4)


@pytest.mark.parametrize(
    "link", [pm.math.sigmoid, lambda x: 1 / (1 + np.exp(-x)), lambda x: np.exp(x) / (1 + np.exp(x))]
)
@pytest.mark.parametrize("x", [-800.0, -40.0, 40.0, 800.0])
def test_a_saturated_probability_goes_to_the_stable_form(link, x):
    @pm.inline
    def model(cfg):
        pm.Bernoulli(link(pm.Flat(name="x")), observed=[0, 1], name="y")

    target = target_of(model.record, plan_of(model.record))
    value, gradient = evaluate([target.log_density, target.gradient], {target.position: [x]})
    np.testing.assert_allclose([value, model.log_prob({"x": x})], special.log_expit(x) + special.log_expit(-x))
    np.testing.assert_allclose(gradient, -np.sign(x))


STEPS = [np.exp, np.sqrt, np.log1p, np.square, np.abs, np.negative, np.tanh, pm.math.sigmoid, pm.math.softplus]
STEPS += [lambda x: 1 - x, lambda x: x[::-1], lambda x: x * 3, lambda x: 2 / x, lambda x: x * x[0], lambda x: x - 1]
STEPS += [lambda x: x**1.7, lambda x: np.arange(6) ** x[0], lambda x: x[0] ** x]
STEPS += [np.log, lambda x: np.where(x > 0, x, 0.5), lambda x: np.maximum(x, -0.2), lambda x: np.where(x <= 1, 1, x)]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.integers(0, 999))
def test_simplifying_changes_no_defined_value(steps, seed):
    value = Value(unknown := placeholder((6,)))
    point = {unknown: np.random.default_rng(seed).uniform(-1, 1, 6)}
    defined = np.ones(6, bool)
    for step in steps:
        value = step(value)
        defined &= (abs(evaluate([value.node], point)[0]) < 15).all()
    plain, simple = evaluate([value.node, Simplifier()(value.node)], point)
    np.testing.assert_allclose(simple[defined], plain[defined], rtol=1e-6, atol=1e-9)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.booleans())
def test_packing_changes_nothing_and_shrinks_a_loop(seed, chained):
    generator, unknown = np.random.default_rng(seed), placeholder((61,))
    x, terms, state = Value(unknown), [], 0.0
    for k in range(60):
        state = np.tanh(state + x[k] if chained else x[k])
        terms += [-((state - generator.normal(size=1 + k % 2)) ** 2) / np.exp(x[60]), np.sin(x[k] * x[:3]).sum()]
    terms = [term.node for term in terms]
    packed = pack_terms(terms)
    assert_same(total_of(terms), total_of(packed), [unknown], generator)
    assert len(walk(packed)) < len(walk(terms)) / (2 if chained else 8)


def test_a_sum_by_state_equals_the_plain_one():
    problem, before = Problem(3), np.arange(400)[:, None] < np.arange(50) * 8
    rate = np.where(before, np.exp(problem.a), problem.scale)
    term = pm.Poisson(rate).log_prob(as_value(problem.counts[:, None]))
    folded = sum_by_state(term.node, Simplifier())
    assert_same(np.sin(term.sum(0)).sum().node, np.sin(Value(folded)).sum().node, problem.unknowns, problem.generator)
    assert max(node.size for node in walk([folded])) <= 50


def test_dependence_is_read_entry_by_entry():
    z, table = Value(placeholder((4,), whole=True)), Value(placeholder((2, 3)))
    separate = [table[z].sum(1), np.concatenate([z[::-1] * 2, [1.0]]), (z[:, None] * np.ones(3)).sum(1)]
    found = partition([term.node for term in separate], apart([z.node])).owners
    assert [owner.tolist() for owner in found] == [[0, 1, 2, 3], [3, 2, 1, 0, NONE], [0, 1, 2, 3]]
    for coupled in (z - z.mean(), np.cumsum(z), z[1:] * z[:-1], z @ np.ones((4, 4)), np.sort(z), z[z]):
        assert partition([coupled.node], apart([z.node])).size == 1
    for pairs, blocks in ((z[:2] * z[2:], [0, 1, 0, 1]), (np.cumsum(z.reshape(2, 2), 1), [0, 0, 1, 1])):
        assert partition([pairs.node], apart([z.node])).blocks[z.node].tolist() == blocks


def test_new_data_of_the_same_shapes_is_not_compiled_again():
    @pm.inline
    def model(cfg):
        beta = pm.Normal(0, cfg.x.std(), sample_shape=2, name="beta")
        pm.Normal(beta[0] + beta[1] * (cfg.x - cfg.x.mean()), pm.HalfNormal(3, name="sigma"), name="y")

    counts, slopes = [], []
    for slope in (1.0, -2.0):
        x, noise = np.random.default_rng(len(counts)).normal(size=(2, 200))
        fit = pm.sample(model.configure(x=x).observe(y=slope * x + noise / 10), seed=1)
        counts.append(program.statistics["compilations"])
        slopes.append(float(fit["posterior"]["beta"][..., 1].mean()))
    assert counts[0] == counts[1]
    np.testing.assert_allclose(slopes, [1, -2], atol=0.04)
