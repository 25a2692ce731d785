"""A graph that is kept for all requests with one signature, with the steps on data that give it its feeds."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymcx.distributions.series.base import Series
from pymcx.graph.node import Node, Shape, descendants, walk
from pymcx.graph.ops.random import KEY
from pymcx.model import columns
from pymcx.model.tape import vocabulary
from pymcx.model.tape.replay import Replay
from pymcx.model.tape.steps import Tape, ancestors, flattened, leaves, sources
from pymcx.prediction.fitted import Fitted
from pymcx.prediction.passes import Passes, over_draws
from pymcx.prediction.shared_levels import sharing_dims
from pymcx.serving.opening import FIRST_ROWS, Opened
from pymcx.serving.requests import Coder, Request
from pymcx.tensors.axes import Axis
from pymcx.tensors.data import Data
from pymcx.tensors.ode import odeint
from pymcx.tensors.recording import BINARY_OPERATORS, Step


class Unusual(Exception):
    """The routine cannot vouch for its answer to this request, so the model itself must look at the data."""


class FittedValues:
    """The draws of expressions in the latent variables alone. Each is worked out once, for all routines that use it."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._arrays = weakref.WeakKeyDictionary[Node, np.ndarray]()

    def __call__(self, nodes: Collection[Node]) -> dict[Node, np.ndarray]:
        """Each has the axes [1, draw, ...], and its draws are adjacent in memory."""
        lacking = {str(place): node for place, node in enumerate(nodes) if node not in self._arrays}
        if lacking:
            for place, array in over_draws(lacking, self.fitted.inputs(lacking.values()), self.fitted.size).items():
                draws = np.moveaxis(array.reshape(-1, *array.shape[2:]), 0, -1)
                self._arrays[lacking[place]] = np.moveaxis(np.ascontiguousarray(draws), -1, 0)[None]
        return {node: self._arrays[node] for node in nodes}


class Routine:
    """Evaluates `outputs`, which are expressions in the feeds of `opened`, for every draw."""

    def __init__(
        self, opened: Opened, outputs: Mapping[str, Node], whole: Collection[str], values: FittedValues
    ) -> None:
        self._names, self._feeds, self.count = list(outputs), opened.feeds, int(np.prod(values.fitted.size))
        self.present = [opened.fed[step] for step in self._feeds]
        order = walk(outputs.values())
        changing = descendants(order, [KEY, *self._feeds.values()])
        fixed = {name: node for name, node in outputs.items() if node not in changing}
        inputs = [x for node in order if node in changing for x in node.inputs if x not in changing and x.value is None]
        varying = {name: node for name, node in outputs.items() if name not in fixed}
        shared = list(self._feeds.values())
        self._passes = Passes(varying, values(dict.fromkeys(inputs)), (1, self.count), whole, shared, in_place=True)
        self._fixed = Passes(fixed, values(fixed.values()), (1, self.count), whole, in_place=True).run(0)
        self._steps, self._results = _steps_behind(opened)
        arrays = {step: x for step in self._steps if isinstance(x := opened.results.get(step), np.ndarray)}
        self._shapes = {step: x.shape for step, x in arrays.items()}

    def feeds_for(self, request: Request, coders: Mapping[Step, Coder]) -> list[np.ndarray]:
        """Takes the steps on the data of a request."""
        results, eager = dict(self._results), _Eager(request, coders, self._shapes)
        with np.errstate(all="raise", under="ignore"):  # A comparison could hide a NaN that these make.
            eager.run(self._steps, results)
        feeds = [np.asarray(results[step], node.dtype) for step, node in self._feeds.items()]
        if any(x.shape != node.shape for x, node in zip(feeds, self._feeds.values(), strict=True)):
            raise Unusual
        return feeds

    def run(self, feeds: Sequence[np.ndarray], key: int, only_finite: bool = True) -> dict[str, np.ndarray]:
        """The draws of each output."""
        found = self._passes.run(key, feeds, _require_finite if only_finite else None)
        return {name: found[name][0] if name in found else self._fixed[name][0].copy() for name in self._names}


def _require_finite(_: str, draws: np.ndarray) -> None:
    if not np.isfinite(draws).all():
        raise Unusual


def _steps_behind(opened: Opened) -> tuple[list[Step], dict[Step, Any]]:
    """The steps that each request repeats, in order, and the results of the others that they use."""
    # A length that the data decides, as that of `x[x > 0]`, is a part of the graph, so it must be checked too.
    measured = [step.args[0] for step in opened.results if step.call == "length" and step.args[0] in opened.results]
    needed = set(ancestors((*opened.feeds, *measured), lambda step: step in opened.live))
    steps = [step for step in opened.feeds if step.call == "cfg" and step not in opened.results]
    steps += [step for step in opened.results if step in needed and step in opened.live]
    return steps, {step: x for step, x in opened.results.items() if step in needed and step not in opened.live}


class _Eager(Replay):
    """Takes steps on the columns of a request. Each must give its `expected` shape. A Dim is only its codes."""

    def __init__(self, request: Request, coders: Mapping[Step, Coder], expected: Mapping[Step, Shape]) -> None:
        super().__init__({columns.called(path): x for path, x in request.columns.items()}, {})
        self._columns = request.columns
        self._coded, self._coders, self._expected = request.coded, coders, expected

    def take(self, step: Step, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if step in self._coded:
            return self._coded[step].codes
        if step in self._coders:
            coded = self._coders[step](args[0] if args else kwargs["labels"])
            if coded is None or coded.unseen:
                raise Unusual
            return coded.codes
        if step.call == "cfg":
            return self._columns[step.args]
        if step.call == "@codes":
            return args[0]
        # Arithmetic on the expected shapes costs what it did the first time, so a loaded step needs no new estimate.
        is_arithmetic = isinstance(step.call, np.ufunc) or step.call in BINARY_OPERATORS.values()
        result = step.call(*args, **kwargs) if is_arithmetic else super().take(step, args, kwargs)
        if step in self._expected and result.shape != self._expected[step]:
            raise Unusual
        return result


def is_reusable(opened: Opened, tape: Tape, has_unseen: bool) -> bool:
    """Whether the graph holds for every request with this signature, and leaves out no check of their values."""
    if opened.forward.held or any(step.call == "@levels" for step in opened.feeds):
        return False
    for step in flattened(tape.steps):
        checks_its_data = step.call is odeint or vocabulary.names()[step.call].startswith("pm.gp.")
        if checks_its_data and step in opened.live:
            return False
    # Only the model itself checks that an aligned column has one value for each unseen level.
    is_aligned = any(step.call == FIRST_ROWS for step in opened.feeds)
    return not has_unseen or not (is_aligned or depends_on_labels(opened, tape))


def depends_on_labels(opened: Opened, tape: Tape) -> bool:
    """Whether what is drawn for an unseen label, or paired with it, may depend on which label it is."""
    if any(isinstance(opened.trace.stochastics[name].dist, Series) for name in opened.forward.extended):
        return True
    if sharing_dims(opened.forward.fitted or opened.trace):  # The unseen labels of two columns may be one, or two.
        return True
    arguments = [(step.args, step.kwargs) for step in flattened(tape.steps)]
    fixed = [opened.results[x] for x in sources(tuple(arguments)) if x in opened.results and x not in opened.live]
    has_dicts = any(isinstance(x, dict) for args, kwargs in arguments for x in (*args, *kwargs.values()))
    return has_dicts or any(map(_has_labels, [*fixed, *leaves(tuple(arguments))]))


def _has_labels(value: Any) -> bool:
    if isinstance(value, Data):
        return any(isinstance(x, Axis) and not isinstance(x.labels, pd.RangeIndex | None) for x in value.axes)
    return isinstance(value, pd.Series | pd.DataFrame | Mapping)
