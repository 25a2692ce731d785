"""Sorts nodes into kinds that are made alike, as those from each pass of a Python loop are."""

from collections.abc import Callable, Hashable, Sequence

from pymcx.graph.node import Node

LIKENESS_DEPTH = 3  # Two nodes are of one kind if their expressions agree this many ops down.
MANY = 32  # So many passes of a loop take longer to compile than the ops that replace them add to a run.


def computes(node: Node) -> bool:
    """Whether the node works something out, and does not only hold or move entries."""
    return node.value is None and bool(node.inputs) and node.op.kind != "layout"


def kinds_of(
    order: Sequence[Node], is_compared: Callable[[Node], bool], depth: int = LIKENESS_DEPTH
) -> dict[Node, int]:
    """A number for each node of a `walk`. All those that are not compared get one and the same."""
    numbers: dict[Hashable, int] = {}
    kinds, compared = dict.fromkeys(order, 0), set(filter(is_compared, order))
    for _ in range(depth):
        keys = {
            node: (node.op, node.shape, *node.attrs.values(), *((kinds[x], x.shape, x.dtype) for x in node.inputs))
            if node in compared
            else None
            for node in order
        }
        kinds = {node: numbers.setdefault(key, len(numbers)) for node, key in keys.items()}
    return kinds


def following_their_kind(order: Sequence[Node], kinds: dict[Node, int]) -> set[Node]:
    """The nodes that depend on another of their own kind. Few loops make no long chain, so the search ends there."""
    loops = {node for node in order if node.parts}
    ends = loops if len(loops) < MANY else set()
    above: dict[Node, int] = {}  # Bit k is set if the node depends on a node of kind k.
    for node in order:
        above[node] = 0
        if node in ends:
            continue
        for source in node.inputs:
            above[node] |= above[source] | 1 << kinds[source]
    return {node for node in order if above[node] >> kinds[node] & 1}
