"""Runs a model function on filled columns, in such a way that its tests for gaps still see the gaps.

A first run notes where each test finds gaps in its operands. In later runs they are put back, for just as long as the
test takes. So a filling can reach the model only by a way on which nothing has asked about the gap.
"""

import collections
import contextlib
import contextvars
import copy
import sys
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from pymcx.errors import is_users_frame
from pymcx.model.checks import gap_calls
from pymcx.model.checks.gap_arrays import WRITABLE, entries, fill_again, fill_survivors, has_gaps, taken_apart, write
from pymcx.model.checks.gap_expressions import Expression, about_gaps
from pymcx.model.config import Config, nested_entries, parts_of
from pymcx.tensors import watch

_T = TypeVar("_T")
_MOST_VISITS = 20  # Writing gaps back takes a pass over the column, which a test in a loop over the rows cannot afford.
_SHORT = 1000  # A pass over so few entries costs no more than tracing the test does.
_DEEPEST = 3  # Containers may hold themselves.
_Tracer = Callable[[FrameType, str, Any], Any]


class _StandIn(NamedTuple):
    """What a variable held in the first run. A spare serves only if the gaps do not fit the array of a later run."""

    value: Any
    is_spare: bool = False

    def replaces(self, filled: Any) -> bool:
        if not (self.is_spare and isinstance(filled, WRITABLE)):
            return True
        is_other_type = isinstance(filled, np.ndarray) and filled.dtype != self.value.dtype
        return is_other_type or filled.shape != self.value.shape


class GapTests:
    """The tests for gaps in one run of a function. With those of an `earlier` run, they see the gaps that those saw.

    The gaps are written into the test's arrays. Where that is impossible or too slow, as for a tuple or in a long loop,
    the variable that the test reads gets the value that it had in the earlier run.
    """

    def __init__(self, earlier: "GapTests | None" = None) -> None:
        self._earlier = earlier
        self.codes_run: dict[int, CodeType] = {}  # This has the user's functions, by id.
        self._seen: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}  # This has the places of gaps, and the gaps.
        self._stand_ins: dict[tuple[Hashable, int], dict[str, _StandIn]] = {}  # This is by test and visit.
        self._codes: dict[Hashable, np.ndarray] = {}
        self._visits = collections.Counter[Hashable]()
        self._copies: dict[Hashable, tuple[Any, _StandIn | None]] = {}  # It keeps each original, and so its id.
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
        if not gap_calls.may_test(code):
            self._without_tests[id(code)] = code
            return None
        return self._in_library(frame, operands) if (operands := gap_calls.tested_in(frame)) else None

    def _in_library(self, frame: FrameType, operands: list[Any]) -> _Tracer:
        name, filled = (
            frame.f_code.co_name,
            np.array(operands[0]) if frame.f_code.co_name in gap_calls.RANKING else None,
        )
        self._visits[frame.f_code] += 1
        undo = self._write_gaps(frame.f_code, operands)

        def until_return(frame: FrameType, event: str, result: Any) -> _Tracer:
            if event != "return":
                return until_return
            if name == "groupby":  # The groups are worked out when they are first needed, which must be now.
                getattr(result, "ngroups", None)
            if (
                filled is not None
                and (places := np.flatnonzero(pd.isna(np.asarray(operands[0])) & ~pd.isna(filled))).size
            ):
                fill_survivors(result, operands[0], places, filled[places])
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
        if test.is_left_to_pandas:
            undo = contextlib.ExitStack()
        elif is_early:  # The test may also reach the columns of cfg, through a function.
            undo = self._write_gaps(key, [*self._columns, *_read_by(test, collections.ChainMap(own, frame.f_globals))])
        else:
            undo = self._write_gaps(key, [x for x in own.values() if _is_short_array(x)])
        if self._earlier is None:
            stand_ins = {name: self._stand_in(test, x, is_early) for name, x in own.items()}
            if found := {name: x for name, x in stand_ins.items() if x is not None}:
                self._stand_ins[key, self._visits[key]] = found
        elif found := self._earlier._stand_ins.get((key, self._visits[key]), {}):
            filled = {name: x for name, x in own.items() if name in found and found[name].replaces(x)}
            names.update({name: found[name].value for name in filled})
            undo.callback(lambda: filled and frame.f_locals.update(filled))
        return undo

    def _stand_in(self, test: Expression, value: Any, is_early: bool) -> _StandIn | None:
        """For a variable's value, if it has gaps that may not be written into it."""
        if pd.api.types.is_scalar(value):
            return _StandIn(value) if pd.isna(value) else None
        if _is_short_array(value) or (is_early and type(value) is np.ndarray):
            return _StandIn(value.copy(), is_spare=True) if has_gaps(value) else None
        if not is_early and (test, id(value)) in self._copies:
            return self._copies[test, id(value)][1]
        parts = [*taken_apart([value], test.words, _DEEPEST), *taken_apart([value], set(), _DEEPEST)]
        is_needed = any(has_gaps(x) for x in parts if not (is_early and isinstance(x, WRITABLE)))
        stand_in = _StandIn(copy.copy(value)) if is_needed else None
        if not is_early:
            self._copies[test, id(value)] = value, stand_in
        return stand_in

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
            write(operand, places, entries(self._earlier._codes[key], places))

    def _write_gaps(self, test: Hashable, operands: list[Any]) -> contextlib.ExitStack:
        """Puts the gaps of this visit into the arrays among the operands. Closing the result fills them again."""
        undo = contextlib.ExitStack()
        for number, operand in enumerate(operands):
            if isinstance(operand, WRITABLE):
                self._show_gaps((test, self._visits[test], number, operand.shape), operand, undo)
        return undo

    def _show_gaps(self, key: Hashable, operand: Any, undo: contextlib.ExitStack) -> None:
        if self._earlier is None:
            if (places := np.flatnonzero(pd.isna(np.asarray(operand)))).size:
                self._seen[key] = places, entries(operand, places)
        elif key in self._earlier._seen:
            places, gaps = self._earlier._seen[key]
            fillings = entries(operand, places)
            # Only what was made of a filled column differs from the earlier run, so no array of the user's is written.
            if (is_filled := ~pd.isna(fillings)).any():
                write(operand, places[is_filled], gaps[is_filled])
                undo.callback(fill_again, operand, places[is_filled], fillings[is_filled])


def _read_by(test: Expression, names: Mapping[str, Any]) -> list[Any]:
    values = [names[name] for name in test.variables if name in names]
    return list(taken_apart(values, test.words | {x for x in values if isinstance(x, str)}, _DEEPEST))


def _is_short_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | pd.Series) and value.size <= _SHORT and not parts_of(value)
