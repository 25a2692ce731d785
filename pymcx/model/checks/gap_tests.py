"""Runs a model function on filled columns, in such a way that its tests for gaps still see the gaps.

A first run notes where each test finds gaps in its operands. In later runs they are put back, for just as long as the
test takes. So a filling can reach the model only by a way on which nothing has asked about the gap.
"""

import collections
import contextlib
import contextvars
import copy
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pymcx.errors import is_users_frame
from pymcx.model.checks.gap_expressions import ABOUT_GAPS, Expression, about_gaps
from pymcx.model.config import Config, nested_entries, parts_of
from pymcx.tensors import watch
from pymcx.tensors.value import Value

_T = TypeVar("_T")
_MOST_VISITS = 20  # Writing gaps back takes a pass over the column, which a test in a loop over the rows cannot afford.
_SHORT = 1000  # A pass over so few entries costs no more than tracing the test does.
_DEEPEST = 3  # Containers may hold themselves.
_SKIPPING = ("count", "corr", "cov")  # These statistics of pandas always skip gaps, and so have no `skipna`.
_NOT_NEEDED = object()
_Tracer = Callable[[FrameType, str, Any], Any]


class _TableColumn:
    """A column of a DataFrame. The Series that pandas gives for it would not pass a change on to the table."""

    def __init__(self, table: pd.DataFrame, number: int) -> None:
        self.table, self.number, self.shape = table, number, table.shape[:1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.table.iloc[:, self.number], dtype)


_WRITABLE = (np.ndarray, pd.Series, _TableColumn)


class GapTests:
    """The tests for gaps in one run of a function. With those of an `earlier` run, they see the gaps that those saw.

    The gaps are written into the test's arrays. Where that is impossible or too slow, as for a tuple or in a long loop,
    the variable that the test reads gets the value that it had in the earlier run.
    """

    def __init__(self, earlier: "GapTests | None" = None) -> None:
        self._earlier = earlier
        self.codes_run: dict[int, CodeType] = {}  # This has the user's functions, by id.
        self._seen: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}  # This has the places of gaps, and the gaps.
        self._stand_ins: dict[tuple[Hashable, int], dict[str, Any]] = {}  # This has variables, by test and visit.
        self._codes: dict[Hashable, np.ndarray] = {}
        self._visits = collections.Counter[Hashable]()
        self._copies: dict[Hashable, tuple[Any, Any]] = {}  # It keeps each original, so that no other gets its id.
        self._columns: list[np.ndarray] = []
        self._without_tests: dict[int, CodeType] = {}  # This is by id, since code is slow to hash.

    def follow(self, run: Callable[[Config], _T], cfg: Config) -> _T:
        """`run(cfg)`. It has a thread of its own, so that a debugger or a coverage tool keeps its tracer."""
        self._columns = [x for _, x in nested_entries(cfg) if isinstance(x, np.ndarray)]

        def traced() -> _T:
            sys._getframe().f_trace_opcodes = True  # Python 3.12 reports no instruction unless this comes first.
            watch.restore_gaps.set(self._entering)
            sys.settrace(self._called)
            try:
                with np.errstate(all="ignore"):
                    return run(cfg)
            finally:
                sys.settrace(None)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, traced).result()

    def is_in_step(self) -> bool:
        """Whether the stand-ins came to the right places, which are known only by the number of the visit."""
        assert self._earlier is not None
        return all(self._visits[test] == self._earlier._visits[test] for test, _ in self._earlier._stand_ins)

    def _entering(self, numbers: np.ndarray) -> np.ndarray:
        """The graph may test for gaps at any later time, so data that enters it gets them back for good."""
        self._visits["graph"] += 1
        numbers = numbers.copy(order="K")
        self._write_gaps("graph", [numbers])
        return numbers

    def _called(self, frame: FrameType, event: str, _: Any) -> _Tracer | None:
        code = frame.f_code
        if id(code) in self._without_tests:
            return None
        if is_users_frame(frame):
            self.codes_run[id(code)] = code
            if about_gaps(code):
                return self._in_users_code(frame)
        if not (_is_numpys_hook(code) or "skipna" in code.co_varnames or code.co_name in _SKIPPING):
            self._without_tests[id(code)] = code
            return None
        if not (operands := _tested_by_library(frame)):
            return None
        self._visits[code] += 1
        undo = self._write_gaps(code, operands)

        def until_return(frame: FrameType, event: str, _: Any) -> _Tracer:
            if event == "return":
                undo.close()
            return until_return

        return until_return

    def _in_users_code(self, frame: FrameType) -> _Tracer:
        expressions, running = about_gaps(frame.f_code), dict[Expression, contextlib.ExitStack]()

        def at_instruction(frame: FrameType, event: str, _: Any) -> _Tracer:
            for test in expressions:
                is_within = event != "return" and test.first <= frame.f_lasti <= test.last
                if is_within and test not in running:
                    running[test] = self._begin_in(frame, test)
                elif not is_within and test in running:
                    running.pop(test).close()
            return at_instruction

        # Python 3.13 reports the instructions only of a frame that already has its tracer.
        frame.f_trace, frame.f_trace_opcodes = at_instruction, True
        return at_instruction

    def _begin_in(self, frame: FrameType, test: Expression) -> contextlib.ExitStack:
        """Starts a test in the user's code. Closing the result ends it. A tracer may set local variables."""
        key, names = (frame.f_code, test), frame.f_locals
        self._visits[key] += 1
        is_early = self._visits[key] <= _MOST_VISITS
        if test.is_about_codes:
            if is_early:
                self._show_codes(key, names.get(test.variables[0]))
            return contextlib.ExitStack()
        own = {name: names[name] for name in test.variables if name in names}
        if is_early:  # The test may also reach the columns of cfg, through a function.
            undo = self._write_gaps(key, [*self._columns, *_read_by(test, collections.ChainMap(own, frame.f_globals))])
        else:
            undo = self._write_gaps(key, [x for x in own.values() if _is_short_array(x)])
        if self._earlier is None:
            stand_ins = {name: self._stand_in(test, x, is_early) for name, x in own.items() if not _is_short_array(x)}
            if found := {name: x for name, x in stand_ins.items() if x is not _NOT_NEEDED}:
                self._stand_ins[key, self._visits[key]] = found
        elif found := self._earlier._stand_ins.get((key, self._visits[key]), {}):
            filled = {name: own[name] for name in found}
            names.update(found)
            undo.callback(lambda: frame.f_locals.update(filled))
        return undo

    def _stand_in(self, test: Expression, value: Any, is_early: bool) -> Any:
        """A copy of a variable's value, if it has gaps that will not be written into it."""
        if pd.api.types.is_scalar(value):
            return value if pd.isna(value) else _NOT_NEEDED
        key = (test, id(value))
        if is_early or key not in self._copies:
            parts = [*_taken_apart([value], test.words, _DEEPEST), *_taken_apart([value], set(), _DEEPEST)]
            is_needed = any(_has_gaps(x) for x in parts if not (is_early and isinstance(x, _WRITABLE)))
            stand_in = copy.copy(value) if is_needed else _NOT_NEEDED
            if is_early:
                return stand_in
            self._copies[key] = value, stand_in
        return self._copies[key][1]

    def _show_codes(self, test: Hashable, operand: Any) -> None:
        """Puts a column's codes back for good, since a filling may have renumbered all of them."""
        if not isinstance(operand, np.ndarray | pd.Series):
            return
        key, codes = (test, self._visits[test], operand.shape), np.array(operand)
        if self._earlier is None:
            is_gap = codes == -1 if codes.dtype.kind == "i" else np.False_
            if is_gap.any() and any(np.array_equal(is_gap, pd.isna(np.asarray(x))) for x in self._columns):
                self._codes[key] = codes
        elif key in self._earlier._codes:
            places = np.flatnonzero(codes != self._earlier._codes[key])
            _write(operand, places, _entries(self._earlier._codes[key], places))

    def _write_gaps(self, test: Hashable, operands: list[Any]) -> contextlib.ExitStack:
        """Puts the gaps of this visit into the arrays among the operands. Closing the result fills them again."""
        undo = contextlib.ExitStack()
        for number, operand in enumerate(operands):
            if isinstance(operand, _WRITABLE):
                self._show_gaps((test, self._visits[test], number, operand.shape), operand, undo)
        return undo

    def _show_gaps(self, key: Hashable, operand: Any, undo: contextlib.ExitStack) -> None:
        if self._earlier is None:
            if (places := np.flatnonzero(pd.isna(np.asarray(operand)))).size:
                self._seen[key] = places, _entries(operand, places)
        elif key in self._earlier._seen:
            places, gaps = self._earlier._seen[key]
            fillings = _entries(operand, places)
            # Only what was made of a filled column differs from the earlier run, so no array of the user's is written.
            if (is_filled := ~pd.isna(fillings)).any():
                _write(operand, places[is_filled], gaps[is_filled])
                undo.callback(_fill_again, operand, places[is_filled], fillings[is_filled])


def _is_numpys_hook(code: CodeType) -> bool:
    """Whether NumPy's functions, or the operators of a random value, come through it. Those of a saved model do too."""
    return code.co_name in ("__array_ufunc__", "__array_function__") or code.co_varnames[:2] == ("ufunc", "operands")


def _tested_by_library(frame: FrameType) -> list[Any]:
    """The operands, if this is NumPy's test on pymcx's arrays, or a statistic of pandas that skips a column's gaps."""
    names = frame.f_locals
    if _is_numpys_hook(frame.f_code) and watch.over_user():
        function, operands = names.get("ufunc", names.get("function")), names.get("operands", names.get("args", ()))
        is_comparison = function in (np.equal, np.not_equal) and len(operands) == 2
        if is_comparison and (operands[0] is operands[1] or operands[1] is None):
            return list(operands[:1])
        return list(operands) if ABOUT_GAPS.search(getattr(function, "__name__", "")) else []
    data = names.get("self")
    if frame.f_code.co_name in _SKIPPING and isinstance(data, pd.Series | pd.DataFrame):
        return list(_taken_apart([x for x in (data, names.get("other")) if x is not None], set(), 1))
    is_by_column = isinstance(data, pd.Series | pd.DataFrame) and names.get("axis") not in (1, "columns")
    return list(_taken_apart([data], set(), 1)) if is_by_column and names.get("skipna") else []


def _read_by(test: Expression, names: Mapping[str, Any]) -> list[Any]:
    values = [names[name] for name in test.variables if name in names]
    return list(_taken_apart(values, test.words | {x for x in values if isinstance(x, str)}, _DEEPEST))


def _taken_apart(values: Iterable[Any], words: Set[str], depth: int) -> Iterator[Any]:
    """Of a table, a dict or an object of the user's, the parts that the words name; else all of a table or a dict."""
    for value in values:
        parts = parts_of(value) or {}
        if isinstance(value, pd.DataFrame):
            parts = {label: _TableColumn(value, number) for number, label in enumerate(value.columns)}
        if not parts and not isinstance(value, (*_WRITABLE, Value, ModuleType)):
            parts = {name: x for name, x in getattr(value, "__dict__", {}).items() if name in words}
        named = [parts[key] for key in parts if key in words]
        if not named and not isinstance(value, Mapping | pd.DataFrame):
            yield value
        if parts and depth:
            yield from _taken_apart(named or [parts[key] for key in parts], words, depth - 1)


def _is_short_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | pd.Series) and value.size <= _SHORT and not parts_of(value)


def _has_gaps(operand: Any) -> bool:
    if isinstance(operand, list | tuple):
        return any(map(_has_gaps, operand))
    if hasattr(type(operand), "__array__") and not isinstance(operand, Value):
        return bool(np.any(pd.isna(np.asarray(operand))))
    return pd.api.types.is_scalar(operand) and pd.isna(operand)


def _entries(operand: Any, places: np.ndarray) -> np.ndarray:
    return np.asarray(np.asarray(operand).flat[places])


def _write(operand: Any, places: np.ndarray, values: np.ndarray) -> None:
    """What cannot take them, such as an array of whole numbers, stays as it is."""
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(operand, _TableColumn):
            operand.table.iloc[places, operand.number] = values
        elif isinstance(operand, pd.Series):
            operand.iloc[places] = values
        elif operand.dtype == values.dtype:
            view = np.asarray(operand).view()
            view.flags.writeable = True
            view.flat[places] = values


def _fill_again(operand: Any, places: np.ndarray, fillings: np.ndarray) -> None:
    """The test may have filled some of the gaps in place."""
    is_gap = pd.isna(_entries(operand, places))
    _write(operand, places[is_gap], fillings[is_gap])
