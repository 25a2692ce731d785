"""`pm.cross_validate`."""

import contextlib
import dataclasses
import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymcx import seeds
from pymcx.comparison import elpd, row_labels
from pymcx.comparison.bridge import LARGEST_ERROR, Bridge
from pymcx.comparison.outcomes import Outcomes, Units, outcome_names
from pymcx.comparison.refits import Stopped, at_draws, refit, refit_options, side_by_side, warn_of
from pymcx.compiler.dependence import NONE
from pymcx.errors import ArgumentError, ConvergenceWarning, SamplingError
from pymcx.graph.node import Node
from pymcx.graph.ops import shapes
from pymcx.graph.ops.gathering import take
from pymcx.model.model import Model
from pymcx.model.storable import storable
from pymcx.prediction.fitted import Fitted
from pymcx.prediction.intervention import record_of
from pymcx.prediction.pointwise import Likelihood
from pymcx.sampling.handover import Handover
from pymcx.sampling.options import Options, whole
from pymcx.tensors.axes import as_index, show_labels
from pymcx.tensors.value import as_value

FOLD_DRAWS = 250  # A fold only averages densities. Eight such chains can give five times the ESS that a fit must have.
FEW_DRAWS = 10  # A mean that rests on so many errs by 0.3 in its log. With fewer, it may be too low by any amount.
MOST_BRIDGES = 5  # For each fold. Each takes a few more fits.


class _Folds(NamedTuple):
    """The fold `of_points` for each point, or NONE for one that is never held out; and each fold's label."""

    of_points: np.ndarray
    labels: np.ndarray
    in_time: bool = False


class _Score(NamedTuple):
    """The log predictive density of a fold's own units, and of the next fold's, which it was fitted to."""

    held_out: np.ndarray
    is_unrepaired: np.ndarray
    in_sample: float
    draws: int
    distrust: str | None
    handover: Handover | None


def cross_validate(
    model: Model,
    folds: Any,
    *,
    time: Any = None,
    var_names: Sequence[str] | None = None,
    seed: seeds.Seed = None,
    **options: Any,
) -> Any:
    """Fits the model without each fold of its rows in turn, and scores the rows that were left out.

    Args:
        model: A model, with all of its observations.
        folds: A number of random folds. Or the fold of each row, as labels or as the name of a `pm.Dim` or a column.
            Or a rising list of origins in time: the rows before each are fitted, and those up to the next are scored.
        time: With origins, the time of each row, as labels or a name. By default it is the model's own labels for time,
            or else each row's position from 0.
        var_names: The observed variables to score. By default, all that are no predictors of others.
        seed: The same seed gives the same folds and draws. Without one, the same rows still get the same folds.
        **options: Arguments of `pm.sample`, such as `cores`, `client`, or an earlier fit as `init`. `draws` is 250,
            and is doubled a few times where the chains have not mixed.

    Returns:
        ArviZ's own result, which `az.compare` takes. It also has `fold`, the fold of each point.
    """
    record = record_of(model, "cross_validate")
    checked = refit_options("cross_validate", {"draws": FOLD_DRAWS} | options | {"seed": seed})
    outcomes = Outcomes(record, outcome_names(record, var_names), in_order=True)
    assigned = _folds(outcomes, folds, time, checked.seed)
    units, of_units = _scored_units(outcomes, assigned)
    work, count = _Scorer(outcomes, assigned, units.of_points), len(assigned.labels)
    # One fold goes first, since it compiles the program and gives the others their start.
    scores = _results(side_by_side(work, [count - 1], checked, options))
    warm = checked
    if not scores[0].distrust and checked.method != "tempered":  # That must look for the modes of each fold.
        warm = dataclasses.replace(checked, earlier_fit=None, handover=scores[0].handover)
    scores = _results(side_by_side(work, range(count - 1), warm, options)) + scores
    values, is_left = np.empty(units.size), np.empty(units.size, bool)
    for number, score in enumerate(scores):
        values[of_units == number], is_left[of_units == number] = score.held_out, score.is_unrepaired
    doubts = {label: x.distrust for label, x in zip(assigned.labels, scores, strict=True) if x.distrust}
    warn_of(doubts, count, "fold")
    if is_left.any():
        warnings.warn(
            f"{is_left.sum():,} of {units.size:,} points ({show_labels(units.labels[is_left])}) lie so far from what "
            "their folds predict that few draws support them, so the elpd is most likely too low. Give more draws=, "
            "or use more folds or pm.loo.",
            ConvergenceWarning,
            stacklevel=2,
        )
    p = sum(score.in_sample for score in scores) - float(values.sum())
    fold = units.labelled(assigned.labels[of_units], "fold")
    is_doubtful = bool(doubts or is_left.any())
    return elpd.result(units, values, p, min(x.draws for x in scores), is_doubtful, folds=count, fold=fold)


def _results(found: list[Any]) -> list[_Score]:
    for error in (x for x in found if isinstance(x, Exception)):
        raise error
    return found


def _folds(outcomes: Outcomes, given: Any, time: Any, seed: int | None) -> _Folds:
    is_list = np.ndim(given) == 1 and not isinstance(given, str)
    if is_list and (time is not None or not row_labels.has_one_for_each_row(outcomes, given)):
        return _by_origin(outcomes, given, time)
    if time is not None:
        raise ArgumentError("time= goes with a list of origins, as in folds=[80, 90].")
    if isinstance(given, numbers.Number) or given is None:
        return _at_random(outcomes, whole("folds", given, 2), seed)
    values, codes = row_labels.of_points(outcomes, given, "folds").values, np.full(len(outcomes.has_weight), NONE)
    codes[outcomes.has_weight], levels = pd.factorize(values[outcomes.has_weight], sort=values.dtype.kind != "O")
    if len(levels) < 2:
        raise ArgumentError("folds= puts all the observations in one fold, and there must be two or more.")
    return _Folds(codes, storable(np.asarray(levels)))


def _at_random(outcomes: Outcomes, count: int, seed: int | None) -> _Folds:
    """Outcomes with equally many units get the same folds, so that a row is left out of all of them at once."""
    units = outcomes.units()
    if count > units.size:
        raise ArgumentError(f"folds is {count:,}, and there are only {units.size:,} observations to leave out.")
    sizes = {len(np.unique(own[own != NONE])) for own in outcomes.apart(units.of_points).values()}
    rows = min(sizes) if len(sizes) == 1 and min(sizes) >= count else units.size
    folds = seeds.generator(seed or 0, "folds").permutation(rows) % count
    return _Folds(np.where(units.of_points == NONE, NONE, folds[units.of_points % rows]), np.arange(count))


def _by_origin(outcomes: Outcomes, given: Any, time: Any) -> _Folds:
    origins = as_index(np.asarray(given))
    are_dates = origins.dtype.kind not in "iuf"
    if not len(origins) or not origins.is_unique or not origins.is_monotonic_increasing:
        raise ArgumentError(
            f"folds= has {len(origins)} entries, so it has no label for each row; and they do not rise, as origins do."
        )
    times = as_index(row_labels.times(outcomes, time, are_dates))
    try:
        origins = origins.astype(times.dtype) if are_dates else origins
        codes = np.sum([np.asarray(times >= origin) for origin in origins], 0) - 1
    except (TypeError, ValueError):
        raise ArgumentError(
            f"The origins {show_labels(np.asarray(given))} cannot be compared with times such as {times[0]}."
        ) from None
    sizes = np.bincount(codes[outcomes.has_weight] + 1, minlength=len(origins) + 1)
    if not sizes.all():
        empty = int(np.argmin(sizes))
        raise ArgumentError(
            f"No observation lies {'from' if empty else 'before'} the origin {origins[max(empty - 1, 0)]}"
            f"{' to the next' if 0 < empty < len(origins) else ''}. The times run from {times.min()} to {times.max()}."
        )
    return _Folds(np.where(outcomes.has_weight, codes, NONE), storable(np.asarray(origins)), in_time=True)


def _scored_units(outcomes: Outcomes, folds: _Folds) -> tuple[Units, np.ndarray]:
    """The units that are held out, and the fold of each. Tied points are one unit, unless the folds part them."""
    for tied in (True, False):
        units = outcomes.units(tied)
        unit, fold = np.unique(np.stack([units.of_points, folds.of_points])[:, outcomes.has_weight], axis=1)
        if len(unit) == units.size:
            break
    return outcomes.among(units, folds.of_points != NONE), fold[fold != NONE]


@dataclasses.dataclass(frozen=True, eq=False)
class _Scorer:
    """Fits and scores one fold. It is called with the fold's number."""

    outcomes: Outcomes
    folds: _Folds
    units: np.ndarray

    def __call__(self, number: int, options: Options, stopped: Stopped = bool) -> _Score:
        folds = self.folds
        is_own = folds.of_points == number
        shares = 1.0 - (folds.of_points >= number if folds.in_time else is_own)
        options = dataclasses.replace(options, seed=seeds.key(seeds.resolve(options.seed), "fold", number))
        fitted, distrust, handover = refit(self.outcomes, shares, options, stopped)
        in_sample = math.nan  # No fit has the rows after the last origin.
        if not folds.in_time:
            is_next = folds.of_points == (number + 1) % len(folds.labels)
            in_sample = float(elpd.log_mean_exp(self._at_draws(fitted, shares, is_next, held_out=False)).sum())
        log_likelihood = self._at_draws(fitted, shares, is_own, held_out=True)
        held_out, support = elpd.log_mean_exp(log_likelihood), elpd.effective_draws(log_likelihood)
        # A few draws carry the mean for an outlier. The bound falls for a fit that has only a few draws in all.
        is_unrepaired = support < min(FEW_DRAWS, math.sqrt(math.prod(fitted.size)))
        bridge, units = Bridge(self.outcomes, self.units, fitted.posterior, shares), np.unique(self.units[is_own])
        worst = np.argsort(support)[: min(is_unrepaired.sum(), MOST_BRIDGES)]
        # The points of a process cannot be given a part of their weight while others are left out.
        for place in () if any(map(self.outcomes.is_tied, self.outcomes.names)) else worst:
            with contextlib.suppress(SamplingError):  # The point stays unrepaired, and is warned of.
                found = bridge(int(units[place]), options, stopped)
                if found.error <= LARGEST_ERROR and not found.distrust:
                    held_out[place], is_unrepaired[place] = found.value, False
        return _Score(held_out, is_unrepaired, in_sample, math.prod(fitted.size), distrust, handover)

    def _at_draws(self, fitted: Fitted, shares: np.ndarray, is_chosen: np.ndarray, held_out: bool) -> np.ndarray:
        """The log likelihood of each unit of the chosen points, at the draws of a fit with these shares."""
        outcomes, units = self.outcomes, np.full(len(self.units), NONE)
        units[is_chosen] = np.unique(self.units[is_chosen], return_inverse=True)[1]
        terms = [self._terms(name, own) for name, own in outcomes.apart(shares).items()]
        groups, density = outcomes.likelihood.groups, outcomes.density_with(shares)
        likelihood = Likelihood(shapes.concatenate(*terms, axis=0), groups, density, held_out)
        return at_draws(likelihood.of_units(units), fitted)

    def _terms(self, name: str, shares: np.ndarray) -> Node:
        """A point of a process is given only the points that the fold was fitted to."""
        trace, (terms, counted) = self.outcomes.record.trace, self.outcomes.points[name]
        if not self.outcomes.is_tied(name):
            return terms
        variable, is_fitted = trace.observed[name], counted.copy()
        is_fitted[counted] = shares > 0
        data = as_value(np.nan_to_num(np.asarray(variable.data)))
        with trace.working_on(variable):
            given_fit = variable.dist.log_prob_given_fit(data, variable.dist, data, is_fitted)
        return trace.resolve(take(shapes.flatten(given_fit.node), np.flatnonzero(counted)))
