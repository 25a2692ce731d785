"""`pm.scan`: a recurrence as one loop."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pymcx.contexts import setting
from pymcx.errors import ModelError, user_line
from pymcx.graph.evaluation import evaluate
from pymcx.graph.node import constant, placeholder, unknowns
from pymcx.graph.ops import scalarising, shapes
from pymcx.graph.pinning import pin_step
from pymcx.tensors.axes import Axes, Levels, common_axes, positional
from pymcx.tensors.recording import recorded
from pymcx.tensors.value import Numeric, Value, arranged_value, as_float_node, as_node, with_its_axes

Values = list[Value]
_in_loop = contextvars.ContextVar("in_loop", default=False)
inside_loop = _in_loop.get


def call_in_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the body of a loop, which may use variables but not create them."""
    with setting(_in_loop, True):
        return function(*arguments)


class Scanned(NamedTuple):
    """The last state of a loop; and, stacked, the state that each step began with, and what each emitted."""

    last: Values
    began: Values
    emitted: Values


def sweep(
    step: Callable[[Values, Values], tuple[Sequence[Numeric], Sequence[Numeric]]],
    initial: Sequence[Numeric],
    sequences: Sequence[Numeric],
    backwards: bool = False,
) -> Scanned:
    """Runs `state, emitted = step(state, rows)` along the first axis. A state grows to the shape that it needs."""
    start, along = [as_float_node(part) for part in initial], [as_node(sequence) for sequence in sequences]
    rows = [placeholder(node.shape[1:], node.dtype) for node in along]
    for _ in range(len(start) + 2):
        state = [placeholder(node.shape) for node in start]
        updated, emitted = step(list(map(Value, state)), list(map(Value, rows)))
        nodes = [as_float_node(part) for part in updated]
        needed = [np.broadcast_shapes(old.shape, new.shape) for old, new in zip(state, nodes, strict=True)]
        if needed == [node.shape for node in start]:
            outputs = [*map(shapes.broadcast, nodes, needed), *map(as_node, emitted)]
            parts = scalarising.scan(state + rows, outputs, start, along, backwards)
            return Scanned(*(list(map(Value, part)) for part in parts))
        start = list(map(shapes.broadcast, start, needed))
    raise ModelError(f"The state of pm.scan must keep its shape, but each step makes it grow, to {needed}.")


def _leaves(structure: Numeric) -> list[Numeric]:
    return [leaf for part in structure for leaf in _leaves(part)] if isinstance(structure, tuple) else [structure]


def _like(structure: Numeric, leaves: Iterator[Value]) -> Any:
    return tuple(_like(part, leaves) for part in structure) if isinstance(structure, tuple) else next(leaves)


def _new_state(init: Numeric, result: Numeric) -> list[Numeric]:
    if not isinstance(init, tuple) and result is not None:
        return [result]
    if not isinstance(result, tuple | list) or len(result) != len(init):
        expected = f"a tuple of {len(init)}" if isinstance(init, tuple) else "one array"
        raise ModelError(f"The step of pm.scan must return the new state: like init, {expected}.", user_line())
    return [leaf for old, new in zip(init, result, strict=True) for leaf in _new_state(old, new)]


@recorded
def scan(step: Callable[[Any, Any], Numeric], xs: Numeric, init: Numeric) -> Any:
    """Runs `state = step(state, x)` along the first axis of `xs`, and returns the states after `init`, stacked.

    Args:
        step: Takes the state and one row of `xs`, and returns the next state. It may use random variables, but not
            create them.
        xs: An array, or a tuple of arrays of one length.
        init: The state before the first step: an array, or a tuple of them.
    """
    given = [with_its_axes(part, "The xs of pm.scan") for part in _leaves(xs)]
    time = common_axes([x.axes[:1] for x in given])
    given = [arranged_value(x, time + x.axes[1:], "The xs of pm.scan") for x in given]
    sequences = [x.node for x in given]
    if len({node.shape[:1] for node in sequences}) != 1 or not sequences[0].ndim:
        found = ", ".join(str(node.shape) for node in sequences)
        raise ModelError(
            f"pm.scan needs xs to be arrays of one length, and their shapes are {found}. For n steps with no input, "
            "pass np.arange(n).",
            user_line(),
        )

    start = [with_its_axes(part, "The init of pm.scan") for part in _leaves(init)]
    orders = [x.axes for x in start]

    def advance(state: Values, rows: Values) -> tuple[Values, Values]:
        state = [x.with_axes(((None,) * x.ndim + axes)[len(axes) :]) for x, axes in zip(state, orders, strict=True)]
        rows = [row.with_axes(x.axes[1:]) for row, x in zip(rows, given, strict=True)]
        result = _new_state(init, call_in_loop(step, _like(init, iter(state)), _like(xs, iter(rows))))
        parts = [with_its_axes(part, "The state of pm.scan") for part in result]
        orders[:] = [common_axes([axes, x.axes]) for axes, x in zip(orders, parts, strict=True)]
        updated = list(map(Value, pin_step([as_float_node(part) for part in parts], [x.node for x in state + rows])))
        pairs = zip(state, updated, strict=True)
        return updated, [
            Value(shapes.broadcast(new.node, np.broadcast_shapes(old.shape, new.shape))) for old, new in pairs
        ]

    states = sweep(advance, start, sequences).emitted
    if any(_has_dim(axes) and axes != x.axes for axes, x in zip(orders, start, strict=True)):
        # The step has met a Dim that init has not, so the loop is built again with init in that order.
        start = [arranged_value(x, axes, "The init of pm.scan") for x, axes in zip(start, orders, strict=True)]
        states = sweep(advance, start, sequences).emitted
    nodes = [state.node for state in states]
    states = states if unknowns(nodes) else [Value(constant(x)) for x in evaluate(nodes)]
    return _like(init, (x.with_axes((*map(positional, time), *axes)) for x, axes in zip(states, orders, strict=True)))


def _has_dim(axes: Axes) -> bool:
    return any(isinstance(axis, Levels) and axis.is_reordered for axis in axes)
