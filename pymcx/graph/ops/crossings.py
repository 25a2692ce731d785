"""Watches, step by step, the switches of an ODE's slope whose times cannot be read in advance, as those on the state.

Each switch has a level, which is zero where it switches. The error estimate of a step sees a switch that lies between
its ends. It does not see a pulse that begins and ends between two stages, so a step that may hold one is taken again,
and is aimed to end inside it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pymcx.graph.gradient import gradients
from pymcx.graph.node import Node
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.loops import Nodes
from pymcx.graph.ops.reductions import largest, smallest, some
from pymcx.graph.ops.shapes import total

_DIFFERENCE = 1e-6  # The rate of a level is its change over this share of a step.
_LEAST_AIM, _MOST_AIM = 0.01, 0.9  # A step that is taken again keeps such a share of its length.
_MOST_PERIODS, _USUAL_PERIODS = 0.5, 0.4  # A step covers so much of the period of a level, at most and as a rule.


class Switch(NamedTuple):
    """The kind of a switch.

    Attributes:
        jumps: Whether the slope may jump there, and not only bend.
        periodic: It switches at every whole number of its level, and not only at zero.
        width: The range of the level over which it switches, which is 0 unless it is smooth.
    """

    jumps: bool = False
    periodic: bool = False
    width: float = 0.0


class Point(NamedTuple):
    """A time and a state, or a change in them."""

    t: Node
    y: Nodes

    def plus(self, share: Node | float, change: "Point") -> "Point":
        return Point(self.t + share * change.t, [y + share * dy for y, dy in zip(self.y, change.y, strict=True)])


class Levels(NamedTuple):
    """`at` gives the level of each of `switches` at a time and a state, with its entries on the first axis."""

    switches: Sequence[Switch]
    at: Callable[[Node, Nodes], Nodes]

    def rates(self, point: Point, tangent: Point, side: int) -> Nodes:
        """The change in each level along a whole `tangent`, from a difference after `point`, or before it for -1."""
        share = side * _DIFFERENCE
        pairs = zip(self.at(*point), self.at(*point.plus(share, tangent)), strict=True)
        return [(moved - here) * (1 / share) for here, moved in pairs]


def _from_threshold(switch: Switch, first: Node, last: Node) -> tuple[Node, Node]:
    """A level at the two ends of a step, less the nearest value at which it switches."""
    threshold = ew.rint(0.5 * (first + last)) if switch.periodic else 0.0
    return first - threshold, last - threshold


def _crosses(first: Node, last: Node, rate: Node) -> Node:
    """A level that moved against its own rate has jumped at another switch, as a remainder does."""
    changes_side = ew.not_equal(ew.sign(first), ew.sign(last))
    return ew.logical_and(changes_side, ew.greater(ew.sign(last - first) * rate, 0.0))


def hidden_pulse(levels: Levels, ends: Sequence[Point], tangents: Sequence[Point], blurred: Point) -> tuple[Node, Node]:
    """Whether a step may hold a pulse, and the most that the next one may be as a multiple of its length.

    `tangents` are the changes over the step that the slope at each of its two `ends` foretells. `blurred` is the last
    end, moved by as much as rounding leaves it in doubt.
    """
    rates = levels.rates(ends[0], tangents[0], 1), levels.rates(ends[1], tangents[1], -1)
    values = (levels.at(*point) for point in (*ends, blurred))
    earliest, latest, suspects, periods = [], [], [], []
    for switch, start, end, doubtful, first_rate, last_rate in zip(levels.switches, *values, *rates, strict=True):
        first, last = _from_threshold(switch, start, end)
        blur = switch.width + ew.absolute(doubtful - end)
        crosses = _crosses(first, last, first_rate + last_rate)
        place, doubt = first / (first - last), blur / ew.absolute(first - last)
        dips, dip = _dip(first, last, first_rate, last_rate, blur)
        earliest.append(smallest(ew.where(crosses, place + doubt, ew.where(dips, dip, math.inf)), [0]))
        latest.append(largest(ew.where(crosses, place - doubt, ew.where(dips, dip, -math.inf)), [0]))
        suspects.append(some(dips, [0]))
        if switch.periodic:
            periods.append(largest(ew.absolute(last - first), [0]))
    begins, stops = functools.reduce(ew.minimum, earliest), functools.reduce(ew.maximum, latest)
    may_hide = functools.reduce(ew.logical_or, suspects, ew.less(begins, stops))
    factor = ew.where(may_hide, ew.minimum(ew.maximum(0.5 * (begins + stops), _LEAST_AIM), _MOST_AIM), math.inf)
    if periods:
        covered = functools.reduce(ew.maximum, periods)
        may_hide = ew.logical_or(may_hide, ew.greater(covered, _MOST_PERIODS))
        factor = ew.minimum(factor, _USUAL_PERIODS / covered)
    return may_hide, factor


def _dip(first: Node, last: Node, first_rate: Node, last_rate: Node, blur: Node) -> tuple[Node, Node]:
    """Whether a level with one sign at both ends may have had the other in between, and where in the step.

    The tangent at an end then crosses zero within the step. One that does so only since the level is curved is told
    apart by the other end, which is then on its way.
    """
    side = ew.sign(first)
    before, after, falling, rising = side * first, side * last, -side * first_rate, side * last_rate
    ahead, behind = ew.greater(falling, before + blur), ew.greater(rising, after + blur)
    leaves = ew.logical_and(ahead, ew.logical_or(behind, ew.greater(after, before + blur)))
    returns = ew.logical_and(behind, ew.logical_or(ahead, ew.greater(before, after + blur)))
    entry, way_out = before / falling, 1 - after / rising
    place = 0.5 * (ew.where(leaves, entry, way_out) + ew.where(returns, way_out, entry))
    return ew.logical_and(ew.greater(after, 0.0), ew.logical_or(leaves, returns)), place


def moving_with_jump(
    levels: Levels, slope: Callable[[Node, Nodes], Nodes], start: Point, end: Point, time: Node
) -> Nodes:
    """The state at `end`, with the gradient that it has through the moment of a jump in the slope within the step.

    A level that is higher by dg is crossed later by -dg over its rate, and the slope before the jump acts that much
    longer. The state at `start` is made of placeholders, and `time` is a node of which its time is a shift.
    """
    if not any(switch.jumps for switch in levels.switches):
        return end.y
    h, velocity = end.t - start.t, slope(*start)
    rates = levels.rates(start, Point(h, [h * piece for piece in velocity]), 1)
    distances, changes = [], []
    for switch, *values, rate in zip(levels.switches, levels.at(*start), levels.at(*end), rates, strict=True):
        if switch.jumps:
            first, last = _from_threshold(switch, *values)
            crosses, side = _crosses(first, last, rate), ew.sign(first - last)
            distances.append(total(ew.where(crosses, side * first, 0.0), [0]))
            changes.append(total(ew.where(crosses, side * (first - last), 0.0), [0]))
    distance, change = functools.reduce(ew.add, distances), functools.reduce(ew.add, changes)
    by_time, *by_state = gradients([distance], [time, *start.y])
    speed = -sum((total(partial * piece, [0]) for partial, piece in zip(by_state, velocity, strict=True)), by_time)
    has_jump = ew.greater(speed, 0.0)
    delay = (distance - ew.stop_gradient(distance)) * ew.stop_gradient(ew.where(has_jump, 1 / speed, 0.0))
    # A large jump has made the step so short that its ends are the two sides. A long step would add the slope's drift.
    chord, place, reach = end.plus(-1.0, start), distance / change, _DIFFERENCE * end.t / h
    before = slope(*start.plus(ew.maximum(place - reach, 0.0), chord))
    after = slope(*start.plus(ew.minimum(place + reach, 1.0), chord))
    jumps = (ew.stop_gradient(ew.where(has_jump, a - b, 0.0)) for a, b in zip(before, after, strict=True))
    return [piece + jump * delay for piece, jump in zip(end.y, jumps, strict=True)]
