"""Products with the matrices of a state space, most of whose entries are zeros and ones that the graph shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymcx.graph.node import INDEX, Node, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.graph.ops.scalarising import LARGEST_ARRAY
from pymcx.tensors import formulas as f
from pymcx.tensors.value import Numeric, Value, as_float_node, as_value

BAND = 3  # A rotation, the widest block that a component repeats, spans three diagonals.


def known_entries(matrix: Value) -> np.ndarray:
    """One matrix, with the entries that are known and the same throughout the leading axes, and NaN for the others."""
    found: dict[Node, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for node in walk([matrix.node]):
            found[node] = np.broadcast_to(_entries(node, [found[x] for x in node.inputs]), node.shape)
    stack = found[matrix.node].reshape(-1, *matrix.shape[-2:])
    return np.where((stack == stack[0]).all(0), stack[0], np.nan)


def _entries(node: Node, inputs: list[np.ndarray]) -> np.ndarray | float:
    if node.value is not None:
        return node.value if node.dtype == INDEX else np.asarray(node.value, float)
    if node.op.kind == "layout" or node.op in (ew.add.op, ew.subtract.op, ew.negative.op, ew.square.op):
        return node.op.numpy(*inputs, **node.attrs)
    if node.op is ew.multiply.op:
        return np.where((inputs[0] == 0) | (inputs[1] == 0), 0.0, inputs[0] * inputs[1])
    if node.op is ew.select.op and node.inputs[0].value is not None:
        return np.where(*inputs)
    return np.nan


def joined(pieces: Sequence[Numeric], axis: int) -> Value:
    """The pieces along an `axis` that is counted from the end. Their other axes broadcast."""
    nodes = [as_float_node(piece) for piece in pieces]
    rank = max(node.ndim for node in nodes)
    return Value(shapes.concatenate(*(shapes.with_rank(node, rank) for node in nodes), axis=rank + axis))


def block_diagonal(blocks: Sequence[Numeric]) -> Value:
    """The matrices along the diagonal of one."""
    matrices = [as_value(block) for block in blocks]
    return joined(
        [joined([a if i == j else np.zeros((a.shape[-2], b.shape[-1])) for j, b in enumerate(matrices)], -1)
         for i, a in enumerate(matrices)],
        -2,
    )  # fmt: skip


def dense_product(a: Value, b: Value) -> Value:
    """`a @ b`. With a vector it is written as a sum, which stays within a compiled loop."""
    if a.shape[-1] ** 2 > LARGEST_ARRAY and a.shape[-2] == 1:
        return (a.mT * b).sum(-2, keepdims=True)
    if a.shape[-1] ** 2 > LARGEST_ARRAY and b.shape[-1] == 1:
        return (a * b.mT).sum(-1, keepdims=True)
    return a @ b


class _Run(NamedTuple):
    """Consecutive rows, whose entries lie on the diagonals at these `offsets`."""

    start: int
    stop: int
    offsets: frozenset[int]


def _runs(is_used: np.ndarray) -> list[_Run]:
    """As few as fit within a band. A row that is wider than that stands alone."""
    runs: list[_Run] = []
    for row, used in enumerate(is_used):
        own = frozenset((np.flatnonzero(used) - row).tolist())
        if runs:
            start, shared = runs[-1].start, runs[-1].offsets | own
            if len(shared) <= BAND and all(-start <= offset < len(used) - row for offset in shared):
                runs[-1] = _Run(start, row + 1, shared)
                continue
        runs.append(_Run(row, row + 1, own))
    return runs


class Sparse(NamedTuple):
    """A `matrix` with its `known_entries`."""

    matrix: Value
    known: np.ndarray

    def transposed(self) -> "Sparse":
        return Sparse(self.matrix.mT, self.known.T)

    def times(self, x: Value) -> Value:
        """`matrix @ x`, from shifted slices of `x`, if the matrix is a band with a few full rows and columns."""
        is_used = self.known != 0
        is_full = is_used.sum(0) > BAND
        runs = _runs(is_used & ~is_full)
        is_small = max(is_used.shape) ** 2 <= LARGEST_ARRAY  # A loop over such matrices is written entry by entry.
        passes = is_full.sum() + sum(len(run.offsets) > BAND for run in runs)
        if is_small or passes > min(is_used.shape) / BAND + 1:
            return dense_product(self.matrix, x)
        known = np.where(is_full, 0.0, self.known)
        product = joined([self._rows(run, known, x) for run in runs], -2)
        for column in np.flatnonzero(is_full):
            product = product + self.matrix[..., column : column + 1] * x[..., column : column + 1, :]
        return product

    def around(self, symmetric: Value) -> Value:
        """`matrix @ symmetric @ matrix.T`."""
        return self.times(self.times(symmetric).mT)

    def _rows(self, run: _Run, known: np.ndarray, x: Value) -> Value:
        def weighted(rows: np.ndarray, columns: np.ndarray) -> Value:
            taken, weights = x[..., columns[0] : columns[-1] + 1, :], known[rows, columns]
            if (weights == 1).all():
                return taken
            if np.isnan(weights).any():
                return f.where(weights != 0, self.matrix[..., rows, columns], 0.0)[..., None] * taken
            return weights[:, None] * taken

        if len(run.offsets) > BAND:
            columns = run.start + np.arange(min(run.offsets), max(run.offsets) + 1)
            shared = known[run.start, columns[0]]
            if (known[run.start, columns] == shared).all():  # A season has such a row.
                return shared * x[..., columns[0] : columns[-1] + 1, :].sum(-2, keepdims=True)
            return weighted(np.full(len(columns), run.start), columns).sum(-2, keepdims=True)
        rows = np.arange(run.start, run.stop)
        terms = [weighted(rows, rows + offset) for offset in sorted(run.offsets)]
        return sum(terms[1:], terms[0]) if terms else f.broadcast_to(0.0, (len(rows), x.shape[-1]))
