"""Working through rows in tiles changes no value, and makes a program independent of the data's size and groups."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import pymcx as pm
from pymcx.backend import program
from pymcx.backend.program import Device
from pymcx.compiler.program import Program
from pymcx.compiler.rows.tiling import RUN, TILE, for_device
from pymcx.compiler.simplify import Simplifier
from pymcx.compiler.sums import rewrite_sum
from pymcx.graph.batching import batch
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.lowering import lower
from pymcx.graph.node import placeholder, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.gathering import SEGMENT_SUM
from pymcx.graph.ops.shapes import total
from pymcx.graph.structure import data_of, fingerprint
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.tensors.value import Value, as_value
from tests.helpers.likelihoods import LIKELIHOODS, MEANS, Problem

CHAINS = 4
ENTANGLED = [
    lambda p, mean: -((mean - mean.mean()) ** 4),
    lambda p, mean: np.log(np.bincount(p.other, np.exp(mean), 31) + 1)[p.group] * np.tanh(mean),
    lambda p, mean: np.sin(np.cumsum(mean + p.y)),
    lambda p, mean: np.sin((mean + p.y)[:, None] * p.b).max(1) + (mean + p.y > 3).any(),
    lambda p, mean: np.sin((mean + p.y)[:40, None] * (p.y + p.a)),
    lambda p, mean: np.where(p.y < p.y[-1], np.log(p.y[-1] - p.y + 0 * mean) * mean, 0),
    lambda p, mean: np.tanh((mean + p.y)[:, None] * p.b).T @ np.sin(p.X * p.a),
]


def batched(problem, term):
    density = rewrite_sum([as_value(term).node], Simplifier())
    wide = {x: placeholder((*x.shape, CHAINS)) for x in problem.unknowns}
    point = {x: problem.generator.normal(0, 0.5, x.shape) for x in wide.values()}
    return batch([density.masked(), *gradients([density.value], problem.unknowns)], wide, CHAINS), point


def assert_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-9)


def compiled_values(outputs, point):
    names = {str(number): x for number, x in enumerate(point)}

    def emit(arguments, data):
        return lower(outputs, data | {x: arguments[name] for name, x in names.items()})

    compiled = Program(emit, {name: x.shape for name, x in names.items()}, list(point), outputs, "tiles")
    return compiled({name: point[x] for name, x in names.items()})


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.sampled_from(MEANS), st.sampled_from(LIKELIHOODS + ENTANGLED), st.booleans(), st.integers(40, 130))
def test_each_devices_form_equals_the_plain_graph(mean, likelihood, discrete, rows):
    problem = Problem(rows, rows, discrete)
    outputs, point = batched(problem, likelihood(problem, mean(problem) + np.zeros(rows)))
    (in_tiles,), (on_gpu,) = for_device(Device(), outputs), for_device(Device("/GPU:0"), outputs)
    assert_close(evaluate(in_tiles + on_gpu, point), 2 * evaluate(outputs, point))
    assert all(node.op is not SEGMENT_SUM for node in walk(on_gpu))


def test_the_compiled_loop_equals_the_plain_graph():
    problem = Problem(0, 333)
    outputs, point = batched(problem, sum(f(problem, MEANS[11](problem)) for f in (LIKELIHOODS[4], *ENTANGLED[:2])))
    (in_tiles,) = for_device(Device(), outputs)
    assert all(333 not in node.shape for node in walk(in_tiles))
    assert_close(compiled_values(in_tiles, point), evaluate(outputs, point))


def test_large_groups_are_added_in_runs_with_the_same_sums():
    generator, rows = np.random.default_rng(0), 9001
    # Some groups have no row, some a few, and some hundreds.
    first, second = np.minimum(generator.geometric(0.05, rows), 199), generator.integers(0, 300, rows)
    effect, other = placeholder((200,)), placeholder((300,))
    term = np.sin(
        Value(effect)[first] * generator.normal(size=rows) + np.exp(Value(effect))[first] + Value(other)[second]
    )
    wide = {x: placeholder((*x.shape, CHAINS)) for x in (effect, other)}
    outputs = batch([term.sum().node, *gradients([term.sum().node], list(wide))], wide, CHAINS)
    (in_tiles,) = for_device(Device(), outputs)
    (loop,) = (node for node in walk(in_tiles) if "body" in node.attrs)
    assert sorted(x.shape[0] for x in loop.attrs["body"].outputs) == [TILE // RUN] * 2 + [TILE] * 2
    point = {x: generator.normal(0, 0.5, x.shape) for x in wide.values()}
    assert_close(evaluate(in_tiles, point), evaluate(outputs, point))
    assert_close(compiled_values(in_tiles, point), evaluate(outputs, point))


def test_rows_that_share_a_logarithm_keep_the_digits_of_softplus():
    shifts = np.array([-700, -40, -3, 0, 3, 40, 1e300, np.inf, -np.inf, np.nan])
    x, shift = np.random.default_rng(0).normal(size=100), placeholder(shifts.shape)
    (in_tiles,) = for_device(Device(), [total(ew.softplus(shift + x[:, None]), [0])])
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp(0, shifts + x[:, None]).sum(0)
    for (found,) in (evaluate(in_tiles, {shift: shifts}), compiled_values(in_tiles, {shift: shifts})):
        np.testing.assert_allclose(found, expected, rtol=1e-14)


def table(seed, rows, groups=20, skew=0.0):
    generator, shares = np.random.default_rng(seed), np.exp(-skew * np.linspace(0, 1, groups))
    group, level = generator.choice(groups, rows, p=shares / shares.sum()), generator.integers(0, 4, rows) * 1.0
    hit = generator.random(rows) < special.expit(generator.normal(size=groups)[group] + 0.5 * level - 1)
    others = {"x": generator.normal(size=rows), "y": generator.normal(size=rows), "count": generator.poisson(2, rows)}
    return {"groups": groups, "group": group, "level": level, "hit": hit, **others}


def effects(cfg, name="effect"):
    return pm.Normal(0, pm.HalfNormal(1, name=f"{name}_scale"), sample_shape=cfg.groups, name=name)[cfg.group]


def logistic(predictor):
    def function(cfg):
        logits = pm.Normal(0, 2, name="a") + effects(cfg) + pm.Normal(0, 1, name="b") * cfg[predictor]
        pm.Bernoulli(logits=logits, observed=cfg.hit, name="outcome")

    return pm.inline(function)


def compilations(model, tables):
    before = program.statistics["compilations"]
    for data in tables:
        pm.sample(model.configure(**data), 10, tune=0, seed=1, progress=False)
    return program.statistics["compilations"] - before


@pytest.mark.filterwarnings("ignore::pymcx.ConvergenceWarning")
@pytest.mark.parametrize("predictor", ["level", "x"], ids=["rows that merge", "distinct rows"])
def test_twenty_data_sets_compile_once_whatever_their_groups_and_as_they_grow(predictor):
    model = logistic(predictor)
    assert compilations(model, (table(seed, 400) for seed in range(20))) <= 1
    assert compilations(model, (table(seed, round(1000 * 1.01**seed)) for seed in range(20))) <= 1


def program_of(model):
    target = target_of(model.record, plan_of(model.record))
    wide = placeholder((target.dimension, CHAINS))
    (outputs,) = for_device(Device(), batch([target.log_density, target.gradient], {target.position: wide}, CHAINS))
    return fingerprint([wide, target.factors, *data_of(outputs)], outputs)


@pytest.mark.parametrize("mean", [effects, lambda cfg: effects(cfg) + effects(cfg, "slope") * cfg.x])
@pytest.mark.parametrize(
    "outcome",
    [
        lambda cfg, mean: pm.Normal(mean, pm.HalfNormal(1, name="noise"), observed=cfg.y, name="outcome"),
        lambda cfg, mean: pm.Poisson(np.exp(mean), observed=cfg.count, name="outcome"),
        lambda cfg, mean: pm.NegativeBinomial(np.exp(mean), pm.Gamma(2, 1, name="k"), observed=cfg.count, name="n"),
    ],
)
def test_empty_groups_and_rare_values_change_no_program(mean, outcome):
    model = pm.inline(lambda cfg: outcome(cfg, mean(cfg)))
    tables = [table(seed, 400 + seed, 30, skew=seed) for seed in range(6)]
    assert len({len(np.unique(data["group"])) for data in tables}) > 1
    assert len({program_of(model.configure(**data)) for data in tables}) == 1
