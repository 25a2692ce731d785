"""Distributions cut off at bounds: the mass beyond is either dropped, or piled on the bound."""

import math

import numpy as np

from pymcx.distributions import supports
from pymcx.distributions.base import Distribution, OptionalParameter, Parameter, broadcasts_to, component, parameter
from pymcx.distributions.centring import Centring, LocationScale
from pymcx.distributions.constraints import Condition, extended_real, flags, is_whole, positive, real
from pymcx.distributions.univariate.base import Shorthand, Univariate, bounds_of, in_order, require_cdf
from pymcx.distributions.univariate.derived_supports import between, overlap, subset
from pymcx.distributions.univariate.real import LOG_ROOT_TWO_PI, Normal
from pymcx.distributions.univariate.solving import quantile
from pymcx.distributions.univariate.truncated_centring import TruncatedCentring
from pymcx.distributions.variable import Gaps
from pymcx.errors import DataError, MismatchError, ModelError, offenders
from pymcx.graph.node import Shape
from pymcx.tensors import formulas as f
from pymcx.tensors import special
from pymcx.tensors.noise import Noise
from pymcx.tensors.saddle_point import ROUNDING
from pymcx.tensors.value import Value, as_value

MARKS = ("left", "right", "up_to")  # The arguments of `Censored` that describe the observed rows.


def _log_at_least(dist: Distribution, x: Value) -> Value:
    """log P(X >= x)."""
    if dist.support.discrete:
        return dist.log_survival(f.ceil(x) - 1)
    return f.logaddexp(dist.log_survival(x), dist.log_atom(x)) if dist.has_atoms else dist.log_survival(x)


def _log_mass(dist: Distribution, low: Value | None, high: Value | None) -> Value:
    """log P(low <= X <= high), as a difference within the smaller tail."""
    if low is None:
        return as_value(0.0) if high is None else dist.log_cdf(high)
    from_low = _log_at_least(dist, low)
    if high is None:
        return from_low
    to_high, before = dist.log_cdf(high), dist.log_cdf(f.ceil(low) - 1 if dist.support.discrete else low)
    lower = to_high < from_low
    larger, smaller = f.where(lower, to_high, from_low), f.where(lower, before, dist.log_survival(high))
    difference = special.log_difference(larger, smaller)
    if dist.support.discrete:
        return difference
    # The tails cancel in a window that holds little of them, as under a vague scale. The midpoint rule is then the
    # more exact, provided that it agrees with their difference to within the rounding of that.
    midpoint = _log_mass_by_midpoint(dist, low, high)
    share = f.exp(midpoint - larger)
    agrees = abs(share + f.expm1(smaller - larger)) < 1e-13 * (1 - larger)
    return f.where((share < 1e-3) & (larger - smaller < 1e-3) & agrees, midpoint, difference)


def _log_mass_by_midpoint(dist: Distribution, low: Value, high: Value) -> Value:
    middle, log_width = _midpoint(dist, low, high)
    return dist.log_prob(middle) + log_width


def _midpoint(dist: Distribution, low: Value, high: Value) -> tuple[Value, Value]:
    """A middle and a log width, on the unconstrained scale of the support, where a vague distribution is flat."""
    line = supports.Interval(*bounds_of(dist.support))
    start, stop = line.unconstrain(low), line.unconstrain(high)
    middle, log_slope = line.constrain((start + stop) / 2)
    return middle, log_slope + f.log(stop - start)


def _scaled_normal_mass(dist: Normal, low: Value | None, high: Value | None) -> tuple[Value, Value]:
    """The log mass of a window plus z**2 / 2, where z is the score of its point nearest `loc`; and that point."""

    def in_scales(start: Value | None, stop: Value | None) -> Value:
        if start is None or stop is None:
            return as_value(math.inf)
        # An infinite bound must not reach the gradient of the scale.
        return f.where(supports.is_finite(start) & supports.is_finite(stop), (stop - start) / dist.scale, stop - start)

    # The normal is symmetric, so the window can be mirrored into the lower half.
    end, nearest = f.minimum(in_scales(dist.loc, high), in_scales(low, dist.loc)), dist.loc.clip(low, high)
    if low is None or high is None:
        return special.log_scaled_ndtr(end), nearest
    return special.log_scaled_window(end, in_scales(low, high)), nearest


class Truncated(Univariate):
    """`dist`, given that it lies from `low` to `high`, both included. Bounds may be per row, infinite or random.

    Args:
        dist: A distribution of one number, with a CDF and no name.
        low: The lower bound, or None for none.
        high: The upper bound, or None for none.
    """

    dist: Distribution = component()
    low: OptionalParameter = parameter(extended_real, default=None)
    high: OptionalParameter = parameter(extended_real, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_cdf(self, self.dist)
        if self.dist.has_atoms:
            raise ModelError(
                f"{self.title} cannot take {self.dist.title}. Truncate the distribution inside it instead."
            )

    @property
    def _window(self) -> supports.Interval:
        if not self.dist.support.discrete:
            return supports.Interval(self.low, self.high)
        return supports.Integers(
            None if self.low is None else f.ceil(self.low), None if self.high is None else f.floor(self.high)
        )

    @property
    def support(self) -> supports.Support:
        whole, window = self.dist.support, self._window
        hull = overlap(whole, window)

        def words(name: str) -> str:
            return (
                hull.describe(name)
                if getattr(whole, "closed", True)
                else f"{whole.describe(name)} and {window.describe(name)}"
            )

        return subset(hull, lambda x: whole.contains(x) & window.contains(x), words)

    def centring(self) -> Centring | None:
        whole = self.dist.centring() if self.dist.support.is_real_line else None
        return TruncatedCentring(self, whole, self._window) if isinstance(whole, LocationScale) else None

    def conditions(self) -> list[Condition]:
        discrete, (lowest, highest) = self.dist.support.discrete, self.dist.support.ends
        low, high = self._window.ends
        found = super().conditions() + in_order(low, high, may_meet=discrete)
        if low is not None and highest is not None:
            holds = low <= highest if discrete else low < highest
            found.append(Condition("low", "below the upper end of the support", low, holds))
        if high is not None and lowest is not None:
            holds = high >= lowest if discrete else high > lowest
            found.append(Condition("high", "above the lower end of the support", high, holds))
        return found

    def _log_kept(self) -> Value:
        return _log_mass(self.dist, *self._window.ends)

    def error_of_kept_mass(self) -> Value:
        """A bound on the error of its log, for a `dist` that is not normal."""
        (low, high), kept = self._window.ends, self._log_kept()
        if low is None or high is None or self.dist.support.discrete:
            return ROUNDING * abs(kept)
        # Where the difference of two tails has no digits, the midpoint rule was taken. Halving shows its error.
        tail = f.minimum(self.dist.log_cdf(high), self.dist.log_survival(low))
        middle = _midpoint(self.dist, low, high)[0]
        halves = f.logaddexp(*(_log_mass_by_midpoint(self.dist, *ends) for ends in ((low, middle), (middle, high))))
        by_tails, by_halves = ROUNDING * abs(tail) * f.expm1(tail - kept), abs(halves - kept)
        return ROUNDING * abs(kept) + f.where(by_halves < by_tails, by_halves, by_tails)

    def _log_bell(self, dist: Normal, x: Value) -> Value:
        """-z**2 / 2 at x, less the log mass kept. Measured from the window, it keeps its digits far out."""
        scaled, nearest = _scaled_normal_mass(dist, *self._window.ends)
        offset, z = (x - nearest) / dist.scale, (nearest - dist.loc) / dist.scale
        return -0.5 * offset**2 - offset * z - scaled

    def _log_share(self, low: Value | None, high: Value | None) -> Value:
        """The log probability of a part of the window."""
        if isinstance(self.dist, Normal):
            scaled, nearest = _scaled_normal_mass(self.dist, low, high)
            return scaled + self._log_bell(self.dist, nearest)
        return _log_mass(self.dist, low, high) - self._log_kept()

    def _log_prob(self, x: Value) -> Value:
        if isinstance(self.dist, Normal):
            return self._log_bell(self.dist, x) - f.log(self.dist.scale) - LOG_ROOT_TWO_PI
        # Where almost no mass is kept, these two huge logs cancel. Their rounding is made to count against such
        # parameters, so that it cannot make a false mode. A rate or a probability of zero can leave no mass at all.
        kept = self._log_kept()
        return f.where(kept > -math.inf, self.dist._log_prob(x) - kept * (1 - ROUNDING), -math.inf)

    def _log_cdf(self, x: Value) -> Value:
        return self._log_share(self._window.low, x)

    def _log_survival(self, x: Value) -> Value:
        return self._log_share(x + 1 if self.dist.support.discrete else x, self._window.high)

    def _quantile(self, log_p: Value, log_q: Value) -> Value:
        (low, high), kept = bounds_of(self._window), self._log_kept()
        before, after = self.dist.log_cdf(low - 1 if self.dist.support.discrete else low), self.dist.log_survival(high)
        value = quantile(self.dist, f.logaddexp(before, log_p + kept), f.logaddexp(after, log_q + kept))
        return f.where(kept > -math.inf, value.clip(low, high), math.nan)

    def _mode(self) -> Value:
        peak = self.dist.mode()
        if not self.dist.support.discrete:
            return peak
        nearest = peak.clip(*bounds_of(self._window))
        return f.where(self.dist.log_prob(nearest) > -math.inf, nearest, math.nan)


class TruncatedNormal(Shorthand):
    """`Truncated(Normal(loc, scale), low, high)`.

    Args:
        loc: The mean before truncation.
        scale: The standard deviation before truncation.
        low: The lower bound.
        high: The upper bound.
    """

    loc: Parameter = parameter(real)
    scale: Parameter = parameter(positive)
    low: Parameter = parameter(extended_real, default=-math.inf)
    high: Parameter = parameter(extended_real, default=math.inf)
    tfp_name = "TruncatedNormal"

    def _longhand(self) -> Distribution:
        return Truncated(Normal(self.loc, self.scale), self.low, self.high)

    def conditions(self) -> list[Condition]:
        return super().conditions() + in_order(*supports.Interval(self.low, self.high).ends)


class Censored(Univariate):
    """`clip(dist, low, high)`: a value on a bound stands for any that reaches it.

    For survival data, `right` or `left` instead marks the rows whose true value is at least, or at most, the one
    observed; or `up_to` gives the end of an interval that starts at the one observed. Draws are then not censored.

    Args:
        dist: A distribution of one number, with a CDF and no name.
        low: The bound on which all lower values are recorded.
        high: The bound on which all higher values are recorded.
        right: True for each row whose real value is at least the one observed.
        left: True for each row whose real value is at most the one observed.
        up_to: The most that each row's real value can be: the observed value if that is exact, and inf for no end.
    """

    dist: Distribution = component()
    low: OptionalParameter = parameter(extended_real, default=None)
    high: OptionalParameter = parameter(extended_real, default=None)
    right: OptionalParameter = parameter(flags, default=None, kw_only=True)
    left: OptionalParameter = parameter(flags, default=None, kw_only=True)
    up_to: OptionalParameter = parameter(extended_real, default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_cdf(self, self.dist)
        ways = ((self.low, self.high), (self.left, self.right), (self.up_to,))
        if sum(any(x is not None for x in way) for way in ways) > 1:
            raise ModelError(
                f"{self.title} takes either the bounds low= and high=, or the marks left= and right=, or up_to=."
            )
        for side, marks in self._marks().items():
            if side != "up_to" and marks.known is not None and (bad := ~np.isin(marks.known, (0, 1))).any():
                raise DataError(
                    f"The {side} of {self.title} must be true or false for each row, but has "
                    f"{offenders(bad, marks.known)}. For a bound, write {'low' if side == 'left' else 'high'}=."
                )

    def _marks(self) -> dict[str, Value]:
        return {name: getattr(self, name) for name in MARKS if getattr(self, name) is not None}

    def _batch_shapes(self) -> dict[str, Shape]:
        """Marks describe the observed rows, so they must not stand in the way of predictions for other rows."""
        shapes = super()._batch_shapes()
        return {"dist": shapes["dist"]} if self._marks() and shapes["dist"] else shapes

    @property
    def has_atoms(self) -> bool:
        return bool(self._marks()) or not self.dist.support.discrete

    @property
    def _window(self) -> supports.Interval:
        return between(self.low, self.high, self.dist.support.discrete)

    def _sides(self, x: Value) -> tuple[Value, Value]:
        """Which entries of `x` are censored below, and which above."""
        for side, marks in self._marks().items():
            if not broadcasts_to(marks.shape, self.shape):
                raise MismatchError(f"The {side} of {self.title} has the shape {marks.shape}, not {self.shape}.")
        if self.up_to is not None:
            return as_value(False), self.up_to > x
        if self._marks():
            left, right = (as_value(False) if marks is None else marks != 0 for marks in (self.left, self.right))
            return left, right
        below, above = (as_value(False) if bound is None else x == bound for bound in self._window.ends)
        return below, above

    @property
    def support(self) -> supports.Support:
        whole, window = self.dist.support, self._window
        if self.up_to is not None:
            return subset(whole, self._is_possible, lambda name: f"{whole.describe(name)}, and at most its up_to")
        if self._marks():
            return subset(whole, self._is_possible, whole.describe)
        low, high = (None if end is None else end.clip(*bounds_of(window)) for end in whole.ends)
        hull = overlap(between(low, high, whole.discrete), window)
        return subset(hull, self._is_possible, lambda name: f"{hull.describe(name)} (a censored value is on its bound)")

    def _is_possible(self, x: Value) -> Value:
        (below, above), whole = self._sides(x), self.dist.support
        lowest, highest = bounds_of(whole)
        if self.up_to is not None:
            return (whole.contains(x) & (x == self.up_to)) | (above & (x < highest) & (self.up_to > lowest))
        return self._window.contains(x) & (whole.contains(x) | (below & (x > lowest)) | (above & (x < highest)))

    def conditions(self) -> list[Condition]:
        found = super().conditions() + in_order(*self._window.ends)
        if self.dist.support.discrete:
            bounds = zip(("low", "high"), self._window.ends, strict=True)
            found += [Condition(side, "a whole number", x, is_whole(x)) for side, x in bounds if x is not None]
        if self.left is not None and self.right is not None and broadcasts_to(self.left.shape, self.shape):
            found.append(Condition("left", "false wherever right is true", self.left, self.left * self.right == 0))
        return found

    def _log_prob(self, x: Value) -> Value:
        below, above = self._sides(x)
        if self.up_to is not None:
            return f.where(above, _log_mass(self.dist, x, self.up_to), self.dist._log_prob(x))
        low, high = (x, x) if self._marks() else bounds_of(self._window)
        density = f.where(below, self.dist.log_cdf(low), self.dist._log_prob(x))
        return f.where(above, _log_at_least(self.dist, high), density)

    def log_atom(self, x: Value) -> Value:
        if self._marks():
            return self.dist.log_atom(x)
        below, above = self._sides(x)
        return f.where(
            below | above, self._log_prob(x), f.where(self._window.contains(x), self.dist.log_atom(x), -math.inf)
        )

    def _log_cdf(self, x: Value) -> Value:
        return self.dist.log_cdf(x)

    def _log_survival(self, x: Value) -> Value:
        return self.dist.log_survival(x)

    def _draw(self, noise: Noise) -> Value:
        return self.dist.expand(self.batch_shape)._draw(noise).clip(*self._window.ends)

    def _mode(self) -> Value:
        return self.dist.mode().clip(*self._window.ends)

    def split_gaps(self, data: np.ndarray, gaps: np.ndarray) -> Gaps:
        """A mark on a missing value says nothing about it. A finite `up_to` does, and imputing would lose that."""
        if not self._marks():
            return super().split_gaps(data, gaps)
        self._sides(as_value(data))
        if self.up_to is not None:
            has_end = True if self.up_to.known is None else np.isfinite(self.up_to.known)
            if (bounded := gaps & has_end).any():
                raise DataError(
                    f"The observation of {self.title} has {offenders(bounded, data)}, where up_to still bounds the "
                    "value. For an interval with no lower end, give the lowest possible value, such as 0, or a number "
                    "far below the data. For a row of which nothing is known, make up_to np.inf."
                )
        missing = self.dist.expand(self.batch_shape).take_rows(np.flatnonzero(gaps))
        return super().split_gaps(data, gaps)._replace(dist=missing)
