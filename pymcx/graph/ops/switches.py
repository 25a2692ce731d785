"""Reads from the graph of an ODE's slope when it next switches, so that the solver steps to that time and not over it.

Between switches, the argument of each switch that can be read is a straight line in time. So the time left until it
reaches its next threshold is the distance to that threshold over its rate of change. The others are left
to `crossings`.
"""

import math
from typing import NamedTuple

from pymcx.graph.analysis import is_continuous, jumps
from pymcx.graph.node import FLOAT, Node, descendants, rebuild, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.crossings import Switch
from pymcx.graph.ops.exponential import EXPM
from pymcx.graph.ops.runge_kutta import blurs
from pymcx.graph.ops.shapes import broadcast, zeros
from pymcx.graph.ops.trigonometry import cos, sin, tanh

# How a node depends on time between switches. The degrees of the factors of a product add up.
_CONSTANT, _LINE, _CURVE = range(3)
_WAVES = (sin.op, cos.op)
# These are flat to the last digit a short way from a zero of their argument, so no stage feels that a pulse is near.
_SMOOTH_SWITCHES = (ew.exp.op, ew.sigmoid.op, tanh.op, ew.erf.op, ew.erfc.op)


class Switches(NamedTuple):
    """What was found in a slope.

    Attributes:
        waits: For each switch that could be read, the time from `t` until each of its entries next switches.
        watched: The level and the kind of each other switch.
        hidden: The nodes that may jump at times that could not be read, or with the state in a way that has no level.
        is_irregular: Whether the slope is a curve in time, or jumps with the state. Either may hide a short pulse.
    """

    waits: list[Node]
    watched: list[tuple[Node, Switch]]
    hidden: list[Node]
    is_irregular: bool


def find_switches(slope: Node, t: Node, y: Node) -> Switches:
    """The switches of `slope`, which is a function of the placeholders `t` and `y`."""
    # The matrix exponential is smooth, though the loop that finds its value is not.
    workings = {node.inputs[0] for node in walk([slope]) if node.op is EXPM}
    order, time = [node for node in walk([slope], workings) if node not in workings], _TimeDependence(t)
    with_state = descendants(order, [y])
    waits, hidden, unread = [], [], []
    for node in order:
        moving = [x for x in node.inputs if time.degree(x) > _CONSTANT]
        level = _level(node, moving, time) if moving and node not in with_state else None
        if level is not None and time.degree(level) <= _LINE:
            waits.append(_wait(level, time.rate(level), node.op.traits.periodic or node.op in _WAVES))
            continue
        if not is_continuous(node) and (moving or (node in with_state and _is_opaque(node))):
            hidden.append(node)
        if node in with_state or (moving and node.op.traits.switch):
            unread.append(node)
    is_irregular = any(time.degree(node) == _CURVE or (node in with_state and jumps(node)) for node in order)
    return Switches(waits, _watched(unread), hidden, is_irregular)


def with_blurred_curves(slope: Node, t: Node, y: Node) -> Node:
    """`slope`, with each curved function off by a blur. Where tanh(x) has rounded to -1, no blur of x moves it."""
    order, dependence, rebuilt = walk([slope]), _TimeDependence(t, y), dict[Node, Node]()
    for node, blur in zip(order, blurs(len(order)), strict=True):
        if any(x in rebuilt for x in node.inputs):
            rebuilt[node] = rebuild(node, [rebuilt.get(x, x) for x in node.inputs])
        is_function = node.op.kind == "elementwise" and not node.op.traits.linearity
        if is_function and node.op.traits.continuity == "smooth" and dependence.degree(node) == _CURVE:
            rebuilt[node] = rebuilt.get(node, node) * (1 + blur)
    return rebuilt.get(slope, slope)


def _is_opaque(node: Node) -> bool:
    """Whether an op that is not continuous has no level. The branch cut of an angle makes no pulse."""
    return node.op.traits.switch is None and node.op.traits.continuity != "jumping"


def _watched(nodes: list[Node]) -> list[tuple[Node, Switch]]:
    found, waves = [], []
    for node in nodes:
        if node.op.traits.switch:
            level = node.op.traits.switch(*map(ew.as_float, node.inputs))
            found.append((level, Switch(jumps(node), node.op.traits.periodic)))
        elif node.op in _SMOOTH_SWITCHES:
            found.append((node.inputs[0], Switch(width=1.0)))
        elif node.op in _WAVES:  # A level that is made of a wave must not turn twice in a step.
            waves.append((node.inputs[0] / math.pi, Switch(periodic=True, width=1.0)))
    return list(dict.fromkeys(found + waves)) if found else []


def _level(node: Node, moving: list[Node], time: "_TimeDependence") -> Node | None:
    """The node at whose zeros `node` switches. A smooth pulse, such as a bell, is centred on a zero of its argument."""
    if node.op.traits.switch:
        level: Node = node.op.traits.switch(*node.inputs)
        return level
    if node.op in _WAVES:  # A pulse that is made of a wave lies at its peaks, its troughs or its zeros.
        return moving[0] / (math.pi / 2)
    is_curved = node.op.kind == "elementwise" and is_continuous(node) and time.degree(node) == _CURVE
    return moving[0] if is_curved else None


def _wait(level: Node, rate: Node, periodic: bool) -> Node:
    """How long `level` takes to reach zero, or if `periodic` the next whole number; infinite if it never does."""
    threshold = ew.floor(level) + ew.as_float(ew.greater(rate, 0.0)) if periodic else 0.0
    wait = (threshold - level) / rate
    return ew.where(ew.logical_and(ew.greater_equal(wait, 0.0), ew.not_equal(rate, 0.0)), wait, math.inf)


class _TimeDependence:
    """The degree in `t` of any node, and the rate of change of one that is a straight line.

    Any `others` count towards the degree as `t` does, and then there are no rates.
    """

    def __init__(self, t: Node, *others: Node) -> None:
        self._degrees = dict.fromkeys((t, *others), _LINE)
        self._rates = {t: broadcast(1.0, t.shape)}

    def degree(self, output: Node) -> int:
        for node in walk([output], self._degrees):
            if node not in self._degrees:
                self._degrees[node] = self._degree(node, [self._degrees[x] for x in node.inputs])
        return self._degrees[output]

    @staticmethod
    def _degree(node: Node, given: list[int]) -> int:
        traits = node.op.traits
        if not any(given) or node.dtype != FLOAT or traits.continuity == "stepped":
            return _CONSTANT
        if traits.linearity == "product":
            return min(sum(given), _CURVE)
        if node.op is ew.divide.op:
            return _CURVE if given[1] else given[0]
        return max(given) if traits.linearity or traits.picks or traits.switch else _CURVE

    def rate(self, output: Node) -> Node:
        for node in walk([output], self._rates):
            if node not in self._rates:
                self._rates[node] = self._rate(node) if self.degree(node) == _LINE else zeros(node.shape)
        return self._rates[output]

    def _rate(self, node: Node) -> Node:
        moving = [self.degree(x) == _LINE for x in node.inputs]
        if node.op.kind != "elementwise":  # It is linear, so it acts on rates as it does on values.
            is_sum = node.op.traits.linearity == "sum"
            pairs = zip(node.inputs, moving, strict=True)
            return rebuild(
                node, [self._rates[x] if moves or (is_sum and x.dtype == FLOAT) else x for x, moves in pairs]
            )
        assert node.op.gradient is not None
        rate = zeros(node.shape)
        for place, source in enumerate(node.inputs):
            if moving[place]:  # Entry by entry, the rule for a cotangent is also the rule for a rate.
                rate += node.op.gradient(node, self._rates[source], moving)[place] or 0.0
        return rate
