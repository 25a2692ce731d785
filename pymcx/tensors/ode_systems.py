"""An ODE as nodes: its solve through any jumps, the ways in which that can fail, and the choice of a method.

The state has its entries on the first axis, and times are on the first axis too. A second axis runs over subjects.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from pymcx import seeds
from pymcx.graph.evaluation import Mapper, evaluate
from pymcx.graph.node import Node, results, substitute, unknowns
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import ode, shapes
from pymcx.graph.ops.random import KEY
from pymcx.graph.ops.reductions import every, some
from pymcx.graph.ops.runge_kutta import Tolerances
from pymcx.tensors import formulas as f
from pymcx.tensors.array_functions import take_along_axis
from pymcx.tensors.events import Jumps
from pymcx.tensors.scan import sweep
from pymcx.tensors.value import Value, as_value

# An explicit solve needs far fewer steps than these at this tolerance, unless stability and not accuracy limits them.
_TRIAL = Tolerances(rtol=1e-3, atol=None, max_steps=300)
_TRIAL_DRAWS = 8
MARGIN = 64 * np.finfo(float).eps  # Two times that differ by this share of their size may differ by rounding alone.


class Failures(NamedTuple):
    """Whether a solve failed in each way."""

    unsorted: Node
    stiff: Node
    too_long: Node
    blown_up: Node


@dataclasses.dataclass(frozen=True)
class System:
    """An `equation` whose time is counted from the placeholder `origin`."""

    origin: Node
    equation: ode.Equation

    def solve(
        self, y0: Node, t0: Node, times: Node, jumps: Jumps | None, tolerances: Tolerances
    ) -> tuple[Node, Failures]:
        """The state at each of `times`."""
        if jumps is None:
            return self._solve_smooth(y0, t0, times - t0, tolerances)
        return self._solve_through(y0, t0, Value(times), jumps, tolerances)

    def _solve_smooth(self, y0: Node, t0: Node, elapsed: Node, tolerances: Tolerances) -> tuple[Node, Failures]:
        solution = ode.solve(self.equation.given({self.origin: t0}), y0, elapsed, tolerances)
        count = elapsed.shape[0]
        earlier = shapes.concatenate(shapes.zeros((1, *t0.shape)), shapes.section(elapsed, 0, 0, count - 1), axis=0)
        in_order = Value(every(ew.greater_equal(elapsed, earlier)))
        is_finite = Value(every(ew.isfinite(solution.states), [0, 1])).reshape(t0.shape)
        failed = in_order & ~(Value(ew.equal(solution.reached, shapes.row(elapsed, count - 1))) & is_finite)
        spent, is_stiff = Value(solution.steps) >= tolerances.max_steps, Value(solution.stiffness) > 0
        ways = (~in_order, failed & spent & is_stiff, failed & spent & ~is_stiff, failed & ~spent)
        return solution.states, Failures(*(shapes.reshape(some(x.node), ()) for x in ways))

    def _solve_through(
        self, y0: Node, t0: Node, times: Value, jumps: Jumps, tolerances: Tolerances
    ) -> tuple[Node, Failures]:
        """Puts the jumps and the times in one order, and solves from each to the next.

        At a tie the jump is first, also where rounding has made it later, as 3 * 0.1 is later than 0.3.
        """
        count, nothing = len(jumps.times), np.zeros((len(times), *y0.shape))
        moments = f.concatenate([f.where(jumps.times < times[-1], jumps.times, times[-1]), times], 0)
        earliest = jumps.times - MARGIN * abs(jumps.times)
        is_in_time = (earliest <= times[-1])[:, None]
        keeps = f.concatenate([f.where(is_in_time, jumps.keeps, 1.0), nothing + 1], 0)
        adds = f.concatenate([f.where(is_in_time, jumps.adds, 0.0), nothing], 0)
        order = as_value(np.argsort(f.concatenate([f.where(earliest < times[-1], earliest, times[-1]), times], 0), 0))

        def cross(state: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
            (y, start), (end, keep, add) = state, row
            end = f.where((end < start) & (end >= start - MARGIN * abs(start)), start, end)
            states, failures = self._solve_smooth(y.node, start.node, (end - start)[None].node, tolerances)
            after = Value(states)[0] * keep + add
            # Given all the results of the solve, the gradient need not repeat it.
            return [after, end], [after, *map(Value, (*failures, *results(states.inputs[0])))]

        rows = [take_along_axis(moments, order, 0), *(take_along_axis(x, order[:, None], 0) for x in (keeps, adds))]
        states, *failures = sweep(cross, [y0, t0], rows).emitted[: 1 + len(Failures._fields)]
        places = np.argsort(order, 0)[count:]
        found = take_along_axis(states, places[:, None], 0)
        unsorted = failures[0].any() | (times[1:] < times[:-1]).any()
        return found.node, Failures(unsorted.node, *(x.any().node for x in failures[1:]))

    def is_stiff(self, y0: Node, t0: Node, times: Node) -> bool:
        """Whether stability holds an explicit solve back at a quarter or more of a few draws from the prior."""
        verdict = self._solve_smooth(y0, t0, times - t0, _TRIAL)[1].stiff
        while variables := [x for x in unknowns([verdict]) if x is not KEY]:
            if not all("default" in x.attrs for x in variables):  # It is inside a loop, whose state has no prior.
                return False
            (verdict,) = substitute([verdict], {x: x.attrs["default"]() for x in variables})
        if not unknowns([verdict]):
            return bool(evaluate([verdict])[0])
        (verdicts,) = Mapper([KEY], [verdict])(np.full(_TRIAL_DRAWS, float(seeds.key(0, "stiffness"))))
        return bool(verdicts.mean() >= 0.25)

    def ties_subjects(self) -> bool:
        """Whether one subject's slope changes with another's state or time, at a made-up point."""
        t, y, slope, *_ = self.equation
        halves = [np.arange(t.size) % 2 == side for side in (0, 1)]
        return any(_moves_with(slope, t, y, moved)[:, ~moved].any() for moved in halves)


def _moves_with(node: Node, t: Node, y: Node, subjects: np.ndarray) -> np.ndarray:
    """Which entries of `node` change with the time and the state of these `subjects`, at a made-up point."""
    random = seeds.generator(0, "subjects")
    point = {x: random.uniform(0.2, 0.8, x.shape).astype(x.dtype) for x in dict.fromkeys([*unknowns([node]), t, y])}
    point |= {x: np.zeros(x.shape) for x in point if x.attrs.get("whole")}
    (before,) = evaluate([node], point)
    (after,) = evaluate([node], point | {x: point[x] + subjects * math.e for x in (t, y)})
    return np.asarray((before != after) & ~(np.isnan(before) & np.isnan(after)))


def by_subject(node: Node, t: Node, y: Node) -> Node:
    """The entries of a part of a slope on one axis, and then the subjects, wherever `f` had put their axis."""
    if not t.ndim:
        return shapes.flatten(node)
    axes = [axis for axis, length in enumerate(node.shape) if length == t.size]
    if len(axes) > 1:
        moves = _moves_with(node, t, y, np.arange(t.size) == 0)
        axes = [axis for axis in axes if not np.moveaxis(moves, axis, 0)[1:].any()]
    if not axes:  # The subjects share an axis with something else, so each must heed the entries of all.
        return shapes.broadcast(shapes.reshape(node, (node.size, 1)), (node.size, t.size))
    return shapes.reshape(shapes.move_axis(node, axes[-1], node.ndim - 1), (node.size // t.size, t.size))
