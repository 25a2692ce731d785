"""A fit that reaches parameters at which a log density has lost its digits is warned of, and no other is."""

import numpy as np
import pytest

import pymcx as pm
from pymcx.results.diagnostics.recording import model_findings
from pymcx.results.draws import HeldDraws

ROWS = np.array([0.4, 0.5, 0.6])


@pytest.mark.parametrize(
    ("make", "observed", "sound", "extreme"),
    [
        (lambda k, **y: pm.Gamma(k, 2 * k, **y), ROWS, 1e9, 1e13),
        (lambda k, **y: pm.BetaProportion(0.5, k, **y), ROWS, 1e9, 1e13),
        (lambda k, **y: pm.Mixture([0.5, 0.5], [pm.InverseGamma(k, k), pm.Exponential(1)], **y), ROWS, 1e9, 1e13),
        (lambda k, **y: pm.Dirichlet(k * np.ones(2), **y), np.c_[ROWS, 1 - ROWS], 1e9, 1e13),
        (lambda k, **y: pm.Wishart(k, np.eye(2) / k, **y), np.eye(2), 1e9, 1e13),
        (lambda k, **y: pm.Truncated(pm.Logistic(-k, 1), low=0, **y), ROWS, 1e9, 1e13),
        (lambda k, **y: pm.Truncated(pm.StudentT(1 / k, 0, 1), 0.1, 50, **y), ROWS, 1e6, 1e18),
        (lambda k, **y: pm.Truncated(pm.Cauchy(0, k), 0, 1, **y), ROWS, 1e30, None),
        (lambda k, **y: pm.TruncatedNormal(-k, 1, 0, **y), ROWS, 1e30, None),
        (lambda k, **y: pm.Gamma(k, 2 * k, **y), 0.5, 1e30, None),
    ],
)
def test_lost_digits_are_named_with_their_prior(make, observed, sound, extreme):
    @pm.inline
    def model(cfg):
        make(pm.LogNormal(0, 30, name="k"), name="y", observed=observed)

    def findings(*values):
        return model_findings(model.record.trace, HeldDraws({"k": np.array([values])}, {}), {})

    assert not findings(3.0, sound)
    if extreme:
        (found,) = findings(3.0, extreme)
        assert (found.kind, found.variables) == ("precision", ("y", "k"))
