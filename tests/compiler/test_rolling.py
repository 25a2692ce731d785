"""A model that is written as a Python loop gives a graph whose size does not depend on the loop's length."""

import numpy as np
import pytest

from pymcx.compiler.packing import pack_terms
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.node import placeholder, walk
from pymcx.tensors.value import Value
from tests.helpers.likelihoods import total_of


def scalars(x, data):
    return np.sin(sum(x[k] * row[0] - np.tanh(x[0] * row[1]) + row[2] for k, row in enumerate(data)))


def columns(x, data):
    return np.sin(sum(x[k] * row for k, row in enumerate(data)))


def bumps(x, data):
    return np.sin(x[1] - sum(x[k] * np.exp(-((data[0] - row[0]) ** 2) * np.exp(x[0])) for k, row in enumerate(data)))


def running_sum(x, data):
    levels = [x[0]]
    for k, row in enumerate(data):
        levels.append(levels[-1] + x[k] * row[0])
    return np.sin(np.stack(levels))


def second_order(x, data):
    series = [x[0], x[1]]
    for row in data:
        series.append(np.tanh(x[2] * series[-1] - x[3] * series[-2] + row[0]))
    return np.stack(series) ** 2


def two_states_and_a_total(x, data):
    healthy, sick, total = np.exp(x[0]), np.exp(x[1]), 0.0
    for row in data:
        cases = healthy * np.tanh(sick * np.exp(x[2])) / 50
        healthy, sick = healthy - cases, sick * 0.9 + cases
        total = total + np.where(cases > 0.01, (row[0] - cases) ** 2, sick)
    return total


def two_loops_of_vectors(x, data):
    state = x[:3]
    for row in data:
        state = np.sin(state[[1, 2, 0]] * x[3] + row[:3])
    for row in data:
        state = state + np.cos(state.sum() * row[3:6]) / 100
    return state


def holt_winters(x, data):
    level, trend, seasons, errors = x[3], x[4], list(x[5:19]), []
    a, b, c = 1 / (1 + np.exp(2 - x[:3]))
    for y in data[:, 0]:
        errors.append(y - level - trend - seasons[-14])
        earlier, level = level, a * (y - seasons[-14]) + (1 - a) * (level + trend)
        trend = b * (level - earlier) + (1 - b) * trend
        seasons.append(c * (y - level) + (1 - c) * seasons[-14])
    return np.stack(errors) ** 2


def q_learning(x, data):
    """The data says which value a step reads and writes, and a reward of 0 leaves an op out."""
    values, total = [0.0, 0.0, 0.0], 0.0
    for row in data:
        arm, reward = row[:3].argmax(), float(row[3] > 0)
        total = total + x[1] * values[arm] - np.log(sum(np.exp(x[1] * value) for value in values))
        values[arm] = values[arm] + np.tanh(x[0]) ** 2 * (reward - values[arm])
    return total


def kalman_filter(x, data):
    """It skips the update where an observation is missing."""
    moves, mean, covariance, total = np.array([[0.9, 0.5], [0, 0.8]]), x[:2], np.eye(2), 0.0
    for row in data:
        mean, covariance = moves @ mean, moves @ covariance @ moves.T + np.diag(np.exp(x[2:4]))
        if row[2] < 1:
            error, spread = row[:2] - mean, covariance + np.exp(x[4]) * np.eye(2)
            gain = covariance @ np.linalg.inv(spread)
            total = total + error @ np.linalg.solve(spread, error) + np.linalg.slogdet(spread)[1]
            mean, covariance = mean + gain @ error, covariance - gain @ covariance
    return total


def idle_ops_that_are_undefined(x, data):
    """A step takes a root only after the step before has made its argument positive."""
    state, states = x[0], []
    for row in data:
        state = np.sqrt(np.exp(state) + x[1] ** 2) if row[0] > 0 else -np.log1p(state**2) - 1
        state = np.log(state) if row[0] > 0 else state
        states.append(state := np.sin(state + x[2]))
    return np.stack(states)


def wide_state(x, data):
    state, total = np.sin(x[0] * data[0]), 0.0
    for row in data:
        state = np.tanh(state * x[1] + row)
        total = total + np.log1p((state - row) ** 2).sum()
    return total


LOOPS = [scalars, columns, bumps, running_sum, second_order, two_states_and_a_total, two_loops_of_vectors]
LOOPS += [holt_winters, kalman_filter, idle_ops_that_are_undefined, wide_state]


def checked_sizes(loop, counts):
    """Those of the rolled graphs, once their values and gradients have proved equal to the plain ones'."""
    generator, sizes = np.random.default_rng(0), []
    for count in counts:
        unknown = placeholder((count,))
        terms = [loop(Value(unknown), generator.normal(size=(count, 70))).node]
        plain, packed = ([x, *gradients([x], [unknown])] for x in map(total_of, (terms, pack_terms(terms))))
        point = {unknown: generator.normal(0, 0.5, count)}
        for expected, found in zip(evaluate(plain, point), evaluate(packed, point), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
        sizes.append(len(walk(packed)))
    return sizes


@pytest.mark.parametrize("loop", LOOPS)
def test_a_rolled_loop_has_the_same_value_and_gradient_and_does_not_grow(loop):
    short, long = checked_sizes(loop, (60, 120))
    assert long < 1.1 * short


def test_data_may_choose_what_each_step_reads():
    short, long = checked_sizes(q_learning, (60, 300))
    assert long < 2 * short  # The data also decides how many forms of a step there are.
