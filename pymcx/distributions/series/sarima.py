"""Seasonal ARIMA, as a state space."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from pymcx.distributions.base import Parameter, parameter
from pymcx.distributions.constraints import Condition, positive, real, real_vector
from pymcx.distributions.series import arma, arma_likelihood
from pymcx.distributions.series.base import for_loop, last_steps, time_last
from pymcx.distributions.series.kalman import Dynamics, LinearSystem
from pymcx.distributions.series.recursion import recur
from pymcx.distributions.series.sparse import block_diagonal, joined
from pymcx.distributions.series.state_space import NONE, Form, StateSpace
from pymcx.errors import DataError, MismatchError, ModelError
from pymcx.graph.node import Shape
from pymcx.tensors import formulas as f
from pymcx.tensors.noise import Noise
from pymcx.tensors.value import Value, as_value

# A normal with this many times the noise's variance stands for a flat one. Its error falls with this number and
# that of rounding rises, and the two meet near the root of float64's precision.
DIFFUSE = 1e8
_COEFFICIENTS = ("ar", "ma", "seasonal_ar", "seasonal_ma")


def _less_autoregression(x: Value, weights: Value, spacing: int) -> Value:
    """x[t] less `weights` times x[t - spacing], x[t - 2 * spacing], ..., at the steps that have all those lags."""
    start, rest = spacing * weights.shape[-1], x[..., spacing * weights.shape[-1] :]
    for k in range(weights.shape[-1]):
        lag = spacing * (k + 1)
        rest = rest - weights[..., k : k + 1] * x[..., start - lag : x.shape[-1] - lag]
    return rest


class SARIMA(StateSpace):
    """Seasonal ARIMA, with statsmodels' signs and an exact likelihood. With B the lag and s the `period`,

    (1 - ar(B)) (1 - seasonal_ar(B**s)) w = (1 + ma(B)) (1 + seasonal_ma(B**s)) e, where e ~ Normal(0, `scale`) and
    w = (1 - B)**`difference` (1 - B**s)**`seasonal_difference` (y - `loc`).

    w starts in its stationary distribution. The first values, which differencing uses up, have a flat prior.

    Args:
        scale: The standard deviation of the innovations.
        ar: The weight of each lag, from lag 1 on. `pm.Stationary` is a prior for them.
        ma: The weight of each past innovation, from lag 1 on. `pm.Invertible` is a prior for them.
        loc: The mean. `pm.PerStep(X @ b)` makes it a regression with such errors.
        difference: How often the series is differenced.
        seasonal_ar: As `ar`, at multiples of the period.
        seasonal_ma: As `ma`, at multiples of the period.
        seasonal_difference: How often it is differenced at the lag of one period.
        period: The number of steps in a season, such as 12 for months.
        steps: The number of values, the first included. An observation or a `pm.Dim` may give it instead.
    """

    scale: Parameter = parameter(positive)
    ar: Parameter = parameter(real_vector, default=())
    ma: Parameter = parameter(real_vector, default=())
    loc: Parameter = parameter(real, default=0.0, kw_only=True)
    difference: int = dataclasses.field(default=0, kw_only=True)
    seasonal_ar: Parameter = parameter(real_vector, default=(), kw_only=True)
    seasonal_ma: Parameter = parameter(real_vector, default=(), kw_only=True)
    seasonal_difference: int = dataclasses.field(default=0, kw_only=True)
    period: int | None = dataclasses.field(default=None, kw_only=True)
    steps: int | None = dataclasses.field(default=None, kw_only=True)
    at_each_step = ("scale", "loc", *_COEFFICIENTS)

    def __post_init__(self) -> None:
        for name in ("difference", "seasonal_difference"):
            if not isinstance(count := getattr(self, name), int | np.integer) or count < 0:
                raise ModelError(f"The {name} of {self.title} must be a whole number of 0 or more, not {count!r}.")
        super().__post_init__()
        if self.period is None and (self.seasonal_ar.size or self.seasonal_ma.size or self.seasonal_difference):
            raise ModelError(f"{self.title} has a seasonal part, and so needs period=, such as 12 for months.")
        self._period = 1 if self.period is None else self._positive_whole("period", self.period)
        self._lost = int(self.difference + self._period * self.seasonal_difference)  # Differencing uses these steps up.

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return not self._lost

    def can_draw(self) -> bool:
        return True

    @property
    def event_shape(self) -> Shape:
        if self.length <= self._lost:
            raise MismatchError(
                f"Differencing uses up {self._lost} steps of {self.title}, and it has only {self.length}."
            )
        return super().event_shape

    def conditions(self) -> list[Condition]:
        given = {name: getattr(self, name) for name in ("ar", "seasonal_ar") if getattr(self, name).size}
        at_start = {name: x[..., :1, :] if self.varies(name) else x for name, x in given.items()}
        return super().conditions() + [arma.stationary_start(name, x) for name, x in at_start.items()]

    @functools.cached_property
    def _differencing(self) -> np.ndarray:
        """The polynomial in the lag that gives w, from its constant term on."""
        seasonal = np.r_[1, np.zeros(self._period - 1), -1]
        factors: list[Any] = [[1, -1]] * self.difference + [seasonal] * self.seasonal_difference
        return np.asarray(functools.reduce(np.convolve, factors, np.ones(1)))

    def _coefficients(self, count: int) -> tuple[Value, Value]:
        """Those of the last `count` values of w, `timed`, with the seasonal parts multiplied in."""
        ar, ma, seasonal_ar, seasonal_ma = (last_steps(self.timed(name), count, 1) for name in _COEFFICIENTS)
        return -arma.with_seasons(-ar, -seasonal_ar, self._period), arma.with_seasons(ma, seasonal_ma, self._period)

    def _stationary_form(self, count: int) -> Form:
        """That of the last `count` values of w."""
        ar, ma = self._coefficients(count)
        variance = last_steps(self.timed("scale"), count)[..., None, None] ** 2
        transition, column = arma.state_dynamics(ar, ma)
        size, noise = transition.shape[-1], last_steps(variance, count - 1, 2) * (column * column.mT)
        first = variance[..., 0, :, :] * arma.first_state_covariance(ar, ma)
        dynamics = Dynamics(transition, NONE, noise, as_value(np.eye(1, size)[None]), NONE)
        return Form(dynamics, NONE, as_value(np.zeros((size, 1))), first)

    def _form(self) -> Form:
        """The state holds the last values of y - loc, which begin as diffuse, and then the state of w."""
        form, lost = self._stationary_form(self.length), self._lost
        form = form._replace(observation_offset=self.timed("loc")[..., None, None])
        if not lost:
            return form
        transition, _, noise, observation, _ = form.dynamics
        row, size = joined([-self._differencing[None, 1:], observation], -1), lost + transition.shape[-1]
        below = joined([np.zeros((size - lost, lost)), transition], -1)
        transition = joined([row, np.eye(lost - 1, size), below], -2)
        dynamics = Dynamics(transition, NONE, block_diagonal([np.zeros((lost, lost)), noise]), row, NONE)
        first = block_diagonal([self._diffuse_variance()[..., None, None] * np.eye(lost), form.first_covariance])
        return Form(dynamics, form.observation_offset, as_value(np.zeros((size, 1))), first)

    def _diffuse_variance(self) -> Value:
        return DIFFUSE * f.stop_gradient(self.timed("scale")[..., 0]) ** 2

    def _anchors(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each series, the first steps that fix what differencing removes; and the map from them to that state."""
        lost, series = self._lost, present.reshape(-1, present.shape[-1])
        patterns, which = np.unique(series, axis=0, return_inverse=True)
        # Row t holds the weights in y[t] of the values before the first, where w is zero throughout.
        weights = np.concatenate([np.eye(lost)[::-1], np.zeros((self.length, lost))])
        for t in range(lost, len(weights)):
            weights[t] = -self._differencing[:0:-1] @ weights[t - lost : t]
        steps = np.array([self._first_independent(weights[lost:], pattern) for pattern in patterns])[which.ravel()]
        steps = steps.reshape(*present.shape[:-1], lost)
        return steps, np.linalg.inv(weights[lost:][steps])

    def _first_independent(self, rows: np.ndarray, present: np.ndarray) -> list[int]:
        chosen: list[int] = []
        for step in np.flatnonzero(present).tolist():
            if np.linalg.matrix_rank(rows[[*chosen, step]]) > len(chosen):
                chosen.append(step)
            if len(chosen) == self._lost:
                return chosen
        raise DataError(
            f"{self.title} is differenced, so only its data can fix its level{' in each season' * (self._period > 1)}, "
            "and too many of its values are missing for that. Difference it less, or give more data."
        )

    def _given(self, x: Value, present: np.ndarray) -> tuple[LinearSystem, Value]:
        """The diffuse values are centred on the data, so that its distance from zero costs no precision."""
        system, y = super()._given(x, present)
        if not self._lost:
            return system, y
        steps, to_state = self._anchors(time_last(as_value(system.present[..., 0, 0])).node.array)
        centre = to_state @ f.take_along_axis(time_last(y[..., 0, 0]), steps, -1)[..., None]
        mean = joined([f.stop_gradient(centre), system.first_mean[self._lost :]], -2)
        return dataclasses.replace(system, first_mean=mean), y

    def _differences(self, x: Value) -> Value:
        """w, with the whole batch shape."""
        y, lags = x - self.timed("loc"), np.flatnonzero(self._differencing)
        w = sum(self._differencing[lag] * y[..., self._lost - lag : self.length - lag] for lag in lags)
        return f.broadcast_to(w, (*self.batch_with(x), self.length - self._lost))

    def _differenced(self, x: Value) -> tuple[LinearSystem, Value]:
        """The system of w, and w. It needs half the state, and no stand-in for the flat prior; but also no gaps."""
        batch, count = self.batch_with(x), self.length - self._lost
        form = self._stationary_form(count)
        dynamics = Dynamics(*(for_loop(term, 2, batch, count) for term in form.dynamics))
        system = LinearSystem(dynamics, form.first_mean, form.first_covariance, np.ones((count, *batch, 1, 1), bool))
        return system, for_loop(self._differences(x)[..., None, None], 2, batch, count)

    def _can_difference(self, present: np.ndarray) -> bool:
        """Parameters that change with time count from the first step, which the differences leave out."""
        return bool(present.all()) and not any(map(self.varies, ("scale", *_COEFFICIENTS)))

    def _flat_prior(self) -> Value:
        """What turns the normal distribution of one diffuse value into a density of 1."""
        return 0.5 * f.log(2 * math.pi * self._diffuse_variance())

    def marginal_log_prob(self, x: Value, present: np.ndarray) -> Value:
        if not self._can_difference(present):
            return super().marginal_log_prob(x, present) + self._lost * self._flat_prior()
        w = self._differences(x)
        ar, ma = (timed[..., 0, :] for timed in self._coefficients(1))
        if w.shape[-1] <= ar.shape[-1]:  # No value has all its lags.
            return self._log_steps(x, present).sum(-1)
        moving = _less_autoregression(_less_autoregression(w, self.ar, 1), self.seasonal_ar, self._period)
        return arma_likelihood.log_likelihood(ar, ma, self.scale, w[..., : ar.shape[-1]], moving)

    def _log_steps(self, x: Value, present: np.ndarray) -> Value:
        if self._can_difference(present):
            system, w = self._differenced(x)
            return joined([np.zeros(self._lost), time_last(system.log_prob_given_past(w))], -1)
        terms = super()._log_steps(x, present)
        return terms + f.where(self._is_anchor(present), self._flat_prior()[..., None], 0.0) if self._lost else terms

    def _is_anchor(self, present: np.ndarray) -> np.ndarray:
        found = np.zeros(present.shape, bool)
        np.put_along_axis(found, self._anchors(present)[0], True, -1)
        return found

    def forecast(self, x: Value, present: np.ndarray, steps: int, noise: Noise) -> Value:
        """Without gaps, w goes on in its smaller state space, and is summed up again."""
        if not self._lost or not self._can_difference(present):
            return super().forecast(x, present, steps, noise)
        fitted, loc = x.shape[-1], self.timed("loc")
        system, w = self.with_length(fitted + steps)._differenced(joined([x, np.zeros(steps)], -1))
        system.present[-steps:] = False
        ahead, y = time_last(system.forecast(w, noise)[-steps:, ..., 0, 0]), x - loc[..., :fitted]
        weights = [as_value([-weight]) for weight in self._differencing[1:]]
        return recur(ahead, weights, [y[..., -1 - lag] for lag in range(self._lost)]) + last_steps(loc, steps)

    def draw_like(self, data: np.ndarray, noise: Noise) -> Value:
        if not self._lost:
            return self.draw(noise)
        values = self.fill(as_value(np.nan_to_num(data)), self._is_anchor(~np.isnan(data)), noise)
        return f.where(self.is_valid()[..., None], values, math.nan)

    def _draw(self, noise: Noise) -> Value:
        """With no data to start from, the values that have a flat prior are `loc`."""
        if not self._lost:
            return super()._draw(noise)
        return self.fill(f.broadcast_to(self.timed("loc"), self.shape), np.arange(self.length) < self._lost, noise)

    def _mode(self) -> Value:
        return self.timed("loc")
