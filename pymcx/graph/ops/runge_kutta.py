"""One error-controlled step, for many points at once, each with its own step size.

The explicit method is Dormand and Prince's, of order 5(4). `rosenbrock` has the implicit one.

SciPy's solvers cannot be compiled, and TFP's take one step size for a whole batch and do not make one native loop.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymcx.graph.node import Node, Operand, constant
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import rosenbrock
from pymcx.graph.ops.crossings import Levels, Point, hidden_pulse
from pymcx.graph.ops.loops import Nodes
from pymcx.graph.ops.shapes import concatenate, section, total

_WEIGHTS = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_FRACTIONS = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_ROUNDING = float(np.finfo(float).eps)
SAFETY, MOST_SHRINKING, MOST_GROWTH = 0.9, 0.2, 10.0  # These limit each change of the step, as in SciPy's RK45.
SHORTEST_FIRST_STEP = 1e-30  # A solve gives up at a step below this share of the time ahead, even at t = 0.
# A step that ends at a stop was not cut short by its error, so it says little about a solve being in trouble. It
# still counts a little towards `max_steps`, so that a period which tends to zero cannot make a solve endless.
STOPS_PER_STEP = 64
# An entry that is a mere trace, such as the rest of an absorbed dose, is seldom read. It keeps two digits fewer than
# the others, which takes 2.5 times fewer steps.
_TRACE_SLACK = 100.0
_BLUR = 1e-12  # A change of this share is far below any usual tolerance, and thousands of times the rounding.


class Dynamics(NamedTuple):
    """The right side of an ODE. The state comes in pieces, each with entries on its first axis and points on the rest.

    Attributes:
        slope: dy/dt, given the time and the state.
        blurred_slope: The same, with the functions in it off by `blurs`.
        next_stop: Given the time, the one that no step from there may pass, and the margin within which two times
            count as the same. None if steps are free.
        may_jump: Whether the slope is not known to be continuous.
        levels: The switches that `next_stop` does not know of.
    """

    slope: Callable[[Node, Nodes], Nodes]
    blurred_slope: Callable[[Node, Nodes], Nodes]
    next_stop: Callable[[Node], Nodes] | None
    may_jump: bool
    levels: Levels


@dataclass(frozen=True)
class Tolerances:
    """Each step keeps the error of every entry below `atol + rtol * |y|`. An `atol` of None follows the state."""

    rtol: float
    atol: float | None
    max_steps: int
    is_implicit: bool = False


def starting_scales(y0: Nodes) -> Nodes:
    """The size of each entry at the start, up to 1. One that starts at zero takes that of the whole state."""
    whole = _sum(ew.absolute(piece) for piece in y0)
    whole = ew.where(ew.greater(whole, 0.0), whole, 1.0)
    return [ew.minimum(ew.where(ew.equal(piece, 0.0), whole, ew.absolute(piece)), 1.0) for piece in y0]


def blurs(count: int) -> np.ndarray:
    """Relative errors that stand for rounding. No two are alike, so that the difference of two values moves too."""
    return _BLUR * (1 + np.arange(count) * np.sqrt(2) % 1)


def _blurred(point: Point, atols: Sequence[Operand]) -> Point:
    """A time that is earlier by its rounding, and a state that is off by `blurs` and `atols`."""
    width, rank = point.y[0].shape[0], point.y[0].ndim
    factors = 1 + blurs(width * len(point.y)).reshape(len(point.y), width, *(1,) * (rank - 1))
    moved = [y * constant(factor) + atol for y, factor, atol in zip(point.y, factors, atols, strict=True)]
    return Point(point.t * (1 - 8 * _ROUNDING), moved)


def _absolute_tolerances(scales: Nodes, y: Nodes, needs: Nodes) -> Nodes:
    """What each entry `needs`, up to 1e-10 of its starting scale and some fifty roundings of the whole state.

    1e-30 of the scale is added, or an entry that rises from zero would be followed from the smallest float on.
    """
    present = 1e-14 * _sum(map(ew.absolute, y))
    return [_smaller(need, _smaller(present, 1e-10 * x)) + 1e-30 * x for need, x in zip(needs, scales, strict=True)]


def _needs(f: Dynamics, h: Node, step: "Advance", sizes: Nodes, rtol: float) -> Nodes:
    """The error that an entry is allowed however small it is: a share of its size, and the rounding of its slope.

    A slope that is the difference of large terms shows it by moving when they are blurred.
    """
    blurred = f.blurred_slope(*_blurred(Point(step.end, step.y), [0.0] * len(sizes)))
    parts = zip(sizes, step.slope, blurred, strict=True)
    return [_TRACE_SLACK * rtol * size + h * ew.absolute(doubtful - slope) for size, slope, doubtful in parts]


class Progress(NamedTuple):
    """Where a solve stands.

    `stiffness` is positive if the last step's length times the fastest rate of change was above 1. Accuracy alone
    keeps that product near 0.3, and only stability, at 3.3, limits the steps of a stiff system.
    """

    t: Node
    h: Node
    steps: Node
    stiffness: Node
    y: Nodes
    slope: Nodes

    def flat(self) -> Nodes:
        return [self.t, self.h, self.steps, self.stiffness, *self.y, *self.slope]

    @staticmethod
    def of(nodes: Sequence[Node]) -> "Progress":
        t, h, steps, stiffness, *pieces = nodes
        return Progress(t, h, steps, stiffness, pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :])

    def is_going(self, end: Node, tolerances: Tolerances) -> Node:
        """False at `end`, past the step limit, and where the step is too short to move the time."""
        moving = ew.greater(self.h, _ROUNDING * self.t + SHORTEST_FIRST_STEP * end)
        return ew.logical_and(ew.logical_and(ew.less(self.t, end), moving), ew.less(self.steps, tolerances.max_steps))


def _combined(weights: Sequence[float], slopes: Sequence[Node]) -> Node:
    return functools.reduce(operator.add, (w * k for w, k in zip(weights, slopes, strict=True) if w))


def _sum(pieces: Iterable[Node]) -> Node:
    return functools.reduce(operator.add, (total(piece, [0]) for piece in pieces))


def _squared_norm(pieces: Iterable[Node]) -> Node:
    return _sum(map(ew.square, pieces))


class Advance(NamedTuple):
    """The state after a step, the slope there, each entry's error, and `Progress.stiffness`.

    `start` and `end` are the times just inside the step at which `first_slope` and `slope` were taken.
    """

    y: Nodes
    slope: Nodes
    error: Nodes
    stiffness: Operand
    start: Node
    end: Node
    first_slope: Nodes


def advance(f: Dynamics, t: Node, h: Node, y: Nodes, slope: Nodes, is_implicit: bool) -> Advance:
    """One step of length `h` from the state `y`, at which the slope is `slope`."""
    start, end = t, t + h
    if f.next_stop:  # The slope may jump at either end of the step, so there it is taken from just inside.
        inset = ew.minimum(f.next_stop(t)[1], _FRACTIONS[0] * h)
        start, end = t + inset, end - inset
        slope = f.slope(start, y)
    if is_implicit:

        def pieces(whole: Node) -> Nodes:
            width = y[0].shape[0]
            return [section(whole, 0, first, first + width) for first in range(0, whole.shape[0], width)]

        def whole_slope(time: Node, state: Node) -> Node:
            return concatenate(*f.slope(time, pieces(state)), axis=0)

        wholes = (concatenate(*parts, axis=0) for parts in (y, slope))
        ended, error = map(pieces, rosenbrock.step(whole_slope, start, end, h, *wholes))
        return Advance(ended, f.slope(end, ended), error, 0.0, start, end, slope)
    states, slopes = [y], [slope]
    for weights, fraction in zip(_WEIGHTS, _FRACTIONS, strict=True):
        states.append([piece + h * _combined(weights, ks) for piece, *ks in zip(y, *slopes, strict=True)])
        slopes.append(f.slope(end if fraction == 1 else t + fraction * h, states[-1]))
    slope_change, change = (_squared_norm(map(operator.sub, x[-1], x[-2])) for x in (slopes, states))
    errors = [h * _combined(_ERROR, ks) for ks in zip(*slopes, strict=True)]
    return Advance(states[-1], slopes[-1], errors, ew.square(h) * slope_change - change, start, end, slope)


def attempt(f: Dynamics, now: Progress, end: Node, tolerances: Tolerances, scales: Nodes) -> tuple[Progress, Node]:
    """Tries one step towards `end`. Also returns its length, which is 0 for a point that did not move."""
    going = now.is_going(end, tolerances)
    stop = ew.minimum(end, f.next_stop(now.t)[0]) if f.next_stop else end
    remaining = stop - now.t
    landing = ew.less_equal(remaining, now.h)
    h = ew.where(landing, remaining, ew.minimum(now.h, 0.5 * remaining))
    step = advance(f, now.t, h, now.y, now.slope, tolerances.is_implicit)
    sizes = [_larger(ew.absolute(old), ew.absolute(new)) for old, new in zip(now.y, step.y, strict=True)]
    if tolerances.atol is None:
        atols = _absolute_tolerances(scales, now.y, _needs(f, h, step, sizes, tolerances.rtol))
    else:
        atols = [constant(tolerances.atol)] * len(sizes)

    def relative_error(size: Node, atol: Operand, error: Node, first: Node, last: Node) -> Node:
        allowed = atol + tolerances.rtol * size
        if f.may_jump:  # The time is rounded too, which limits how closely a jump that was not read can be placed.
            allowed += (4 * _ROUNDING * now.t) * (ew.absolute(first) + ew.absolute(last))
        return error / allowed

    error = _squared_norm(map(relative_error, sizes, atols, step.error, now.slope, step.slope))
    accepted, factor = ew.logical_and(going, ew.less_equal(error, 1.0)), _step_factor(error)
    if f.levels.switches:
        ends = Point(step.start, now.y), Point(step.end, step.y)
        tangents = [_tangent(h, slope, now.y, step.y, sizes) for slope in (step.first_slope, step.slope)]
        may_hide, most = hidden_pulse(f.levels, ends, tangents, _blurred(ends[1], atols))
        accepted, factor = ew.logical_and(accepted, ew.logical_not(may_hide)), _smaller(most, factor)
    landed = ew.logical_and(accepted, landing)
    cost_of_landing = ew.as_float(ew.less(stop, end)) / STOPS_PER_STEP if f.next_stop else 0.0
    next_h = h * factor
    after = Progress(
        t=ew.where(accepted, ew.where(landing, stop, now.t + h), now.t),
        h=ew.where(going, ew.where(landed, ew.maximum(next_h, now.h), next_h), now.h),
        steps=now.steps + ew.where(landed, cost_of_landing, ew.as_float(going)),
        stiffness=ew.where(accepted, step.stiffness, now.stiffness),
        y=[ew.where(accepted, new, old) for new, old in zip(step.y, now.y, strict=True)],
        slope=[ew.where(accepted, new, old) for new, old in zip(step.slope, now.slope, strict=True)],
    )
    return after, ew.where(accepted, h, 0.0)


def _tangent(h: Node, slope: Nodes, first: Nodes, last: Nodes, sizes: Nodes) -> Point:
    """The change over a step that `slope` foretells. A stiff entry's slope is mostly error, so it is kept in bounds."""
    changes = []
    for rate, old, new, size in zip(slope, first, last, sizes, strict=True):
        changes.append(new - old + _smaller(_larger(h * rate - (new - old), -0.5 * size), 0.5 * size))
    return Point(h, changes)


def _smaller(a: Node, b: Node) -> Node:
    """Cheaper than `minimum`, since it keeps only a NaN of `b`."""
    return ew.where(ew.less(a, b), a, b)


def _larger(a: Node, b: Node) -> Node:
    """Cheaper than `maximum`, since it keeps only a NaN of `b`."""
    return ew.where(ew.greater(a, b), a, b)


def _step_factor(squared_error: Node) -> Node:
    """The usual factor is error ** (-1/5). This takes the power -3/16, whose square roots vectorise."""
    root = ew.sqrt(ew.sqrt(ew.sqrt(ew.sqrt(squared_error))))
    factor = SAFETY / (root * ew.sqrt(root))
    return ew.where(ew.greater(factor, MOST_SHRINKING), ew.minimum(factor, MOST_GROWTH), MOST_SHRINKING)
