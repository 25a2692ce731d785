"""Loops as single nodes: `scan` over a known number of steps, with a gradient, and `repeat_while`, without one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pymcx.backend.lowering import get_row, put_row
from pymcx.backend.runtime import tf
from pymcx.backend.standalone import Standalone
from pymcx.graph.analysis import Ranges, discontinuities
from pymcx.graph.batching import batch_lazily
from pymcx.graph.bounds import Range
from pymcx.graph.evaluation import Evaluator
from pymcx.graph.gradient import Backward
from pymcx.graph.lowering import lower_sharing
from pymcx.graph.node import (
    FLOAT,
    INDEX,
    PART,
    Node,
    Op,
    apply,
    apply_several,
    descendants,
    placeholder,
    results,
    substitute,
    walk,
)
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.reductions import some
from pymcx.graph.ops.shapes import broadcast, reshape, row, stack, unbroadcast, zeros
from pymcx.graph.structure import fingerprint, has_foreign_ops, is_literal
from pymcx.graph.traits import LOOP

Nodes = list[Node]
INTERPRETED_UP_TO = 300_000  # A loop with more ops over all its steps is quicker to compile than to interpret.


class Body:
    """One pass of a loop: a closed function from `arguments` to `outputs`."""

    def __init__(self, arguments: Nodes, outputs: Nodes) -> None:
        self.arguments, self.outputs = arguments, outputs
        self.nodes = walk(outputs)
        self.standalone = Standalone()

    @functools.cached_property
    def evaluate(self) -> Evaluator:
        return Evaluator(self.arguments, self.outputs)

    @functools.cached_property
    def is_foreign(self) -> bool:
        return has_foreign_ops(self.outputs)

    @functools.cached_property
    def is_continuous(self) -> bool:
        return not discontinuities(self.outputs)

    @functools.cached_property
    def is_finite(self) -> bool:
        """Whether finite arguments are sure to give finite outputs."""
        ranges = Ranges()
        return all(ranges(x).finite for x in self.outputs)

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.arguments, self.outputs)

    def __repr__(self) -> str:
        return self._fingerprint

    def apply(self, nodes: Sequence[Node]) -> Nodes:
        return substitute(self.outputs, dict(zip(self.arguments, nodes, strict=True)))

    def batch(self, nodes: Sequence[Node]) -> Nodes:
        return batch_lazily(self.outputs, dict(zip(self.arguments, nodes, strict=True)))

    def lower(self, tensors: Sequence[Any]) -> list[Any]:
        return lower_sharing(self.outputs, dict(zip(self.arguments, tensors, strict=True)))


def close(arguments: Nodes, outputs: Nodes) -> tuple[Body, Nodes]:
    """The body, and the values from outside that it uses. These are worked out once, before the loop."""
    order = walk(outputs)
    varying = descendants(order, arguments)
    used = [source for node in order if node in varying for source in node.inputs] + outputs
    outside = dict.fromkeys(unbroadcast(node) for node in used if node not in varying)
    captured = [node for node in outside if not is_literal(node) and node.dtype != INDEX]
    stand_ins = [placeholder(node.shape, node.dtype) for node in captured]
    return Body(arguments + stand_ins, substitute(outputs, dict(zip(captured, stand_ins, strict=True)))), captured


def _like(carried: Sequence[Node], updated: Sequence[Node]) -> Nodes:
    pairs = zip(carried, updated, strict=True)
    return [broadcast(ew.as_float(new) if old.dtype == FLOAT else new, old.shape) for old, new in pairs]


def scan(
    step: Callable[[Nodes, Nodes], tuple[Sequence[Node], Sequence[Node]]],
    initial: Sequence[Node],
    sequences: Sequence[Node],
    backwards: bool = False,
) -> tuple[Nodes, Nodes, Nodes]:
    """Runs `state, emitted = step(state, rows)` along the first axis of `sequences`.

    Returns the last state, the state that each step began with, and what each step emitted.
    """
    state = [placeholder(node.shape, node.dtype) for node in initial]
    rows = [placeholder(node.shape[1:], node.dtype) for node in sequences]
    updated, emitted = step(state, rows)
    body, captured = close(state + rows, _like(state, updated) + list(emitted))
    counts = len(state), len(rows)
    parts = results(_scan(*initial, *sequences, *captured, body=body, counts=counts, backwards=backwards))
    return parts[: len(state)], parts[len(state) : 2 * len(state)], parts[2 * len(state) :]


def _split(inputs: Sequence[Any], counts: tuple[int, int]) -> tuple[list[Any], list[Any], list[Any]]:
    return list(inputs[: counts[0]]), list(inputs[counts[0] : sum(counts)]), list(inputs[sum(counts) :])


def _scan(*inputs: Node, body: Body, counts: tuple[int, int], backwards: bool) -> Node:
    length = inputs[counts[0]].shape[0]
    parts = [(node.shape, node.dtype) for node in body.outputs[: counts[0]]]
    parts += [((length, *node.shape), node.dtype) for node in body.outputs]
    return apply_several(SCAN, inputs, parts, body=body, counts=counts, backwards=backwards)


def _numpy_scan(*inputs: np.ndarray, body: Body, counts: tuple[int, int], backwards: bool) -> list[np.ndarray]:
    state, sequences, captured = _split(inputs, counts)
    length = len(sequences[0])
    if body.is_foreign or length * len(body.nodes) > INTERPRETED_UP_TO:
        emit = functools.partial(_lower_scan, body=body, counts=counts, backwards=backwards)
        return body.standalone.run(emit, inputs, compiled=not body.is_foreign)
    stacks = [np.empty((length, *node.shape), node.dtype) for node in body.outputs]
    for index in reversed(range(length)) if backwards else range(length):
        outputs = body.evaluate.bare(state + [sequence[index] for sequence in sequences] + captured)
        for history, value in zip(stacks, state + outputs[len(state) :], strict=True):
            history[index] = value
        state = outputs[: len(state)]
    return state + stacks


def _lower_scan(*inputs: Any, body: Body, counts: tuple[int, int], backwards: bool) -> list[Any]:
    initial, sequences, captured = _split(inputs, counts)
    length = sequences[0].shape[0]
    empty = [tf.zeros((length, *node.shape), node.dtype) for node in body.outputs]

    def step(count: Any, state: list[Any], stacks: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        index = length - 1 - count if backwards else count
        outputs = body.lower([*state, *(get_row(sequence, index) for sequence in sequences), *captured])
        rows = zip(stacks, state + outputs[len(state) :], strict=True)
        return count + 1, outputs[: len(state)], [put_row(stack, index, row) for stack, row in rows]

    if length == 0:
        return initial + empty
    _, state, stacks = tf.while_loop(lambda count, *_: count < length, step, (0, initial, empty))
    return [*state, *stacks]


def _scan_gradient(
    node: Node, cotangents: list[Node | None], wanted: list[bool], unused: bool = False
) -> list[Node | None]:
    """A scan in the other direction, which differentiates each step at the state that the step began with.

    What the step emitted of a loop within it is read back, so a step that emits all of that does not run it again.
    """
    body, counts = node.attrs["body"], node.attrs["counts"]
    initial, sequences, captured = _split(node.inputs, counts)
    carried, scanned = counts[0], sum(counts)
    states = [k for k in range(carried) if initial[k].dtype == FLOAT]
    rows = [k for k in range(carried, scanned) if wanted[k]]
    fixed = [k for k in range(scanned, len(wanted)) if wanted[k]]
    stacked = {k: g for k, g in enumerate(cotangents[carried:]) if g is not None}
    emissions = zip(body.outputs[carried:], results(node)[2 * carried :], strict=True)
    inner = {x: rows for x, rows in emissions if x.op is PART}
    outside, inside = Ranges(), Ranges()
    for k, (argument, given) in enumerate(zip(body.arguments, node.inputs, strict=True)):
        inside.assume(argument, Range(finite=outside(given).finite and not (unused and k < carried)))

    def step_back(running: Nodes, given: Nodes) -> tuple[Nodes, Nodes]:
        upstream = dict(zip(stacked, given[scanned + len(inner) :], strict=True))
        seeds = dict(zip(states, running, strict=False)) | {k: g for k, g in upstream.items() if k >= carried}
        sources = [body.arguments[k] for k in states + fixed + rows]
        partials = Backward([body.outputs[k] for k in seeds], sources, list(seeds.values()), inside, unused).gradients
        known = dict(zip(body.arguments, given[:scanned] + captured, strict=True))
        partials = substitute(partials, known | dict(zip(inner, given[scanned:], strict=False)))
        earlier = [upstream.get(k, 0.0) for k in states] + running[len(states) :]
        return [new + old for new, old in zip(partials, earlier, strict=False)], partials[len(running) :]

    start = [cotangents[k] or zeros(initial[k].shape) for k in states] + [zeros(node.inputs[k].shape) for k in fixed]
    history = results(node)[carried : 2 * carried]
    along = [*history, *sequences, *inner.values(), *stacked.values()]
    last, _, emitted = scan(step_back, start, along, not node.attrs["backwards"])
    found = dict(zip(states + fixed + rows, last + emitted, strict=True))
    return [found.get(k) for k in range(len(wanted))]


def _widened(initial: Nodes, others: Nodes, update: Callable[[Nodes], Nodes]) -> Nodes:
    """The start of a batched loop. A state that all points share is given to each, if a step makes it differ."""
    while True:
        arguments = [placeholder(node.shape, node.dtype) for node in initial] + others
        pairs = zip(initial, update(arguments), strict=False)
        wider = [broadcast(old, np.broadcast_shapes(old.shape, new.shape)) for old, new in pairs]
        if [node.shape for node in wider] == [node.shape for node in initial]:
            return initial
        initial = wider


def _batch_scan(node: Node, *inputs: Node) -> Node:
    body, counts = node.attrs["body"], node.attrs["counts"]
    initial, sequences, captured = _split(inputs, counts)
    initial = _widened(initial, [placeholder(x.shape[1:], x.dtype) for x in sequences] + captured, body.batch)

    def step(state: Nodes, rows: Nodes) -> tuple[Nodes, Nodes]:
        outputs = body.batch(state + rows + captured)
        return outputs[: len(state)], outputs[len(state) :]

    last, _, emitted = scan(step, initial, sequences, node.attrs["backwards"])
    return (last + emitted)[0].inputs[0]


SCAN = Op(
    "scan",
    _scan,
    _numpy_scan,
    _lower_scan,
    _scan_gradient,
    _batch_scan,
    traits=LOOP(accumulates=True),
    guarded_gradient=functools.partial(_scan_gradient, unused=True),
)


def first_step(part: Node) -> Node:
    """What one result of a scan is after a single step, which shows what kind of numbers it holds."""
    (loop,), index = part.inputs, part.attrs["index"]
    initial, sequences, captured = _split(loop.inputs, loop.attrs["counts"])
    rows = [row(x, 0) if x.shape[0] else placeholder(x.shape[1:], x.dtype) for x in sequences]
    outputs: Nodes = loop.attrs["body"].apply(initial + rows + captured)
    return outputs[index if index < len(initial) else index - len(initial)]


def unrolled(loop: Node) -> Nodes:
    """The results of a scan of at least one step, with each step written out."""
    state, sequences, captured = _split(loop.inputs, loop.attrs["counts"])
    direction, history = -1 if loop.attrs["backwards"] else 1, []
    for index in range(sequences[0].shape[0])[::direction]:
        outputs = loop.attrs["body"].apply(state + [row(x, index) for x in sequences] + captured)
        history.append(state + outputs[len(state) :])
        state = outputs[: len(state)]
    return state + [stack(column) for column in zip(*history[::direction], strict=True)]


def repeat_while(
    condition: Callable[[Nodes], Node], step: Callable[[Nodes], Sequence[Node]], initial: Sequence[Node]
) -> Nodes:
    """Runs `state = step(state)` while the scalar `condition(state)` holds. No gradient passes through it."""
    initial = [*initial, condition(list(initial))]
    state = [placeholder(node.shape, node.dtype) for node in initial]
    updated = _like(state[:-1], step(state[:-1]))
    return _repeat(initial, state, [*updated, condition(updated)])[:-1]


def _repeat(initial: Nodes, state: Nodes, updated: Nodes) -> Nodes:
    """The last entry of the state says whether to go on; in a batch, the loop runs until no point wants to."""
    body, captured = close(state, updated)
    return results(_while(*initial, *captured, body=body))


def _while(*inputs: Node, body: Body) -> Node:
    return apply_several(WHILE, inputs, [(node.shape, node.dtype) for node in body.outputs], body=body)


def _numpy_while(*inputs: np.ndarray, body: Body) -> list[np.ndarray]:
    state, captured = list(inputs[: len(body.outputs)]), inputs[len(body.outputs) :]
    while state[-1].any():
        state = body.evaluate.bare([*state, *captured])
    return state


def _lower_while(*inputs: Any, body: Body) -> list[Any]:
    initial, captured = inputs[: len(body.outputs)], inputs[len(body.outputs) :]
    ended = tf.while_loop(lambda *s: tf.reduce_any(s[-1]), lambda *s: body.lower([*s, *captured]), list(initial))
    return list(ended)


def _batch_while(node: Node, *inputs: Node) -> Node:
    body = node.attrs["body"]
    captured = list(inputs[len(body.outputs) :])

    def update(arguments: Nodes) -> Nodes:
        going = arguments[len(body.outputs) - 1]
        going = reshape(some(going, range(going.ndim - 1)), going.shape[-1:])
        return [ew.where(going, new, old) for new, old in zip(body.batch(arguments), arguments, strict=False)]

    initial = _widened(list(inputs[: len(body.outputs)]), captured, update)
    state = [placeholder(x.shape, x.dtype) for x in initial]
    return _repeat(initial, state, _like(state, update(state + captured)))[0].inputs[0]


WHILE = Op("while", _while, _numpy_while, _lower_while, batch=_batch_while, traits=LOOP)


def row_at(stack: Node, index: Node) -> Node:
    """`stack[index]`, for a loop's counter. Like `with_row`, it serves loops that are already batched."""
    return apply(ROW_AT, [stack, index], stack.shape[1:], stack.dtype)


def with_row(stack: Node, index: Node, row: Node) -> Node:
    """`stack` with `row` at `index`."""
    return apply(WITH_ROW, [stack, index, broadcast(row, stack.shape[1:])], stack.shape, stack.dtype)


def _numpy_with_row(stack: np.ndarray, index: np.ndarray, row: np.ndarray) -> np.ndarray:
    changed = stack.copy()
    changed[int(index)] = row
    return changed


ROW_AT = Op("row_at", row_at, lambda x, index: x[int(index)], lambda x, index: get_row(x, tf.cast(index, tf.int32)))
WITH_ROW = Op("with_row", with_row, _numpy_with_row, lambda x, index, row: put_row(x, tf.cast(index, tf.int32), row))
