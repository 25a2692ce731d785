"""The data of a model as flat columns, so that some can be replaced, joined or repeated wherever in cfg they are."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from pymcx.errors import ArgumentError, DataError, nearest
from pymcx.model.config import Path, nested_entries, parts_of, take_in
from pymcx.model.record import Record
from pymcx.tensors.axes import Axes, find
from pymcx.tensors.data import Data, as_data
from pymcx.tensors.dims import Dim
from pymcx.tensors.sparse import as_sparse_data, have_same_entries

Columns: TypeAlias = dict[Path, Any]
OBSERVED = None  # The path of an observation is this and the variable's name.


def called(path: Path) -> str:
    """How a message refers to a column."""
    first, *rest = path[1:] if path[0] is OBSERVED else path
    return str(first) + "".join(f"[{key!r}]" for key in rest)


def is_array(value: Any) -> bool:
    """Whether it has rows."""
    return (isinstance(value, np.ndarray) and value.ndim > 0) or sparse.issparse(value)


def as_column(entry: Any) -> Any:
    """An entry of cfg; for a Dim, the label of each row."""
    return as_data(np.asarray(entry.levels)[np.asarray(entry.codes)]) if isinstance(entry, Dim) else entry


def is_partial_table(value: Any) -> bool:
    """Whether it is a table for new rows that lacks some of the fitted columns."""
    return isinstance(value, Data) and value.columns is not None and value.shape[1:] < (len(value.columns),)


def columns_of(record: Record) -> Columns:
    """Every entry of cfg, taken apart, and every observation."""
    observations = {(OBSERVED, name): as_data(x.data, name) for name, x in record.trace.observed.items()}
    return {path: as_column(x) for path, x in nested_entries(record.trace.cfg) if not parts_of(x)} | observations


def supplied(record: Record, data: Any) -> Columns:
    """The columns that `data` replaces. A table may have columns that the model does not use, and a dict may not."""
    cfg, observed = record.trace.cfg, record.trace.observed
    if not isinstance(data, Mapping):
        table = parts_of(as_data(data)) if hasattr(data, "columns") else None
        if table is None:
            raise ArgumentError(
                f'data must be a dict such as {{"x": [1, 2]}}, or a table, not a {type(data).__name__}.'
            )
        tables = {key: data for key in cfg if not table.keys().isdisjoint(parts_of(cfg[key]) or ())}
        data = tables | {key: x for key, x in table.items() if key in cfg or key in observed} or table
    found: Columns = {}
    for key, value in data.items():
        if key not in cfg and key not in observed:
            latent = f" To set the variable, use pm.do(model, {key}=...)." if key in record.trace.variables else ""
            raise DataError(
                f"data has {key!r}, which is neither an entry of cfg nor an observed variable. "
                f"{nearest(str(key), [*cfg, *(name for name in observed if name not in cfg)])}{latent}"
            )
        if key in cfg:
            found |= _matched(cfg[key], take_in(key, value), (key,))
        if key in observed and (key not in cfg or (key in record.observations and key not in record.links)):
            found[(record.links[key],) if key in record.links else (OBSERVED, key)] = take_in(key, value)
    for path, value in found.items():
        if is_array(value) and 0 in value.shape:
            raise DataError(f"The new {called(path)} is empty: it has the shape {value.shape}.")
    return found


def _matched(old: Any, new: Any, path: Path) -> Columns:
    """Columns are matched by name, so their order in a new table does not matter."""
    parts, given = parts_of(old), parts_of(new)
    if not parts:
        return {path: _in_order_of(getattr(old, "axes", ()), as_column(new))}
    if given is None and is_array(new) and new.shape[1:] == (len(parts),):
        given = dict(zip(parts, map(as_data, _in_order_of(getattr(old, "axes", ()), new).T), strict=True))
    shared = [key for key in parts if key in (given or ())]
    if not given or not shared:
        raise DataError(f"The new {called(path)} has none of the fitted columns: {', '.join(map(repr, parts))}.")
    return {at: x for key in shared for at, x in _matched(parts[key], given[key], (*path, key)).items()}


def _in_order_of(axes: Axes, new: Any) -> Any:
    """A new matrix, such as a DataArray, with its named columns in the order of the fitted `axes`."""
    if not isinstance(new, Data) or not new.ndim == len(axes) == 2:
        return new
    fitted, given = (getattr(x[1], "labels", None) for x in (axes, new.axes))
    if fitted is None or given is None or fitted.inferred_type != "string" or fitted.equals(given):
        return new
    if not given.is_unique or len(given) != len(fitted) or not given.isin(fitted).all():
        return new
    return as_data(np.asarray(new)[:, find(given, fitted)].view(Data).with_axes((new.axes[0], axes[1])), new.name)


def entries_with(cfg: Mapping[str, Any], changes: Columns) -> dict[str, Any]:
    """The entries of `cfg` that `changes` touch, put together again."""
    return {key: _rebuilt(cfg[key], (key,), changes) for key in cfg if any(path[0] == key for path in changes)}


def _rebuilt(old: Any, path: Path, changes: Columns) -> Any:
    if path in changes:
        return old.for_rows(changes[path]) if isinstance(old, Dim) else changes[path]
    first = next((at for at in changes if at[: len(path)] == path), None)
    if first is None:
        return old
    parts = {key: _rebuilt(x, (*path, key), changes) for key, x in (parts_of(old) or {}).items()}
    if isinstance(old, Mapping):
        return parts
    rows = np.shape(changes[first])
    table = as_data(
        pd.DataFrame({key: np.atleast_1d(np.asarray(x)) for key, x in parts.items() if np.shape(x) == rows})
    )
    table.axes = (*as_data(changes[first]).axes[:1], *table.axes[1:]) if rows else table.axes
    table.columns = {key: as_data(x, str(key)) for key, x in parts.items()}  # those left out keep their old length
    return table


def row_axis(old: Any, new: Any) -> int | None:
    """The axis along which two versions of a column can be joined, if there is one."""
    if not (is_array(old) and is_array(new) and old.ndim == new.ndim):
        return None
    differing = [axis for axis in range(old.ndim) if old.shape[axis] != new.shape[axis]] or [0]
    return differing[0] if len(differing) == 1 else None


def joined(pieces: Sequence[Any], axis: int = 0) -> Data:
    """Columns end to end. A Categorical keeps its categories, followed by any new ones."""
    if any(map(sparse.issparse, pieces)):
        return as_sparse_data((sparse.hstack if axis else sparse.vstack)([sparse.csr_array(x) for x in pieces]))
    arrays = [np.asarray(piece) for piece in pieces]
    kinds = {"f" if array.dtype.kind in "bi" else array.dtype.kind for array in arrays}
    whole = as_data(np.concatenate([x.astype(object) if len(kinds) > 1 else x for x in arrays], axis))
    if (categories := getattr(pieces[0], "categories", None)) is not None:
        whole.categories = pd.Index(categories).append(pd.Index(np.asarray(whole)).dropna()).unique().to_numpy()
    return whole


def picked(column: Any, rows: np.ndarray, axis: int = 0) -> Data:
    """Some rows of a column."""
    if sparse.issparse(column):
        return as_sparse_data(column[:, rows] if axis else column[rows])
    result: Data = (column if isinstance(column, Data) else column.view(Data))[(slice(None),) * axis + (rows,)]
    return result


def is_same(old: Any, new: Any) -> bool:
    """Whether two versions of a column hold the same values."""
    if not (is_array(old) and is_array(new)):
        return old is new or (not is_array(old) and not is_array(new) and bool(np.all(old == new)))
    if sparse.issparse(old) or sparse.issparse(new):
        return have_same_entries(old, new)
    return old.shape == new.shape and pd.Index(np.asarray(old).ravel()).equals(pd.Index(np.asarray(new).ravel()))
