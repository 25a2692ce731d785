"""Finds the unknowns in which a posterior may have a narrow mode that nothing leads to.

Such an unknown is a frequency, or the place of a peak, a dip or a window: the data fit only where it is nearly right.
"""

import numpy as np

from pymcx.graph.node import Node, descendants, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.trigonometry import cos, sin, tanh
from pymcx.model.target.gaussians import predictors
from pymcx.model.target.layout import Layout

MOST_ENTRIES = 32  # They share one scan, which finds nothing if it is spread thinner.
_WAVES = (sin.op, cos.op)
_BUMPS = (ew.square.op, ew.power.op, tanh.op)  # Of a difference, these make a peak or the edge of a window.


def needle_entries(layout: Layout) -> np.ndarray:
    """Their entries of the position, those of the smallest variables first."""
    roots, entries = predictors(layout.trace, layout.plan), list[int]()
    checks = {node.inputs[1] for node in walk(roots) if node.op is ew.checked.op}  # These compare, but shape no value.
    order = [node for node in walk(roots, checks) if node not in checks]
    if not any(node.op in _WAVES or _may_peak(node) for node in order):
        return np.zeros(0, int)
    for free in sorted(layout.free.values(), key=lambda free: free.node.size)[:MOST_ENTRIES]:
        if len(entries) + free.node.size <= MOST_ENTRIES and _places_a_peak(free.variable.node, order):
            entries += range(free.span.start, free.span.stop)
    return np.array(entries, int)


def _may_peak(node: Node) -> bool:
    return node.op in _BUMPS or node.op.traits.switch is not None or node.op is ew.multiply.op


def _places_a_peak(variable: Node, order: list[Node]) -> bool:
    """Whether it reaches a wave or a switch, or is shifted and then reaches a bump or a product with itself."""
    moving = descendants(order, [variable])
    shifted = descendants(order, [node for node in order if node in moving and len(node.op.traits.signs) > 1])
    for node in order:
        if node in moving and (node.op in _WAVES or node.op.traits.switch):
            return True
        if _may_peak(node) and sum(x in shifted for x in node.inputs) > (node.op is ew.multiply.op):
            return True
    return False
