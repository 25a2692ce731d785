"""The transform for the spread of a hierarchy, where its prior has a normal tail.

Few groups say little against a large spread, and truncated ones next to nothing, so the posterior reaches that tail.
On the log scale the tail is a wall whose curvature grows exponentially, and a step size that suits the bulk diverges
there. So the transform is the log for small values, and is linear in the prior's tail.
"""

from dataclasses import dataclass

from pymcx.distributions import supports
from pymcx.distributions.base import Distribution
from pymcx.distributions.univariate.positive import HalfNormal
from pymcx.distributions.univariate.real import Normal
from pymcx.distributions.univariate.truncation import Truncated, TruncatedNormal
from pymcx.tensors import formulas as f
from pymcx.tensors import math as pm_math
from pymcx.tensors.value import Value

BEND = 2.0  # In sds of the prior. Most of its mass stays on the log scale, which suits a spread that the data fix.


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
