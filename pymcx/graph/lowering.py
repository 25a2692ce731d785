"""Emits TensorFlow ops for nodes."""

import math
from collections import Counter
from collections.abc import Iterable, MutableMapping, Sequence
from typing import Any

from pymcx.backend.lowering import Backend, backend, exact_name, stored
from pymcx.backend.runtime import tf
from pymcx.graph.node import CONSTANT, INPUT, Node, walk

STORED_FROM = 6  # A result that takes fewer ops is quicker to work out again than to store.
_FUSED = ("elementwise", "layout")


def lower(outputs: Iterable[Node], tensors: MutableMapping[Node, Any]) -> list[Any]:
    """Tensors for `outputs` in the current graph. `tensors` holds the nodes that have one, and gains the rest."""
    outputs = list(outputs)
    pending = walk(outputs, tensors)[::-1]
    defaults: dict[Node, Node] = {}
    while pending:
        node = pending.pop()
        if node in tensors:
            continue
        if node.op is CONSTANT:
            tensors[node] = tf.constant(node.value)
        elif node.op is not INPUT:
            tensors[node] = node.op.tensorflow(*(tensors[source] for source in node.inputs), **node.attrs)
        elif "default" not in node.attrs:
            tensors[node] = tf.compat.v1.placeholder(node.dtype, node.shape)
        elif node not in defaults:
            # The node waits behind its default. A recursive call would overflow on a chain of thousands of variables.
            defaults[node] = node.attrs["default"]()
            pending += [node, *reversed(walk([defaults[node]], tensors))]
        else:
            name = exact_name(node.attrs["name"])
            tensors[node] = tf.compat.v1.placeholder_with_default(tensors[defaults[node]], node.shape, name)
    return [tensors[node] for node in outputs]


def _spread(order: Sequence[Node]) -> set[Node]:
    """The nodes that XLA would fuse into the loop of a larger result, and so work out once for each of its entries."""
    found: set[Node] = set()
    for node in reversed(order):
        if node.op.kind in _FUSED:
            found.update(x for x in node.inputs if node in found or x.size < node.size)
    return found


def lower_sharing(outputs: Sequence[Node], tensors: MutableMapping[Node, Any]) -> list[Any]:
    """As `lower`, but stores each costly result that has several uses.

    XLA fuses elementwise ops into the loop of whatever uses them, and so would work such a result out once for each.
    It would likewise repeat a sum for each entry over which that is broadcast.
    """
    order = walk(outputs, tensors) if backend() is Backend.XLA_CPU else []
    order = [node for node in order if node not in tensors]
    uses = Counter(source for node in order for source in set(node.inputs)) + Counter(outputs)
    repeated: Counter[Node] = Counter()  # How many ops XLA would repeat for each use of a node.
    gathered: set[Node] = set()  # The nodes into whose loop XLA would fuse a gather.
    spread = _spread(order)
    for node in order:
        # A total that is one row, with an entry for each chain, is taken out of such a loop by the compiler.
        if node.op.kind == "reduction" and node in spread and math.prod(node.shape[:-1]) > 1:
            tensors[node] = stored(*lower([node], tensors))
        # A loop that both gathers and takes an exponential does not vectorise, so the two are kept apart.
        if node.op.traits.exponential:
            tensors.update({x: stored(*lower([x], tensors)) for x in node.inputs if x in gathered})
        elif node.op.traits.gathers or (node.op.kind in _FUSED and not gathered.isdisjoint(node.inputs)):
            gathered.add(node)
        if node.op.kind in _FUSED:
            repeated[node] = sum(repeated[source] for source in set(node.inputs)) + (node.op.kind == "elementwise")
        if uses[node] > 1 and repeated[node] >= STORED_FROM and node.shape:
            repeated[node] = 0
            gathered.discard(node)
            tensors[node] = stored(*lower([node], tensors))
    return lower(outputs, tensors)
