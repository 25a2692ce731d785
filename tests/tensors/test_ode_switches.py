"""`pm.odeint` steps to the switches of its slope, and its tolerances follow the scale of the state."""

import numpy as np
import pytest
from scipy import integrate, linalg, special

import pymcx as pm
from pymcx.backend.standalone import Standalone
from pymcx.graph.batching import batch
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.lowering import lower
from pymcx.graph.node import placeholder
from pymcx.tensors.value import Value

TIMES = np.array([11.0, 23, 35, 47])
STARTS = np.arange(4) * 12.0
TABLE = np.where(np.arange(96) % 24 == 0, 200.0, 0)


def infused(starts, length, times=TIMES, rate=0.05):
    """The solution of y' = 200 - rate * y during each infusion, and of y' = -rate * y between them."""
    began, ended = (np.maximum(times[:, None] - x, 0) for x in (starts, starts + length))
    return 200 / rate * (np.exp(-rate * ended) - np.exp(-rate * began)).sum(1)


def solve(dose, times=TIMES, t0=0.0, **options):
    return pm.odeint(lambda t, y: dose(t) - 0.05 * y, 0.0, times, t0, **options)


@pytest.mark.parametrize(
    "dose",
    [
        lambda t: np.where(t % 12 < 0.5, 200, 0),
        lambda t: 200 * (t - 12 * np.floor(t / 12) <= 0.5),
        lambda t: 200 * (np.ceil(-t / 12) * 12 + t < 0.5),
        lambda t: 200 * ((t >= STARTS) & (t < STARTS + 0.5)).sum(),
        lambda t: 200 * np.any(np.abs(t - STARTS - 0.25) < 0.25),
        lambda t: 200 * (np.heaviside(t - STARTS, 1) - np.heaviside(t - STARTS - 0.5, 1)).sum(),
        lambda t: pm.math.take(TABLE, (2 * t).astype(int)),
        lambda t: pm.math.take(TABLE, np.searchsorted(np.arange(96) / 2, t, side="right") - 1),
        lambda t: 200 * (np.round(2 * t - 0.5) % 24 == 0),
    ],
)
def test_no_dose_is_stepped_over(dose):
    np.testing.assert_allclose(solve(dose), [58.422, 90.485, 108.081, 117.739], rtol=1e-5)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        (lambda t: (t > 500) & (t < 500 + 1e-5), 1e-5),
        (lambda t: np.maximum(0, 1 - 100 * np.abs(t - 500)), 0.01),
        (lambda t: np.interp(t, [0, 499.99, 500, 500.01], [0, 0, 1, 0]), 0.01),
        (lambda t: np.exp(-(((t - 503) / 0.01) ** 2)), 0.01 * np.sqrt(np.pi)),
        (lambda t: special.expit(1e3 * (t - 503)) - special.expit(1e3 * (t - 503.1)), 0.1),
        (lambda t: t % 0.25 < 0.01, 40),  # These are more switches than `max_steps`.
    ],
)
def test_a_short_pulse_of_any_shape_is_found(pulse, area):
    np.testing.assert_allclose(pm.odeint(lambda t, y: 1.0 * pulse(t), area, [1000]), 2 * area, rtol=1e-5)


def test_doses_are_found_on_a_clock_that_starts_late():
    start = 1.2e9
    found = solve(lambda t: np.where(t % 12 < 0.5, 200, 0), TIMES + start, start)
    np.testing.assert_allclose(found, infused(STARTS, 0.5), rtol=1e-5)


def test_a_switch_that_cannot_be_read_bounds_the_step_and_says_so():
    def dose(t):
        return 200 * (np.cos((t - 0.25) * np.pi / 6) > np.cos(np.pi / 24))

    with pytest.warns(UserWarning, match=r"no step longer than 0\.047") as caught:
        np.testing.assert_allclose(solve(dose), infused(STARTS, 0.5), rtol=1e-3)
    assert caught[0].lineno == dose.__code__.co_firstlineno + 1
    np.testing.assert_allclose(solve(dose, longest_step=0.5), infused(STARTS, 0.5), rtol=1e-3)


def test_a_switch_on_the_state_inside_a_loop_is_warned_of():
    def change(t, y):
        return [1, pm.scan(lambda total, start: total + (abs(y[0] - start) < 0.05), np.array([3.0, 7]), 0.0)[-1]]

    with pytest.warns(UserWarning, match=r"no step longer than 0\.01"):
        np.testing.assert_allclose(pm.odeint(change, [0, 0], [10])[0, 1], 0.2, rtol=1e-3)


def test_a_matrix_exponential_is_no_switch():
    found = pm.odeint(lambda t, y: pm.math.expm(-y[:, None])[0], [0], [2], max_steps=30)
    np.testing.assert_allclose(found, np.log(3), rtol=1e-5)


def test_a_switch_on_the_state_is_crossed():
    emptied = pm.odeint(lambda t, y: np.where(y > 0, -1, 0), 1.0, [0.5, 3])
    np.testing.assert_allclose(emptied, [0.5, 0], atol=1e-9)
    by_own_clock = pm.odeint(lambda t, y: [1, np.where(y[0] % 12 < 0.5, 200, 0) - 0.05 * y[1]], [0, 0], TIMES)
    np.testing.assert_allclose(by_own_clock[:, 1], infused(STARTS, 0.5), rtol=1e-3)


def test_random_switches_have_their_values_and_gradients_in_each_chain():
    def exact(lag, period, length, rate, t0):
        return infused(lag + period * np.arange(9), length, rate=rate) + np.exp(-rate * (TIMES - t0))

    q, wide = placeholder((5,)), placeholder((5, 2))
    lag, period, length, rate, t0 = Value(q)
    y = pm.odeint(lambda t, y: 200 * ((t > lag) & ((t - lag) % period < length)) - rate * y, 1.0, TIMES, t0)
    nodes = batch([y.node, *gradients([np.log(y).sum().node], [q])], {q: wide}, 2)
    points = np.array([[1.3, 12.1, 0.5, 0.05, 0.2], [0.4, 7.3, 4.0, 0.3, -1]])
    values = [exact(*x) for x in points]
    slopes = [[np.log(exact(*(x + d)) / exact(*(x - d))).sum() / 2e-6 for d in 1e-6 * np.eye(5)] for x in points]
    compiled = Standalone().run(lambda x: lower(nodes, {wide: x}), [points.T.copy()], compiled=True)
    for found in (evaluate(nodes, {wide: points.T}), compiled):
        np.testing.assert_allclose(found[0].T, values, rtol=1e-5)
        np.testing.assert_allclose(found[1].T, slopes, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("y0", [1e-12, 1e-200, 1e12, [1, 1e-12]])
def test_a_decay_keeps_its_digits_at_any_scale(y0):
    rates = np.array([0.01, 1]) if np.ndim(y0) else 1.0
    times = np.array([1, 8] if np.ndim(y0) else [1, 8, 45])
    found = pm.odeint(lambda t, y: -rates * y, y0, times)
    np.testing.assert_allclose(found, y0 * np.exp(-np.multiply.outer(times, rates)), rtol=1e-4)


@pytest.mark.parametrize("amount", [1, 1e-15])
def test_a_chain_of_compartments_that_start_empty_is_solved_at_any_scale(amount):
    flow = np.eye(12, k=-1) - np.eye(12)
    found = pm.odeint(lambda t, y: flow @ y, amount * np.eye(12)[0], [3, 20], max_steps=300)
    np.testing.assert_allclose(
        found, [amount * linalg.expm(flow * t)[:, 0] for t in (3, 20)], rtol=1e-4, atol=1e-9 * amount
    )


def test_no_narrow_pulse_of_a_wave_is_stepped_over():
    total = pm.odeint(lambda t, y: np.exp(2000 * (np.cos(t) - 1)), 0, [200.0])
    assert np.asarray(total) / (2 * np.pi * special.i0e(2000)) == pytest.approx(31.5, rel=1e-4)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        (lambda clock: (clock > 5) & (clock < 5 + 1e-5), 1e-5),
        (lambda clock: (clock - 5.1) ** 2 < 1e-10, 2e-5),
        (lambda clock: clock % 30 > 30 - 1e-3, 1e-3),
        (lambda clock: np.maximum(0, 1 - 1e4 * np.abs(clock - 5.1)), 1e-4),
        (lambda clock: np.exp(-(((clock - 5.1) / 1e-4) ** 2)), 1e-4 * np.sqrt(np.pi)),
        (lambda clock: np.tanh(1e5 * (clock - 5.1)) - np.tanh(1e5 * (clock - 5.101)), 2e-3),
        (lambda clock: np.sin(clock / 10) > np.cos(1e-4), 2e-3),
    ],
)
def test_a_short_pulse_that_switches_on_the_state_is_found(pulse, area):
    found = pm.odeint(lambda t, y: [1, 1.0 * pulse(y[0])], [0, 0], [47])
    np.testing.assert_allclose(found[0, 1], area, rtol=1e-3)


def test_the_implicit_method_finds_a_band_of_the_state():
    found = pm.odeint(lambda t, y: [-y[0], 1.0 * (abs(y[0] - 0.3) < 1e-5)], [1, 0], [10], method="implicit")
    np.testing.assert_allclose(found[0, 1], 2e-5 / 0.3, rtol=1e-3)


@pytest.mark.parametrize("subjects", [2, 3])  # With 3, the segments of the curve are as many as the subjects.
def test_each_subject_has_its_own_pulses(subjects):
    starts, knots = np.arange(subjects) * -3.3, [-99, 5.1, 5.101, 5.102]

    def change(t, y):
        return [1 + 0 * y[0], np.interp(y[0], knots, [0, 0, 1, 0]) + np.interp(t, knots, [0, 0, 1, 0])]

    found = pm.odeint(change, [0, 1e-3], np.full(subjects, 20), t0=starts, by=pm.Dim(range(subjects), name="subject"))
    np.testing.assert_allclose(found[:, 1], 3e-3, rtol=1e-3)


def test_a_random_threshold_on_the_state_has_its_gradient_in_each_chain():
    def exact(start, rate, limit):
        return limit - 0.1 * (4 - np.log(start / limit) / rate)

    q, wide = placeholder((3,)), placeholder((3, 2))
    start, rate, limit = Value(q)
    y = pm.odeint(lambda t, y: np.where(y > limit, -rate * y, -0.1), start, [4]).sum()
    nodes = batch([y.node, *gradients([y.node], [q])], {q: wide}, 2)
    points = np.array([[3, 0.7, 1], [5, 2, 0.8]])
    slopes = [[(exact(*(x + d)) - exact(*(x - d))) / 2e-6 for d in 1e-6 * np.eye(3)] for x in points]
    compiled = Standalone().run(lambda x: lower(nodes, {wide: x}), [points.T.copy()], compiled=True)
    for found in (evaluate(nodes, {wide: points.T}), compiled):
        np.testing.assert_allclose(found[0], exact(*points.T), rtol=1e-3)
        np.testing.assert_allclose(found[1].T, slopes, rtol=2e-3)


@pytest.mark.parametrize(
    ("change", "y0"),
    [
        (lambda t, y: [0 * y[0], 1e-20 * y[0] - 5 * y[1]], [1, 0]),
        (lambda t, y: [0 * y[0], -5 * y[1]], [1, 1]),
        (lambda t, y: [1 + 0 * y[0], 4 * (y[0] - 5) * y[1]], [0, 1]),  # It dips to 2e-22, and comes back.
    ],
)
def test_a_trace_beside_a_large_entry_keeps_its_digits(change, y0):
    exact = integrate.solve_ivp(change, (0, 10), y0, "DOP853", [1, 5, 10], rtol=1e-10, atol=1e-40).y.T
    np.testing.assert_allclose(pm.odeint(change, y0, [1, 5, 10]), exact, rtol=5e-3)


def test_an_entry_whose_slope_is_all_rounding_does_not_shorten_the_steps():
    found = pm.odeint(lambda t, y: [-0.3 * y[0], -0.1 * y[1] * 3, y[0] - y[1]], [1, 1, 0], [10], max_steps=30)
    np.testing.assert_allclose(found[0], [np.exp(-3), np.exp(-3), 0], rtol=1e-5, atol=1e-14)
