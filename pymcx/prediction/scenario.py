"""The data that a prediction is asked for, and the model that it makes of the fitted one."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pymcx.distributions.series.base import Series
from pymcx.distributions.variable import Stochastic
from pymcx.errors import DataError, Error, nearest
from pymcx.interceptors.stack import Chain
from pymcx.model import columns
from pymcx.model.columns import OBSERVED, Columns, is_array
from pymcx.model.config import Config, Path
from pymcx.model.record import Record
from pymcx.model.tape.closing import tape_of
from pymcx.model.tape.steps import ancestors, variable_name
from pymcx.model.trace import Trace
from pymcx.prediction.fitted import Fitted
from pymcx.prediction.intervention import lineage
from pymcx.prediction.recast import Recast
from pymcx.prediction.shared_levels import with_shared_levels
from pymcx.prediction.time_labels import is_time, later_than, steps_to
from pymcx.tensors.axes import as_index
from pymcx.tensors.data import as_data
from pymcx.tensors.dims import Dim


class Scenario:
    """The model `record` with the entries that `data` supplies. `steps` is the length of a forecast, or 0.

    `redrawn` names the latent variables that are drawn afresh. `held` is filled with the observed variables that keep
    their data, once it is known which of them the new data supply.
    """

    def __init__(self, record: Record, fitted: Fitted, data: Any, steps: int, redrawn: Collection[str]) -> None:
        self.fitted, self.steps, self.redrawn, self._interceptor = fitted, steps, redrawn, record.interceptor
        self.plain = lineage(fitted.record)[-1][0]  # It has no interventions, and so has every variable.
        self.training = columns.columns_of(self.plain)
        self.supplied = columns.supplied(self.plain, data)
        self._offered = [str(name) for name in getattr(data, "columns", ())]
        self.held: set[str] = set()
        self.scored: set[str] = set()  # These keep their new data, whose density is asked for.
        self._memory = fitted.trace.memory
        self.observations_seen: dict[str, Any] = {}  # This has the `observed=` of each variable in the latest run.
        # Entries that the user has configured since the fit are new data as well.
        if record.settings is not fitted.record.settings:
            configured = columns.supplied(self.plain, {k: x for k, x in record.settings.items() if k in self.cfg})
            changed = {at: x for at, x in configured.items() if not columns.is_same(self.training[at], x)}
            changed = {at: x for at, x in changed.items() if at[0] is not OBSERVED}
            self.supplied = {at: x for at, x in changed.items() if at not in self.outcome_columns} | self.supplied
        self.supplied = self._broadcast(self.supplied)

    @property
    def supplied(self) -> Columns:
        """The new columns. Those whose Dims index one variable have the same categories."""
        return self._supplied

    @supplied.setter
    def supplied(self, given: Columns) -> None:
        self._supplied = with_shared_levels(self.plain.trace, self.training, given)

    @property
    def cfg(self) -> Any:
        """The configuration of the training run."""
        return self.plain.trace.cfg

    @functools.cached_property
    def series(self) -> list[Stochastic]:
        """The fitted variables that are series."""
        return [x for x in self.fitted.trace.stochastics.values() if isinstance(x.dist, Series)]

    @functools.cached_property
    def series_lengths(self) -> set[int]:
        """The fitted number of steps of each series."""
        return {x.dist.event_shape[0] for x in self.series}

    @functools.cached_property
    def time_lengths(self) -> set[int]:
        """The lengths that a forecast adds to: those of the series, or else of the outcomes, before and after lags."""
        outcomes = {len(x) for x in self.plain.trace.observed.values() if x.ndim}
        lengths = self.series_lengths or outcomes
        sources = {len(x) for at in self.pure_outcome_columns if is_array(x := self.training[at])}
        return lengths | (sources if outcomes & lengths else set())

    @functools.cached_property
    def predictors(self) -> set[str]:
        """The observed variables on which another one depends."""
        trace = self.plain.trace
        return trace.ancestors(trace.observed) & trace.observed.keys()

    @functools.cached_property
    def sources(self) -> dict[str, list[Path]]:
        """The columns from which each observation comes. Where the tape does not show that, those that equal it."""
        found = {}
        for step in tape_of(self.plain).steps:
            if (variable := self.plain.trace.observed.get(variable_name(step) or "")) is not None:
                given = variable.data_as_given
                entries = [x.args for x in ancestors(step.kwargs.get("observed"), lambda _: True) if x.call == "cfg"]
                entries = [path for path in entries if path in self.training]
                equal = [at for at, x in self.training.items() if not entries and columns.is_same(x, given)]
                found[variable.name] = [*entries, *equal, (OBSERVED, variable.name)]
        return found

    @functools.cached_property
    def outcome_columns(self) -> set[Path]:
        """The columns from which the observations come."""
        return {path for paths in self.sources.values() for path in paths}

    @functools.cached_property
    def pure_outcome_columns(self) -> set[Path]:
        """Those of which one alone makes an observation that is no predictor of another."""
        return {
            at for name, paths in self.sources.items() if name not in self.predictors and len(paths) < 3 for at in paths
        }

    def _broadcast(self, supplied: Columns) -> Columns:
        """One value for a column, beside other columns with rows, holds for each of those rows."""
        lengths, single = self.lengths(supplied, 0), self.single_values(supplied)
        counts = {path: lengths[len(self.training[path])] for path in single if len(self.training[path]) in lengths}
        return supplied | {path: as_data([supplied[path]] * count, str(path[-1])) for path, count in counts.items()}

    def on(self, fitted: Fitted, supplied: Columns, steps: int) -> "Scenario":
        """The same request, as a forecast of `steps` from this fit, with these columns."""
        other = Scenario(fitted.record.replace(interceptor=self._interceptor), fitted, {}, steps, self.redrawn)
        other.supplied = supplied
        return other.pointwise(self._memory.is_pointwise)

    def pointwise(self, is_pointwise: bool) -> "Scenario":
        """Sets whether each point of a Gaussian process is drawn on its own, and returns this scenario."""
        self._memory = dataclasses.replace(self._memory, is_pointwise=is_pointwise)
        return self

    def single_values(self, changes: Columns) -> list[Path]:
        """The columns for which one value is given."""
        return [at for at, x in changes.items() if np.ndim(self.training[at]) == 1 and np.isscalar(x)]

    def holds_rows(self, path: Path, new: Any) -> bool:
        """Whether a column runs over rows, unlike a vector of weights or of prior scales. Lags shorten a variable."""
        old = self.training[path]
        axis = columns.row_axis(old, new)
        if axis is None or old.shape != new.shape:
            return axis is not None
        observed = self.plain.trace.observed.values()
        lengths = {length for x in observed for length in x.dist.batch_shape or x.shape[:1]} | self.series_lengths
        return any(len(old) / 2 < length <= len(old) for length in lengths) or len(old) > max(lengths, default=0)

    def row_axes(self, changes: Columns) -> dict[Path, int]:
        """The columns among `changes` that hold rows, each with its axis for them."""
        axes = {at: columns.row_axis(self.training[at], x) for at, x in changes.items() if self.holds_rows(at, x)}
        return {path: axis for path, axis in axes.items() if axis is not None}

    def has_new_rows(self, changes: Columns) -> bool:
        """Whether the rows are others than the fitted ones."""
        return not all(columns.is_same(self.training[path], changes[path]) for path in self.row_axes(changes))

    def lengths(self, changes: Columns, steps: int) -> dict[int, int]:
        """For each number of rows in the training data that `changes` replace, the new one."""
        found: dict[int, int] = {}
        for path, axis in self.row_axes(changes).items():
            count = self.training[path].shape[axis]
            if found.get(count, 1) in (1, count):
                found[count] = changes[path].shape[axis]
        return found | {length: length + steps for length in self.time_lengths if steps}

    def with_rows(self, changes: Columns, change: Callable[[Path, int], Any]) -> Columns:
        """`changes`, with `change(path, axis)` for each column of rows. A number that counts the rows follows them."""
        other = changes | {path: change(path, axis) for path, axis in self.row_axes(changes).items()}
        before, after = self.lengths(changes, 0), self.lengths(other, 0)
        counts = {
            at: old for at, x in changes.items() if type(old := self.training[at]) is int and before.get(old) == x
        }
        return other | {path: after[old] for path, old in counts.items()}

    def stretched(self, changes: Columns) -> Columns:
        """With each new row repeated, to a number of rows that nothing in the training run has.

        In a run on these, whatever has the rows of the training data no longer fits, and an axis runs over the new
        rows exactly if its length differs from that in the run on `changes`.
        """
        arrays = [*filter(is_array, self.training.values()), *self.plain.trace.variables.values()]
        taken, counts = {length for x in arrays for length in x.shape}, self.lengths(changes, 0).values()
        factor = next(k for k in itertools.count(2) if taken.isdisjoint(k * count for count in counts))

        def repeated(path: Path, axis: int) -> Any:
            return columns.picked(changes[path], np.arange(changes[path].shape[axis]).repeat(factor), axis)

        return self.with_rows(changes, repeated)

    def stale_columns(self) -> list[Path]:
        """The columns that still have the training rows, where the supplied ones are new."""
        lengths = self.lengths(self.supplied, 0) if self.has_new_rows(self.supplied) else {}
        left = {at: x for at, x in self.training.items() if at[0] is not OBSERVED and at not in self.supplied}
        return [path for path, column in left.items() if is_array(column) and len(column) in lengths]

    def add_skipped_steps(self, trace: Trace) -> bool:
        """Gives each latent series' Dim the steps that the labels of `trace` skip. Returns whether there were any."""
        latent = [x for x in self.series if x.data is None]
        times = {dim.name for x in latent for dim in x.dims[len(x.dist.batch_shape) :][:1] if isinstance(dim, Dim)}
        wider = {}
        for place, fitted in self._memory.levels.items():
            labels = trace.memory.levels.get(place, fitted)
            if place[0] in times and is_time(labels) and (is_later := later_than(fitted, labels)).any():
                steps = steps_to(fitted, labels[is_later], place[0])
                if len(steps) > is_later.sum():
                    wider[place] = np.asarray(as_index(fitted).append(as_index(steps)))
        self._memory = dataclasses.replace(self._memory, levels=self._memory.levels | wider)
        return bool(wider)

    def cfg_with(self, changes: Columns) -> Config:
        """The configuration with these columns."""
        return self.record(None, changes, 0).cfg

    def record(
        self, function: Any, changes: Columns, steps: int, settled: Collection[str] = (), in_time: bool = True
    ) -> Record:
        """The model on these columns, as `function` builds it."""
        lengths = self.lengths(changes, steps)
        recast = Recast(
            self.plain.trace,
            self.held,
            lengths,
            steps,
            settled,
            self.redrawn,
            self.observations_seen,
            self.scored,
            in_time,
        )
        # The index of an old outcome says nothing about the order of new rows.
        left = {at: self.training[at] for at in self.outcome_columns if at not in changes}
        unlabelled = {at: np.asarray(x) for at, x in left.items() if getattr(x, "row_labels", None) is not None}
        interceptor = recast if self._interceptor is None else Chain(self._interceptor, recast)
        settings = {key: self.cfg[key] for key in self.cfg}
        record = Record(function, settings, {}, interceptor, fitted=self._memory)
        given = [
            (OBSERVED, name) for name in self.held if name in self.plain.observations or (OBSERVED, name) in changes
        ]
        observations = {at[1]: changes.get(at, self.training[at]) for at in given if not self._is_linked(at[1])}
        return record.configured(columns.entries_with(self.cfg, changes | unlabelled)).observing(observations)

    def _is_linked(self, name: str) -> bool:
        return name in self.plain.trace.links

    def explained(self, error: Error | None, changes: Columns, used: Collection[Path]) -> Error:
        """Why the new rows do not fit the model. `used` are the columns on which the part that failed depends."""
        axes, lengths = self.row_axes(changes), self.lengths(changes, self.steps)
        old = " or ".join(map(str, lengths))
        stale = [at for at in used if at not in changes and is_array(x := self.training[at]) and len(x) in lengths]
        stale = [at for at in stale if at not in self.outcome_columns] or stale
        counts = {(self.training[at].shape[axis], changes[at].shape[axis]) for at, axis in axes.items()}
        if len(counts) > len(lengths):
            listed = ", ".join(f"{columns.called(at)} has {changes[at].shape[axis]}" for at, axis in axes.items())
            text = f"Columns that had one length in the training data need one length here, but {listed}."
        elif stale:
            names = ", ".join(map(columns.called, stale))
            spelt = nearest(str(stale[0][-1]), self._offered) if self._offered else ""
            text = (
                f"The model needs new values for {'each step ahead' if self.steps else 'each row'}, but these still "
                f"have {old} rows: {names}. They are those of the training data. Supply them in data=. {spelt}"
            )
        else:
            text = (
                f"Something in the model keeps the {old} rows of the training data. Pass every array with rows "
                "through cfg, and take lengths from it, as in sample_shape=len(cfg.x). For a latent variable with one "
                "entry per row, pass redraw=, or give it a pm.Dim and index it by that."
            )
        cause = "" if error is None or stale else f" {error.args[0]}"
        return DataError(f"{text.strip()}{cause}", None if error is None else error.source)
