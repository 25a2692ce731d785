"""The 13 real posteriors: their densities against SciPy, and their default fits against published references."""

import warnings

import numpy as np
import pytest
from scipy import integrate, special
from scipy import stats as st

import pymcx as pm
from benchmarks import posteriors, scoring, sweep
from benchmarks.models import MODELS

pytestmark = pytest.mark.skipif(not posteriors.available(), reason=f"there is no {posteriors.folder()}")
N, HALF = st.norm.logpdf, st.halfnorm.logpdf


def eight_schools(d, mu, tau, theta):
    return [N(mu, 0, 5), st.halfcauchy.logpdf(tau, 0, 5), N(theta, mu, tau), N(d["y"], theta, d["sigma"])]


def kidiq(d, beta, sigma):
    design = np.column_stack([np.ones(len(d["mom_hs"])), d["mom_hs"], d["mom_iq"], d["mom_hs"] * d["mom_iq"]])
    return [st.halfcauchy.logpdf(sigma, 0, 2.5), N(d["kid_score"], design @ beta, sigma)]


def diamonds(d, b, intercept, sigma):
    priors = [N(b), st.t.logpdf(intercept, 3, 8, 10), np.log(2) + st.t.logpdf(sigma, 3, 0, 10)]
    return [*priors, N(d["y"], intercept + (d["X"] - d["X"].mean(0)) @ b, sigma)]


def ar5(d, alpha, beta, sigma):
    y = d["y"]
    rows = [N(y[t], alpha + beta @ y[t - 5 : t][::-1], sigma) for t in range(5, len(y))]
    return [N(alpha, 0, 10), N(beta, 0, 10), st.halfcauchy.logpdf(sigma, 0, 2.5), rows]


def wells(d, alpha, beta):
    logits = alpha + beta @ [d["dist"] / 100, d["arsenic"], d["educ"] / 4]
    return [st.bernoulli.logpmf(d["switched"], special.expit(logits))]


def radon(d, mu_alpha, beta, sigma_alpha, sigma_y, alpha):
    mean = alpha[d["county"]] + beta @ [d["log_uranium"], d["floor"]]
    priors = [N([mu_alpha, *beta], 0, 10), HALF([sigma_alpha, sigma_y]), N(alpha, mu_alpha, sigma_alpha)]
    return [*priors, N(d["log_radon"], mean, sigma_y)]


def radon_slopes(d, mu_alpha, mu_beta, sigma_alpha, sigma_beta, sigma_y, alpha, beta):
    priors = [N([mu_alpha, mu_beta], 0, 10), HALF([sigma_alpha, sigma_beta, sigma_y])]
    groups = [N(alpha, mu_alpha, sigma_alpha), N(beta, mu_beta, sigma_beta)]
    return [*priors, *groups, N(d["log_radon"], alpha[d["county"]] + beta[d["county"]] * d["floor"], sigma_y)]


def irt(d, sigma_theta, sigma_a, sigma_b, mu_b, theta, a, b):
    priors = [st.halfcauchy.logpdf([sigma_theta, sigma_a, sigma_b], 0, 2), N(mu_b, 0, 5)]
    groups = [N(theta, 0, sigma_theta), st.lognorm.logpdf(a, sigma_a), N(b, mu_b, sigma_b)]
    items = [special.log_expit((2 * row - 1) * a[i] * (theta - b[i])) for i, row in enumerate(d["y"])]
    return [*priors, *groups, items]


def mixture(d, mu, sigma, theta):
    density = theta * st.norm.pdf(d["y"], mu[0], sigma[0]) + (1 - theta) * st.norm.pdf(d["y"], mu[1], sigma[1])
    return [N(mu, 0, 2), HALF(sigma, 0, 2), st.beta.logpdf(theta, 5, 5), np.log(density)]


def garch(d, mu, alpha0, alpha1, beta1):
    scales = [float(d["sigma1"])]
    for y in d["y"][:-1]:
        scales.append(np.sqrt(alpha0 + alpha1 * (y - mu) ** 2 + beta1 * scales[-1] ** 2))
    return [N(d["y"], mu, scales)]


def hmm(d, transition, mu):
    forward = N(d["y"][0], mu) + np.log(0.5)
    for y in d["y"][1:]:
        forward = special.logsumexp(forward[:, None] + np.log(transition), 0) + N(y, mu)
    return [N(mu, [3, 10]), special.logsumexp(forward)]


def gp_poisson(d, rho, alpha, f):
    covariance = alpha**2 * np.exp(-(np.subtract.outer(d["x"], d["x"]) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(len(f))
    process = -(f @ np.linalg.solve(covariance, f) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    return [st.gamma.logpdf(rho, 25, scale=1 / 4), HALF(alpha, 0, 2), process, st.poisson.logpmf(d["k"], np.exp(f))]


def lotka_volterra(d, theta, z_init, sigma):
    def growth(t, z):
        return [(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]]

    path = integrate.solve_ivp(growth, (0, d["ts"][-1]), z_init, "DOP853", d["ts"], rtol=1e-11, atol=1e-11).y.T
    priors = [N(theta, [1, 0.05] * 2, [0.5, 0.05] * 2), st.lognorm.logpdf(z_init, 1, scale=10)]
    seen = [st.lognorm.logpdf(d["y_init"], sigma, scale=z_init), st.lognorm.logpdf(d["y"], sigma, scale=path)]
    return [*priors, st.lognorm.logpdf(sigma, 1, scale=np.exp(-1)), *seen]


@pytest.mark.parametrize("name", posteriors.POSTERIORS)
def test_the_density_and_three_default_fits_are_right(name):
    data, reference = posteriors.load(name), posteriors.reference(name)
    model = MODELS[name](data)
    for seed in (1, 2, 3):
        draws = scoring.draws_of(fit := pm.sample(model, seed=seed, progress=False), reference)
        assert scoring.problems(draws, reference, long_run=lambda: sweep.long_run(model, tuple(reference))) == []
    points = [{x: np.asarray(fit["posterior"][x])[chain, -1] for x in model.unobserved} for chain in range(4)]
    gaps = [model.log_prob(point) - sum(map(np.sum, globals()[name](data, **point))) for point in points]
    # SciPy's versions leave out the constants of ordering and truncation.
    constant = gaps[0] if name in ("mixture", "hmm", "lotka_volterra") else 0
    np.testing.assert_allclose(gaps, constant, atol={"lotka_volterra": 1e-2, "gp_poisson": 1e-3}.get(name, 1e-7))


@pytest.mark.parametrize("name", ["eight_schools", "radon", "gp_poisson"])
def test_forms_that_are_non_centred_by_hand_are_right(name):
    model, reference = MODELS[f"{name}_noncentred"](posteriors.load(name)), posteriors.reference(name)
    # Strong data make a funnel of such a form, in which about one fit in a hundred diverges enough to be warned of.
    with warnings.catch_warnings(record=True, action="always", category=pm.ConvergenceWarning) as caught:
        fits = [pm.sample(model, seed=seed, progress=False) for seed in (1, 2, 3)]
    assert sum(x.category is pm.ConvergenceWarning for x in caught) <= 1
    for fit in fits:
        assert scoring.problems(scoring.draws_of(fit, reference), reference) == []
