"""The benchmark models in NumPyro."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints

from benchmarks.posteriors import Data


def _flat(name: str, support: constraints.Constraint = constraints.real, shape: tuple[int, ...] = ()) -> jax.Array:
    return sample(name, dist.ImproperUniform(support, (), shape))


def _standard(name: str, count: int) -> jax.Array:
    return sample(name, dist.Normal().expand([count]))


def _recurrence(first: jax.Array, shocks: jax.Array, decay: jax.Array) -> jax.Array:
    """`first`, and then `shock + decay * previous` for each shock."""
    _, later = jax.lax.scan(lambda previous, shock: (shock + decay * previous,) * 2, first, shocks)
    return jnp.concatenate([first[None], later])


def eight_schools(data: Data) -> None:
    mu = sample("mu", dist.Normal(0, 5))
    theta = deterministic("theta", mu + sample("tau", dist.HalfCauchy(5)) * _standard("z", 8))
    sample("y", dist.Normal(theta, data["sigma"]), obs=data["y"])


def kidiq(data: Data) -> None:
    hs, iq = data["mom_hs"], data["mom_iq"]
    mean = np.column_stack([np.ones_like(iq), hs, iq, hs * iq]) @ _flat("beta", shape=(4,))
    sample("kid_score", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=data["kid_score"])


def diamonds(data: Data) -> None:
    mean = sample("intercept", dist.StudentT(3, 8, 10)) + (data["X"] - data["X"].mean(0)) @ _standard("b", 24)
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(mean, sigma), obs=data["y"])


def ar5(data: Data) -> None:
    y = data["y"]
    lags = np.column_stack([y[4 - k : -1 - k] for k in range(5)])
    mean = sample("alpha", dist.Normal(0, 10)) + lags @ sample("beta", dist.Normal(0, 10).expand([5]))
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y[5:])


def wells(data: Data) -> None:
    X = np.column_stack([data["dist"] / 100, data["arsenic"], data["educ"] / 4])
    sample("switched", dist.Bernoulli(logits=_flat("alpha") + X @ _flat("beta", shape=(3,))), obs=data["switched"])


def radon(data: Data) -> None:
    mu_alpha = sample("mu_alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand([2]))
    alpha = deterministic("alpha", mu_alpha + sample("sigma_alpha", dist.HalfNormal()) * _standard("z", 85))
    mean = alpha[data["county"]] + beta[0] * data["log_uranium"] + beta[1] * data["floor"]
    sample("log_radon", dist.Normal(mean, sample("sigma_y", dist.HalfNormal())), obs=data["log_radon"])


def radon_slopes(data: Data) -> None:
    mu_alpha, mu_beta = sample("mu_alpha", dist.Normal(0, 10)), sample("mu_beta", dist.Normal(0, 10))
    alpha = sample("alpha", dist.Normal(mu_alpha, sample("sigma_alpha", dist.HalfNormal())).expand([386]))
    beta = sample("beta", dist.Normal(mu_beta, sample("sigma_beta", dist.HalfNormal())).expand([386]))
    mean = alpha[data["county"]] + beta[data["county"]] * data["floor"]
    sample("log_radon", dist.Normal(mean, sample("sigma_y", dist.HalfNormal())), obs=data["log_radon"])


def irt(data: Data) -> None:
    theta = deterministic("theta", sample("sigma_theta", dist.HalfCauchy(2)) * _standard("z_theta", 100))
    a = deterministic("a", jnp.exp(sample("sigma_a", dist.HalfCauchy(2)) * _standard("z_a", 20)))
    b = sample("b", dist.Normal(sample("mu_b", dist.Normal(0, 5)), sample("sigma_b", dist.HalfCauchy(2))).expand([20]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=data["y"])


def mixture(data: Data) -> None:
    mu = _flat("mu", constraints.ordered_vector, (2,))
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(data["y"]) for k in range(2))
    factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second).sum())


def garch(data: Data) -> None:
    mu, alpha0 = _flat("mu"), _flat("alpha0", constraints.positive)
    alpha1 = sample("alpha1", dist.Beta(1, 2))  # the margin of a flat prior on the triangle
    beta1 = deterministic("beta1", (1 - alpha1) * sample("share", dist.Uniform()))
    variance = _recurrence(jnp.asarray(data["sigma1"] ** 2), alpha0 + alpha1 * (data["y"][:-1] - mu) ** 2, beta1)
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=data["y"])


def hmm(data: Data) -> None:
    transition = sample("transition", dist.Dirichlet(jnp.ones((2, 2))))
    mu = _flat("mu", constraints.positive_ordered_vector, (2,))
    factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0])).log_prob(mu).sum())

    def forward(p: jax.Array, likelihood: jax.Array) -> tuple[jax.Array, jax.Array]:
        evidence = p * likelihood[0] + (1 - p) * likelihood[1]
        return transition[1, 0] + (transition[0, 0] - transition[1, 0]) * p * likelihood[0] / evidence, evidence

    _, evidence = jax.lax.scan(forward, jnp.asarray(0.5), jnp.exp(-0.5 * (data["y"][:, None] - mu) ** 2))
    factor("y", jnp.log(evidence).sum())


def gp_poisson(data: Data) -> None:
    x = data["x"]
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    covariance = alpha**2 * jnp.exp(-0.5 * (x[:, None] - x) ** 2 / rho**2) + 1e-10 * np.eye(len(x))
    f = deterministic("f", jnp.linalg.cholesky(covariance) @ _standard("z", len(x)))
    factor("k", (data["k"] * f - jnp.exp(f)).sum())


def lotka_volterra(data: Data) -> None:
    theta = sample("theta", dist.TruncatedNormal(jnp.array([1, 0.05] * 2), jnp.array([0.5, 0.05] * 2), low=0))
    z_init = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def growth(z: jax.Array, t: jax.Array, theta: jax.Array) -> jax.Array:
        return jnp.stack([(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]])

    z = odeint(growth, z_init, np.append(0.0, data["ts"]), theta, rtol=1e-5, atol=1e-3, mxstep=500)
    sample("y", dist.LogNormal(jnp.log(z), sigma), obs=np.vstack([data["y_init"], data["y"]]))


def crossed(data: Data) -> None:
    intercept, slope = sample("intercept", dist.Normal(0, 5)), sample("slope", dist.Normal(0, 2))
    sigma_subject = sample("sigma_subject", dist.HalfNormal())
    subject_mean = sample("subject_mean", dist.Normal(intercept, sigma_subject).expand([60]))
    deterministic("u", subject_mean - intercept)
    v = sample("v", dist.Normal(0, sample("sigma_item", dist.HalfNormal())).expand([40]))
    mean = subject_mean[data["subject"]] + v[data["item"]] + slope * data["x"]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=data["y"])


def growth(data: Data) -> None:
    middle = data["age"].mean()  # The data fix the weight at this age apart from the slope.
    slopes = dist.Normal(sample("mu_beta", dist.Normal(0, 10)), sample("sigma_beta", dist.HalfNormal(2)))
    beta = sample("beta", slopes.expand([30]))
    mean = sample("mu_alpha", dist.Normal(100, 100)) + beta * middle
    at_middle = sample("at_middle", dist.Normal(mean, sample("sigma_alpha", dist.HalfNormal(20))))
    deterministic("alpha", at_middle - beta * middle)
    line = at_middle[data["animal"]] + beta[data["animal"]] * (data["age"] - middle)
    sample("y", dist.Normal(line, sample("sigma", dist.HalfNormal(20))), obs=data["y"])


def _effects(data: Data) -> jax.Array:
    return data["X"] @ _standard("beta", data["X"].shape[1])


def negative_binomial(data: Data) -> None:
    mean = jnp.exp(sample("alpha", dist.Normal(0, 5)) + _effects(data))
    sample("y", dist.NegativeBinomial2(mean, sample("concentration", dist.Gamma(2, 0.1))), obs=data["y"])


def survival(data: Data) -> None:
    k = sample("k", dist.Gamma(2, 1))
    log_hazard = k * (np.log(data["time"]) - sample("alpha", dist.Normal(0, 5)) - _effects(data))
    event = 1.0 - data["censored"]
    factor("time", event.sum() * jnp.log(k) + (event * log_hazard - jnp.exp(log_hazard)).sum())


def ordinal(data: Data) -> None:
    cutpoints = _flat("cutpoints", constraints.ordered_vector, (4,))
    factor("cutpoints_prior", dist.Normal(0, 3).log_prob(cutpoints).sum())
    edges, effects = jnp.pad(cutpoints, 1, constant_values=(-100, 100)), _effects(data)
    probability = jax.nn.sigmoid(edges[data["y"] + 1] - effects) - jax.nn.sigmoid(edges[data["y"]] - effects)
    factor("y", jnp.log(probability).sum())


def splines(data: Data) -> None:
    intercept = sample("intercept", dist.Normal(0, 5))
    level = sample("level", dist.Normal(intercept, sample("tau", dist.HalfNormal())).expand([data["basis"].shape[1]]))
    deterministic("w", level - intercept)
    sample("y", dist.Normal(data["basis"] @ level, sample("sigma", dist.HalfNormal())), obs=data["y"])


def horseshoe(data: Data) -> None:
    count = data["X"].shape[1]
    scale = sample("tau", dist.HalfNormal(0.05)) * sample("local", dist.HalfCauchy().expand([count]))
    slab = sample("slab", dist.InverseGamma(2, 8))
    beta = deterministic("beta", _standard("z", count) * scale / jnp.sqrt(1 + scale**2 / slab))
    mean = sample("intercept", dist.Normal(0, 5)) + data["X"] @ beta
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=data["y"])


def dose_response(data: Data) -> None:
    hill, ed50 = sample("hill", dist.LogNormal(0, 0.5)), sample("ed50", dist.LogNormal(2, 1))
    share = jax.nn.sigmoid(hill * (np.log(data["dose"]) - jnp.log(ed50)))
    mean = sample("e0", dist.Normal(0, 10)) + sample("emax", dist.HalfNormal(20)) * share
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=data["y"])


def volatility(data: Data) -> None:
    phi = sample("phi", dist.Beta(20, 2))
    shocks = sample("sigma", dist.HalfNormal(0.5)) * _standard("z", len(data["y"]))
    h = deterministic("h", _recurrence(shocks[0] / jnp.sqrt(1 - phi**2), shocks[1:], phi))
    log_variance = sample("mu", dist.Normal()) + h
    factor("y", -0.5 * (log_variance + data["y"] ** 2 * jnp.exp(-log_variance)).sum())
