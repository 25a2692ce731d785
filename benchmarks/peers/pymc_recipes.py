"""The manual's forecasting and ODE recipes in PyMC, with the Kalman filter of pymc-extras for the state spaces."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.posteriors import Data


def _kalman(y: pt.TensorLike, **matrices: pt.TensorLike) -> None:
    """The likelihood of a state space, by the filter that pymc-extras' own models use, under its names for matrices."""
    from pymc_extras.statespace.filters import StandardFilter  # Only the models that use it wait for its import.

    given = {name: pt.as_tensor(x, dtype="float64") for name, x in matrices.items()}
    *_, terms = StandardFilter().build_graph(
        pt.as_tensor(y)[:, None],
        c=pt.zeros_like(given["a0"]),
        d=pt.zeros(1),
        **given,
        cov_jitter=0.0,
        time_varying_names=["design"] if given["Z"].ndim == 3 else [],
    )
    pm.Potential("y", terms.sum())


def airline(data: Data) -> None:
    # The differences are a moving average of order 13, which needs half the states that the series does.
    monthly = np.diff(np.log(data["passengers"]))
    scale = pm.HalfNormal("scale", 0.1)
    ma, seasonal_ma = (pm.Uniform(name, -1, 1, shape=1)[0] for name in ("ma", "seasonal_ma"))
    weights = scale * pt.concatenate([[1.0, ma], np.zeros(10), [seasonal_ma, ma * seasonal_ma]])
    past = pt.concatenate([weights, np.zeros(13)])[np.add.outer(range(14), range(14))]
    _kalman(
        monthly[12:] - monthly[:-12],
        a0=np.zeros(14),
        P0=past @ past.T,
        T=np.eye(14, k=1),
        Z=np.eye(1, 14),
        R=weights[:, None],
        H=np.zeros((1, 1)),
        Q=np.eye(1),
    )


def shop(data: Data) -> None:
    spreads = {"level_scale": 1, "slope_scale": 0.1, "season_scale": 0.2}
    scales = pt.stack([pm.HalfNormal(name, spread) for name, spread in spreads.items()])
    transition = np.eye(13, k=-1)
    transition[:3] = [[1, 1] + [0] * 11, [0, 1] + [0] * 11, [0, 0] + [-1] * 11]
    _kalman(
        data["sales"] - pm.Normal("per_price", 0, 3) * data["price"],
        a0=50 * np.eye(13)[0],
        P0=np.diag([400.0, 1] + [25] * 11),
        T=transition,
        Z=np.eye(1, 13) + np.eye(1, 13, 2),
        R=np.eye(13, 3),
        H=pm.HalfNormal("noise", 2)[None, None] ** 2,
        Q=pt.diag(scales**2),
    )


def advertising(data: Data) -> None:
    _kalman(
        data["visits"],
        a0=np.array([20.0, 0]),
        P0=np.diag([100.0, 25]),
        T=np.eye(2),
        Z=np.column_stack([np.ones_like(data["spend"]), data["spend"]])[:, None, :],
        R=np.array([[0.0], [1]]),
        H=pm.HalfNormal("noise", 2)[None, None] ** 2,
        Q=pm.HalfNormal("drift", 0.5)[None, None] ** 2,
    )


def recapture(data: Data) -> None:
    seen, animals = data["seen"], data["animals"]
    first, last = seen.argmax(1), 5 - seen[:, ::-1].argmax(1)
    is_known_alive = (np.arange(6) > first[:, None]) & (np.arange(6) <= last[:, None])
    survived, caught = animals @ is_known_alive[:, 1:], (animals @ (is_known_alive & seen)).sum()
    survival, detection = pm.Uniform("survival", 0, 1, shape=5), pm.Uniform("detection", 0, 1)
    never_again = [1.0]
    for year in range(4, -1, -1):
        never_again.insert(0, 1 - survival[year] + survival[year] * (1 - detection) * never_again[0])
    sightings = caught * pt.log(detection) + (survived.sum() - caught) * pt.log1p(-detection)
    endings = np.bincount(last, animals, 6) @ pt.log(pt.stack(never_again))
    pm.Potential("y", survived @ pt.log(survival) + sightings + endings)


def oral(data: Data) -> None:
    # The system is linear, so the level is a sum of Bateman's curves.
    ka, volume = pm.LogNormal("ka", 0, 0.5), pm.LogNormal("volume", 3, 0.5)
    ke = pm.LogNormal("ke", pm.Normal("usual", -2, 0.5), pm.HalfNormal("spread", 0.5), shape=6)[data["subject"]]
    since = np.maximum(data["time"][:, None] - [0, 12, 24], 0)
    amount = 100 * ka / (ka - ke) * (pt.exp(-ke[:, None] * since) - pt.exp(-ka * since)).sum(1)
    pm.Normal("level", pt.log(amount / volume), pm.HalfNormal("noise", 0.3), observed=np.log(data["level"]))


def robertson(data: Data) -> None:
    def change(y: pt.TensorVariable, t: pt.TensorVariable, k: pt.TensorVariable) -> list[pt.TensorVariable]:
        forward, back, onward = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] ** 2
        return [back - forward, forward - back - onward, onward]

    k = pm.LogNormal("k", np.log([0.1, 1e4, 1e7]), 1)
    solve = pm.ode.DifferentialEquation(change, data["times"], n_states=3, n_theta=3, t0=0)
    pm.Normal("y", pt.log(solve([1.0, 0, 0], k)), 0.05, observed=np.log(data["y"]))
