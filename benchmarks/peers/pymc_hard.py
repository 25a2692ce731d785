"""The six slow posteriors in PyMC, non-centred as their Stan programs are."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from benchmarks.peers.pymc_models import bernoulli_logit
from benchmarks.posteriors import Data


def pilots(data: Data) -> None:
    a, b = (
        pm.Deterministic(
            name,
            10 * pm.Normal(f"mu_{name}") + pm.Uniform(f"sigma_{name}", 0, 100) * pm.Normal(f"z_{name}", shape=size),
        )
        for name, size in (("a", 5), ("b", 8))
    )
    pm.Normal("y", a[data["group"]] + b[data["scenario"]], pm.Uniform("sigma_y", 0, 100), observed=data["y"])


def prophet(data: Data) -> None:
    ramps = np.maximum(data["t"][:, None] - data["t_change"], 0)
    delta, beta = pm.Laplace("delta", 0, 0.05, shape=25), pm.Normal("beta", 0, 10, shape=34)
    trend = pm.Normal("m", 0, 5) + pm.Normal("k", 0, 5) * data["t"] + pt.dot(ramps, delta)
    mean = trend * (1 + pt.dot(data["X"], beta * data["s_m"])) + pt.dot(data["X"], beta * data["s_a"])
    pm.Normal("y", mean, pm.HalfNormal("sigma", 0.5), observed=data["y"])


def _hilbert_process(data: Data, suffix: str) -> pt.TensorVariable:
    amplitude = pm.HalfStudentT(f"amplitude{suffix}", nu=3, sigma=36)
    length, frequency = pm.InverseGamma(f"length{suffix}", 1.124909, 0.0177), data[f"frequency{suffix}"]
    pm.Deterministic(f"log_amplitude{suffix}", pt.log(amplitude))
    pm.Deterministic(f"log_length{suffix}", pt.log(length))
    spectrum = amplitude * pt.sqrt(np.sqrt(2 * np.pi) * length) * pt.exp(-((length * frequency) ** 2) / 4)
    return pt.dot(data[f"basis{suffix}"], pm.Normal(f"weights{suffix}", shape=len(frequency)) * spectrum)


def motorcycle(data: Data) -> None:
    mean = pm.StudentT("centre", nu=3, mu=-13, sigma=36) + _hilbert_process(data, "")
    log_sd = pm.StudentT("centre_sd", nu=3, mu=0, sigma=10) + _hilbert_process(data, "_sd")
    pm.Normal("y", mean, pt.exp(log_sd), observed=data["y"])


def drivers(data: Data) -> None:
    steps, increasing = len(data["y"]), transforms.Chain([transforms.log, transforms.ordered])
    sigma = pm.HalfStudentT("sigma", nu=4, sigma=1, shape=3, default_transform=increasing, initval=[0.01, 0.1, 1])
    walk = pt.concatenate([pm.Flat("first_level", shape=1), sigma[1] * pm.Normal("z_level", shape=steps - 1)])
    shocks = pt.concatenate([pm.Flat("first_seasons", shape=11), sigma[0] * pm.Normal("z_season", shape=steps - 11)])
    sums = np.tri(steps) - np.tri(steps, k=-12)  # Each shock is the sum of twelve seasons. A product spares a scan.
    sums[:11] = np.eye(11, steps)
    season = pm.Deterministic("season", pt.dot(np.linalg.inv(sums), shocks))
    mean = pm.Deterministic("level", pt.cumsum(walk)) + season + pm.Flat("beta") * data["x"]
    pm.Normal("y", mean + pm.Flat("law") * data["w"], sigma[2], observed=data["y"])


def ovarian(data: Data) -> None:
    tau, size = pm.HalfCauchy("tau", 0.000888848879738434), data["x"].shape[1]
    pm.Deterministic("log_tau", pt.log(tau))
    precision = (tau * pm.HalfCauchy("local", 1, shape=size)) ** -2 + 1 / (4 * pm.InverseGamma("slab", 50, 50))
    beta = pm.Normal("z", shape=size) / pt.sqrt(precision)
    bernoulli_logit(pm.Normal("beta0", 0, 5) + pt.dot(data["x"], beta), data["y"])


def bym2(data: Data) -> None:
    size, rho = len(data["y"]), pm.Beta("rho", 0.5, 0.5)
    phi = pm.ZeroSumNormal("phi", sigma=1e4, shape=size)  # It is so wide that it only makes the sum zero.
    pm.Potential("neighbours", -0.5 * ((phi[data["node1"]] - phi[data["node2"]]) ** 2).sum())
    mixed = pt.sqrt(1 - rho) * pm.Normal("theta", shape=size) + pt.sqrt(rho / data["scaling_factor"]) * phi
    log_rate = np.log(data["E"]) + pm.Normal("beta0") + pm.HalfNormal("sigma") * mixed
    pm.Potential("y", (data["y"] * log_rate - pt.exp(log_rate)).sum())
