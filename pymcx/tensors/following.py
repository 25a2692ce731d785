"""Follows axes through NumPy's operations, on data and on random values alike, and pairs the operands first.

An operand takes part by having `axes`, and `with_axes`, which gives the same entries under other axes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymcx.tensors import numbering, watch
from pymcx.tensors.axes import (
    UNKNOWN,
    WRITTEN,
    Axes,
    Axis,
    Levels,
    along,
    arrange,
    common_axes,
    find,
    is_positional,
    kind_of,
    positional,
    resized,
    without_labels,
)

ENTRYWISE = {np.where, np.clip, np.isclose}
PRODUCTS = {np.matmul, np.dot}
_JOINING = {np.repeat, np.tile, np.concatenate, np.hstack, np.append, np.pad, np.insert}
# These keep the length of an axis, but an entry of their result no longer belongs to the label at its position.
_MOVING = {
    *(np.sort, np.argsort, np.partition, np.unique, np.roll, np.flip, np.flipud, np.fliplr, np.rot90),
    *(np.take, np.take_along_axis, *_JOINING),
}
# An entry of their result depends on the rows before it, or on their order.
_POSITIONAL = {
    *(np.sort, np.argsort, np.partition, np.unique, np.roll, np.flip, np.flipud, np.fliplr, np.rot90),
    *(np.cumsum, np.cumprod, np.nancumsum, "accumulate", np.diff, np.gradient, np.convolve, np.correlate),
}
_DISTINCT_LENGTHS = (2, 3, 5, 7, 11, 13)


def axes_of(operand: Any) -> Axes:
    """Its axes; none for a number or anything else that takes no part."""
    return operand.axes if hasattr(operand, "with_axes") else ()


def _bare(operand: Any) -> Any:
    return operand.with_axes(None) if hasattr(operand, "with_axes") else operand


def arranged(operand: Any, targets: Axes, what: str | None = None) -> Any:
    """The operand in the order of `targets`, without axes of its own."""
    axes, name = axes_of(operand), getattr(operand, "name", None)
    what = what or (repr(name) if isinstance(name, str) else "An operand")
    return arrange(_bare(operand), axes, targets, what) if axes else _bare(operand)


def spanning_axes(operand: Any) -> Axes:
    """Its axes, less those that are only broadcast."""
    axes = axes_of(operand)
    return tuple(axis if length > 1 else None for axis, length in zip(axes, operand.shape if axes else (), strict=True))


def follow(function: Any, compute: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of `compute(*args, **kwargs)` on operands that are paired and have no axes, with its own axes.

    Args:
        function: The NumPy function or ufunc that `compute` carries out. Of any other, an axis of the result is taken
            to be the operands' axis of that length.
    """
    if function in PRODUCTS and len(args) == 2 and all(1 <= len(axes_of(x)) <= 2 for x in args):
        left, right = map(axes_of, args)
        inner = common_axes([left[-1:], right[:1]])
        is_unlabelled = getattr(left[-1], "labels", None) is None
        are_dummies = (
            isinstance(inner[0], Levels) and is_unlabelled and numbering.are_dummies_of(_bare(args[0]), inner[0])
        )
        operands = [_bare(args[0]) if are_dummies else arranged(args[0], left[:-1] + inner)]
        operands.append(arranged(args[1], inner + right[1:]))
        return _labelled(compute(*operands, **kwargs), lambda _: left[:-1] + right[1:])
    if function in ENTRYWISE or (isinstance(function, np.ufunc) and function.signature is None):
        targets = common_axes([spanning_axes(x) for x in args])
        result = compute(*(arranged(x, targets) for x in args), **{key: _bare(x) for key, x in kwargs.items()})
        return _labelled(result, lambda shape: ((None,) * len(shape) + targets)[len(targets) :])
    return _follow_lengths(function, compute, args, kwargs)


def _follow_lengths(function: Any, compute: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands: list[Any] = []
    _mapped(operands.append, [*args, *kwargs.values()])
    axes = [axis for x in operands for axis in axes_of(x)]
    lengths = [length for x in operands for length in x.shape]

    def paired(x: Any) -> Any:
        if len(operands) == 1 or not watch.over_user():
            return _bare(x)
        return arranged(x, tuple(along(length, axes, lengths) for length in x.shape))

    def result_axes(shape: tuple[int, ...]) -> Axes:
        if function is np.bincount:  # Its entries are in the order of the codes that it counts.
            return (None,)
        found = [along(length, axes, lengths) for length in shape]
        if len(operands) == 1 and len(set(lengths)) < len(lengths) and len(set(axes)) > 1 and args[0] is operands[0]:
            found = _tried_on_distinct_lengths(compute, args, kwargs, shape) or found
        lost = [axis for axis, length in zip(axes, lengths, strict=True) if length not in shape and length > 1]
        found = [axis if n in lengths or n == 1 else resized(n, lost) for axis, n in zip(found, shape, strict=True)]
        if function is np.stack:
            found = [axis if n in lengths else numbering.stacked_axis(n) for axis, n in zip(found, shape, strict=True)]
        worked = _worked_axes(function, args, kwargs, len(shape))
        if function in _JOINING:  # It moves entries only along the axes that it lengthens.
            alike = [x.shape for x in operands if x.ndim == len(shape)]
            worked = [k for k, length in enumerate(shape) if all(other[k] != length for other in alike)]
        for number in worked:
            found[number] = positional(found[number]) if function in _POSITIONAL else found[number]
            found[number] = without_labels(found[number]) if function in _MOVING else found[number]
        return tuple(found)

    options = {key: _mapped(paired, x) for key, x in kwargs.items()}
    return _labelled(compute(*_mapped(paired, list(args)), **options), result_axes)


def _worked_axes(function: Any, args: Sequence[Any], kwargs: dict[str, Any], ndim: int) -> Sequence[int]:
    """The axes along which a function works; all of them if the call does not say."""
    axis = kwargs.get("axis", -1 if function in (np.sort, np.argsort, np.diff) and len(args) == 1 else None)
    if function in (np.cumsum, np.cumprod, np.sort, np.argsort, np.flip) and len(args) > 1:
        axis = args[1]
    if function is np.diff and len(args) > 1:
        axis = args[2] if len(args) > 2 else kwargs.get("axis", -1)
    axis = {np.flipud: 0, np.fliplr: 1}.get(function, axis)
    return [axis % ndim] if isinstance(axis, int) and ndim else range(ndim)


def _tried_on_distinct_lengths(
    compute: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], shape: tuple[int, ...]
) -> list[Axis | Levels | None] | None:
    """Lengths do not tell the axes of a square array apart, so the function is tried on one that is not square."""
    axes = axes_of(args[0])
    lengths = _DISTINCT_LENGTHS[: len(axes)]
    try:
        tried = np.shape(compute(np.ones(lengths), *args[1:], **kwargs))
    except (ValueError, IndexError, TypeError):
        return None
    return [along(length, axes[: len(lengths)], lengths) for length in tried] if len(tried) == len(shape) else None


def _mapped(change: Callable[[Any], Any], argument: Any) -> Any:
    """Applies `change` to the operands in an argument, which may be a list of them, as for `np.stack`."""
    if type(argument) in (list, tuple):
        return type(argument)(_mapped(change, entry) for entry in argument)
    return change(argument) if hasattr(argument, "with_axes") else argument


def _labelled(result: Any, axes_for: Callable[[tuple[int, ...]], Axes]) -> Any:
    return _mapped(lambda x: x.with_axes(axes_for(x.shape)), result)


def first_axes(keys: tuple[Any, ...], ndim: int) -> list[int]:
    """The first axis that each entry of an index addresses."""
    widths = [0 if key is None or key is Ellipsis else key.ndim if _is_mask(key) else 1 for key in keys]
    widths = [ndim - sum(widths) if key is Ellipsis else width for key, width in zip(keys, widths, strict=True)]
    return [sum(widths[:position]) for position in range(len(keys))]


def _is_mask(key: Any) -> bool:
    return isinstance(key, np.ndarray) and key.dtype == bool


def follow_index(array: Any, keys: tuple[Any, ...], pick: Callable[[Any, tuple[Any, ...]], Any]) -> Any:
    """`pick(array, keys)`, which indexes it, with its axes. The array is first paired with any Dim or mask."""
    axes, starts = axes_of(array), first_axes(keys, array.ndim)
    targets: list[Axis | Levels | None] = [None] * len(axes)
    paired_keys, is_data = list(keys), isinstance(array, np.ndarray)
    for number, (key, start) in enumerate(zip(keys, starts, strict=True)):
        own = axes[start : start + (key.ndim if _is_mask(key) else 1)]
        if _is_mask(key) and len(own) == len(axes_of(key)) > 0:
            targets[start : start + len(own)] = shared = common_axes([own, key.axes])
            paired_keys[number] = arranged(key, shared)
            axes = axes[:start] + shared + axes[start + len(own) :]
        elif own and isinstance(own[0], Axis) and own[0] is not UNKNOWN:
            is_end = type(key) is int and key in (0, -1, array.shape[start] - 1) and own[0] is not WRITTEN
            rival = watch.levels_for_ends(array.shape[start]) if is_end else None
            targets[start] = getattr(key, "indexes_into", rival)
        elif own and is_data and (keyed := _keyed_for(own[0], key)) is not None:
            array = array.with_axes((*array.axes[:start], keyed, *array.axes[start + 1 :]))
            targets[start] = key.indexes_into
        elif own and watch.over_user() and _may_be_foreign_codes(key):
            numbering.refuse_other_codes(np.asarray(key), own[0])
    keys = tuple(paired_keys)
    result = pick(arranged(array, tuple(targets)) if any(targets) else _bare(array), keys)
    for key, start in zip(keys, starts, strict=True):
        if type(key) is int and start < len(axes):
            numbering.note_loop(array, axes[start], array.shape[start], key)
    return _labelled(result, lambda shape: _indexed_axes(axes, keys, starts, shape))


def _keyed_for(axis: Axis | Levels | None, key: Any) -> Axis | None:
    """The axis of data along one Dim as labels, if `key` is another Dim that labels the same things."""
    other = getattr(key, "indexes_into", None)
    if not isinstance(axis, Levels) or other is None or other is axis or axis.is_sliced or not axis.labels.is_unique:
        return None
    is_shared = find(axis.labels, other.labels) >= 0
    is_alike = is_shared.all() or (kind_of(axis.labels) == "text" and is_shared.any())
    return Axis(axis.labels, is_keyed=True) if is_alike else None


def _may_be_foreign_codes(key: Any) -> bool:
    """Arithmetic on a Dim's own codes, such as `1 - dim.codes`, gives data without a name, and is deliberate."""
    if isinstance(key, np.ndarray) and hasattr(key, "with_axes"):
        return getattr(key, "name", None) is not None or any(map(is_positional, axes_of(key)))
    return isinstance(key, np.ndarray | pd.Series | list)


def _indexed_axes(axes: Axes, keys: tuple[Any, ...], starts: list[int], shape: tuple[int, ...]) -> Axes:
    if not any(key is Ellipsis for key in keys):
        keys = (*keys, Ellipsis)
        starts = first_axes(keys, len(axes))
    found: list[Axis | Levels | None] = []
    has_array_key = False
    for key, start, stop in zip(keys, starts, [*starts[1:], len(axes)], strict=True):
        if key is None:
            found.append(None)
        elif key is Ellipsis or (isinstance(key, slice) and key == slice(None)):
            found += axes[start:stop]
        elif isinstance(key, slice):
            is_reversed = (key.step or 1) < 0
            found.append(positional(_sliced(axes[start])) if is_reversed else _sliced(axes[start]))
        elif not has_array_key and (picked := _picked(axes[start] if start < stop else None, key)):
            found += picked
            has_array_key = True
    return tuple(found) if len(found) == len(shape) else (UNKNOWN,) * len(shape)


def _sliced(axis: Axis | Levels | None) -> Axis | Levels | None:
    if isinstance(axis, Levels):
        return dataclasses.replace(axis, is_sliced=True) if axis.is_reordered else None
    return without_labels(axis)


def _picked(axis: Axis | Levels | None, key: Any) -> Axes:
    """The axes that an array or a Dim, as an index, puts in the place of `axis`."""
    if (levels := getattr(key, "indexes_into", None)) is not None:
        return (levels.by_row,)
    if _is_mask(key):
        if key.ndim == 1 and isinstance(axis, Axis) and axis.labels is not None:
            return (dataclasses.replace(axis, labels=axis.labels[np.asarray(key)], rows_of=None),)
        return (_sliced(axis),)
    return axes_of(key) or (None if isinstance(axis, Levels) else without_labels(axis),) * np.ndim(key)
