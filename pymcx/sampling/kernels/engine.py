"""The compiled loop: one call runs many transitions of a block. Warm-up and sampling share it: tuning is input."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pymcx.backend.cpu.sums import lower_product
from pymcx.backend.lowering import get_row, put_row
from pymcx.backend.program import Device
from pymcx.backend.resident import first_rows
from pymcx.backend.runtime import tf
from pymcx.compiler.payoff import repays_compiling
from pymcx.compiler.program import Program, Tensors, lower_invariants
from pymcx.compiler.rows.tiling import for_device
from pymcx.graph.batching import batch
from pymcx.graph.lowering import lower_sharing
from pymcx.graph.node import Node, Shape, placeholder
from pymcx.sampling.adaptation.step_size import LARGEST_STEP, RANDOM_WALK_ACCEPT, updated
from pymcx.sampling.kernels.hmc import Evaluation, Geometry, Hamiltonian, Info, Randomness
from pymcx.sampling.kernels.metropolis_gibbs import build_sweep
from pymcx.sampling.kernels.stock import NoUTurn, StockHamiltonian
from pymcx.sampling.run.noise import Page, Stream, blank_page, generated, page_length
from pymcx.sampling.run.state import WALL, Metric, Records, Stat, State, Tuning
from pymcx.target import Role, Target

At = Callable[..., list[Any]]  # It gives the tensors of some nodes at a position.
KERNELS = {"hmc": Hamiltonian, "tfp_hmc": StockHamiltonian, "nuts": NoUTurn}
MOST_METRICS = 8  # The matrices of so many metrics are kept, as working them out can cost more than a chunk.


def engine_for(target: Target, width: int, tuning: Tuning, device: Device) -> "Engine":
    key = ("engine", width, tuning.method, tuning.metric.rank, device)
    if key not in target.cache:
        target.cache[key] = Engine(target, *key[1:])
    return target.cache[key]


class Engine:
    """The compiled transitions of one target, for one width of block, kernel, rank of metric and device."""

    def __init__(self, target: Target, width: int, method: str, rank: int, device: Device) -> None:
        self.target, self.width, self.method = target, width, method
        self.dense = rank == target.smooth
        self.seconds_per_gradient = math.inf  # The last measurement sizes the next chunk, and cannot change a draw.
        smooth, rest = target.smooth, target.dimension - target.smooth
        self._position = placeholder((target.dimension, width))
        self._density = batch(
            [target.log_density, target.gradient, target.fault], {target.position: self._position}, width
        )
        self._sweep_inputs: list[Node] = []
        self._sweep: list[Node] = []
        if rest:
            sweep = build_sweep(target)
            noise = [placeholder((*x.shape, width)) for x in (sweep.normal, sweep.uniform)]
            wide = {target.position: self._position, sweep.normal: noise[0], sweep.uniform: noise[1]}
            self._sweep_inputs, self._sweep = [*noise, sweep.scales], batch(sweep.outputs, wide, width)
        self._density, self._gradient, self._sweep = for_device(device, self._density, self._density[1:2], self._sweep)
        if not repays_compiling(self._gradient, self._density, self._position):
            self._gradient = []  # Every leapfrog step then works out the density too.
        self._outputs = self._density + self._gradient + self._sweep
        self._self_tuned = _self_tuned(target)
        self.page_length = page_length(target, width, device)
        self._blank = Stream(0.0) if device.is_gpu else blank_page(target, width)
        arguments: dict[str, Shape] = {
            **{"position": (target.dimension, width), "log_density": (width,), "gradient": (smooth, width)},
            **{name: np.shape(x) for name, x in self._blank._asdict().items()},
            **{"factors": target.factors.shape, "gains": (self.page_length,)},
            **{"scale": (smooth, 1), "left": (smooth, rank), "right": (rank, smooth), "root_right": (rank, smooth)},
            **{"proposal_scales": (rest,), "self_tuned": (rest,), "smallest_scales": (rest,)},
            **dict.fromkeys(
                ("first", "count", "step_size", "trajectory_length", "max_leapfrog_steps", "target_accept", "slack"), ()
            ),
        }
        self._smallest_scales = np.zeros(rest)  # A smaller scale than 0.5 gives no shorter whole step.
        for place in target.coordinates:
            if place.method.role is Role.DISCRETE_METROPOLIS and place.method.proposal_sd is None:
                self._smallest_scales[place.span.start - smooth : place.span.stop - smooth] = 0.5
        inputs = [self._position, target.factors, *self._sweep_inputs]
        variant = (method, len(target.causes))
        self._program = Program(self._emit, arguments, inputs, self._outputs, variant, device)
        self._metrics: dict[int, tuple[Metric, dict[str, np.ndarray]]] = {}  # Blocks take turns, each with its own.

    def run(
        self, state: State, tuning: Tuning, page: Page | Stream, gains: np.ndarray, **settings: float
    ) -> tuple[Records, float, np.ndarray]:
        """One transition for each of `gains`. Also gives the new step size and proposal scales.

        `settings` are the `first` row of the page or stream to use, and the kernel's `max_leapfrog_steps` and `slack`.
        On a GPU, the positions and gradients stay there until they are indexed.
        """
        *records, _, _, step_size, scales = self._call(state, tuning, page, gains, settings)
        positions, gradients, stats = (first_rows(array, len(gains)) for array in records)
        return Records(positions, gradients, np.asarray(stats)), float(np.asarray(step_size)), np.asarray(scales)

    def probe(self, position: np.ndarray, tuning: Tuning) -> State:
        """The state at `position`. Its log density is not finite where it, or the gradient, is not."""
        unknown = State(position, np.full(self.width, -math.inf), np.zeros((self.target.smooth, self.width)))
        gains = np.zeros(int(self._probes_by_transition))
        settings = {"first": 0.0, "max_leapfrog_steps": 1, "trajectory_length": 0, "slack": 0}
        log_density, gradient = map(np.asarray, self._call(unknown, tuning, self._blank, gains, settings)[3:5])
        return State(position, np.where(np.isfinite(gradient).all(0), log_density, -math.inf), gradient)

    @property
    def _probes_by_transition(self) -> bool:
        """A trajectory of no length is accepted wherever it is valid, which saves compiling the density once more."""
        return self.method == "hmc" and not self._sweep and self.target.smooth > 0

    def _call(
        self, state: State, tuning: Tuning, page: Page | Stream, gains: np.ndarray, settings: dict[str, float]
    ) -> list[Any]:
        _, matrices = self._metrics.get(id(tuning.metric), (None, None))
        if matrices is None:
            if len(self._metrics) >= MOST_METRICS:
                self._metrics = {}
            matrices = metric_arguments(tuning.metric, self.dense)
            self._metrics[id(tuning.metric)] = tuning.metric, matrices
        for array in (*matrices.values(), tuning.factors):
            array.flags.writeable = False  # A GPU then keeps its copy.
        arguments = {
            **state._asdict(),
            **page._asdict(),
            **matrices,
            "count": len(gains),
            "gains": np.concatenate([gains, np.zeros(self.page_length - len(gains))]),
            "factors": tuning.factors,
            "proposal_scales": tuning.proposal_scales,
            "self_tuned": self._self_tuned,
            "smallest_scales": self._smallest_scales,
            "step_size": tuning.step_size,
            "trajectory_length": tuning.trajectory_length * tuning.trajectory_share,
            "target_accept": tuning.target_accept,
        }
        return self._program.results(arguments | settings)

    def _emit(self, given: dict[str, Any], tensors: Tensors) -> list[Any]:
        tensors[self.target.factors] = given["factors"]
        lower_invariants(self._outputs, [self._position, *self._sweep_inputs], tensors)

        def at(position: Any, nodes: list[Node], others: Tensors | None = None) -> list[Any]:
            return lower_sharing(nodes, {**tensors, self._position: position, **(others or {})})

        position, log_density, gradient = given["position"], given["log_density"], given["gradient"]
        if not self._probes_by_transition:
            fresh, stale = at(position, self._density[:2]), tf.math.is_inf(log_density)
            log_density, gradient = tf.where(stale, fresh[0], log_density), tf.where(stale, fresh[1], gradient)
        first, count = (tf.cast(given[name], tf.int32) for name in ("first", "count"))

        def step(index: Any, state: State, step_size: Any, scales: Any, records: Records) -> tuple[Any, ...]:
            if isinstance(self._blank, Stream):
                noise = generated(self.target, self.width, given["key"], given["first"] + tf.cast(index, tf.float64))
            else:
                noise = Page(get_row(given["normal"], first + index), get_row(given["uniform"], first + index))
            gain = get_row(given["gains"], index)
            state, step_size, scales, stats = self._transition(at, given, state, step_size, scales, noise, gain)
            rows = state.position, state.gradient, stats
            records = Records(*(put_row(stack, index, row) for stack, row in zip(records, rows, strict=True)))
            return index + 1, state, step_size, scales, records

        heights = self.target.dimension, self.target.smooth, len(Stat)
        empty = Records(*(tf.zeros([self.page_length, height, self.width], tf.float64) for height in heights))
        start = 0, State(position, log_density, gradient), given["step_size"], given["proposal_scales"], empty
        _, state, step_size, scales, records = tf.while_loop(lambda index, *_: index < count, step, start)
        return [*records, state.log_density, state.gradient, step_size, scales]

    def _transition(
        self, at: At, given: dict[str, Any], state: State, step_size: Any, scales: Any, noise: Page, gain: Any
    ) -> tuple[State, Any, Any, Any]:
        """Gives the new state, step size and proposal scales, and the statistics."""
        stats = dict.fromkeys(Stat, tf.zeros([self.width], tf.float64))
        if self.target.smooth:
            state, stats, rate = self._follow_gradient(at, given, state, step_size, noise)
            step_size = tf.minimum(updated(step_size, gain, rate, given["target_accept"]), LARGEST_STEP)
        if self._sweep:
            state, rates, fault = self._sweep_once(at, state, scales, noise)
            scales = updated(scales, given["self_tuned"] * gain, tf.reduce_mean(rates, 1), RANDOM_WALK_ACCEPT)
            scales = tf.maximum(scales, given["smallest_scales"])
            stats[Stat.FAULT] = tf.where(fault > 0, fault, stats[Stat.FAULT])
            if not self.target.smooth:
                stats[Stat.ACCEPTANCE_RATE], stats[Stat.ENERGY] = tf.reduce_mean(rates, 0), -state.log_density
        stats[Stat.LP] = state.log_density
        return state, step_size, scales, tf.stack([stats[stat] for stat in Stat])

    def _follow_gradient(
        self, at: At, given: dict[str, Any], state: State, step_size: Any, noise: Page
    ) -> tuple[State, dict[Stat, Any], Any]:
        """Also returns the block's acceptance rate, in which a proposal that met a wall has no say."""
        smooth = self.target.smooth

        def whole(moving: Any) -> Any:
            return tf.concat([moving, state.position[smooth:]], 0) if self._sweep else moving

        kernel = KERNELS[self.method](
            evaluate=lambda moving: Evaluation(*at(whole(moving), self._density)),
            gradient=(lambda moving: at(whole(moving), self._gradient)[0]) if self._gradient else None,
            geometry=_geometry(given, self.dense),
            trajectory_length=given["trajectory_length"],
            max_leapfrog_steps=given["max_leapfrog_steps"],
            slack=given["slack"],
        )
        randomness = Randomness(normal=noise.normal[:smooth], uniform=noise.uniform[0], shared=noise.uniform[1, 0])
        moved, info = kernel.transition(state._replace(position=state.position[:smooth]), step_size, randomness)
        info = Info(*(tf.broadcast_to(tf.cast(x, tf.float64), [self.width]) for x in info))
        unnamed = WALL + info.is_undefined * (len(self.target.causes) + 1 - WALL)
        stats = {
            Stat.ENERGY: info.energy,
            Stat.ACCEPTANCE_RATE: info.acceptance_rate,
            Stat.N_STEPS: info.num_leapfrog_steps,
            Stat.STEP_SIZE: tf.fill([self.width], step_size),
            Stat.DIVERGING: info.is_divergent,
            Stat.FAULT: info.hit_wall * tf.where(info.fault > 0, info.fault, unnamed),
        }
        rate = tf.reduce_sum(info.acceptance_rate) / tf.maximum(tf.reduce_sum(1 - info.hit_wall), 1)
        return moved._replace(position=whole(moved.position)), stats, rate

    def _sweep_once(self, at: At, state: State, scales: Any, noise: Page) -> tuple[State, Any, Any]:
        given = noise.normal[self.target.smooth :], tf.reshape(noise.uniform[2:], self._sweep_inputs[1].shape), scales
        position, rates, fault = at(state.position, self._sweep, dict(zip(self._sweep_inputs, given, strict=True)))
        return State(position, *at(position, self._density[:2])), rates, fault


def _self_tuned(target: Target) -> np.ndarray:
    places = target.swept
    tuned = [place.method.proposal_sd is None and place.method.role is not Role.GIBBS for place in places]
    return np.repeat(np.array(tuned, float), [place.size for place in places])


def metric_arguments(metric: Metric, dense: bool) -> dict[str, np.ndarray]:
    """The covariance is scale**2 + left @ right, and its root is scale + left @ root_right.

    If the metric is dense, they are `right` and `root_right` themselves.
    """
    scale = metric.scale[:, None]
    left = scale * metric.basis
    if dense:
        root = (left * np.sqrt(metric.stretch)) @ metric.basis.T
        return {"scale": scale, "left": left, "right": root @ root.T, "root_right": root}
    right, root_right = (metric.stretch - 1) * left, (np.sqrt(metric.stretch) - 1) * metric.basis
    return {"scale": scale, "left": left, "right": right.T, "root_right": root_right.T}


def _geometry(given: dict[str, Any], dense: bool) -> Geometry:
    scale, left, right, root_right = (given[name] for name in ("scale", "left", "right", "root_right"))
    if dense:
        return Geometry(*(functools.partial(lower_product, x) for x in (right, root_right, tf.transpose(root_right))))

    def diagonal_plus(diagonal: Any, outer: Any, inner: Any) -> Callable[[Any], Any]:
        return lambda x: diagonal * x + lower_product(outer, lower_product(inner, x))

    transposed = diagonal_plus(scale, tf.transpose(root_right), tf.transpose(left))
    return Geometry(diagonal_plus(scale**2, left, right), diagonal_plus(scale, left, root_right), transposed)
