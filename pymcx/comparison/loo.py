"""`pm.loo`: importance sampling where it is sound, and elsewhere an integral or a refit."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymcx import seeds
from pymcx.comparison import bounds, elpd, own_latents, row_labels
from pymcx.comparison.bridge import LARGEST_ERROR, Bridge, Estimate, variance_of_mean
from pymcx.comparison.outcomes import Outcomes, Units, layout_along, outcome_names
from pymcx.comparison.refits import at_draws, refit_options, side_by_side, warn_of
from pymcx.errors import ArgumentError, ConvergenceWarning, SamplingError
from pymcx.model.model import Model
from pymcx.model.storable import storable
from pymcx.prediction.fitted import Fitted, match
from pymcx.prediction.intervention import record_of
from pymcx.results.fit import Fit
from pymcx.sampling.earlier_fit import EarlierFit
from pymcx.sampling.options import Options, whole
from pymcx.tensors.axes import show_labels

IMPORTANCE_SAMPLING, INTEGRATED, REFITTED, UNREPAIRED = "importance sampling", "integrated", "refitted", "unrepaired"
INTEGRATED_DRAWS = 2000  # Each costs some thirty densities. From about this many, ArviZ trusts a k of up to 0.7.


def loo(
    model: Model,
    fit: Fit,
    *,
    groups: Any = None,
    var_names: Sequence[str] | None = None,
    max_refits: int = 50,
    seed: seeds.Seed = None,
    **options: Any,
) -> Any:
    """Leave-one-out cross-validation, which repairs the points where importance sampling fails.

    For those it integrates out the latent values that belong to the point alone, or else fits the model without it.

    Args:
        model: The model that was fitted.
        fit: Its fit, which may be thinned.
        groups: Leaves out whole groups. It is the name of a `pm.Dim`, an axis or a column, or a label for each row.
        var_names: The observed variables to score. By default, all that are no predictors of others.
        max_refits: The most points or groups that are refitted. Any others stay unrepaired, with a warning.
        seed: The same seed gives the same refits.
        **options: Arguments of `pm.sample` for the refits, such as `draws`, `cores` or `client`.

    Returns:
        ArviZ's own result, which `az.compare` takes. It also has `method`, which says for each point whether it took
        "importance sampling", or was "integrated", "refitted" or "unrepaired"; and `mcse`, the Monte Carlo error of the
        elpd.
    """
    fitted = match(record_of(model, "loo"), fit)
    max_refits, checked = whole("max_refits", max_refits, 0), refit_options("loo", options | {"seed": seed})
    if math.prod(fitted.size) < elpd.FEWEST_DRAWS:
        raise ArgumentError(f"pm.loo needs a fit with {elpd.FEWEST_DRAWS} draws or more, not {math.prod(fitted.size)}.")
    outcomes = Outcomes(fitted.record, outcome_names(fitted.record, var_names), in_order=False)
    units = outcomes.units() if groups is None else _grouped(outcomes, groups)
    estimates = _Estimates(outcomes, units, fitted)
    estimates.integrate()
    doubts = estimates.refit(max_refits, checked, options)
    kind, is_left = "point" if groups is None else "group", estimates.method == UNREPAIRED
    warn_of(doubts, int((estimates.method == REFITTED).sum()) + int(is_left.sum()), kind)
    if is_left.any():
        warnings.warn(
            f"Importance sampling fails for {is_left.sum():,} of {units.size:,} {kind}s that were not repaired "
            f"({show_labels(units.labels[is_left])}), so the elpd is most likely too high. {estimates.advice}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return elpd.result(
        units,
        estimates.elpd,
        float((estimates.in_sample - estimates.elpd).sum()),
        math.prod(fitted.size),
        bool(doubts or is_left.any()),
        k=estimates.k,
        method=units.labelled(estimates.method, "method"),
        mcse=estimates.error(),
    )


def _grouped(outcomes: Outcomes, groups: Any) -> Units:
    labels = row_labels.of_points(outcomes, groups, "groups")
    numbers, levels = pd.factorize(labels.values, sort=labels.values.dtype.kind != "O", use_na_sentinel=False)
    for name, own in outcomes.apart(numbers).items():
        if outcomes.is_tied(name) and np.bincount(own).max() > 1:
            raise ArgumentError(
                f"The points of {name!r} depend on each other, and pm.loo leaves out only one of them at a time. "
                "To leave out several, use pm.cross_validate."
            )
    if len(levels) < 2:
        raise ArgumentError("groups= puts all the observations in one group, and there must be two or more.")
    return outcomes.among(Units(numbers, layout_along(labels.name, storable(np.asarray(levels)))), outcomes.has_weight)


class _Estimates:
    """The `elpd` of each unit, with its Pareto `k` and the `method` that gave it. A refit has a k of 0."""

    def __init__(self, outcomes: Outcomes, units: Units, fitted: Fitted) -> None:
        self._outcomes, self._units, self._fitted = outcomes, units, fitted
        log_likelihood = at_draws(outcomes.likelihood.of_units(units.of_points), fitted)
        efficiency = elpd.relative_efficiency(fitted.posterior)
        self.elpd, self.k, self.in_sample, variance = elpd.importance_sampling(log_likelihood, efficiency)
        self._may_be_heavy = _may_be_heavy(variance, fitted)
        self.method = np.where(self.k <= elpd.good_k(math.prod(fitted.size)), IMPORTANCE_SAMPLING, UNREPAIRED)
        self._bounds = list(bounds.binding(outcomes, units, fitted))
        for touched, _ in self._bounds:
            self.method[touched], self.k[touched] = UNREPAIRED, np.inf
        self.advice = ""
        # Each of these has the units that some log likelihoods cover, and the last that covers a unit counts.
        self._sampled = [(np.arange(units.size), log_likelihood)]
        self._refit_variance = 0.0

    def integrate(self) -> None:
        """Integrates out a latent variable wherever a unit has entries of its own, if any such unit needs it."""
        has_counts = any(x.dist.support.discrete for x in self._fitted.trace.latents.values())
        if not (has_counts or self._may_be_heavy.any() or (self.method == UNREPAIRED).any()):
            return
        found = list(own_latents.owned(self._outcomes, self._units))
        variables = np.zeros(self._units.size)  # This counts those of which each unit has entries.
        for own in found:
            variables[np.unique(own.units)] += 1
            # A unit may rule out values of its own count, which then has no draws there, so that k shows no fault.
            if own.variable.dist.support.discrete:
                self.method[own.units], self.k[own.units] = UNREPAIRED, np.inf
        self.method[(variables > 0) & self._may_be_heavy] = UNREPAIRED
        for own in sorted(found, key=lambda own: (not own.variable.dist.support.discrete, -len(own.entries))):
            if (self.method[own.units] == UNREPAIRED).any():
                self._integrate(own, variables > 1)
                if own.variable.dist.support.discrete:
                    return  # To integrate another variable would leave the count in.

    def _integrate(self, own: own_latents.Owned, has_others: np.ndarray) -> None:
        """`has_others` marks the units that also have entries of another variable."""
        stride = max(math.prod(self._fitted.size) // INTEGRATED_DRAWS, 1)
        thinned = dataclasses.replace(self._fitted, posterior=self._fitted.posterior.isel(draw=slice(0, None, stride)))
        covered, log_likelihood = own_latents.integrated(self._outcomes, self._units, own, thinned)
        values, k, _, variance = elpd.importance_sampling(log_likelihood, elpd.relative_efficiency(thinned.posterior))
        is_sound = k <= elpd.good_k(math.prod(thinned.size))
        is_sound &= ~(has_others[covered] & _may_be_heavy(variance, thinned))
        for touched, unknowns in self._bounds:
            if own.variable.name not in unknowns:
                is_sound &= ~np.isin(covered, touched)
        is_open = self.method[covered] == UNREPAIRED
        is_taken = (is_sound & (self.method[covered] != INTEGRATED)) | (is_open & (k < self.k[covered]))
        self.elpd[covered[is_taken]], self.k[covered[is_taken]] = values[is_taken], k[is_taken]
        self.method[covered[is_sound]] = INTEGRATED
        self._sampled.append((covered[is_taken], log_likelihood[..., is_taken]))

    def refit(self, limit: int, options: Options, given: dict[str, Any]) -> dict[Any, str]:
        """Refits the worst units that are left. Returns, by label, why any of those fits cannot be trusted."""
        left = np.flatnonzero(self.method == UNREPAIRED)
        chosen, doubts = left[np.argsort(-self.k[left], kind="stable")][:limit], dict[Any, str]()
        if len(left) > limit:
            self.advice = f"Pass max_refits={len(left)}, or use pm.cross_validate."
        if not len(chosen):
            return doubts
        if options.init is None and options.earlier_fit is None:
            options = dataclasses.replace(options, earlier_fit=EarlierFit.of(self._fitted.fit))
        bridge = Bridge(self._outcomes, self._units.of_points, self._fitted.posterior)
        for unit, found in zip(chosen, side_by_side(bridge, chosen.tolist(), options, given), strict=True):
            label = self._units.labels[unit]
            if isinstance(found, SamplingError):
                self.advice = self.advice or f"The model cannot be fitted without {label}: {found}"
            elif not isinstance(found, Estimate):
                raise found
            elif found.error > LARGEST_ERROR:
                self.advice = self.advice or f"The fits with and without {label} are too far apart to be compared."
            else:
                self.elpd[unit], self.k[unit], self.method[unit] = found.value, 0.0, REFITTED
                self._refit_variance += found.error**2
            if isinstance(found, Estimate) and found.distrust:
                doubts[label] = found.distrust
        return doubts

    def error(self) -> float:
        """The Monte Carlo error of the total. Units that share their draws have correlated errors."""
        variance, is_counted = self._refit_variance, self.method == REFITTED
        for covered, log_likelihood in reversed(self._sampled):
            relative_weights = np.zeros(log_likelihood.shape[:2])
            for place in np.flatnonzero(~is_counted[covered]):
                weights = np.exp(log_likelihood[..., place].min() - log_likelihood[..., place])
                relative_weights += weights / weights.mean()
            variance += variance_of_mean(relative_weights)
            is_counted[covered] = True
        return math.sqrt(variance)


def _may_be_heavy(variance: np.ndarray, fitted: Fitted) -> np.ndarray:
    """For units with latent entries of their own, a second check of the weights, since by chance k may look good.

    Where leaving a unit out widens a Gaussian entry so far that the weights have a Pareto shape k, the unit's log
    likelihood has a variance of at least k ** 2 / 2. That variance is estimated far better than k is.
    """
    return variance > elpd.good_k(math.prod(fitted.size)) ** 2 / 2
