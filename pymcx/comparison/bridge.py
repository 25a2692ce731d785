"""The exact density of a unit given all the others, from fits with and without it.

It is the ratio of the two posteriors' normalising constants. The mean of the unit's likelihood over the refit estimates
that badly for an outlier, whose likelihood lies in the refit's far tail. Bridge sampling uses the draws of both
fits. Where those overlap too little, fits that give the unit a part of its weight are put in between.
"""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import optimize, special

from pymcx import seeds
from pymcx.comparison.outcomes import Outcomes
from pymcx.comparison.refits import Stopped, at_draws, refit
from pymcx.compiler.dependence import NONE
from pymcx.prediction.fitted import Fitted
from pymcx.prediction.pointwise import Likelihood
from pymcx.results.diagnostics.estimators import autocorrelation_time
from pymcx.sampling.options import Options

WANTED_ERROR = 0.05  # Such an error in one unit's log density is far below any difference that tells models apart.
LARGEST_ERROR = 0.5  # A bridge reports about 1 where its fits do not overlap at all, however far apart they lie.
MOST_FITS = 6  # Each halves the longest step, and a unit that needs more has a likelihood that nothing else supports.


class Estimate(NamedTuple):
    """A log density or a log ratio, with its Monte Carlo error; and why the fits behind it cannot be trusted, if so."""

    value: float
    error: float
    distrust: str | None = None


def variance_of_mean(values: np.ndarray) -> float:
    """For draws on the axes chain and draw."""
    return float(values.var() * autocorrelation_time(values[None])[0] / values.size)


def log_ratio(at_first: np.ndarray, at_second: np.ndarray) -> Estimate:
    """log(Z2 / Z1), from the log ratio of the second density to the first, at the draws of each."""
    offset = math.log(at_first.size / at_second.size)

    def weights(estimate: float) -> tuple[np.ndarray, np.ndarray]:
        return special.log_expit(at_first - estimate - offset), special.log_expit(estimate + offset - at_second)

    def imbalance(estimate: float) -> float:
        return float(np.subtract(*map(special.logsumexp, weights(estimate))))

    if not np.isfinite(at_first).any():
        return Estimate(-math.inf, math.inf)
    finite = np.concatenate([x[np.isfinite(x)] for x in (at_first, at_second)])
    margin = 1 + math.log(at_first.size * at_second.size)
    estimate = optimize.brentq(imbalance, finite.min() - margin, finite.max() + margin)
    relative = [np.exp(x - special.logsumexp(x)) * x.size for x in weights(estimate)]
    return Estimate(estimate, math.sqrt(sum(map(variance_of_mean, relative))))


@dataclasses.dataclass(frozen=True, eq=False)
class Bridge:
    """Estimates the log density of a unit, whose number it is called with.

    `posterior` is that of the whole data; or, with `shares`, that of a fold, in which the unit has no weight.
    """

    outcomes: Outcomes
    units: np.ndarray
    posterior: xr.Dataset
    shares: np.ndarray | None = None

    def __call__(self, unit: int, options: Options, stopped: Stopped = bool) -> Estimate:
        is_own, fits, distrust = self.units == unit, dict[float, Any](), None
        known, others = (1.0, 1.0) if self.shares is None else (0.0, self.shares)
        fits[known], share = Fitted(self.outcomes.record, frozenset(), None, self.posterior), 1 - known
        for number in range(MOST_FITS):
            seeded = dataclasses.replace(options, seed=seeds.key(seeds.resolve(options.seed), "bridge", number))
            fits[share], doubt, _ = refit(self.outcomes, np.where(is_own, share, others), seeded, stopped)
            distrust = distrust or doubt
            steps = list(itertools.pairwise(sorted(fits)))
            ratios = [[at_draws(self._step(is_own, *step), fits[end])[..., 0] for end in step] for step in steps]
            values, errors, _ = zip(*(log_ratio(*pair) for pair in ratios), strict=True)
            # Any share of a unit's weight rules out what the whole does, so no fit lies in between for that.
            is_cut_off = np.isneginf(ratios[0][0]).mean() > 0.5
            if math.hypot(*errors) <= WANTED_ERROR or max(errors) <= WANTED_ERROR / 2 or is_cut_off:
                break
            worst = int(np.argmax(errors))
            share = _halfway(*steps[worst], *ratios[worst])
        return Estimate(sum(values), math.hypot(*errors), distrust)

    def _step(self, is_own: np.ndarray, low: float, high: float) -> Any:
        """The log ratio of the densities in which the unit has the shares `high` and `low` of its weight."""
        likelihood = self.outcomes.likelihood
        if self.shares is not None:
            likelihood = Likelihood(likelihood.terms, likelihood.groups, self.outcomes.density_with(self.shares), True)
        return likelihood.of_units(np.where(is_own, 0, NONE), (low, high))


def _halfway(low: float, high: float, at_low: np.ndarray, at_high: np.ndarray) -> float:
    """The share whose posterior is about as far from that of `low` as from that of `high`.

    The posterior moves with the share at the rate of the log likelihood's sd, whose inverse is taken to be linear in
    the share. That is exact for a Gaussian whose precision the unit adds to.
    """
    with np.errstate(all="ignore"):
        first, second = np.sqrt([at_low.std(), at_high.std()])
        part = float(second / (first + second))
    return low + (high - low) * (part if 0 < part < 1 else 0.5)
