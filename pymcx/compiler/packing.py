"""Packs many small ops of one kind into one, so that a Python loop over variables compiles as fast as an array does."""

import collections
from collections.abc import Sequence

import numpy as np

from pymcx.compiler.likeness import following_their_kind, kinds_of
from pymcx.compiler.recurrences import roll_recurrences
from pymcx.compiler.rolling import stack_sums
from pymcx.compiler.rows.formula import known_matrix_times
from pymcx.graph.node import FLOAT, INDEX, PART, Node, constant, rebuild, walk
from pymcx.graph.ops import linalg, shapes
from pymcx.graph.ops.gathering import CHOOSE, take

SMALL = 64  # With at most this many entries, an op takes longer to compile than packing adds to a run.
FEWEST_TO_PACK = 5  # Packing adds a few ops of its own, so it would not shorten a smaller group.
_BATCHED = (CHOOSE, linalg.MATMUL, linalg.CHOLESKY, linalg.TRIANGULAR_SOLVE, linalg.SOLVE, linalg.DETERMINANT)


class _Memory:
    """Gives each entry of each result an address, so that moving entries about costs nothing until they are used."""

    def __init__(self) -> None:
        self.addresses: dict[Node, np.ndarray] = {}
        self._built: dict[Node, Node] = {}
        self._results: list[Node] = []
        self._starts = [0]

    def store(self, result: Node) -> np.ndarray:
        self._results.append(result)
        self._starts.append(self._starts[-1] + result.size)
        return np.arange(*self._starts[-2:]).reshape(result.shape)

    def define(self, node: Node, result: Node) -> None:
        self._built[node] = result

    def locate(self, node: Node) -> np.ndarray:
        if node not in self.addresses:
            self.addresses[node] = self.store(self._built[node])
        return self.addresses[node]

    def load(self, addresses: np.ndarray) -> Node:
        holders = np.searchsorted(self._starts, addresses, "right") - 1
        used = sorted(np.unique(holders).tolist(), key=lambda number: self._results[number].value is None)
        pieces = [shapes.flatten(self._results[number]) for number in used]
        offsets = np.zeros(len(self._results), int)
        offsets[used] = np.cumsum([0] + [piece.size for piece in pieces[:-1]]) - np.take(self._starts, used)
        known = [piece.value for piece in pieces if piece.value is not None]
        pieces[: len(known)] = [constant(np.concatenate(known))] if known else []
        return take(shapes.concatenate(*pieces, axis=0), addresses + offsets[holders])

    def get(self, node: Node) -> Node:
        if node not in self._built:
            self._built[node] = self.load(self.addresses[node])
        return self._built[node]


def _only_moves(node: Node, memory: _Memory) -> bool:
    if node.value is not None or node.op.kind != "layout" or not node.size:
        return False
    many_pieces = node.op is shapes.CONCATENATE and len(node.inputs) >= FEWEST_TO_PACK
    is_of_a_loop = node.op is shapes.SECTION and node.inputs[0].op is PART
    is_reshaped = node.op is shapes.RESHAPE and node.inputs[0] in memory.addresses
    return node.size <= SMALL or many_pieces or is_of_a_loop or is_reshaped


def pack(outputs: Sequence[Node]) -> list[Node]:
    """The same values, from fewer ops. A kind waits until all its nodes are ready, unless they feed one another."""
    outputs, terms = stack_sums(outputs)
    unrolled = set(walk(outputs))
    order, memory = walk(outputs := roll_recurrences(outputs)), _Memory()
    # Large arrays are packed only where they line up and so need no gathers: as the terms of a sum, or after a loop.
    lined_up = set(walk(terms)) | (set(order) - unrolled)

    def can_pack(node: Node) -> bool:
        """Only an op with one result and no bodies can be cheaply run for several sets of inputs at once."""
        is_simple = node.op.kind in ("elementwise", "reduction") or node.op in _BATCHED
        return is_simple and all(x.size and (x.size <= SMALL or node in lined_up) for x in (node, *node.inputs))

    kinds, numbers = kinds_of(order, can_pack), {node: number for number, node in enumerate(order)}
    users: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in order:
        for source in dict.fromkeys(node.inputs):
            users[source].append(node)
    # A node that depends on another of its kind cannot wait for the rest of that kind.
    packable = set(filter(can_pack, order)) - following_their_kind(order, kinds)
    left = collections.Counter(kinds[node] for node in packable)
    waits_for = {node: len(set(node.inputs)) for node in order}
    free = [node for node in order if not node.inputs]
    held: dict[int, list[Node]] = {}
    while free or held:
        if free:
            group = [node := free.pop()]
            if node in packable:
                held.setdefault(kinds[node], []).append(node)
                if len(held[kinds[node]]) < left[kinds[node]]:
                    continue
                group = held.pop(kinds[node])
        else:
            group = held.pop(next(iter(held)))
        left[kinds[group[0]]] -= len(packable.intersection(group))
        _run(sorted(group, key=numbers.__getitem__), memory)
        for user in (user for node in group for user in users[node]):
            waits_for[user] -= 1
            if not waits_for[user]:
                free.append(user)
    return [memory.get(node) for node in outputs]


def _run(group: list[Node], memory: _Memory) -> None:
    """Builds the nodes of one kind: as one op over a new last axis if there are enough, and else one by one."""
    if len(group) >= FEWEST_TO_PACK:
        first, columns = group[0], []
        for sources in zip(*(node.inputs for node in group), strict=True):
            if len(set(sources)) == 1:
                columns.append(shapes.reshape(memory.get(sources[0]), (*sources[0].shape, 1)))
            else:
                columns.append(memory.load(np.stack([memory.locate(source) for source in sources], -1)))
        packed = first.op.batch(first, *columns) if first.op.batch else first.op.build(*columns, **first.attrs)
        addresses = memory.store(shapes.broadcast(packed, (*first.shape, len(group))))
        memory.addresses.update((node, addresses[..., k]) for k, node in enumerate(group))
        return
    for node in group:
        if _only_moves(node, memory):
            inputs = (x.value if x.dtype == INDEX else memory.locate(x) for x in node.inputs)
            memory.addresses[node] = np.asarray(node.op.numpy(*inputs, **node.attrs))
        else:
            built = rebuild(node, [memory.get(source) for source in node.inputs])
            product = known_matrix_times(built) if built.op is shapes.SUM and built.size > SMALL else None
            memory.define(node, shapes.reshape(product.node(), built.shape) if product else built)


def pack_terms(terms: Sequence[Node]) -> list[Node]:
    """Fewer terms, made of fewer ops, with the same sum."""
    small = [shapes.flatten(term) for term in terms if 0 < term.size <= SMALL and term.dtype == FLOAT]
    large = [term for term in terms if term.size > SMALL]
    return pack([shapes.concatenate(shapes.zeros((1,)), *small, axis=0), *large])
