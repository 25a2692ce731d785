"""Notes what a model function does with data that leaves no mark on the graph.

`NaN > 0` is plain False, so a comparison hides a gap. To learn whether that matters, the function is run again with
those verdicts `flipped`: if the model comes out the same, it has stepped around its gaps.
"""

import contextlib
import contextvars
import dataclasses
import functools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymcx.contexts import setting
from pymcx.errors import SourceLine, is_users_frame, user_line
from pymcx.graph.node import CONSTANT, INPUT, Node, walk
from pymcx.graph.ops import elementwise as ew

DECIDING = {
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
}
_GROUPING = {"sorted", "sort_index", "unique", "groupby", "pivot", "pivot_table", "unstack", "crosstab", "value_counts"}
_ORDERING = {*_GROUPING, "sort", "argsort", "sort_values", "sortby", "bincount", "arange", "linspace"}


class Lookup(NamedTuple):
    """`array`, indexed along `axis` by a `pm.Dim` or `by_codes` of one. `along` is the order that this axis has."""

    array: Node
    axis: int
    along: Any
    dim: Any
    by_codes: bool
    source: SourceLine | None


@dataclasses.dataclass
class Watch:
    """The notes of one run of a model function.

    Attributes:
        gapped_columns: The columns of cfg that have gaps.
        runner: The code that calls the model function, so that frames beyond it are no part of the model.
        flipped: Whether this is the run in which each verdict on a gap is reversed.
        entered: The data with gaps that has met a random value or a loop.
        hidden: The data in which a decision met a gap.
        indexes: Each pandas index that has entered, with the name of its owner.
        lookups: Each use of a Dim as an index.
        levels_read: The axes of the Dims whose levels the function has read.
        taken: For each axis and its length, the positions at which the function has taken single entries.
        ends_by_level: In a run that takes the first or last row to mean that level, the Dim's axis for each length.
        has_split_levels: Whether a value with a Dim was taken apart into an array of objects, as pandas does.
        paused: While pymcx's own code runs, the watch over the user's code.
    """

    gapped_columns: Sequence[np.ndarray] = ()
    runner: CodeType | None = None
    flipped: bool = False
    entered: list[np.ndarray] = dataclasses.field(default_factory=list)
    hidden: list[np.ndarray] = dataclasses.field(default_factory=list)
    indexes: list[tuple[str, pd.Index]] = dataclasses.field(default_factory=list)
    lookups: list[Lookup] = dataclasses.field(default_factory=list)
    levels_read: set[Any] = dataclasses.field(default_factory=set)
    taken: dict[tuple[Any, int], set[int]] = dataclasses.field(default_factory=dict)
    ends_by_level: Mapping[int, Any] = dataclasses.field(default_factory=dict)
    has_split_levels: bool = False
    paused: "Watch | None" = None

    def aside(self) -> "Watch":
        """For pymcx's own code, whose decisions about gaps are deliberate, and whose arrays are already paired."""
        return Watch(runner=self.runner, indexes=self.indexes, levels_read=self.levels_read, paused=self)


_current: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("watch", default=None)
# In a run on filled columns, this puts the gaps back into data that enters the graph, where other checks follow them.
restore_gaps: contextvars.ContextVar[Callable[[np.ndarray], np.ndarray]] = contextvars.ContextVar("restore_gaps")


def watching(watch: Watch | None) -> contextlib.AbstractContextManager[None]:
    """Sends this thread's notes to `watch`."""
    return setting(_current, watch)


def resumed() -> contextlib.AbstractContextManager[None]:
    """For a function of the user's that pymcx's own code calls, such as a custom density."""
    watch = _current.get()
    return watching(watch and (watch.paused or watch))


def aside() -> contextlib.AbstractContextManager[None]:
    """For pymcx's own code, while it serves a call of the user's."""
    watch = _current.get()
    return watching(watch and watch.aside())


def over_user() -> Watch | None:
    """The watch, if the code that is running is the user's model function."""
    watch = _current.get()
    return watch if watch is not None and watch.paused is None else None


def note_index(name: str, index: pd.Index) -> None:
    """Notes that data with these row labels has entered."""
    if (watch := _current.get()) is not None:
        watch.indexes.append((name, index))


def note_lookup(array: Node, axis: int, along: Any, dim: Any, by_codes: bool) -> None:
    """Notes that a Dim has indexed an array, whose entries must then be in the order of its levels."""
    if (watch := over_user()) is not None:
        watch.lookups.append(Lookup(array, axis, along, dim, by_codes, user_line()))


def note_levels(axis: Any) -> None:
    """Notes that the function has read the levels, so that an array which it makes may be in their order."""
    if (watch := over_user()) is not None:
        watch.levels_read.add(axis)


def levels_read() -> set[Any]:
    """The axes that `note_levels` was given in this run."""
    watch = _current.get()
    return set() if watch is None else watch.levels_read


def sorts_or_counts() -> bool:
    """Whether the running model function calls anything whose result is in sorted order, as a Dim's levels are."""
    return not _ORDERING.isdisjoint(_names_in_use())


def groups_labels() -> bool:
    """Whether the running model function calls anything that groups or sorts labels in an order of its own."""
    return not _GROUPING.isdisjoint(_names_in_use())


def _names_in_use() -> set[str]:
    """The global names and the attributes in the user's running functions, from the model function inwards."""
    watch, found = _current.get(), set[str]()
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if watch is not None and frame.f_code is watch.runner:
            return found
        if is_users_frame(frame):
            found.update(frame.f_code.co_names)
    return set()


def note_taken(axis: Any, length: int, position: int) -> None:
    """Notes that the function has taken the entry at one position of an axis."""
    if (watch := over_user()) is not None:
        watch.taken.setdefault((axis, length), set()).add(position % length)


def looped_over(length: int) -> list[Any]:
    """The axes of this length that the function has gone through entry by entry. A lag may leave one out."""
    watch = over_user()
    taken = {} if watch is None else watch.taken
    return [axis for (axis, n), seen in taken.items() if n == length and len(seen) >= max(n - 1, 3)]


def levels_for_ends(length: int) -> Any:
    """The axis of the Dim in whose order a single row of data is to be picked. None, in any ordinary run."""
    watch = over_user()
    return None if watch is None else watch.ends_by_level.get(length)


def entering(numbers: np.ndarray) -> np.ndarray:
    """Notes data that enters the graph, if it has gaps, and returns it."""
    if (watch := over_user()) is None:
        return numbers
    if (restore := restore_gaps.get(None)) is not None:
        numbers = restore(numbers)
    if np.isnan(numbers).any():
        watch.entered.append(numbers)
    return numbers


def _verdicts_to_flip(*operands: Any) -> np.ndarray | None:
    """Notes the gaps among the operands of a decision. In a flipped run, returns where they are."""
    watch = over_user()
    if watch is None:
        return None
    if len(operands) == 2 and operands[0] is operands[1]:  # That is, `x != x`.
        return None
    arrays = [np.asarray(x) for x in operands if isinstance(x, np.ndarray | float)]
    gapped = [x for x in arrays if x.dtype.kind in "fOMm" and np.any(pd.isna(x))]
    watch.hidden += gapped
    return functools.reduce(np.logical_or, map(pd.isna, gapped)) if gapped and watch.flipped else None


def decided(result: Any, *operands: Any) -> Any:
    """`result`, a truth value or a code that NumPy has made of `operands`; another at their gaps in a flipped run."""
    is_test_for_gaps = any(x is None for x in operands)  # That is, `x == None`.
    flips = None if is_test_for_gaps else _verdicts_to_flip(*operands)
    return result if flips is None else np.where(flips, np.asarray(result) == 0, np.asarray(result))


def decided_in_graph(result: Node, operands: Sequence[Node]) -> Node:
    """As `decided`, for a comparison of nodes. In the step of a loop, a gap shows only when the loop runs."""
    if (flips := _verdicts_to_flip(*(x.value for x in operands))) is not None:
        result = ew.not_equal(result, flips)
    watch = over_user()
    if watch is not None and watch.entered and len(set(operands)) == len(operands):
        for operand in operands:
            if operand.value is None and operand.dtype != bool and any(map(_may_be_gap, walk([operand]))):
                watch.hidden += watch.entered
                result = ew.not_equal(result, ew.isnan(operand)) if watch.flipped else result
    return result


def _may_be_gap(node: Node) -> bool:
    is_row_of_loop = node.op is INPUT and "name" not in node.attrs
    return is_row_of_loop or (node.op is CONSTANT and bool(np.isnan(node.array).any()))
