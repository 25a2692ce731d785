"""Finds a gap of cfg that passes as a value where `tensors.watch` cannot see it: in plain NumPy, pandas or Python.

The function is run again with the gaps filled, though its tests for gaps still see them. A filling that then changes
the model has come by a way on which nothing asks about the gap. The gap has counted as a value there if another filling
gives the very same model, or if the column serves as labels, of which the gap would be one more.
"""

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymcx.distributions.variable import Variable
from pymcx.errors import DataError, has
from pymcx.model.checks.data import FILL_GAPS, differs, have_own_effect
from pymcx.model.checks.gap_tests import GapTests
from pymcx.model.config import Config, ReadOnly, leaves
from pymcx.model.trace import Trace
from pymcx.tensors.data import Data, as_data
from pymcx.tensors.intake import is_array_like

Run = Callable[[Config, Mapping[str, Any]], Trace]  # It runs the function on another cfg, with further observations.
_MOST_CODES = 12  # Each value of a column with so few is tried, as a test of equality tells them all apart.
_FEWEST_TRIALS = 3  # Each gap gets several fillings, since one may happen to be what the gap counts as.
_THROUGH_CALENDAR = np.arange(1, 13) * np.timedelta64(31 * 24 + 2, "h")  # These reach each month and weekday.


def check(trace: Trace, run: Run) -> None:
    """Refuses a gap in cfg that the model takes for an ordinary value."""
    given = {name: x.data_as_given for name, x in trace.observed.items() if x.data_as_given is not None}
    imputed = {name: as_data(x, name) for name, x in given.items() if np.isnan(x).any()}
    gapped = {
        name: _Column(x)
        for name, x in leaves(trace.cfg)
        if isinstance(x, Data) and _has_some_gaps(x) and not _is_only_observed(x, trace, imputed)
    }
    if not gapped:
        return
    trials = _Trials(trace, lambda cfg: run(cfg, imputed))
    literals = trials.literals()
    for column in gapped.values():
        column.also_try(literals)
    if len(gapped) > 1 and trials.screened(list(gapped.values())) is _Outcome.SAME:
        return
    for name, column in gapped.items():
        if not have_own_effect(trace, column.gaps) and (variable := trials.reached_by(column)) is not None:
            raise DataError(
                f"A gap reaches {variable.name!r} as if it were an ordinary value: {name} "
                f"{has(column.gaps, np.asarray(column.data))}. {FILL_GAPS} To choose what a gap means, say so "
                "wherever the column is compared or coded, as in np.where(pd.isna(x), 0, x > 30).",
                variable.source,
            )


def _has_some_gaps(column: Data) -> bool:
    return column.dtype.kind in "fOMm" and 0 < pd.isna(np.asarray(column)).sum() < column.size


def _is_only_observed(column: Data, trace: Trace, imputed: Mapping[str, Data]) -> bool:
    """Whether it is an observation, and no rows have come from out of sight, as its own lags might."""
    if column.dtype.kind != "f":
        return False
    arguments = (x for step in trace.steps for x in (*step.args, *step.kwargs.values()))
    rows = (len(x) for x in arguments if is_array_like(x))
    is_observed = any(np.array_equal(np.asarray(column), np.asarray(x), equal_nan=True) for x in imputed.values())
    return is_observed and 2 * max(rows, default=0) <= len(column)


class _Column:
    """An array of cfg that has gaps. Its `fillings` are values from across it; for numbers, also zero and beyond it."""

    def __init__(self, data: Data) -> None:
        self.data, self.gaps = data, np.asarray(pd.isna(np.asarray(data)))
        distinct = pd.unique(np.asarray(data)[~self.gaps])
        distinct = distinct[np.argsort(distinct.astype(str) if data.dtype == object else distinct)]
        self._distinct = distinct
        count = len(distinct) if len(distinct) <= _MOST_CODES else _FEWEST_TRIALS
        self.fillings = distinct[np.linspace(0, len(distinct) - 1, count).astype(int)]
        if data.dtype.kind == "f":
            reach = 1 + 2 * np.abs(distinct).max()
            self.fillings = pd.unique(np.array([-reach, 0.0, reach, *self.fillings]))
        elif data.dtype.kind == "M":
            later = distinct[0] + _THROUGH_CALENDAR
            self.fillings = np.concatenate([self.fillings, later.astype(data.dtype)])

    def also_try(self, literals: list[Any]) -> None:
        """Among many values, those that the function spells out are the ones that it may test for equality."""
        named = self._distinct[pd.Index(self._distinct).astype(object).isin(literals)]
        if self.data.dtype.kind == "M":
            dates = pd.to_datetime(
                [x for x in literals if isinstance(x, str)], errors="coerce", format="ISO8601", utc=True
            )
            named = dates.dropna().tz_localize(None).to_numpy(self.data.dtype)
        self.fillings = pd.unique(np.concatenate([self.fillings, named]))

    def filled(self, numbers: Any) -> np.ndarray:
        """With the filling of this number in each gap, or of each of these."""
        array = np.array(self.data)
        array[self.gaps] = self.fillings.take(numbers, mode="wrap")
        return array

    def mixed(self, trial: int, trials: int) -> np.ndarray:
        """With other fillings in each gap and each trial, so that a few trials use them all."""
        return self.filled(np.arange(self.gaps.sum()) * trials + trial)


class _Outcome(enum.Enum):
    SAME = enum.auto()
    UNLIKE = enum.auto()  # The run failed, has other variables, or has gone past a test that the gap would have met.


class _Trials:
    """Runs of the function on other columns, which are compared with the first: a run on those of `trace`."""

    def __init__(self, trace: Trace, run: Callable[[Config], Trace]) -> None:
        self._cfg, self._run, self._tests = Config(trace.cfg), run, GapTests()

    @functools.cached_property
    def _first(self) -> Trace:
        return self._tests.follow(self._run, self._cfg)

    def literals(self) -> list[Any]:
        """The texts and numbers that are written in the user's functions, also within tuples and sets."""
        with contextlib.suppress(Exception):  # A function that cannot be run again is met in `_outcome`.
            _ = self._first
        constants = [x for code in self._tests.codes_run.values() for x in code.co_consts]
        entries = (y for x in constants for y in (x if isinstance(x, tuple | frozenset) else [x]))
        return [x for x in entries if isinstance(x, str | int | float)]

    def screened(self, columns: list[_Column]) -> Variable | _Outcome:
        """Tries many fillings at once, since most gaps are tested for, or are in columns that nothing reads."""
        trials = max(_FEWEST_TRIALS, *(math.ceil(len(x.fillings) / x.gaps.sum()) for x in columns))
        mixed = ({id(x.data): x.mixed(trial, trials) for x in columns} for trial in range(trials))
        return next((x for x in map(self._outcome, mixed) if x is not _Outcome.SAME), _Outcome.SAME)

    def reached_by(self, column: _Column) -> Variable | None:
        """The first variable for which the gaps of this column count as a value."""
        if self.screened([column]) is _Outcome.SAME:
            return None
        outcomes = [self._outcome({id(column.data): column.filled(k)}) for k in range(len(column.fillings))]
        changed = [x for x in outcomes if isinstance(x, Variable)]
        is_value = changed and (any(x is _Outcome.SAME for x in outcomes) or self._are_labels(column.data))
        return changed[0] if is_value else None

    def _are_labels(self, column: Data) -> bool:
        """Numbers serve as labels if others in the same order give the same model."""
        return column.dtype.kind != "f" or self._outcome({id(column): 2 * np.asarray(column) + 1}) is _Outcome.SAME

    def _outcome(self, arrays: Mapping[int, np.ndarray]) -> Variable | _Outcome:
        """The first variable that other columns change, if the runs compare and there is one."""
        try:
            first, tests = self._first, GapTests(self._tests)
            other = tests.follow(self._run, Config(_replaced(self._cfg, arrays)))
            if not tests.is_in_step() or other.variables.keys() != first.variables.keys():
                return _Outcome.UNLIKE
            named = (x for name, x in first.variables.items() if name not in first.imputed)
            return next((x for x in (*named, *first.imputed.values()) if differs(first, other, x)), _Outcome.SAME)
        except Exception:  # The columns are made up, so whatever they break says nothing about the model.
            return _Outcome.UNLIKE


def _replaced(entry: Any, arrays: Mapping[int, np.ndarray]) -> Any:
    """An entry of cfg, in which each column whose id is in `arrays` holds that array."""
    if isinstance(entry, Mapping):
        return ReadOnly({key: _replaced(entry[key], arrays) for key in entry})
    if not isinstance(entry, Data):
        return entry
    old = entry.columns or {}
    columns = {label: _replaced(x, arrays) for label, x in old.items()}
    changed = [(number, x) for number, (label, x) in enumerate(columns.items()) if x is not old[label]]
    if not changed and id(entry) not in arrays:
        return entry
    array = np.array(arrays.get(id(entry), entry))
    for number, column in changed:
        array[:, number] = np.asarray(column)
    copy = array.view(Data)
    vars(copy).update(vars(entry), columns=columns or None)
    copy.flags.writeable = False
    return copy
