"""The transform for the spread of a hierarchy or a series: the log for small values, and linear beyond a bend.

Few groups say little against a large spread, and truncated ones next to nothing, so the posterior reaches the prior's
tail. On the log scale a normal tail is a wall whose curvature grows exponentially, and a step size that suits the bulk
diverges there. So the transform bends where such a prior's tail begins.

The data make such a wall too. If they also allow a spread of zero, its log has a long tail on the other side, which
small steps explore slowly. So warm-up moves the bend down until the draws are about symmetric.
"""

from dataclasses import dataclass

import numpy as np

from pymcx.distributions import supports
from pymcx.distributions.base import Distribution
from pymcx.distributions.univariate.positive import HalfNormal
from pymcx.distributions.univariate.real import Normal
from pymcx.distributions.univariate.truncation import Truncated, TruncatedNormal
from pymcx.tensors import formulas as f
from pymcx.tensors import math as pm_math
from pymcx.tensors.value import Value

BEND = 2.0  # In sds of the prior. Most of its mass stays on the log scale, which suits a spread that the data fix.
NO_BEND = 1e40  # No spread is so large.
# The bends that are tried, as multiples of the mean. Beyond the first, a bend would change nothing.
_TRIED = 2.0 ** np.arange(4, -3.5, -0.5)
_CAUTION = 2.0  # The draws may not show a heavy tail, which the log suits better. So the bend is put so much higher.


@dataclass(eq=False, kw_only=True)
class _BentHalfLine(supports.Interval):
    """The numbers from `low` up. The free coordinate is the log of the distance from there, up to about `bend`."""

    bend: Value

    def constrain(self, free: Value) -> tuple[Value, Value]:
        shifted = free - f.log(self.bend)
        rise = pm_math.softplus(shifted)
        return self.low + self.bend * rise, free - rise

    def unconstrain(self, x: Value) -> Value:
        rise = (x - self.low) / self.bend
        return f.log(self.bend) + rise + f.log(-f.expm1(-rise))


def support_as_spread(dist: Distribution) -> supports.Support:
    """The support of `dist`, with the transform that suits a spread."""
    support, whole = dist.support, dist.dist if isinstance(dist, Truncated) else dist
    low, high = support.ends
    if low is None or high is not None or not isinstance(whole, HalfNormal | Normal | TruncatedNormal):
        return support
    bend = BEND * whole.scale + f.maximum((0.0 if isinstance(whole, HalfNormal) else whole.loc) - low, 0.0)
    if bend.known is None or not f.isfinite(bend).node.array.all():
        return support
    return _BentHalfLine(low, closed=vars(support).get("closed", True), bend=bend)


def can_bend(support: supports.Support) -> bool:
    """Whether it is the numbers from zero up, with the log or a bent log for its transform."""
    low, high = support.ends
    return (
        type(support) in (supports.Interval, _BentHalfLine) and high is None and low is not None and low.node.equals(0)
    )


def bent(support: supports.Support, sharpness: Value) -> supports.Support:
    """A support that `can_bend`, with `sharpness` added to the reciprocal of its bend."""
    usual = support.bend if isinstance(support, _BentHalfLine) else NO_BEND
    return _BentHalfLine(0.0, closed=vars(support)["closed"], bend=1 / (1 / usual + abs(sharpness)))


def sharpness_for(draws: np.ndarray) -> np.ndarray:
    """For each row of a spread's draws, from the highest bend under which they have no long tail towards zero."""
    bends = draws.mean(1) * _TRIED[:, None]
    rise = draws / bends[..., None]
    free = rise + np.log(-np.expm1(-rise))
    is_enough = ((free - free.mean(-1, keepdims=True)) ** 3).sum(-1) >= 0
    is_enough[-1] = True
    chosen = bends[is_enough.argmax(0), np.arange(len(draws))]
    return np.asarray(
        np.where(is_enough[0] | ~(np.isfinite(free).all((0, 2)) & (chosen > 0)), 0, 1 / (_CAUTION * chosen))
    )
