"""Hamiltonian Monte Carlo, on tensors. Chains are on the last axis, and share one step size and one metric."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pymcx.backend.cpu.sums import lower_sum
from pymcx.backend.lowering import stored
from pymcx.backend.runtime import tf
from pymcx.sampling.run.state import State

DIVERGENCE = 1000.0  # An error in the energy above this is a divergence, as it is for Stan and TFP.
JITTER = 0.4  # A trajectory's length varies by this share either way, so that no direction has it for a period.
END_SHARE = 0.055  # See `_kick_weight`. It is below 1/16 because a trajectory has only a few steps.


class Evaluation(NamedTuple):
    """The target at a position. `fault` numbers the cause, if the log density is undefined there."""

    log_density: Any
    gradient: Any
    fault: Any


class Geometry(NamedTuple):
    """Products with the metric's covariance C = R R'."""

    times: Callable[[Any], Any]
    root_times: Callable[[Any], Any]
    root_transpose_times: Callable[[Any], Any]


class Randomness(NamedTuple):
    """What one transition uses: a standard normal per entry, a uniform per chain, and one uniform for all."""

    normal: Any
    uniform: Any
    shared: Any


class Info(NamedTuple):
    """What a transition reports of each chain. None of it is carried to the next.

    A proposal `hit_wall` if it ended, without diverging, where the density is zero or undefined. In the second case it
    `is_undefined`, and `fault` numbers the cause if that is known.
    """

    acceptance_rate: Any
    energy: Any
    num_leapfrog_steps: Any
    is_divergent: Any
    hit_wall: Any
    is_undefined: Any = False
    fault: Any = 0.0


def where(condition: Any, value: Any, otherwise: float) -> Any:
    """`tf.where` with a plain number, which TensorFlow would take for a float32."""
    return tf.where(condition, value, tf.constant(otherwise, tf.float64))


def _kick_weight(number: Any, last: Any) -> Any:
    """The leapfrog's weights 1/2, 1, ..., 1, 1/2, with END_SHARE moved from each end to its neighbour.

    The leapfrog's error in the energy is mostly a term at either end, which this cancels for a Gaussian of any scales
    as the share nears 1/16. So steps can be up to twice as long, at no extra gradient.
    The weights read the same both ways, so the trajectory stays reversible.
    """
    at_end, beside_end = (sum(tf.cast(tf.equal(number, x), tf.float64) for x in (k, last - k)) for k in (0, 1))
    return 1 - at_end / 2 + END_SHARE * (beside_end - at_end)


@dataclasses.dataclass(frozen=True)
class Hamiltonian:
    """HMC with a trajectory of a jittered length.

    It is written out because TFP's integrator asks for the density at every leapfrog step, which can take twice
    as long as the `gradient` alone. With None for that, every step calls `evaluate`, and the model is compiled once.

    `slack` is the error in the energy that is forgiven, as a share of the rise in log density. The kernel is exact
    only where it is zero.
    """

    evaluate: Callable[[Any], Evaluation]
    gradient: Callable[[Any], Any] | None
    geometry: Geometry
    trajectory_length: Any
    max_leapfrog_steps: Any
    slack: Any = 0.0

    def trajectory(self, step_size: Any, noise: Randomness) -> tuple[Any, Any]:
        """The number of leapfrog steps and their size. A last step of under 0.3 sizes is not worth its gradient."""
        length = self.trajectory_length * (1 + JITTER * (2 * noise.shared - 1))
        count = tf.clip_by_value(tf.math.ceil(length / step_size - 0.3), 1, self.max_leapfrog_steps)
        return count, tf.minimum(step_size, length / count)

    def transition(self, state: State, step_size: Any, noise: Randomness) -> tuple[State, Info]:
        """Integrates a trajectory, and accepts its end with the probability min(1, exp(-change in energy)).

        It carries the impulse j = p - p0. The velocity is then v = v0 + C j, and the kinetic energy changes by
        j'(v0 + v) / 2.
        """
        count, size = map(stored, self.trajectory(step_size, noise))
        zero, first_velocity = tf.constant(0, tf.float64), stored(self.geometry.root_times(noise.normal))

        def kick(number: Any, gradient: Any, impulse: Any) -> tuple[Any, Any]:
            # With no force where the gradient is undefined, a trajectory runs on, and its end shows what was wrong.
            force = where(~tf.math.is_nan(gradient), gradient, 0)
            impulse = stored(impulse + stored(_kick_weight(number, count) * size) * force)
            return first_velocity + self.geometry.times(impulse), impulse

        def leapfrog(number: Any, position: Any, impulse: Any) -> tuple[Any, ...]:
            assert self.gradient
            velocity, impulse = kick(number, self.gradient(position), impulse)
            return number + 1, position + size * velocity, impulse

        def evaluating(number: Any, position: Any, velocity: Any, impulse: Any, _: Evaluation) -> tuple[Any, ...]:
            position = position + size * velocity
            found = self.evaluate(position)
            return number + 1, position, *kick(number, found.gradient, impulse), found

        velocity, impulse = kick(zero, state.gradient, 0.0)
        if self.gradient:
            begun = (zero + 1, state.position + size * velocity, impulse)
            _, position, impulse = tf.while_loop(lambda number, *_: number < count, leapfrog, begun)
            end = self.evaluate(position)
            velocity, impulse = kick(count, end.gradient, impulse)
        else:
            here = Evaluation(state.log_density, state.gradient, tf.zeros_like(state.log_density))
            start = (zero + 1, state.position, velocity, impulse, here)
            _, position, velocity, impulse, end = tf.while_loop(lambda number, *_: number <= count, evaluating, start)
        kinetic_gain = lower_sum(impulse * (first_velocity + velocity), [0]) / 2
        is_valid = tf.math.is_finite(end.log_density) & tf.math.is_finite(lower_sum(end.gradient, [0]))
        rise = end.log_density - state.log_density
        log_ratio = tf.maximum(rise, rise * (1 + self.slack)) - kinetic_gain
        log_ratio = where(is_valid & tf.math.is_finite(kinetic_gain), log_ratio, -math.inf)
        rate = tf.exp(tf.minimum(log_ratio, 0))
        accept, hit_wall = noise.uniform < rate, ~is_valid & (kinetic_gain < DIVERGENCE)
        info = Info(
            acceptance_rate=rate,
            energy=lower_sum(noise.normal**2, [0]) / 2 - state.log_density - where(accept, log_ratio, 0),
            num_leapfrog_steps=count,
            is_divergent=(log_ratio < -DIVERGENCE) & ~hit_wall,
            hit_wall=hit_wall,
            is_undefined=hit_wall & ~tf.equal(end.log_density, -math.inf),
            fault=end.fault,
        )
        proposal = position, end.log_density, end.gradient
        return State(*(tf.where(accept, new, old) for new, old in zip(proposal, state, strict=True))), info
