"""The cautious way to new rows, for a function whose tape is incomplete: run it again, and compare what it builds.

A row's parameters must not depend on the rows beside it. So the function is also run on the training rows and the new
ones together, in both orders, and each row must come out as it did apart.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from pymcx.distributions.variable import Stochastic, Variable
from pymcx.errors import Curable, Error, ModelError
from pymcx.graph.evaluation import Evaluator
from pymcx.graph.node import Node, unknowns, walk
from pymcx.graph.structure import has_foreign_ops
from pymcx.model import columns
from pymcx.model.columns import OBSERVED, Columns
from pymcx.model.config import Path
from pymcx.model.tape import variants, vocabulary
from pymcx.model.tape.closing import Recording, tape_of
from pymcx.model.tape.steps import Obstacle, flattened
from pymcx.model.trace import Trace
from pymcx.prediction import statistics
from pymcx.prediction.replayed import Build
from pymcx.prediction.scenario import Scenario
from pymcx.tensors.dims import Dim

_DRAWS = 3  # At a single draw, an indicator that happens to be 0 could hide a term.
_SINGLE_PRECISION = 1e-4  # of the spread between rows


class Rerunner:
    """Builds the model of a scenario by running its function. `reason` is why the tape does not serve."""

    def __init__(self, scenario: Scenario, reason: Obstacle) -> None:
        self.scenario, self.reason = scenario, reason

    def build(
        self, changes: Columns, steps: int, settled: Collection[str] | None = None, in_time: bool = True
    ) -> Build:
        """The model on these columns. With `settled`, it is put through the checks that the training data passed."""
        failure: Error | None = None
        for tried in (changes, self._lengths_only(changes, steps) | changes):
            record = self.scenario.record(self.scenario.plain.function, tried, steps, settled or (), in_time)
            try:
                with variants.quietly():
                    return Build(record.run_unchecked() if settled is None else record.trace, {}, {})
            except Error as error:
                if not isinstance(error, Curable) or not self.scenario.lengths(changes, steps):
                    raise failure or error from None
                failure = failure or self.scenario.explained(error, changes, self._columns)
        assert failure is not None
        raise failure

    @property
    def _columns(self) -> list[Path]:
        return [path for path in self.scenario.training if path[0] is not OBSERVED]

    def _lengths_only(self, changes: Columns, steps: int) -> Columns:
        """Outcomes and counts of rows, at the new length. An outcome is all gaps, so nothing can use its values."""
        scenario, found = self.scenario, Columns()
        lengths = scenario.lengths(changes, steps)
        for path in self._columns:
            old = scenario.training[path]
            if type(old) is int and old in lengths:
                found[path] = lengths[old]
            elif path in scenario.outcome_columns and columns.is_array(old) and len(old) in lengths:
                past = old[: len(old) if steps else 0]
                found[path] = columns.joined([past, np.full((lengths[len(old)] - len(past), *old.shape[1:]), np.nan)])
        return found

    def refuse_statistics(self, changes: Columns, new: Trace, stretched: Trace | None, names: Collection[str]) -> None:
        """Raises if one of these variables uses a statistic of the data. `new` is the run on `changes`."""
        scenario = self.scenario
        axes = scenario.row_axes(changes)
        old_rows = scenario.with_rows(changes, lambda path, _: scenario.training[path])
        old = self.build(old_rows, 0, in_time=bool(scenario.steps)).trace
        _search_steps(old, new if stretched else old, stretched or new, bool(scenario.steps), names)
        look = _Observer(scenario, names)
        if scenario.steps:
            _compare(look(new), look(old), slice)
            return
        if scenario.series:  # Rows are compared by position, so no series may sort them.
            new = self.build(changes, 0, in_time=False).trace
        tape, is_checked = tape_of(scenario.plain), False
        calls = {step.call for step in flattened(tape.steps)}
        is_recurrent = bool(calls & vocabulary.RECURRENT) or any(pin.kind == "loop" for pin in tape.pins)
        for first, second, alone in ((old_rows, changes, old), (changes, old_rows, new)):
            joined = {path: columns.joined([first[path], second[path]], axis) for path, axis in axes.items()}
            both = None
            with contextlib.suppress(Exception):  # The function may insist on sorted rows.
                rows = scenario.with_rows(changes, lambda path, _, x=joined: x[path])  # type: ignore[misc]
                both = self.build(rows, 0, in_time=False).trace
            if both is not None:
                is_checked = True
                _compare(look(both), look(alone), _away_from_ends if calls & vocabulary.ALONG_ROWS else slice)
                if not is_recurrent:
                    _compare(look(both), look(new if alone is old else old), _last_half)
        if not is_checked:
            raise ModelError(
                "pymcx cannot check that new rows keep the meaning of the fitted parameters, since the model function "
                f"fails for another number of rows, and cannot be recorded. {self.reason.text}",
                self.reason.source,
            )


def _search_steps(fitted: Trace, few: Trace, many: Trace, is_forecast: bool, names: Collection[str]) -> None:
    """What could be recorded is searched exactly, if the runs made the same calls."""
    runs = [Recording(trace) for trace in (fitted, few, many)]
    if all(run.outline == runs[0].outline for run in runs):
        shapes = ({step: other.shape for step, other in zip(runs[0].order, run.order, strict=True)} for run in runs)
        statistics.Search(runs[0].steps, *shapes, is_forecast).refuse_in(names)  # type: ignore[call-arg,arg-type]


class _Quantity(NamedTuple):
    """A parameter or a deterministic. The first axis of its `values` runs over a few draws."""

    values: np.ndarray
    variable: Variable
    entries: int  # in all the arrays that it is computed from
    is_foreign: bool

    @property
    def rounding(self) -> float:
        """The user's own code, such as a network, may work in float32, and round by how many rows it is given."""
        distinct = np.unique(self.values[np.isfinite(self.values)].astype(float)) if self.is_foreign else ()
        return _SINGLE_PRECISION * float(np.ptp(np.percentile(distinct, [25, 75]))) if len(distinct) else 0.0


_Quantities: TypeAlias = dict[tuple[str, str], _Quantity]  # by variable and parameter


def _away_from_ends(count: int) -> slice:
    """Lags and leads change the rows near an end."""
    return slice((count + 3) // 4, count // 2)


def _last_half(count: int) -> slice:
    return slice(-(count // 2), None) if count > 1 else slice(0)


def _compare(whole: _Quantities, part: _Quantities, rows: Callable[[int], slice]) -> None:
    """Raises unless `part` and `whole` agree in `rows(count)`, where `part` has `count` rows."""
    for (name, parameter), own in sorted(part.items(), key=lambda pair: pair[1].variable.kind != "random"):
        other = whole.get((name, parameter))
        if other is None or other.values.ndim != own.values.ndim:
            continue
        is_total = other.values.shape == own.values.shape and other.entries != own.entries
        if is_total and own.variable.kind == "deterministic":
            continue  # A total over the rows is meant to change with them.
        lengths = zip(own.values.shape, other.values.shape, strict=True)
        crop = tuple(rows(a) if a < b else slice(b) for a, b in lengths)
        a, b = own.values[crop].astype(float), other.values[crop].astype(float)
        rounding = 1e-11 * np.abs(a[np.isfinite(a)]).max(initial=0) + other.rounding
        if not np.allclose(a, b, 1e-9, rounding, equal_nan=True):
            is_random = own.variable.kind == "random"
            subject = f"The {parameter} of {name!r}" if is_random else f"The deterministic {name!r}"
            raise statistics.refusal(subject, own.variable.source)


class _Observer:
    """Evaluates the parameters or values of some variables at a few fitted draws."""

    def __init__(self, scenario: Scenario, names: Iterable[str]) -> None:
        self._fitted, self._names = scenario.fitted, list(names)

    def __call__(self, trace: Trace) -> _Quantities:
        nodes: dict[tuple[str, str], Node] = {}
        for variable in (trace.variables[name] for name in self._names if name in trace.variables):
            parameters = variable.dist.parameters() if isinstance(variable, Stochastic) else {"value": (variable, None)}
            nodes |= {(variable.name, part): trace.resolve(x.node) for part, (x, _) in parameters.items()}
        latents = [trace.latents[name] for name in trace.sources_of(*unknowns(nodes.values()))]
        evaluate, points = Evaluator([x.node for x in latents], list(nodes.values())), list(map(self._point, latents))
        arrays = zip(*(evaluate(*(point[draw] for point in points)) for draw in range(_DRAWS)), strict=True)
        return {
            key: _Quantity(
                np.stack(values), trace.variables[key[0]], sum(x.size for x in walk([node])), has_foreign_ops([node])
            )
            for (key, node), values in zip(nodes.items(), arrays, strict=True)
        }

    def _point(self, variable: Stochastic) -> np.ndarray:
        """New levels repeat the fitted ones. A variable that is drawn for each row has one value in all of them."""
        fitted, name = self._fitted, variable.name
        if name not in fitted.trace.latents or name not in fitted.posterior:
            return np.full((_DRAWS, *variable.shape), 1.0 if variable.dist.support.discrete else 0.5)
        places = np.linspace(0, np.prod(fitted.size) - 1, _DRAWS).astype(int)
        draws = fitted.draws(name)[np.unravel_index(places, fitted.size)].astype(float)
        for axis, length in enumerate(variable.shape):
            by_level = bool(variable.dims) and isinstance(dim := variable.dims[axis], Dim) and not dim.is_by_row
            period = 1 if name in self._names and not by_level else draws.shape[1 + axis]
            draws = draws.take(np.arange(length) % period, 1 + axis)
        return draws
