"""The further models and the scaling cases in pymcx. Each function takes `posteriors.load(name)`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pymcx as pm
from benchmarks.posteriors import Data


def crossed(data: Data) -> pm.Model:
    """A regression with crossed random intercepts."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        intercept = pm.Normal(0, 5, name="intercept")
        slope = pm.Normal(0, 2, name="slope")
        sigma_subject = pm.HalfNormal(1, name="sigma_subject")
        sigma_item = pm.HalfNormal(1, name="sigma_item")
        sigma = pm.HalfNormal(2, name="sigma")
        u = pm.Normal(0, sigma_subject, sample_shape=60, name="u")
        v = pm.Normal(0, sigma_item, sample_shape=40, name="v")
        pm.Normal(intercept + slope * cfg.x + u[cfg.subject] + v[cfg.item], sigma, observed=cfg.y, name="y")

    return model


def negative_binomial(data: Data) -> pm.Model:
    """A regression for overdispersed counts."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        alpha = pm.Normal(0, 5, name="alpha")
        beta = pm.Normal(0, 1, sample_shape=cfg.X.shape[1], name="beta")
        concentration = pm.Gamma(2, 0.1, name="concentration")
        pm.NegativeBinomial(np.exp(alpha + cfg.X @ beta), concentration, observed=cfg.y, name="y")

    return model


def survival(data: Data) -> pm.Model:
    """A Weibull accelerated failure time model with right censoring."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        alpha = pm.Normal(0, 5, name="alpha")
        beta = pm.Normal(0, 1, sample_shape=cfg.X.shape[1], name="beta")
        k = pm.Gamma(2, 1, name="k")
        pm.Censored(pm.Weibull(k, np.exp(alpha + cfg.X @ beta)), right=cfg.censored, observed=cfg.time, name="time")

    return model


def ordinal(data: Data) -> pm.Model:
    """An ordered logistic regression."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        cutpoints = pm.Ordered(pm.Normal(0, 3, sample_shape=4), name="cutpoints")
        beta = pm.Normal(0, 1, sample_shape=cfg.X.shape[1], name="beta")
        pm.OrderedLogistic(cutpoints, cfg.X @ beta, observed=cfg.y, name="y")

    return model


def splines(data: Data) -> pm.Model:
    """A B-spline regression whose weights share a scale."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        intercept = pm.Normal(0, 5, name="intercept")
        tau = pm.HalfNormal(1, name="tau")
        sigma = pm.HalfNormal(1, name="sigma")
        w = pm.Normal(0, tau, sample_shape=cfg.basis.shape[1], name="w")
        pm.Normal(intercept + cfg.basis @ w, sigma, observed=cfg.y, name="y")

    return model


def horseshoe(data: Data) -> pm.Model:
    """A sparse regression with a regularised horseshoe prior, in its usual standardised form."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        intercept = pm.Normal(0, 5, name="intercept")
        sigma = pm.HalfNormal(2, name="sigma")
        tau = pm.HalfNormal(0.05, name="tau")
        slab = pm.InverseGamma(2, 8, name="slab")
        local = pm.HalfCauchy(1, sample_shape=cfg.X.shape[1], name="local")
        z = pm.Normal(0, 1, sample_shape=cfg.X.shape[1], name="z")
        scale = tau * local
        beta = pm.Deterministic(z * scale / np.sqrt(1 + scale**2 / slab), name="beta")
        pm.Normal(intercept + cfg.X @ beta, sigma, observed=cfg.y, name="y")

    return model


def dose_response(data: Data) -> pm.Model:
    """A four-parameter Hill curve."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        e0 = pm.Normal(0, 10, name="e0")
        emax = pm.HalfNormal(20, name="emax")
        ed50 = pm.LogNormal(2, 1, name="ed50")
        hill = pm.LogNormal(0, 0.5, name="hill")
        sigma = pm.HalfNormal(2, name="sigma")
        pm.Normal(e0 + emax / (1 + (ed50 / cfg.dose) ** hill), sigma, observed=cfg.y, name="y")

    return model


def volatility(data: Data) -> pm.Model:
    """Stochastic volatility: the log variance is a stationary AR(1) series."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        mu = pm.Normal(0, 1, name="mu")
        phi = pm.Beta(20, 2, name="phi")
        sigma = pm.HalfNormal(0.5, name="sigma")
        stationary = pm.Normal(0, sigma / np.sqrt(1 - phi**2))
        h = pm.AutoRegressive([phi], sigma, stationary, steps=len(cfg.y), name="h")
        pm.Normal(0, np.exp((mu + h) / 2), observed=cfg.y, name="y")

    return model


def growth(data: Data) -> pm.Model:
    """Growth curves with a random intercept and slope, on ages that are not centred."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        mu_alpha = pm.Normal(100, 100, name="mu_alpha")
        mu_beta = pm.Normal(0, 10, name="mu_beta")
        alpha = pm.Normal(mu_alpha, pm.HalfNormal(20, name="sigma_alpha"), sample_shape=30, name="alpha")
        beta = pm.Normal(mu_beta, pm.HalfNormal(2, name="sigma_beta"), sample_shape=30, name="beta")
        sigma = pm.HalfNormal(20, name="sigma")
        pm.Normal(alpha[cfg.animal] + beta[cfg.animal] * cfg.age, sigma, observed=cfg.y, name="y")

    return model


def logistic(data: Data) -> pm.Model:
    """A logistic regression, for scaling in rows."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        alpha = pm.Normal(0, 5, name="alpha")
        beta = pm.Normal(0, 1, sample_shape=cfg.X.shape[1], name="beta")
        pm.Bernoulli(logits=alpha + cfg.X @ beta, observed=cfg.y, name="y")

    return model


def hierarchy(data: Data) -> pm.Model:
    """A mean for each group, for scaling in parameters."""

    @pm.inline(**data)
    def model(cfg: Any) -> None:
        mu = pm.Normal(0, 5, name="mu")
        tau = pm.HalfNormal(2, name="tau")
        sigma = pm.HalfNormal(2, name="sigma")
        theta = pm.Normal(mu, tau, sample_shape=int(cfg.group.max()) + 1, name="theta")
        pm.Normal(theta[cfg.group], sigma, observed=cfg.y, name="y")

    return model


FURTHER_MODELS: dict[str, Callable[[Data], pm.Model]] = {
    function.__name__: function
    for function in (
        crossed,
        negative_binomial,
        survival,
        ordinal,
        splines,
        horseshoe,
        dose_response,
        volatility,
        growth,
    )
}
LARGE_MODELS: dict[str, Callable[[Data], pm.Model]] = {"logistic": logistic, "hierarchy": hierarchy}
