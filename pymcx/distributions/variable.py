"""Named variables: random ones, deterministics and potentials, and the functions that create them."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from pymcx.backend.runtime import default_graph
from pymcx.distributions.pairing import declared_axes, paired
from pymcx.distributions.weights import row_weights
from pymcx.errors import DataError, MismatchError, ModelError, offenders, user_line
from pymcx.graph.node import Node, Shape, placeholder
from pymcx.interceptors.stack import dispatch, from_the_top, gives
from pymcx.tensors import formulas as f
from pymcx.tensors import watch
from pymcx.tensors.axes import PLAIN, UNKNOWN, WRITTEN, Axes, Axis, Levels, common_axes
from pymcx.tensors.dims import Dim
from pymcx.tensors.indexing import is_whole
from pymcx.tensors.noise import Noise
from pymcx.tensors.numbering import refuse_other_categories
from pymcx.tensors.recording import record_call, records_members
from pymcx.tensors.scan import inside_loop
from pymcx.tensors.value import Numeric, Value, arranged_value, as_float_node, as_node, as_value, with_its_axes

if TYPE_CHECKING:
    from pymcx.distributions.base import Distribution

Dims: TypeAlias = Dim | str | Sequence[Dim | str] | None
GAPS_SUFFIX = "_missing"


class Gaps(NamedTuple):
    """The density of an observation with gaps, split in two.

    `dist` is the distribution of the vector of missing entries. `log_prob` takes the observation with its gaps filled
    in, and gives the terms that make up the rest of the density. If those leave the gaps out, `rows` has the
    flat position in the batch of each.
    """

    dist: Distribution
    log_prob: Callable[[Value], Value]
    rows: np.ndarray | None = None


@records_members("value")
class Variable(Value):
    """A value with a name. Its node is a placeholder of its own, so that whatever uses it can be traced to it.

    `definition` is what that placeholder stands for; None for an unknown.
    """

    kind = "deterministic"

    def __init__(self, name: str, dims: tuple[Dim | str, ...], like: Node, whole: bool) -> None:
        if inside_loop():
            raise ModelError(
                f"{name!r} is created inside the step of a loop. Create it before, with one entry per step, and "
                "pass it in xs."
            )
        super().__init__(placeholder(like.shape, like.dtype, name=name, whole=whole, default=self.default))
        self.name, self.dims, self.source = name, dims, user_line()
        self.definition: Node | None = None
        self._graph = default_graph()

    def to_fetch(self) -> Any:
        with self._graph.as_default() if self._graph is not None else contextlib.nullcontext():
            return super().to_fetch()

    def default(self) -> Node:
        """Its value where nothing is fed: its definition, or else a draw given its parents."""
        assert self.definition is not None
        return self.definition

    @property
    def value(self) -> Value:
        """The value alone, which `model.session.run` can fetch."""
        return self.with_axes(self.axes)

    def paired_with(self, value: Numeric, plain: Axis | None = None) -> Value:
        """A value for this variable, matched to its entries by any labels that it has.

        Args:
            value: An array, or a Series, table, DataArray or dict.
            plain: The order of an axis without labels. None is the variable's own, which a fit and a test point have.
        """
        what = f"The value of {self.name!r}"
        given = with_its_axes(value, what)
        axes = tuple(plain if axis in (PLAIN, WRITTEN, UNKNOWN) else axis for axis in given.axes)
        return arranged_value(given.with_axes(axes), self.axes, what)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} of shape {self.shape}>"


class PotentialTerm(Variable):
    """What `pm.Potential` returns."""

    kind = "potential"

    def log_prob(self) -> Value:
        """Terms whose sum it adds to the log density."""
        return self.value


class Stochastic(Variable):
    """A random variable. If it is observed, `data` is its observation, with NaN at the gaps."""

    kind = "random"

    def __init__(self, name: str, dims: tuple[Dim | str, ...], dist: Distribution) -> None:
        super().__init__(name, dims, placeholder(dist.shape), dist.support.discrete)
        self.dist = dist
        self.data: np.ndarray | None = None
        self.data_as_given: np.ndarray | None = None  # This is `data` before it was matched to the dims.
        self.gaps: Gaps | None = None
        self.is_weighted = False  # It was declared with weights, which it has only once it is observed.
        self.weights: np.ndarray | None = None

    def default(self) -> Node:
        if self.definition is not None:
            return self.definition
        return (self.dist.draw(Noise(self.name)) if self.dist.can_draw() else self.dist.mode()).node

    def log_prob(self) -> Value:
        """Terms whose sum is its log density. That of its gaps belongs to the variable that holds them."""
        if self.weights is not None:
            return self.log_factors()[0]
        return self.gaps.log_prob(self) if self.gaps else self.dist.log_prob(self)

    def log_factors(self) -> tuple[Value, np.ndarray]:
        """Its log density as a term for each row, or step of a series; and their flat places in `dist.factor_shape`."""
        terms, places = self._unweighted_factors()
        return terms if self.weights is None else f.weighted(self.weights.ravel()[places], terms), places

    def _unweighted_factors(self) -> tuple[Value, np.ndarray]:
        if self.gaps and self.gaps.rows is not None:
            return self.gaps.log_prob(self), self.gaps.rows
        if self.gaps and self.gaps.dist.proper and self.data is not None:  # The series sums its gaps out.
            terms = self.dist.log_factors(as_value(np.nan_to_num(self.data)), ~np.isnan(self.data))
        else:
            terms = self.dist.log_factors(self, np.ones(self.shape, bool))
        return terms, np.arange(terms.size).reshape(terms.shape)

    def mode(self) -> Value:
        """The value that `test_point(sample=False)` gives it. An observed variable keeps its data."""
        return self.dist.mode() if self.data is None else self.value

    @functools.cached_property
    def distribution(self) -> Any:
        """A TFP distribution of the variable's full shape."""
        from pymcx.distributions.adapter import AsTfp  # Defining that class imports TFP.

        return AsTfp(self.dist, self.mode, self._graph)


def as_dims(dims: Dims) -> tuple[Dim | str, ...]:
    """The `dims=` of a call, as a tuple."""
    found = () if dims is None else (dims,) if isinstance(dims, Dim | str) else dims
    if not isinstance(found, tuple | list) or not all(isinstance(dim, Dim | str) for dim in found):
        raise ModelError(
            f"dims must be a pm.Dim, a string or a tuple of them, not {dims!r}. For a length, use sample_shape."
        )
    return tuple(found)


def _shape_with_dims(title: str, dims: tuple[Dim | str, ...], shape: Shape) -> Shape:
    if len(shape) > len(dims) or any(isinstance(dim, str) for dim in dims[: len(dims) - len(shape)]):
        fix = "Name each axis." if len(shape) > len(dims) else "A string gives no length: use a pm.Dim or sample_shape."
        raise ModelError(f"{title} has the shape {shape}, but {len(dims)} dims. {fix}")
    lengths = (0,) * (len(dims) - len(shape)) + shape
    return tuple(len(dim) if isinstance(dim, Dim) else length for dim, length in zip(dims, lengths, strict=True))


def shaped(dist: Distribution, dims: tuple[Dim | str, ...], observed: Shape | None) -> Distribution:
    """`dist`, broadcast to its observation and its dims."""
    if observed is not None:
        dist = dist.broadcast_to(observed) or _refuse_observation(dist, observed)
    if dims:
        dist = dist.sized_by([len(dim) if isinstance(dim, Dim) else None for dim in dims])
        shape = _shape_with_dims(dist.title, dims, dist.shape)
        wider = dist.broadcast_to(shape)
        if wider is None or observed not in (None, shape):
            per_row = any(isinstance(dim, Dim) and len(dim.codes) in dist.shape for dim in dims)
            hint = " A Dim has one entry per level, not per row: name the rows with a string." if per_row else ""
            raise MismatchError(f"{dist.title} has the shape {dist.shape}, but its dims give it {shape}.{hint}")
        return wider
    return dist


def _refuse_observation(dist: Distribution, observed: Shape) -> Any:
    shapes = ", ".join(f"{name} {value.shape}" for name, (value, _) in dist.parameters().items() if value.ndim)
    message = (
        f"{dist.name!r} is observed with the shape {observed}, but its distribution has the shape {dist.shape}"
        + (f" (from {shapes})" if shapes else "")
        + (f", with sample_shape={dist.sample_shape}" if dist.sample_shape != () else "")
        + ". Parameters must broadcast to the observation."
    )
    if 0 in dist.shape:
        raise MismatchError(f"{message} Some of the data that they use is empty.")
    if dist.sample_shape != () and len(dist.shape) > len(observed):
        raise MismatchError(f"{message} sample_shape adds axes to the parameters' own: leave it out.")
    if len(observed) != len(dist.shape) and set(observed) - {1} == set(dist.shape) - {1}:
        raise DataError(f"{message} A column of shape (n, 1) against a vector (n,) makes n by n: use .ravel() on it.")
    if dist.shape[:-1] == observed:
        raise MismatchError(f"{message} To sum over the columns of a matrix of predictors, write X @ b, not X * b.")
    raise MismatchError(f"{message} Check the lengths of the data, and index an effect per group, as in a[group].")


def _observation(name: str, observed: Numeric) -> Value:
    value = with_its_axes(observed, f"The observation of {name!r}")
    if (data := value.known) is None:
        raise ModelError(
            f"The observation of {name!r} depends on a random variable, and must be data. "
            "Move the random part into the parameters, or add the density with pm.Potential."
        )
    if not data.size:
        raise DataError(f"The observation of {name!r} is empty: it has the shape {data.shape}.")
    if np.isinf(data).any():
        found = offenders(np.isinf(data), data)
        raise DataError(f"The observation of {name!r} is infinite: {found}. Mark a missing value with NaN or None.")
    if any(levels.is_reordered for levels in watch.levels_read()):
        return value
    # An observation is data that the user has, even where it is written out in the function.
    return value.with_axes(tuple(PLAIN if axis in (WRITTEN, UNKNOWN) else axis for axis in value.axes))


def _dims_for(name: str, dims: tuple[Dim | str, ...], axes: Axes, has_moved: bool = False) -> tuple[Dim | str, ...]:
    """A variable without a Dim of its own takes one that has put it in another order than the data's."""
    found = list(dims or (f"{name}_dim_{number}" for number in range(len(axes))))
    for number, axis in enumerate(axes):
        is_unlabelled = isinstance(found[number], str)
        if is_unlabelled and isinstance(axis, Levels) and not axis.is_sliced and (axis.is_reordered or has_moved):
            found[number] = axis.dim
    return tuple(found) if any(isinstance(dim, Dim) for dim in found) else dims


def create_variable(
    dist: Distribution, name: str, dims: Dims, observed: Numeric, value: Numeric = None, weights: Numeric = None
) -> Stochastic:
    """The variable that has the distribution `dist`. `value` sets it without observing it."""
    dims, data, has_moved = as_dims(dims), None, False
    observation = None if observed is None else _observation(name, observed)
    dist = paired(dist, dims, observation)
    if observation is not None:
        moved = arranged_value(observation, dist.axes, f"The observation of {name!r}")
        if moved.size < observation.size:
            raise MismatchError(
                f"The observation of {name!r} has labels that are no levels of its Dim, and their values would be "
                "left out. Drop them, or make the Dim from all the labels."
            )
        data, has_moved = np.asarray(moved.known, float), moved.node is not observation.node
        for key in dist.arguments.keys() & {"probs", "logits"}:
            if dist.arguments[key] is not None and dist.support.discrete and not dist.event_shape:
                refuse_other_categories(with_its_axes(dist.arguments[key]), observed, data)
    whole = shaped(dist, dims, None if data is None else data.shape)
    axes = ((None,) * len(whole.shape) + dist.axes)[len(dist.axes) :]
    variable = Stochastic(name, _dims_for(name, dims, axes, has_moved), whole)
    variable.axes = axes
    if not variable.size:
        raise DataError(f"{name!r} is empty: it has the shape {variable.shape}. Is some of the data empty?")
    variable.data, variable.data_as_given = data, None if observation is None else observation.known
    variable.is_weighted = weights is not None
    if weights is not None and data is not None:
        variable.weights = row_weights(variable, weights)
    if value is not None:
        given = as_float_node(variable.paired_with(value))
        if given.shape not in ((), variable.shape):
            raise DataError(f"{name!r} has the shape {variable.shape}, and was given a value of shape {given.shape}.")
        variable.definition = f.broadcast_to(given, variable.shape).node
    elif data is not None:
        variable.definition = _fill_gaps(variable, data) if np.isnan(data).any() else as_node(data)
    return variable


def _fill_gaps(variable: Stochastic, data: np.ndarray) -> Node:
    gaps = np.isnan(data)
    variable.gaps = variable.dist.split_gaps(data, gaps)
    with from_the_top():
        imputed = Imputed(variable.gaps.dist, name=variable.name + GAPS_SUFFIX)
    places = np.maximum(np.cumsum(gaps).reshape(gaps.shape) - 1, 0)
    return f.where(gaps, Value(as_float_node(imputed))[places], np.where(gaps, 0.0, data)).node


def _constructor(kind: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Sends the calls of a function through the interceptors."""

    def wrap(build: Callable[..., Any]) -> Callable[..., Any]:
        @gives(kind)
        @functools.wraps(build)
        def constructor(*args: Any, **kwargs: Any) -> Any:
            if any(isinstance(x, str) for x in args) or kwargs.get("name") is None:
                name = next((x for x in args if isinstance(x, str)), "x")
                raise ModelError(f"The name comes last, as a keyword: write pm.{build.__name__}(..., name={name!r}).")
            return record_call(constructor, functools.partial(dispatch, constructor, build), args, kwargs)

        return constructor

    return wrap


@_constructor("random")
def Imputed(dist: Distribution, *, name: str, value: Numeric = None, observed: Numeric = None) -> Stochastic:
    """The gaps of an observation."""
    dist = copy.copy(dist)
    dist.arguments = {}  # They are those of the whole variable, and are paired already.
    return create_variable(dist, name, None, observed, value)


def _defined(kind: type[Variable], value: Numeric, name: str, dims: Dims) -> Variable:
    if value is None:
        raise ModelError(f"The value of {name!r} is None. Does the function that computes it lack a `return`?")
    what, dims = f"The value of {name!r}", as_dims(dims)
    given = with_its_axes(value, what)
    given = arranged_value(given, common_axes([declared_axes(dims), given.axes]), what)
    node = given.node
    if dims and _shape_with_dims(repr(name), dims, node.shape) != node.shape:
        raise MismatchError(f"{name!r} has the shape {node.shape}, which its dims {dims} do not match.")
    variable = kind(name, _dims_for(name, dims, given.axes), node, is_whole(node))
    variable.definition, variable.axes = node, given.axes
    return variable


@_constructor("deterministic")
def Deterministic(value: Numeric, *, name: str, dims: Dims = None) -> Variable:
    """Records a derived quantity in the fit, and returns it.

    Args:
        value: Any expression of variables and data.
        name: Its name in the fit.
        dims: A `pm.Dim` or a name for each of its axes.
    """
    return _defined(Variable, value, name, dims)


@_constructor("potential")
def Potential(log_prob: Numeric, *, name: str) -> Variable:
    """Adds a term to the joint log density.

    Args:
        log_prob: An expression whose entries are summed to give the term.
        name: Its name in `log_prob_parts` and in messages.
    """
    if as_node(log_prob).dtype == bool:
        raise ModelError(
            f"The potential {name!r} is a condition. For a constraint, write np.where(condition, 0, -np.inf)."
        )
    return _defined(PotentialTerm, log_prob, name, None)
