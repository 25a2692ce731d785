"""The benchmark models in PyMC. Each function adds its variables to the model in whose context it is called.

There is no `lotka_volterra`: PyMC's ODE solver calls SciPy from Python at every gradient.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms

from benchmarks.posteriors import Data


def eight_schools(data: Data) -> None:
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
    pm.Normal("y", theta, data["sigma"].astype(float), observed=data["y"])


def kidiq(data: Data) -> None:
    hs, iq = data["mom_hs"].astype(float), data["mom_iq"]
    beta = pm.Flat("beta", shape=4)
    mean = beta[0] + beta[1] * hs + beta[2] * iq + beta[3] * (hs * iq)
    pm.Normal("kid_score", mean, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])


def diamonds(data: Data) -> None:
    b = pm.Normal("b", shape=24)
    intercept = pm.StudentT("intercept", nu=3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("y", intercept + pt.dot(np.asfortranarray(data["X"] - data["X"].mean(0)), b), sigma, observed=data["y"])


def ar5(data: Data) -> None:
    y = data["y"]
    lags = np.column_stack([y[4 - k : -1 - k] for k in range(5)])
    mean = pm.Normal("alpha", 0, 10) + pt.dot(lags, pm.Normal("beta", 0, 10, shape=5))
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[5:])


def bernoulli_logit(logits: pt.TensorVariable, y: np.ndarray) -> None:
    """One softplus a row, where `pm.Bernoulli` evaluates both outcomes."""
    pm.Potential("y", -pt.softplus((1.0 - 2 * y) * logits).sum())


def wells(data: Data) -> None:
    beta = pm.Flat("beta", shape=3)
    effects = beta[0] * (data["dist"] / 100) + beta[1] * data["arsenic"] + beta[2] * (data["educ"] / 4)
    bernoulli_logit(pm.Flat("alpha") + effects, data["switched"])


def radon(data: Data) -> None:
    mu_alpha = pm.Normal("mu_alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=2)
    alpha = pm.Deterministic("alpha", mu_alpha + pm.HalfNormal("sigma_alpha") * pm.Normal("z", shape=85))
    mean = alpha[data["county"]] + beta[0] * data["log_uranium"] + beta[1] * data["floor"].astype(float)
    pm.Normal("log_radon", mean, pm.HalfNormal("sigma_y"), observed=data["log_radon"])


def radon_slopes(data: Data) -> None:
    alpha = pm.Normal("alpha", pm.Normal("mu_alpha", 0, 10), pm.HalfNormal("sigma_alpha"), shape=386)
    beta = pm.Normal("beta", pm.Normal("mu_beta", 0, 10), pm.HalfNormal("sigma_beta"), shape=386)
    mean = alpha[data["county"]] + beta[data["county"]] * data["floor"].astype(float)
    pm.Normal("log_radon", mean, pm.HalfNormal("sigma_y"), observed=data["log_radon"])


def irt(data: Data) -> None:
    theta = pm.Deterministic("theta", pm.HalfCauchy("sigma_theta", 2) * pm.Normal("z_theta", shape=100))
    a = pm.Deterministic("a", pt.exp(pm.HalfCauchy("sigma_a", 2) * pm.Normal("z_a", shape=20)))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=20)
    bernoulli_logit(a[:, None] * (theta - b[:, None]), data["y"])


def mixture(data: Data) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1.0, 1.0])
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    first = pt.log(theta / sigma[0]) - 0.5 * ((data["y"] - mu[0]) / sigma[0]) ** 2
    second = pt.log((1 - theta) / sigma[1]) - 0.5 * ((data["y"] - mu[1]) / sigma[1]) ** 2
    pm.Potential("y", (first + pt.softplus(second - first)).sum())


def _recurrence(first: pt.TensorVariable, shocks: pt.TensorVariable, decay: pt.TensorVariable) -> pt.TensorVariable:
    """`first`, and then `shock + decay * previous` for each shock."""
    later = pytensor.scan(
        lambda shock, previous, decay: shock + decay * previous,
        sequences=[shocks],
        outputs_info=[first],
        non_sequences=[decay],
        return_updates=False,
    )
    return pt.concatenate([first[None], later])


def garch(data: Data) -> None:
    mu = pm.Flat("mu")
    alpha0 = pm.HalfFlat("alpha0")
    alpha1 = pm.Beta("alpha1", 1, 2)  # the margin of a flat prior on the triangle
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    first = pt.constant(data["sigma1"] ** 2, dtype="float64")
    variance = _recurrence(first, alpha0 + alpha1 * (data["y"][:-1] - mu) ** 2, beta1)
    pm.Normal("y", mu, pt.sqrt(variance), observed=data["y"])


def hmm(data: Data) -> None:
    to_first = pm.Uniform("to_first", 0, 1, shape=2)
    pm.Deterministic("transition", pt.stack([to_first, 1 - to_first], axis=1))
    positive_ordered = transforms.Chain([transforms.log, transforms.ordered])
    mu = pm.Normal("mu", [3, 10], 1, default_transform=positive_ordered, initval=[3.0, 10.0])
    first, second = (pt.exp(-0.5 * (data["y"] - mu[state]) ** 2) for state in range(2))
    half = pt.constant(0.5, dtype="float64")
    later = pytensor.scan(
        lambda a, b, p, stay, enter: enter + (stay - enter) * p * a / (p * a + (1 - p) * b),
        sequences=[first[:-1], second[:-1]],
        outputs_info=[half],
        non_sequences=[to_first[0], to_first[1]],
        return_updates=False,
    )
    p = pt.concatenate([half[None], later])
    pm.Potential("y", pt.log(p * first + (1 - p) * second).sum())


def gp_poisson(data: Data) -> None:
    x = data["x"].astype(float)
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    covariance = alpha**2 * pt.exp(-0.5 * (x[:, None] - x) ** 2 / rho**2) + 1e-10 * np.eye(len(x))
    f = pm.Deterministic("f", pt.linalg.cholesky(covariance) @ pm.Normal("z", shape=len(x)))
    pm.Potential("k", (data["k"] * f - pt.exp(f)).sum())


def crossed(data: Data) -> None:
    intercept = pm.Normal("intercept", 0, 5)
    subject_mean = pm.Normal("subject_mean", intercept, pm.HalfNormal("sigma_subject"), shape=60)
    pm.Deterministic("u", subject_mean - intercept)
    v = pm.Normal("v", 0, pm.HalfNormal("sigma_item"), shape=40)
    mean = subject_mean[data["subject"]] + v[data["item"]] + pm.Normal("slope", 0, 2) * data["x"]
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])


def _effects(data: Data) -> pt.TensorVariable:
    return pt.dot(np.asfortranarray(data["X"]), pm.Normal("beta", shape=data["X"].shape[1]))


def negative_binomial(data: Data) -> None:
    mean = pt.exp(pm.Normal("alpha", 0, 5) + _effects(data))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Gamma("concentration", 2, 0.1), observed=data["y"])


def survival(data: Data) -> None:
    k = pm.Gamma("k", 2, 1)
    log_hazard = k * (np.log(data["time"]) - pm.Normal("alpha", 0, 5) - _effects(data))
    event = 1.0 - data["censored"]
    pm.Potential("time", event.sum() * pt.log(k) + (event * log_hazard - pt.exp(log_hazard)).sum())


def ordinal(data: Data) -> None:
    cutpoints = pm.Normal("cutpoints", 0, 3, shape=4, transform=transforms.ordered, initval=np.linspace(-1.5, 1.5, 4))
    # Only the two cutpoints around each rating, where `pm.OrderedLogistic` evaluates every category.
    edges, effects = pt.concatenate([[-100.0], cutpoints, [100.0]]), _effects(data)
    probability = pt.sigmoid(edges[data["y"] + 1] - effects) - pt.sigmoid(edges[data["y"]] - effects)
    pm.Potential("y", pt.log(probability).sum())


def splines(data: Data) -> None:
    intercept = pm.Normal("intercept", 0, 5)
    level = pm.Normal("level", intercept, pm.HalfNormal("tau"), shape=data["basis"].shape[1])
    pm.Deterministic("w", level - intercept)
    pm.Normal("y", pt.dot(data["basis"], level), pm.HalfNormal("sigma"), observed=data["y"])


def horseshoe(data: Data) -> None:
    count = data["X"].shape[1]
    scale = pm.HalfNormal("tau", 0.05) * pm.HalfCauchy("local", 1, shape=count)
    slab = pm.InverseGamma("slab", 2, 8)
    beta = pm.Deterministic("beta", pm.Normal("z", shape=count) * scale / pt.sqrt(1 + scale**2 / slab))
    mean = pm.Normal("intercept", 0, 5) + pt.dot(data["X"], beta)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])


def dose_response(data: Data) -> None:
    share = pt.sigmoid(pm.LogNormal("hill", 0, 0.5) * (np.log(data["dose"]) - pt.log(pm.LogNormal("ed50", 2, 1))))
    mean = pm.Normal("e0", 0, 10) + pm.HalfNormal("emax", 20) * share
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=data["y"])


def volatility(data: Data) -> None:
    phi = pm.Beta("phi", 20, 2)
    shocks = pm.HalfNormal("sigma", 0.5) * pm.Normal("z", shape=len(data["y"]))
    h = pm.Deterministic("h", _recurrence(shocks[0] / pt.sqrt(1 - phi**2), shocks[1:], phi))
    log_variance = pm.Normal("mu") + h
    pm.Potential("y", -0.5 * (log_variance + data["y"] ** 2 * pt.exp(-log_variance)).sum())


def growth(data: Data) -> None:
    middle = data["age"].mean()  # The data fix the weight at this age apart from the slope.
    beta = pm.Normal("beta", pm.Normal("mu_beta", 0, 10), pm.HalfNormal("sigma_beta", 2), shape=30)
    mean = pm.Normal("mu_alpha", 100, 100) + beta * middle
    at_middle = pm.Normal("at_middle", mean, pm.HalfNormal("sigma_alpha", 20))
    pm.Deterministic("alpha", at_middle - beta * middle)
    line = at_middle[data["animal"]] + beta[data["animal"]] * (data["age"] - middle)
    pm.Normal("y", line, pm.HalfNormal("sigma", 20), observed=data["y"])


def logistic(data: Data) -> None:
    bernoulli_logit(pm.Normal("alpha", 0, 5) + _effects(data), data["y"])


def hierarchy(data: Data) -> None:
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=int(data["group"].max()) + 1)
    pm.Normal("y", theta[data["group"]], pm.HalfNormal("sigma", 2), observed=data["y"])
