"""Doses, subjects, stiff systems and the matrix exponential, against SciPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg

import pymcx as pm
from pymcx.backend.standalone import Standalone
from pymcx.graph.batching import batch
from pymcx.graph.evaluation import evaluate
from pymcx.graph.gradient import gradients
from pymcx.graph.lowering import lower
from pymcx.graph.node import placeholder, walk
from pymcx.graph.ops import ode
from pymcx.tensors.value import Value
from tests.helpers.fits import fit_of, predict


def assert_matches(function, exact, point, rtol):
    """In NumPy and compiled for two chains, the value is `exact`'s, and the gradient its finite differences."""
    x, points = placeholder(np.shape(point)), np.stack([point, 1.1 * np.asarray(point)], -1)
    result = function(Value(x))
    weights = 1 + np.arange(result.size).reshape(result.shape) / result.size
    wide = placeholder(points.shape)
    outputs = batch([result.node, *gradients([(result * weights).sum().node], [x])], {x: wide}, 2)
    compiled = Standalone().run(lambda tensor: lower(outputs, {wide: tensor}), [points], compiled=True)
    for chain, at in enumerate(np.moveaxis(points, -1, 0)):
        steps = 1e-4 * np.diag(at.ravel()).reshape(-1, *at.shape)
        slopes = [((exact(at + h) - exact(at - h)) * weights).sum() / (2 * h.sum()) for h in steps]
        for value, gradient in (evaluate(outputs, {wide: points}), compiled):
            np.testing.assert_allclose(value[..., chain], exact(at), rtol, rtol * 1e-6)
            scaled = np.ravel(gradient[..., chain] * at), slopes * at.ravel()
            np.testing.assert_allclose(*scaled, atol=max(30 * rtol, 1e-6) * np.abs(scaled[1]).max())


def robertson(rates):
    def slope(t, y):
        forward, back, onward = rates[0] * y[0], rates[1] * y[1] * y[2], rates[2] * y[1] ** 2
        return [back - forward, forward - back - onward, onward]

    return slope


def radau(slope, y0, times):
    return integrate.solve_ivp(slope, (0, times[-1]), y0, "Radau", times, rtol=1e-10, atol=1e-15).y.T


def test_a_stiff_system_takes_the_implicit_method_by_itself():
    times, rates = [0.4, 40.0, 4e3], np.array([0.04, 1e4, 3e7])
    exact = radau(robertson(rates), [1, 0, 0], times)
    np.testing.assert_allclose(pm.odeint(robertson(rates), [1, 0, 0], times), exact, 1e-5)

    @pm.inline
    def model(cfg):
        random = pm.LogNormal(np.log(rates), 0.5, name="rates")
        pm.Deterministic(pm.odeint(robertson(random), [1, 0, 0], times), name="y")

    np.testing.assert_allclose(model.evaluate({"rates": rates})["y"], exact, 1e-5)
    with pytest.raises(pm.ModelError, match='method="implicit"'):
        pm.odeint(robertson(rates), [1, 0, 0], times, method="explicit", max_steps=200)


def test_the_implicit_method_has_its_order_and_its_gradient():
    """y' = -k (y - sin t) depends on time. A wrong coefficient would need far more than these steps."""

    def exact(p):
        k, t = p[0], np.array([1.0, 5.0])
        return (k**2 * np.sin(t) - k * np.cos(t)) / (1 + k**2) + (p[1] + k / (1 + k**2)) * np.exp(-k * t)

    def solved(p):
        options = {"method": "implicit", "max_steps": 250, "longest_step": 5}
        return pm.odeint(lambda t, y: -p[0] * (y - np.sin(t)), p[1], [1.0, 5.0], **options)

    assert_matches(solved, exact, [2.0, 3.0], 1e-5)


def oral(t, ka, ke, doses):
    """The amount in the blood after doses into the gut, as a sum of Bateman's curves."""
    since = [(np.maximum(t - when, 0), amount) for when, amount in doses]
    return sum(amount * ka / (ka - ke) * (np.exp(-ke * s) - np.exp(-ka * s)) for s, amount in since)


def absorption(ka, ke):
    return lambda t, y: [-ka * y[0], ka * y[0] - ke * y[1]]


def test_doses_with_random_amounts_and_lags():
    times = np.array([0.2, 3.0, 12.3, 13.0, 30.0])

    def solved(p):
        doses = pm.Dose([24, 0, 12, 99], p[2] * np.array([3, 1, 2, 5]), lag=p[3])
        return pm.odeint(absorption(p[0], p[1]), [0, 0], times, events=[doses])[:, 1]

    def exact(p):
        return oral(times, p[0], p[1], [(12 * k + p[3], p[2] * (k + 1)) for k in range(3)])

    assert_matches(solved, exact, [1.2, 0.2, 10.0, 0.29], 1e-5)


def test_the_gradient_through_doses_does_not_solve_again():
    rate = placeholder(())
    amounts = pm.odeint(lambda t, y: -Value(rate) * y, [0], [1.0, 3.0], events=[pm.Dose([0, 2], 1)], method="explicit")
    bodies = [node.attrs["body"] for node in walk(gradients([amounts.node], [rate])) if "body" in node.attrs]
    assert [node.op for body in bodies for node in body.nodes if node.parts] == [ode.SOLVE, ode.ADJOINT]


def test_the_state_at_the_time_of_an_event_is_that_after_it():
    events = [pm.Dose([0, 2], 8), pm.Reset(3, 1, into=0), pm.Reset([4])]
    found = pm.odeint(lambda t, y: [-np.log(2) * y[0], t], [0, 0], [0, 1, 2, 3, 4, 5], events=events)
    np.testing.assert_allclose(found, np.transpose([[8, 4, 10, 1, 0, 0], [0, 0.5, 2, 4.5, 0, 4.5]]), 1e-5)


VISITS = pd.DataFrame({"subject": list("baabcba"), "time": [5.0, 14.0, 1.0, 0.5, 2.0, 30.0, 1.0], "y": 0.0})
DOSES = pd.DataFrame({"subject": list("aaba"), "time": [0.0, 12.0, 3.0, 50.0], "amount": [1.0, 2.0, 4.0, 8.0]})


def by_subject(table, ka):
    given = {name: list(zip(rows.time, rows.amount, strict=True)) for name, rows in DOSES.groupby("subject")}
    return np.array(
        [oral(t, ka[name], 0.2, given.get(name, [])) for name, t in zip(table.subject, table.time, strict=True)]
    )


def test_each_subject_has_its_own_times_doses_and_parameters():
    def solved(ka):
        doses = pm.Dose(DOSES.time, DOSES.amount, subject=DOSES.subject)
        return pm.odeint(absorption(ka, 0.2), [0, 0], VISITS.time, events=[doses], by=pm.Dim(VISITS.subject))[:, 1]

    assert_matches(solved, lambda ka: by_subject(VISITS, dict(zip("bac", ka, strict=True))), [0.7, 1.5, 3.0], 1e-5)


@pytest.mark.parametrize("method", ["explicit", "implicit"])
def test_subjects_have_their_own_starts_and_switches(method):
    subject = pm.Dim(["p", "q", "p"], name="subject")
    ends, start = subject.align({"q": 0.25, "p": 1.5}), subject.align({"q": 5.0, "p": 1.0})
    found = pm.odeint(lambda t, y: np.where(t < ends, 4.0, 0), start, [9, 8, 1], by=subject, method=method)
    np.testing.assert_allclose(found, [7, 6, 5], 1e-6)


def test_a_population_model_predicts_for_new_visits_also_when_saved(tmp_path):
    @pm.inline(**VISITS, doses=DOSES.add_prefix("dose_"))
    def model(cfg):
        subject = pm.Dim(cfg.subject)
        ka = pm.LogNormal(0, 0.3, dims=subject, name="ka")
        doses = pm.Dose(cfg.doses["dose_time"], cfg.doses["dose_amount"], subject=cfg.doses["dose_subject"])
        blood = pm.odeint(absorption(ka, 0.2), [0, 0], cfg.time, events=[doses], by=subject)[:, 1]
        pm.Normal(pm.Deterministic(blood, name="blood"), 0.1, name="y", observed=cfg.y)

    pm.save(tmp_path / "model.nc", model, fit_of(model, ka=[0.7, 1.5, 3.0]).isel(draw=slice(2)))
    new = pd.DataFrame({"subject": ["a", "a"], "time": [60.0, 2.0]})
    found = predict(*pm.load(tmp_path / "model.nc"), new)["blood"][0]
    np.testing.assert_allclose(found, by_subject(new, {"a": 1.5}), 1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"events": [pm.Dose([1, 2], [1, 2, 3])]}, "2 times, and its amount has the shape"),
        ({"events": [pm.Dose([1, np.nan], 1)]}, "must be finite: found nan at position 1"),
        ({"events": [pm.Dose(-1, 1)]}, "must not be before t0"),
        ({"events": [pm.Dose(1, 1, into=2)]}, "position from 0 to 1"),
        ({"events": pm.Dose(1, 1)}, "must be a list"),
        ({"events": [pm.Dose([1], 1, subject=["a"])]}, "needs by="),
        ({"events": [pm.Dose([1], 1, subject=["z"])], "by": pm.Dim(["a", "b"], name="s")}, "subject 'z'"),
        ({"by": pm.Dim(["a", "b", "a"], name="s")}, "one time for each of the 3 rows"),
        ({"by": pm.Dim(["a", "b"], name="s"), "f": lambda t, y: y - y.sum()}, "depend on another's state"),
        ({"method": "radau"}, '"explicit" or "implicit"'),
    ],
)
def test_bad_events_and_subjects_are_explained(options, words):
    with pytest.raises(pm.Error, match=words):
        pm.odeint(**{"f": absorption(1, 0.2), "y0": [0, 0], "times": [1, 2]} | options)


@pytest.mark.parametrize("size", [0.01, 30.0])
def test_expm_and_its_gradient(size):
    matrices = size * (np.random.default_rng(1).uniform(0.1, 1, (2, 3, 3)) - 2 * np.eye(3))
    assert_matches(pm.math.expm, linalg.expm, matrices, 1e-10)
    np.testing.assert_allclose(pm.math.expm(matrices[0]), linalg.expm(matrices[0]), 1e-10)


@pytest.mark.parametrize(("slow", "fast", "flow"), [(1, 2, 1e18), (1e-3, 1e12, 1e-3), (50, 60, 1)])
def test_the_exponential_keeps_its_digits_beside_a_huge_entry(slow, fast, flow):
    expected = [[np.exp(-slow), flow * (np.exp(-slow) - np.exp(-fast)) / (fast - slow)], [0, np.exp(-fast)]]
    np.testing.assert_allclose(np.asarray(pm.math.expm([[-slow, flow], [0, -fast]])), expected, rtol=1e-10)
