"""SciPy's sparse matrices as data."""

from typing import Any

import numpy as np
from scipy import sparse

from pymcx import limits
from pymcx.errors import DataError, ModelError
from pymcx.graph.node import Node
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.graph.ops.sparse import sparse_product
from pymcx.tensors import numbering
from pymcx.tensors.axes import PLAIN, WRITTEN, Axes, Axis, Levels, arrange
from pymcx.tensors.recording import note_measured, records


class SparseData:
    """A sparse entry of cfg. It is SciPy's matrix in CSR form, whose operators are recorded and which has a length."""

    shape: tuple[int, ...]

    def __len__(self) -> int:
        note_measured(self)
        return self.shape[0]

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        """As SciPy's, but still data, whose axes are in the order in which they were given."""
        return as_sparse_data(_scipys(self, "transpose")(axes, copy))

    def __matmul__(self, other: Any) -> Any:
        return _scipys(paired(self, _axes_of_data(other), is_left=True), "__matmul__")(other)

    def __rmatmul__(self, other: Any) -> Any:
        return _scipys(paired(self, _axes_of_data(other), is_left=False), "__rmatmul__")(other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Where only a dense array will do, as for an observation or the input of a SavedModel."""
        limits.require_arrays(self.shape, copies=1)
        return np.asarray(sparse.csr_array(self).toarray(), dtype)


@records("T", "dot")
class _Array(SparseData, sparse.csr_array):
    pass


@records("T", "dot")
class _Matrix(SparseData, sparse.csr_matrix):
    """SciPy's older kind, for which `*` is the matrix product."""


def _scipys(matrix: Any, method: str) -> Any:
    return getattr(super(SparseData, matrix), method)


def _axes_of_data(operand: Any) -> Axes:
    """A random value has none here, since it does the product itself."""
    return getattr(operand, "axes", ()) if isinstance(operand, np.ndarray) else ()


def own_axis(matrix: Any) -> Axis:
    """The order of either axis: that of the rows of data, or that of an array which the function made."""
    return PLAIN if isinstance(matrix, SparseData) else WRITTEN


def paired(matrix: Any, axes: Axes, is_left: bool) -> Any:
    """A factor of a product, with its inner axis in the order of the other factor, which has these `axes`."""
    inner = None if not axes or matrix.ndim != 2 else axes[-2:][0] if is_left else axes[-1]
    if not isinstance(inner, Levels):
        return matrix
    if is_left and numbering.are_dummies_of(matrix, inner):
        return matrix
    own, targets = ((None, own_axis(matrix)), (None, inner)) if is_left else ((own_axis(matrix), None), (inner, None))
    return arrange(matrix.tocsr(), own, targets, "A sparse matrix")


def as_sparse_data(matrix: Any, name: str = "A sparse matrix") -> Any:
    """A read-only copy, of the same kind, with its entries in order and none of them twice."""
    _check(matrix, name)
    copy = (_Matrix if sparse.isspmatrix(matrix) else _Array)(matrix.astype(float), copy=True)
    copy.sum_duplicates()
    for array in (copy.data, copy.indices, copy.indptr):
        array.flags.writeable = False
    return copy


def _check(matrix: Any, name: str) -> None:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        found = f"the shape {matrix.shape} and the type {matrix.dtype}"
        raise DataError(f"{name} must have two axes and hold real numbers, but has {found}.")


def have_same_entries(one: Any, other: Any) -> bool:
    """Whether both are sparse, and equal."""
    if not (sparse.issparse(one) and sparse.issparse(other)) or one.shape != other.shape:
        return False
    return not (sparse.csr_array(one) != sparse.csr_array(other)).nnz


def product(ufunc: np.ufunc, left: Any, right: Any) -> Node:
    """`left @ right`, of which one is a sparse matrix and the other a node."""
    if ufunc is not np.matmul:
        raise ModelError(
            "A sparse matrix meets a random value only in a matrix product, written `A @ b`. Scale that product, as in "
            "`s * (A @ b)`, or make the matrix dense with .toarray()."
        )
    is_left = sparse.issparse(left)
    matrix, x = (left, right) if is_left else (right, left)
    _check(matrix, "A sparse matrix")
    inner = max(x.ndim - 2, 0) if is_left else x.ndim - 1
    if not x.ndim or x.shape[inner] != matrix.shape[is_left]:
        raise ValueError(
            f"matmul: the shapes {left.shape} and {right.shape} do not fit: their inner lengths must be equal"
        )
    entries = matrix.tocoo()
    if (gaps := np.flatnonzero(~np.isfinite(entries.data))).size:
        found = f"{entries.data[gaps[0]]} at position ({entries.row[gaps[0]]}, {entries.col[gaps[0]]})"
        raise DataError(f"A sparse matrix must hold finite numbers, but has {found}.")
    result = sparse_product(matrix if is_left else matrix.T, shapes.move_axis(ew.as_float(x), inner, 0))
    return shapes.move_axis(result, 0, inner)
