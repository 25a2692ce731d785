"""A model's log density and gradient at any number of points, from a compiled program."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pymcx import limits
from pymcx.backend.lowering import get_row, put_row
from pymcx.backend.program import Device, aligned_empty
from pymcx.backend.runtime import tf
from pymcx.compiler.program import Program, Tensors, lower_invariants
from pymcx.compiler.rows.tiling import for_device
from pymcx.errors import ModelError
from pymcx.graph.batching import batch
from pymcx.graph.evaluation import Mapper, items_per_pass
from pymcx.graph.lowering import lower_sharing
from pymcx.graph.node import placeholder
from pymcx.graph.ops.random import KEY
from pymcx.model.inspection.points import check_point
from pymcx.model.model import Model
from pymcx.model.target.counts import Windows
from pymcx.model.target.enumeration import Finite
from pymcx.model.target.plan import Plan
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.sampling.adaptation.starting import valid_state
from pymcx.sampling.run.progress import Status
from pymcx.sampling.run.state import State
from pymcx.sampling.steps import require_model
from pymcx.target import Coordinates, Role, Target

WIDTH = 8  # The compiled program works on this many points at once, which fills the processor's vector registers.
MAX_BATCHES = 64  # One call takes up to this many batches of points.
COSTLY = 2**16  # From this cost, a few thousand gradients take longer than compiling another program.
PHASE_WORK = 2**29  # A phase of a fit may take this product of gradients and their cost, which is some seconds' work.
FEWEST_GRADIENTS = 2000  # However costly they are, a phase may take this many: a few hundred steps from each start.
COMPILING_WORK = 2**28  # Compiling a program takes about as long as this much work.
DENSE_UP_TO = 1000  # With more coordinates, a Hessian costs more gradients than the steps that it saves.


class _Compiled:
    """Loops over batches inside one call, since a call costs more than a small model's gradient."""

    def __init__(self, target: Target, with_gradient: bool, width: int) -> None:
        self._position, self._factors = placeholder((target.dimension, width)), target.factors
        self._width = width
        outputs = [target.log_density, target.gradient] if with_gradient else [target.log_density]
        (self._outputs,) = for_device(Device(), batch(outputs, {target.position: self._position}, width))
        # A call for one batch carries the room for all of them, so that room must stay small.
        self.batches = min(items_per_pass(WIDTH * self._position.size), MAX_BATCHES)
        arguments = {"points": (self.batches, *self._position.shape), "factors": self._factors.shape, "count": ()}
        self._program = Program(self._emit, arguments, [self._position, self._factors], self._outputs, "density")

    def _emit(self, given: dict[str, Any], tensors: Tensors) -> list[Any]:
        tensors[self._factors] = given["factors"]
        lower_invariants(self._outputs, [self._position], tensors)

        def step(index: Any, *stacks: Any) -> tuple[Any, ...]:
            rows = lower_sharing(self._outputs, {**tensors, self._position: get_row(given["points"], index)})
            return index + 1, *(put_row(stack, index, row) for stack, row in zip(stacks, rows, strict=True))

        count = tf.cast(given["count"], tf.int32)
        empty = [tf.zeros((self.batches, *node.shape), tf.float64) for node in self._outputs]
        return list(tf.while_loop(lambda index, *_: index < count, step, (0, *empty))[1:])

    def __call__(self, points: np.ndarray, factors: np.ndarray, count_work: Callable[[int], None]) -> list[np.ndarray]:
        """Each output, with a row for each point. `count_work` is told the number of points as they are done."""
        (count, dimension), width = points.shape, self._width
        if count > (most := self.batches * width):
            parts = [self(points[start : start + most], factors, count_work) for start in range(0, count, most)]
            return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
        used = -(-count // width)
        padded = points[np.minimum(np.arange(used * width), count - 1)] if count % width else points
        feed = aligned_empty((self.batches, dimension, width))
        feed[:used] = padded.reshape(used, width, dimension).transpose(0, 2, 1)
        stacks = self._program({"points": feed, "factors": factors, "count": used})
        count_work(count)
        return [x[:used].swapaxes(1, -1).reshape(used * width, *x.shape[1:-1])[:count] for x in stacks]


def windows_of(model: Model) -> Windows:
    """The first windows of the model's counts without a bound."""
    require_model(model)
    return Windows(model.record)


class Density:
    """The log density of `model` on the unconstrained scale. Here and throughout this package, points are rows.

    `factors` chooses the coordinates of recentred variables, and may be set. Without `jacobian` the density is that of
    the variables on their own scale, and nothing is recentred.
    """

    def __init__(self, model: Model, jacobian: bool, windows: Mapping[str, Finite] | None = None) -> None:
        require_model(model)
        self.trace, self.plan = model.record.trace, plan_of(model.record, windows=windows)
        self._check_plan(self.plan)
        self.target = target_of(model.record, self.plan, jacobian=jacobian)
        self.dimension, self.factors = self.target.dimension, self.target.no_factors
        limits.require_arrays((WIDTH, self.target.largest_array), compiles=True)
        self._undefined = -math.inf, np.empty(0)  # The highest value that had no gradient, and its point.
        self._idle_work = 0  # The work that went on filling up batches for single points.
        self.begin("searching")

    def begin(self, phase: str, allowance: int | None = None) -> None:
        """Starts a phase of the work, with its own allowance of evaluations."""
        self._status = Status(phase, 0, allowance or self.allowance, "evaluations")

    def status(self) -> Status:
        """For the progress display, whose thread may call it at any moment. A phase may end before its total."""
        return self._status._replace(total=max(self._status.total, self._status.done))

    def _count_work(self, points: int) -> None:
        self._status = self._status._replace(done=self._status.done + points)

    @property
    def allowance(self) -> int:
        """The gradients that a phase may take. Counting them, and not the time, keeps a fit repeatable."""
        return max(PHASE_WORK // self.cost, FEWEST_GRADIENTS)

    @property
    def remaining(self) -> int:
        """What is left of this phase's allowance."""
        return max(self._status.total - self._status.done, 0)

    @property
    def affords_hessian(self) -> bool:
        """Whether the few Hessians of a search, at two gradients for each coordinate, fit well into its allowance."""
        return self.dimension <= min(DENSE_UP_TO, self.allowance // 16)

    def _check_plan(self, plan: Plan) -> None:
        for name, method in plan.methods.items():
            if method.role in (Role.GRADIENT, Role.SUMMED_OUT, Role.AFTERWARDS):
                continue
            variable = self.trace.latents[name]
            if variable.dist.support.discrete and name not in plan.finite:
                raise ModelError(
                    f"{name!r} is discrete and cannot be summed out: it has no bound, and either its posterior reaches "
                    "further than a sum can afford, or it is tied to other counts. Bound it with pm.Truncated, give "
                    "what it depends on firmer priors, or use pm.sample.",
                    variable.source,
                )
            reason = (
                "is discrete and cannot be summed out"
                if variable.dist.support.discrete
                else "changes the log density only by jumps, or through a black box without gradient="
            )
            raise ModelError(
                f"{name!r} {reason}, so there is no gradient for an optimiser to follow. Use pm.sample.",
                variable.source,
            )

    def _evaluate(self, points: np.ndarray, with_gradient: bool) -> list[np.ndarray]:
        """Single points get a program of their own once filling up their batches has cost as much as compiling it."""
        width = WIDTH
        if len(points) == 1 and self.cost >= COSTLY:
            self._idle_work += WIDTH // 2 * self.cost  # Alone, a point takes up to half the time of a whole batch.
            width = 1 if self._idle_work > COMPILING_WORK else WIDTH
        if (key := ("density", with_gradient, width)) not in self.target.cache:
            self.target.cache[key] = _Compiled(self.target, with_gradient, width)
        return self.target.cache[key](points, self.factors, self._count_work)

    @property
    def cost(self) -> int:
        """The size of the largest array that a point needs: a measure of work that, unlike time, is repeatable."""
        return max(self.target.largest_array, 1)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient. Where either is not finite, they are -inf and zero."""
        values, gradients = self._evaluate(points, with_gradient=True)
        if not math.isfinite(values.sum() + gradients.sum()):
            invalid = ~np.isfinite(values + gradients.sum(1))
            heights = np.where(np.isfinite(values) & ~np.isfinite(gradients).all(1), values, -math.inf)
            if heights.max() > self._undefined[0]:
                self._undefined = heights.max(), points[heights.argmax()].copy()
            values[invalid], gradients[invalid] = -math.inf, 0.0
        return values, gradients

    def undefined_gradient(self, height: float) -> str | None:
        """Says where the gradient was not finite, if that kept a search from a point higher than `height`."""
        if self._undefined[0] <= height:
            return None
        causes = self.target.explain(self._undefined[1], self.factors)
        text = "The search was kept from a higher point, at which the gradient is NaN or infinite."
        return "\n".join([text, *causes])

    def heights(self, points: np.ndarray) -> np.ndarray:
        """The log density alone, which may be NaN. A costly one has a program of its own, without the gradient."""
        return self._evaluate(points, with_gradient=self.cost < COSTLY)[0]

    def starts(self, generator: np.random.Generator, init: Mapping[str, Any] | None) -> np.ndarray:
        """WIDTH valid points, which agree with `init` on the variables that it has."""

        def probe(position: np.ndarray) -> State:
            values, gradients = self(position.T)
            return State(position, values, gradients.T)

        given = [] if init is None else [check_point(self.trace, init, partial=True)] * WIDTH
        return valid_state(self.target, probe, generator, WIDTH, self.factors, given, [0]).position.T.copy()

    @functools.cached_property
    def bounded(self) -> np.ndarray:
        """Which coordinates belong to a variable that does not range over all numbers."""
        places = self.target.coordinates
        flags = [not self.trace.latents[place.name].dist.support.is_real_line for place in places]
        return np.repeat(flags, [place.size for place in places])

    def place_of(self, entry: int) -> Coordinates:
        """The variable to which a coordinate belongs."""
        return next(place for place in self.target.coordinates if entry < place.span.stop)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The variables that make up the position, on their own scale, with a row for each point."""
        target, names = self.target, [place.name for place in self.target.coordinates]
        if "own scale" not in target.cache:
            nodes = [target.values[name] for name in names]
            target.cache["own scale"] = Mapper([target.position], nodes, [target.factors, KEY])
        arrays = target.cache["own scale"](points.T, self.factors, 0.0)
        return {name: np.moveaxis(array, -1, 0) for name, array in zip(names, arrays, strict=True)}
