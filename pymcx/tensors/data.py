"""`Data`: the private, read-only NumPy array that any container becomes, and that knows its labels."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymcx.errors import DataError, IncompleteModelError, MismatchError, ModelError, has, nearest, offenders
from pymcx.limits import require_broadcast
from pymcx.tensors import intake, watch
from pymcx.tensors.axes import PLAIN, UNKNOWN, WRITTEN, Axes, Axis, Levels, along, positional, resized
from pymcx.tensors.following import first_axes, follow, follow_index
from pymcx.tensors.intake import is_array_like
from pymcx.tensors.recording import ARRAY_MEMBERS, note_changed, note_measured, records
from pymcx.tensors.whole_numbers import GROWING, guarded, refuse_wrapping_in_place, unwrapped

MAX_DATA_ENTRIES = 2**31 - 1  # TensorFlow indexes with 32 bits.
_CAST_GAP = np.iinfo(np.int64).min  # This is what a cast to whole numbers makes of NaN and of NaT.
_TIMES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
# These give a gap in the argument at this position an ordinary code.
_CODING = {np.digitize: 0, np.isin: 0, np.searchsorted: 1}


@records(*ARRAY_MEMBERS, "argsort", "nonzero", "searchsorted")
class Data(np.ndarray):
    """A NumPy array that a random variable or a `Dim` can index, and whose `axes` follow it through NumPy.

    Only the array as it was handed over has a `name`, and for a table its `columns`. The codes of a Dim have
    `indexes_into`, its levels.
    """

    name: str | None = None
    columns: dict[Any, "Data"] | None = None
    categories: np.ndarray | None = None
    is_ordered = False  # Whether the user has declared that the order of the categories means something.
    indexes_into: Levels | None = None
    axes: Axes

    def __array_finalize__(self, source: Any) -> None:
        """Finds the axes after a method such as `reshape`, which NumPy does not announce."""
        if not isinstance(source, Data):
            self.axes = (PLAIN,) * self.ndim
            return
        by_layout = dict(zip(zip(source.shape, source.strides, strict=True), source.axes, strict=False))
        layout = list(zip(self.shape, self.strides, strict=True))
        if self.base is not None and all(part in by_layout for part in layout):
            self.axes = tuple(by_layout[part] for part in layout)
        elif self.shape == source.shape:
            self.axes = source.axes
        else:
            lost = [axis for axis, length in zip(source.axes, source.shape, strict=False) if length not in self.shape]
            self.axes = tuple(
                along(length, source.axes, source.shape) if length in (1, *source.shape) else resized(length, lost)
                for length in self.shape
            )

    def with_axes(self, axes: Axes | None) -> Any:
        """The same entries under other axes; for None, as an ordinary NumPy array."""
        if axes is None:
            return np.asarray(self)
        other = np.asarray(self).view(Data)
        other.axes = axes
        return other

    @property
    def row_labels(self) -> pd.Index | None:
        """The pandas index that it came with."""
        return self.axes[0].labels if self.ndim and isinstance(self.axes[0], Axis) else None

    def __getitem__(self, key: Any) -> Any:
        if self.columns is not None and isinstance(key, str):
            return self._column(key)
        if self.columns is not None and isinstance(key, list) and key and all(isinstance(x, str) for x in key):
            table = pd.DataFrame({column: np.asarray(self._column(column)) for column in key})
            return as_data(table if self.row_labels is None else table.set_axis(self.row_labels), self.name)
        keys = key if isinstance(key, tuple) else (key,)
        if (ids := self._column_of_ids(keys)) is not None:
            return ids[keys[0]]
        for part in keys:
            if hasattr(part, "index_into"):
                return part.index_into(self, key)
        result = follow_index(self, keys, lambda array, keys: _wrapped(array[known_key(keys, array.shape)]))
        if isinstance(result, Data):
            result.categories, result.is_ordered = self.categories, self.is_ordered
            if self.columns is not None and len(keys) == 1 and key is not None and result.ndim == 2:
                # Some rows of a table are still a table.
                result.columns = {label: x[key] for label, x in self.columns.items() if len(x) == len(self)}
        return result

    def __len__(self) -> int:
        note_measured(self)
        return super().__len__()

    def __setitem__(self, key: Any, value: Any) -> None:
        note_changed(self)
        super().__setitem__(key, value)
        rows = key[0] if isinstance(key, tuple) and key else key
        is_whole = rows is Ellipsis or (isinstance(rows, slice) and rows == slice(None))
        if self.ndim and not is_whole and getattr(rows, "dtype", None) != np.bool_:
            self.axes = (positional(self.axes[0]), *self.axes[1:])

    def transpose(self, *order: Any) -> Any:
        """As NumPy's, which would show `__array_finalize__` the shape from before it."""
        numbers = np.empty(range(self.ndim), bool).transpose(*order).shape
        result = super().transpose(*order)
        result.axes = tuple(self.axes[number] for number in numbers)
        return result

    def swapaxes(self, first: Any, second: Any, /) -> Any:
        """As NumPy's, with the labels swapped too."""
        return self.transpose(np.empty(range(self.ndim), bool).swapaxes(first, second).shape)

    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))

    def argsort(self, *args: Any, **kwargs: Any) -> Any:
        """As NumPy's. The positions that it gives belong to no row."""
        return follow(np.argsort, lambda x, *rest, **named: _wrapped(x.argsort(*rest, **named)), (self, *args), kwargs)

    def _column_of_ids(self, keys: tuple[Any, ...]) -> "Data | None":
        """The column that `table[rows, number]` means, if the table's floats have rounded its whole numbers."""
        if self.columns is None or self.shape[1:] != (len(self.columns),) or self.dtype != float or len(keys) != 2:
            return None
        if type(keys[1]) is not int or not -len(self.columns) <= keys[1] < len(self.columns):
            return None
        column = list(self.columns.values())[keys[1]]
        is_rounded = column.dtype.kind == "i" and np.abs(np.asarray(column)).max(initial=0) > intake.LARGEST_EXACT
        return column if is_rounded else None

    def _column(self, label: str) -> "Data":
        assert self.columns is not None
        table = self.name or "The table"
        if label not in self.columns:
            raise IncompleteModelError(f"{table} has no column {label!r}. {nearest(label, map(str, self.columns))}")
        if self.columns[label].columns is not None:
            raise DataError(f"{table} has several columns named {label!r}. Drop or rename all but one.")
        return self.columns[label]

    def __getattr__(self, name: str) -> "Data":
        if self.columns is not None and name in self.columns:
            return self[name]
        raise AttributeError(
            f"Configured data arrives as a NumPy array, which has no attribute {name!r}. Use it as it is, or do the "
            "pandas work before you pass it in; for group codes, use pm.Dim."
        )

    def take(self, indices: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As NumPy's, but also for a random index or a Dim."""
        if args or kwargs.get("out") is not None or kwargs.get("mode", "raise") != "raise":
            return super().take(indices, axis, *args, **kwargs)
        return self.ravel()[indices] if axis is None else self[(slice(None),) * (axis % self.ndim) + (indices,)]

    def dot(self, other: Any, out: Any = None) -> Any:
        """As NumPy's, with the operands paired by label."""
        return np.dot(self, other) if out is None else np.dot(self, other, out)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        """As NumPy's. Whole numbers and truth values cannot hold a gap, so any that is lost is noted."""
        with np.errstate(invalid="ignore"):
            result = np.asarray(self).astype(dtype, *args, **kwargs)
        if result.dtype.kind in "iu" and self.dtype.kind == "f":
            # Processors differ in what they make of NaN, and arm64's 0 would pass as the first group.
            limits = np.iinfo(result.dtype)
            result[np.isnan(np.asarray(self))] = limits.min or limits.max
        if result.dtype.kind == "f" and self.dtype.kind in "Mm":
            result[np.isnat(np.asarray(self))] = np.nan
        result = watch.decided(result, self) if result.dtype.kind in "biu" else result
        return result.view(Data).with_axes(self.axes)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        if any(hasattr(type(x), "__array_ufunc__") and not isinstance(x, np.ndarray) for x in operands):
            return _for_another_library(getattr(ufunc, method), operands, kwargs)

        def compute(*arrays: Any, **options: Any) -> Any:
            if method in ("__call__", "outer") and ufunc.signature is None:
                require_broadcast([getattr(x, "shape", ()) for x in arrays], outer=method == "outer")
            if ufunc in GROWING and "out" in options and method == "__call__":
                refuse_wrapping_in_place(ufunc, arrays, options["out"][0])
            result = getattr(ufunc, method)(*arrays, **options)
            if ufunc in GROWING and "out" not in options:
                result = unwrapped(result, getattr(ufunc, method), arrays, options)
            if ufunc in watch.DECIDING and method == "__call__":
                result = watch.decided(result, *(operands if operands[0] is operands[-1] else arrays))
            return _wrapped(result)

        options = {key: tuple(map(_ordinary, x)) if key == "out" else x for key, x in kwargs.items()}
        return follow(ufunc if method == "__call__" else method, compute, followed(operands), options)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Any) -> Any:  # type: ignore[override]
        if not all(issubclass(kind, np.ndarray) for kind in types):
            return NotImplemented
        if function is np.where and isinstance(args[0], Data) and args[0].dtype.kind == "f":
            return np.where(args[0] != 0, *args[1:])
        if function is np.take and isinstance(args[0], Data):
            return args[0].take(*args[1:], **kwargs)

        def compute(*arrays: Any, **options: Any) -> Any:
            result = super(Data, self).__array_function__(function, types, arrays, options)
            if function in GROWING:
                result = unwrapped(result, function, arrays, options)
            if function in _CODING:
                result = watch.decided(result, *arrays[_CODING[function] :][:1])
            return _wrapped(result)

        return follow(function, compute, followed(args), kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (np.asarray(self), self.flags.writeable), self.__dict__

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __str__(self) -> str:
        return str(np.asarray(self))


def _restore(array: np.ndarray, writeable: bool) -> Data:
    data = array.view(Data)
    data.flags.writeable = writeable and data.flags.writeable
    return data


def _wrapped(result: Any) -> Any:
    return result.view(Data) if type(result) is np.ndarray else guarded(result)


def _ordinary(array: Any) -> Any:
    return np.asarray(array) if isinstance(array, Data) else array


def followed(argument: Any) -> Any:
    """An argument of a NumPy function, in which each array has its axes. Unlike `as_operand`, it keeps any dtype."""
    if type(argument) in (list, tuple):
        return type(argument)(map(followed, argument))
    if type(argument) in (np.float16, np.float32):  # It is read as cfg's columns were, so that they stay equal.
        return intake.to_array(argument, "An operand")[()]
    if type(argument) in (np.ndarray, Data) and argument.dtype in (np.float16, np.float32):
        wide = intake.to_array(np.asarray(argument), "An operand")
        argument = wide.view(Data).with_axes(getattr(argument, "axes", None))
    if type(argument) is np.ndarray and argument.ndim:
        return argument.view(Data).with_axes(written_axes(argument))
    if hasattr(argument, "__array__") and (axes := intake.labelled_axes(argument)):
        return np.asarray(argument).view(Data).with_axes(axes)
    return argument


def _for_another_library(compute: Callable[..., Any], operands: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A random value does the arithmetic itself, and follows the axes. pandas and xarray take an ordinary array."""
    if any(hasattr(x, "index_into") for x in operands) or "out" in kwargs:
        return NotImplemented
    return compute(*map(_ordinary, operands), **kwargs)


def written_axes(array: np.ndarray, is_listed: bool = False) -> Axes:
    """The axes of an array without labels that the model function made. One of equal entries fits any order."""
    is_uniform = array.dtype.kind in "biuf" and array.size > 0 and array.min() == array.max()
    if not is_listed and _is_count(array):
        return (UNKNOWN,)
    return (None if is_uniform else WRITTEN,) * array.ndim


def _is_count(array: np.ndarray) -> bool:
    """Whether it rises evenly from zero, as from `np.arange`. That may count the rows of a Dim, or its levels."""
    if array.ndim != 1 or len(array) < 3 or array.dtype.kind not in "iuf" or not array[0] == 0 < array[1]:
        return False
    return bool(np.allclose(np.diff(array), array[1], atol=0))


def as_data(value: Any, name: str | None = None) -> Data:
    """A read-only copy of `value`, with its labels. Numbers become int64, float64 or bool, with NaN for gaps."""
    what = name or "The data"
    if isinstance(value, np.ndarray) and value.size > MAX_DATA_ENTRIES:
        raise DataError(f"{what} has {value.size:,} entries, and the limit is {MAX_DATA_ENTRIES:,}.")
    value = intake.familiar(value)
    columns = [(label, as_data(column, str(label))) for label, column in intake.columns_of(value)]
    if columns and all(column.dtype.kind in "bif" for _, column in columns):
        data = np.column_stack([np.asarray(column) for _, column in columns]).view(Data)
    else:
        data = intake.to_array(value, what).view(Data)
    data.name = name
    if isinstance(value, Data):
        data.axes, data.columns, data.categories = value.axes, value.columns, value.categories
        data.is_ordered = value.is_ordered
    else:
        data.axes = (intake.labelled_axes(value) + data.axes)[: data.ndim]
        data.columns, data.categories = _by_label(columns), intake.categories_of(value)
        # A polars Enum has no such flag, and is always ordered.
        data.is_ordered = data.categories is not None and bool(getattr(value.dtype, "ordered", True))
        if data.row_labels is not None and not isinstance(value, Mapping):
            watch.note_index(_called(value, name or "a pandas object"), data.row_labels)
    data.flags.writeable = False
    return data


def _by_label(columns: list[tuple[Any, Data]]) -> dict[Any, Data] | None:
    """Columns that share a label make a table of their own, as in pandas."""
    groups: dict[Any, list[Data]] = {}
    for label, column in columns:
        groups.setdefault(label, []).append(column)
    found = {label: x[0] if len(x) == 1 else as_data(pd.DataFrame(dict(enumerate(x)))) for label, x in groups.items()}
    return found or None


def as_operand(value: Any, what: str) -> Data:
    """Numbers that the model function computes with, and their axes."""
    value = intake.familiar(value)
    numbers = watch.entering(as_numbers(value, what))
    own = value.axes if isinstance(value, Data) else intake.labelled_axes(value)
    written = written_axes(numbers, is_listed=isinstance(value, list | tuple))
    operand: Data = numbers.view(Data).with_axes(own + written[len(own) :])
    operand.name = _called(value, "") or None
    return operand


def as_numbers(value: Any, what: str) -> np.ndarray:
    """`value` as a float64 or boolean array that nobody else can change."""
    if isinstance(value, float | int):
        return np.asarray(value, bool if isinstance(value, bool) else float)
    array = np.asarray(value if isinstance(value, Data) and not value.flags.writeable else as_data(value, what))
    if array.dtype.kind not in "biuf" and not (array.dtype == object and all(map(intake.is_number, array.flat))):
        raise _not_numbers(value, array, _called(value, what))
    if array.dtype.kind == "i" and array.size and array.min() == _CAST_GAP:
        return np.where(array == _CAST_GAP, np.nan, array)
    return array if array.dtype == bool else array.astype(float, copy=False)


def _not_numbers(value: Any, array: np.ndarray, what: str) -> Exception:
    if hasattr(value, "positions_in"):
        return ModelError(
            f"The Dim {what!r} is an axis, not numbers. Index a variable with it, as in a[{what}]. "
            "For each row's level as a number, take its .codes."
        )
    if array.ndim == 0 and array.dtype == object and not isinstance(value, _TIMES):
        return DataError(f"{what} must be numbers in a list or an array, not a {type(array.item()).__name__}.")
    bad = np.vectorize(lambda entry: not intake.is_number(entry), otypes=[bool])(array) & ~pd.isna(array)
    dated = array.dtype.kind in "Mm" or any(isinstance(entry, _TIMES) for entry in array[bad][:1])
    fix = (
        "Turn dates and durations into numbers first, such as days since the start."
        if dated
        else "Convert text to numbers first, as in `cfg.x == 'yes'`; for group labels, use pm.Dim and its .codes."
    )
    found = offenders(bad, np.asarray(pd.Index(array.ravel()).astype(str), str).reshape(array.shape))
    return DataError(f"{what} must hold numbers, but has {'dates' if dated else 'text'}: {found}. {fix}")


def _called(value: Any, otherwise: str) -> str:
    name = getattr(value, "name", None)
    return name if isinstance(name, str) and name else otherwise


def known_key(keys: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """An index with its Dims and columns turned into checked positions."""
    if all(isinstance(key, int | np.integer | slice) or key is None or key is Ellipsis for key in keys):
        return keys
    keys = tuple(key if type(key) in (np.ndarray, Data) or not is_array_like(key) else as_data(key) for key in keys)
    checked = []
    for key, axis in zip(keys, first_axes(keys, len(shape)), strict=True):
        if axis < len(shape) and hasattr(key, "positions_in"):
            key = key.positions_in(shape[axis])
        elif axis < len(shape) and isinstance(key, np.ndarray) and key.dtype != bool:
            key = _positions(key, shape[axis])
        elif isinstance(key, float):
            key = int(_positions(np.asarray(key), shape[min(axis, len(shape) - 1)]))
        checked.append(_ordinary(key))
    return tuple(checked)


def _positions(index: np.ndarray, length: int) -> np.ndarray:
    column = index.name if isinstance(index, Data) else None
    what = f"The index {column}" if column else "An index"
    values = np.asarray(index) if index.dtype.kind in "iu" else as_numbers(index, what)
    gaps = np.isnan(values) | (values == _CAST_GAP)
    if gaps.any():
        raise DataError(f"{what} has a gap (NaN) at {offenders(gaps)}. Drop those rows or fill them.")
    if values.dtype.kind == "f" and (values != np.floor(values)).any():
        raise DataError(f"{what} must be whole numbers, but {has(values != np.floor(values), values)}.")
    if column and (values == -1).any() and values.min() == -1 and values.max() >= 0:
        raise DataError(
            f"{what} has {offenders(values == -1, values)}, which is pandas' code for a missing label. "
            "Drop those rows or give them a group of their own."
        )
    outside = (values < -length) | (values >= length)
    if outside.any():
        raise MismatchError(
            f"{what} has {offenders(outside, values)}, out of range for an axis of length {length}: "
            f"positions run from 0 to {length - 1}. If your codes count from 1, subtract 1, or use pm.Dim."
        )
    return values.astype(np.intp, copy=False)
