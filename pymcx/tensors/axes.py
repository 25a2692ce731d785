"""What is known of the order of an array's entries along each axis, and `arrange`, which pairs two such orders.

A variable with a `pm.Dim` holds its entries in the order of the Dim's levels. Data arrives in an order of its own, so
wherever the two meet, `arrange` moves the data: by its labels if it has any, and else by the rows that the Dim was made
from. No other code pairs labels.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pymcx.errors import MismatchError, show
from pymcx.tensors import watch


@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """An axis of data, in the order in which the user gave it.

    Attributes:
        labels: Its pandas index, columns, coordinate or keys, if it has any.
        name: The name of the index, or of xarray's dimension.
        is_keyed: Whether the labels are a dict's keys, which are never mere row numbers.
        rows_of: The Dim's axis whose rows these are, if each level has one row.
        is_positional: Whether the entries depend on the order of the rows, as after a lag, a sort or a running sum.
    """

    labels: pd.Index | None = None
    name: Hashable = None
    is_keyed: bool = False
    rows_of: Levels | None = None
    is_positional: bool = False

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Three of the constants below are told apart by identity, so they are pickled by name."""
        names = {PLAIN: "PLAIN", WRITTEN: "WRITTEN", UNKNOWN: "UNKNOWN"}
        return names.get(self) or (Axis, (self.labels, self.name, self.is_keyed, self.rows_of, self.is_positional))


PLAIN = Axis()  # Data that was handed over without labels.
WRITTEN = Axis()  # An array that the model function made itself, or closed over.
UNKNOWN = Axis()  # The result of a computation whose order pymcx could not follow, such as TensorFlow's.
POSITIONAL = Axis(is_positional=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Levels:
    """The axis of a `pm.Dim`.

    Attributes:
        dim: The Dim.
        labels: The levels.
        names: The Dim's name, and then that of its column.
        codes: Each row's level.
        rows: The axis of the column of labels.
        by_appearance: Whether the levels are in order of first appearance, so that shuffling the rows changes it.
        is_sliced: Whether this is only a stretch of the axis, such as a lag.
    """

    dim: Any
    labels: pd.Index
    names: tuple[Hashable, ...]
    codes: np.ndarray
    rows: Axis
    by_appearance: bool = False
    is_sliced: bool = False

    @functools.cached_property
    def row_of_level(self) -> np.ndarray | None:
        """Each level's row, if each has exactly one."""
        if len(self.codes) != len(self.labels) or np.bincount(self.codes).max() > 1:
            return None
        return np.argsort(self.codes)

    @functools.cached_property
    def is_reordered(self) -> bool:
        """Whether there is one row per level, and the rows are in another order than the levels."""
        return self.row_of_level is not None and bool((np.diff(self.codes) < 0).any())

    @functools.cached_property
    def by_row(self) -> Axis:
        """The axis of `array[dim]`."""
        if self.row_of_level is not None:
            return dataclasses.replace(self.rows, rows_of=self)
        return PLAIN if self.rows in (WRITTEN, UNKNOWN) else self.rows


# None is an axis that fits any order, as that of a variable with `sample_shape` does.
Axes: TypeAlias = tuple[Axis | Levels | None, ...]


def as_index(labels: Any) -> pd.Index:
    """Labels as an index in which Python's dates, pandas' and NumPy's all match each other."""
    index = pd.Index(np.asarray(labels))
    return pd.to_datetime(index) if index.inferred_type == "date" else index


def find(known: Any, wanted: Any) -> np.ndarray:
    """The position of each `wanted` label among the distinct `known` ones, or -1."""
    return np.asarray(as_index(known).get_indexer(as_index(wanted)))


def kind_of(labels: Any) -> str | None:
    """What the labels are, in a message's words; None if they are mixed or of a rare type."""
    found = as_index(labels).inferred_type
    kinds = {"string": "text", "integer": "numbers", "floating": "numbers", "boolean": "true and false"}
    return "dates" if found.startswith("date") else kinds.get(found)


def show_labels(labels: Any, most: int = 5) -> str:
    """The first few labels, as a reader would write them."""
    first = np.asarray(labels)[:most]
    texts = pd.Index(first).astype(str) if first.dtype.kind in "Mmiu" else map(show, first)
    return ", ".join(texts) + (f" and {len(labels) - most} more" if len(labels) > most else "")


def names_levels(axis: Axis, levels: Levels, what: str) -> bool:
    """Whether the labels of `axis` stand for the levels, as opposed to numbering or naming the rows of a table."""
    labels = axis.labels
    if labels is None or labels.nlevels > 1:
        return False
    if axis.is_keyed or axis.name in levels.names:
        return True
    numbers = pd.RangeIndex(len(labels))
    if labels.equals(numbers) or (levels.rows.labels is not None and labels.equals(levels.rows.labels)):
        return False
    if len(labels) == len(levels.codes) > len(levels.labels):
        return bool((find(levels.labels, labels) >= 0).all())
    is_shared = find(labels.unique(), levels.labels) >= 0
    if labels.inferred_type != "integer":
        return bool(is_shared.any()) or kind_of(labels) == kind_of(levels.labels)
    if is_shared.all() and labels.sort_values().equals(numbers):
        raise MismatchError(
            f"{what} has the index {show_labels(labels)}, which may be row numbers or levels of the Dim "
            f"{levels.names[0]!r}. For levels, write .rename_axis({levels.names[0]!r}); for rows, .to_numpy()."
        )
    return bool(is_shared.all())


def _by_label(labels: pd.Index, levels: Levels, what: str) -> np.ndarray:
    dim = f"the Dim {levels.names[0]!r}"
    if labels.has_duplicates:
        raise MismatchError(f"{what} has several entries for {show_labels(labels[labels.duplicated()])} of {dim}.")
    positions = find(labels, levels.labels)
    if (positions < 0).any():
        raise MismatchError(
            f"{what} is matched to {dim} by its labels ({show_labels(labels)}), which leave out the level(s) "
            f"{show_labels(levels.labels[positions < 0])}."
        )
    return positions


def _shuffle_between(labels: pd.Index | None, wanted: pd.Index | None) -> np.ndarray | None:
    """Where each `wanted` label stands, if the two hold the same distinct labels."""
    if labels is None or wanted is None or len(labels) != len(wanted) or labels.equals(wanted):
        return None
    # An index that only counts the rows is what pandas gives data without labels.
    if not all(index.is_unique and not index.equals(pd.RangeIndex(len(index))) for index in (labels, wanted)):
        return None
    positions = find(labels, wanted)
    return positions if (positions >= 0).all() else None


class _Pairing(NamedTuple):
    """The `positions` to take, or None to keep the order. `rival` is another order that is just as plausible."""

    positions: np.ndarray | None = None
    rival: np.ndarray | None = None


def _pairing(axis: Axis | Levels | None, target: Axis | Levels | None, length: int, what: str) -> _Pairing:
    if axis is None or target is None or axis is target:
        return _Pairing()
    if isinstance(target, Axis):
        levels = target.rows_of
        if (
            levels is not None
            and isinstance(axis, Axis)
            and axis.labels is not None
            and names_levels(axis, levels, what)
        ):
            return _Pairing(_by_label(axis.labels, levels, what)[levels.codes])
        return _Pairing(_shuffle_between(axis.labels, target.labels))
    if target.is_sliced:
        is_data = isinstance(axis, Axis) and axis not in (WRITTEN, UNKNOWN)
        return _Pairing(rival=np.roll(np.arange(length), 1) if is_data else None)
    if is_positional(axis) and target.is_reordered and length == len(target.labels) and not target.rows.is_positional:
        return _Pairing(rival=target.row_of_level)
    if isinstance(axis, Axis) and names_levels(axis, target, what):
        assert axis.labels is not None
        return _Pairing(_by_label(axis.labels, target, what))
    if length != len(target.labels):
        return _Pairing()
    if isinstance(axis, Levels):
        return _Pairing(None if axis.is_sliced else _between_dims(axis, target))
    if target.is_reordered:
        assert target.row_of_level is not None
        # An array that the function wrote follows a list of labels that it wrote, unless it has the levels' order too.
        follows_list = target.rows is WRITTEN and target not in watch.levels_read() and not watch.sorts_or_counts()
        if axis is UNKNOWN or (axis is WRITTEN and not follows_list):
            return _Pairing(rival=target.row_of_level)
        return _Pairing(target.row_of_level)
    if (positions := _by_chosen_rows(axis, target)) is not None:
        return _Pairing(positions)
    if target.row_of_level is None and target.by_appearance and _may_be_in_sorted_order(axis):
        # Per-level data may be in order of first appearance, as `unique` gives it, or sorted, as `groupby` does.
        return _Pairing(rival=np.argsort(target.labels.astype(str).argsort()))
    return _Pairing()


def _may_be_in_sorted_order(axis: Axis | None) -> bool:
    """Any data may be. An array that the function made follows the levels, unless pandas or NumPy grouped for it."""
    return watch.groups_labels() if axis is WRITTEN else axis is not UNKNOWN


def _by_chosen_rows(axis: Axis, target: Levels) -> np.ndarray | None:
    """The pairing of data whose index picks one of the Dim's rows for each level, as `drop_duplicates` leaves it."""
    labels, rows = axis.labels, target.rows.labels
    if labels is None or rows is None or not rows.is_unique or labels.equals(pd.RangeIndex(len(labels))):
        return None
    chosen = find(rows, labels)
    codes = target.codes[chosen]
    return np.argsort(codes) if chosen.min() >= 0 and len(np.unique(codes)) == len(codes) else None


def _between_dims(axis: Levels, target: Levels) -> np.ndarray | None:
    """Two Dims are paired by label if they have the same levels, and else by row if both name the rows."""
    if axis.labels.is_unique and (positions := find(axis.labels, target.labels)).min() >= 0:
        return positions
    if axis.row_of_level is None or target.row_of_level is None:
        return None
    return np.asarray(axis.codes[target.row_of_level])


def belongs_to(axis: Axis | Levels | None, target: Axis | Levels | None) -> bool:
    """Whether the name or the labels of an axis of data show that it is `target`."""
    if not isinstance(axis, Axis) or target is None:
        return False
    if axis.name is not None and axis.name in (target.names if isinstance(target, Levels) else [target.name]):
        return True
    if axis.labels is None or target.labels is None or axis.labels.equals(pd.RangeIndex(len(axis.labels))):
        return False
    return bool((find(axis.labels.unique(), target.labels) >= 0).all())


def places(axes: Axes, targets: Axes) -> list[int]:
    """The target of each axis, counted from the end. That is NumPy's, unless the labels belong to another one."""
    usual = list(range(-len(axes), 0))
    if not 1 < len(targets) >= len(axes):
        return usual
    chosen = {}
    for place, axis in zip(usual, axes, strict=True):
        homes = [k for k in range(-len(targets), 0) if belongs_to(axis, targets[k])]
        if place in homes or len(homes) == 1:
            chosen[place] = place if place in homes else homes[0]
    if len(set(chosen.values())) < len(chosen):
        return usual
    free = [k for k in range(-len(targets), 0) if k not in chosen.values()]
    return [chosen[place] if place in chosen else free.pop() for place in reversed(usual)][::-1]


def arrange(array: Any, axes: Axes, targets: Axes, what: str) -> Any:
    """`array`, with its entries moved so that it broadcasts against `targets`; itself, if none has to move.

    Args:
        array: A NumPy array or a random value.
        axes: The order that it is in.
        targets: The order that it must be in. They are counted from the end, as in broadcasting.
        what: How an error refers to the array.

    Raises:
        MismatchError: If labels are lacking, or it cannot be known which entry belongs to which level.
    """
    homes = places(axes, targets)
    rival, in_doubt = array, None
    for number, (axis, home) in enumerate(zip(axes, homes, strict=True)):
        target = targets[home] if -home <= len(targets) else None
        positions, other = _pairing(axis, target, array.shape[number], what)
        moved = _taken(array, positions, number)
        if other is not None and _taken(rival, other, number) is not rival:
            rival, in_doubt = _taken(rival, other, number), target
        else:
            rival = moved if in_doubt is None else _taken(rival, positions, number)
        array = moved
    if isinstance(in_doubt, Levels) and not _are_equal(array, rival):
        raise MismatchError(_in_doubt(what, in_doubt, any(map(is_positional, axes))))
    if homes == list(range(-len(axes), 0)):
        return array
    shape = [array.shape[homes.index(k)] if k in homes else 1 for k in range(min(homes), 0)]
    return array.transpose(np.argsort(homes).tolist()).reshape(shape)


def _taken(array: Any, positions: np.ndarray | None, axis: int) -> Any:
    if positions is None or np.array_equal(positions, np.arange(array.shape[axis])):
        return array
    return array[(slice(None),) * axis + (positions,)]


def _are_equal(array: Any, other: Any) -> bool:
    first, second = (getattr(x, "known", x) for x in (array, other))
    return isinstance(first, np.ndarray) and np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def _in_doubt(what: str, levels: Levels, by_position: bool) -> str:
    name = levels.names[0]
    if levels.is_sliced:
        return (
            f"{what} is in the order of the rows, and meets a slice along the Dim {name!r}, whose levels are in "
            f"another order. Put the data in their order before you slice it, as in {name}.align(cfg.x)[1:]."
        )
    if by_position and levels.is_reordered:
        return (
            f"{what} comes from a lag, a sort, a running sum or the like over rows that are in another order than the "
            f"levels of the Dim {name!r} ({show_labels(levels.labels)}). To work along the levels, start from "
            f"{name}.align(cfg.x); to keep each result with its row, pass it through {name}.align."
        )
    fix = "sort the rows by their labels" if levels.is_reordered else "fix the order of the levels with a Categorical"
    return (
        f"{what} has no labels, so it cannot be known which entry belongs to which level of the Dim {name!r} "
        f"({show_labels(levels.labels)}). Give it as a Series or a dict by level, or through {name}.align(values, "
        f"labels); or {fix}."
    )


def common_axes(all_axes: Sequence[Axes]) -> Axes:
    """The axes of the result of broadcasting arrays together: for each, the one that says the most."""
    found: list[Axis | Levels | None] = [None] * max(map(len, all_axes), default=0)
    for axes in sorted(all_axes, key=lambda axes: (-max(map(_rank, axes), default=0), -len(axes))):
        for axis, home in zip(axes, places(axes, tuple(found)), strict=True):
            best = max(found[home], axis, key=_rank)
            found[home] = positional(best) if is_positional(axis) or is_positional(found[home]) else best
    return tuple(found)


def _rank(axis: Axis | Levels | None) -> int:
    """How much an axis says of its order. Of two that meet, the lower is put in the order of the higher."""
    if isinstance(axis, Levels):
        return 6 if axis.is_sliced else 7
    if axis is None or axis in (WRITTEN, UNKNOWN):
        return {None: 0, WRITTEN: 1, UNKNOWN: 3}[axis]
    if axis.rows_of is not None:
        return 5
    return 2 if axis.labels is None or axis.labels.equals(pd.RangeIndex(len(axis.labels))) else 4


def along(length: int, axes: Sequence[Axis | Levels | None], lengths: Sequence[int]) -> Axis | Levels | None:
    """The one among `axes`, which have these `lengths`, that an axis of this length can be."""
    found = {axis for axis, n in zip(axes, lengths, strict=True) if n == length > 1 and axis is not None}
    best = max(found, key=_rank, default=None)
    best = positional(best) if any(map(is_positional, found)) else best
    has_two_dims = sum(isinstance(axis, Levels) for axis in found) > 1
    return UNKNOWN if has_two_dims else best


def without_labels(axis: Axis | Levels | None) -> Axis | Levels | None:
    """The axis after its entries were picked or moved by position, as by a lag or a sort."""
    if isinstance(axis, Axis) and (axis.labels is not None or axis.rows_of):
        return POSITIONAL if axis.is_positional else PLAIN
    return axis


def is_positional(axis: Axis | Levels | None) -> bool:
    """Whether the entries along this axis of data depend on the order of its rows."""
    return isinstance(axis, Axis) and axis.is_positional


def positional(axis: Axis | Levels | None) -> Axis | Levels | None:
    """The axis after each entry was computed from other rows. Along a Dim, that happens in the order of the levels."""
    if not isinstance(axis, Axis) or axis.is_positional or axis in (WRITTEN, UNKNOWN):
        return axis
    return POSITIONAL if axis is PLAIN else dataclasses.replace(axis, is_positional=True)


def resized(length: int, sources: Sequence[Axis | Levels | None]) -> Axis | Levels | None:
    """An axis of a new length, which was cut or joined from `sources`."""
    for axis in sources:
        if isinstance(axis, Levels) and axis.is_reordered:
            whole: Levels = axis.dim.axis
            return whole if length == len(whole.labels) else dataclasses.replace(whole, is_sliced=True)
    return POSITIONAL if any(isinstance(axis, Axis) and axis not in (WRITTEN, UNKNOWN) for axis in sources) else None
