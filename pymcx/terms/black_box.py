"""`pm.black_box`: a NumPy function of the user's, called on random values."""

import collections
import contextlib
import functools
import hashlib
import numbers
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pymcx.distributions.variable import Stochastic
from pymcx.errors import ModelError, user_line
from pymcx.graph.node import Node, Shape, results, unknowns
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.python import Function, python_call
from pymcx.tensors import numbering, watch
from pymcx.tensors.axes import UNKNOWN, Axes, Levels, along, arrange
from pymcx.tensors.data import Data
from pymcx.tensors.following import axes_of
from pymcx.tensors.indexing import is_whole
from pymcx.tensors.recording import record
from pymcx.tensors.value import Value, as_value, with_its_axes

# A Metropolis step asks again for the result at each chain's present point, so the last few are kept.
REMEMBERED = 32
REPEATED = 8  # So many first calls are made twice. A simulator of counts may well repeat one result by chance.
# A gradient is wrong if differences at both of these relative steps agree with each other, and neither with it.
CHECKED_STEPS, AGREEMENT = (1e-4, 1e-6), 0.02
_one_at_a_time = threading.RLock()  # A simulator may keep state of its own, and blocks of chains run in threads.


def black_box(
    function: Callable[..., Any], shape: int | Sequence[int], gradient: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """Wraps a NumPy function, so that it can be called on random variables inside a model.

    Args:
        function: It gets one value of each random argument, and the others as they are. Equal arguments must give equal
            results.
        shape: That of its result; `()` for a number.
        gradient: It takes the same arguments, and gives the derivatives of the result in each random one, each of the
            shape `shape + argument.shape`; in a tuple if there are several. Without it, the unknowns behind the
            arguments take Metropolis steps.

    Returns:
        A function with the same arguments.
    """
    if not callable(function) or not (gradient is None or callable(gradient)):
        raise ModelError("pm.black_box takes functions, as in pm.black_box(simulate, shape=(10,)).", user_line())
    lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(length, numbers.Integral) and length >= 0 for length in lengths):
        raise ModelError(f"The shape of a black box must be whole numbers, or (), not {shape!r}.", user_line())

    @functools.wraps(function, updated=())
    def boxed(*args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            arguments, axes = _paired(dict(enumerate(args)) | kwargs, lengths)
            call = _Call(function, gradient, tuple(map(int, lengths)), arguments)
            result = Value(results(python_call(*call.nodes, function=call))[0]) if call.nodes else call()[0].view(Data)
            return result.with_axes(axes)

        return record(black_box, args, kwargs, run)

    return boxed


def _paired(arguments: Mapping[Any, Any], shape: Sequence[int]) -> tuple[dict[Any, Any], Axes]:
    """The arguments, with all axes of one length in one order, and the axes of a result of this shape."""
    paired = {key: with_its_axes(x) if _is_random(x) else x for key, x in arguments.items()}
    arrays = {key: x for key, x in paired.items() if axes_of(x)}
    axes = [axis for x in arrays.values() for axis in x.axes]
    lengths = [length for x in arrays.values() for length in x.shape]
    for key, x in arrays.items():
        targets = tuple(along(length, axes, lengths) for length in x.shape)
        paired[key] = arrange(x, x.axes, targets, f"The argument {key!r} of a black box")
        for number, target in enumerate(targets):
            if isinstance(target, Levels) and _goes_by_row(target):
                paired[key] = paired[key][(slice(None),) * number + (target.codes,)]
    found = (along(length, axes, lengths) or UNKNOWN for length in shape)
    return paired, tuple(x.by_row if isinstance(x, Levels) and _goes_by_row(x) else x for x in found)


def _goes_by_row(axis: Levels) -> bool:
    """Data that the function closes over is in the order of the rows, unless it may have been made from the levels."""
    if axis.is_sliced or axis in watch.levels_read():
        numbering.refuse_unlabelled_levels((axis,), "a black box")
    return axis.is_reordered


def _is_random(argument: Any) -> bool:
    if isinstance(argument, list | tuple) or (isinstance(argument, np.ndarray) and argument.dtype == object):
        return any(map(_is_random, argument))
    return isinstance(argument, Value) and argument.known is None


def _as_input(argument: Any) -> Node:
    """A step may propose a count outside its support. That is rejected anyway, so the function is spared it."""
    if isinstance(argument, Stochastic) and (support := argument.dist.support).discrete and not support.rank:
        return ew.where(support.contains(argument).node, argument.node, support.centre(argument.shape).node)
    return ew.as_float(as_value(argument).node)


def _is_count(node: Node) -> bool:
    """Whether it is made from discrete variables alone, and is whole. The function gets such a value as integers."""
    return is_whole(node) and all(x.attrs.get("whole") for x in unknowns([node]))


def _plain(argument: Any) -> Any:
    return np.array(argument) if isinstance(argument, np.ndarray | Value) else argument


class _Call:
    """One call of a black box, as a `Function` of its random arguments. `arguments` has positions and keywords."""

    is_foreign = True

    def __init__(
        self,
        function: Callable[..., Any],
        gradient: Callable[..., Any] | None,
        shape: Shape,
        arguments: Mapping[Any, Any],
    ) -> None:
        self.function, self.shape, self.source = function, shape, user_line()
        self.title = f"The black box {getattr(function, '__name__', type(function).__name__)!r}"
        self.keys = [key for key, x in arguments.items() if _is_random(x)]
        self.fixed = {key: None if key in self.keys else _plain(x) for key, x in arguments.items()}
        self.nodes = [_as_input(arguments[key]) for key in self.keys]
        self.whole = [_is_count(as_value(arguments[key]).node) for key in self.keys]
        self.input_shapes: Sequence[Shape] = [node.shape for node in self.nodes]
        self.output_shapes: Sequence[Shape] = [shape]
        self.pullback: Function | None = None if gradient is None else _Pullback(self, gradient)
        self._results = collections.OrderedDict[bytes, np.ndarray]()

    def run(self, function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> Any:
        """Calls `function` with copies of these values, which it may change."""
        pairs = zip(arrays, self.whole, strict=True)
        values = (np.array(x, int if whole and not (x % 1).any() else float)[()] for x, whole in pairs)
        given = self.fixed | dict(zip(self.keys, values, strict=True))
        named = {key: x for key, x in given.items() if isinstance(key, str)}
        with np.errstate(all="ignore"):
            return function(*(x for key, x in given.items() if key not in named), **named)

    def result(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """That of the user's function, checked."""
        returned = self.run(self.function, arrays)
        if (found := _as_floats(returned)) is None:
            raise ModelError(f"{self.title} must return real numbers, and gave {returned!r:.80}.", self.source)
        if found.shape != self.shape:
            raise ModelError(
                f"{self.title} has the shape {self.shape}, and gave a result of shape {found.shape}. If that follows "
                "the data, make the box inside the model function, as in pm.black_box(f, shape=len(cfg.x)).",
                self.source,
            )
        return found

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """A trajectory that has overflowed is rejected anyway, so the function is not called on it."""
        key = b"".join(x.tobytes() for x in arrays)
        with _one_at_a_time:
            if key in self._results:
                self._results.move_to_end(key)
                return [self._results[key]]
            if not all(np.isfinite(x).all() for x in arrays):
                return [np.full(self.shape, np.nan)]
            found = self.result(arrays)
            if len(self._results) < REPEATED and not np.allclose(found, self.result(arrays), 1e-9, 0, True):
                raise ModelError(
                    f"{self.title} gave two results for the same arguments, so the log density would not be a function "
                    "of the variables. Make its noise a random variable of the model, or seed it afresh in each call.",
                    self.source,
                )
            self._results[key] = found
            if len(self._results) > REMEMBERED:
                self._results.popitem(last=False)
        return [found]

    @functools.cached_property
    def declaration(self) -> str:
        """What tells it from another function in any process: its data, and its result at a made-up point, if any."""
        digest, probe = hashlib.blake2b(), "none"
        for found in map(_as_floats, self.fixed.values()):
            digest.update(b"" if found is None else found.tobytes())
        point = [np.linspace(0.3, 0.7, node.size).reshape(node.shape) + k / 64 for k, node in enumerate(self.nodes)]
        point = [np.ceil(x) if whole else x for x, whole in zip(point, self.whole, strict=True)]
        with contextlib.suppress(Exception), _one_at_a_time:
            probe = f"{np.linalg.norm(self.result(point)):.4g}"
        return f"{self.title} {digest.hexdigest()} {probe}"


def _as_floats(value: Any) -> np.ndarray | None:
    try:
        array = np.asarray(value)
    except ValueError:  # It is a list of arrays of several shapes.
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


class _Pullback:
    """The `Function` that carries a cotangent of a call's result back to its random arguments."""

    is_foreign = True
    pullback: Function | None = None

    def __init__(self, call: _Call, gradient: Callable[..., Any]) -> None:
        self._call, self._gradient, self._is_checked = call, gradient, False
        self.input_shapes: Sequence[Shape] = [*call.input_shapes, call.shape]
        self.output_shapes = call.input_shapes

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        *arrays, cotangent = inputs
        if not all(np.isfinite(x).all() for x in arrays):
            return [np.full(shape, np.nan) for shape in self.output_shapes]
        with _one_at_a_time:
            derivatives = self._derivatives(arrays)
            if not self._is_checked:
                self._check(arrays, derivatives)
                self._is_checked = True
        return [
            (cotangent.ravel() @ x.reshape(cotangent.size, -1)).reshape(x.shape[cotangent.ndim :]) for x in derivatives
        ]

    def _derivatives(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The user may give one for each random argument, or for each argument. None counts as zero."""
        call = self._call
        returned, shapes = call.run(self._gradient, arrays), [call.shape + shape for shape in call.input_shapes]
        if len(shapes) == 1 and (alone := _as_floats(returned)) is not None and alone.shape == shapes[0]:
            return [alone]
        parts = list(returned) if isinstance(returned, tuple | list) or np.ndim(returned) else [returned]
        if len(parts) == len(call.fixed):
            parts = [part for key, part in zip(call.fixed, parts, strict=True) if key in call.keys]
        found = [np.zeros(shape) if x is None else _as_floats(x) for x, shape in zip(parts, shapes, strict=False)]
        if returned is None or len(parts) != len(shapes) or [getattr(x, "shape", None) for x in found] != shapes:
            raise ModelError(
                f"{call.title} needs a gradient that gives an array for each random argument, of the shape of the "
                f"result followed by that of the argument: here {', '.join(map(str, shapes))}. "
                f"It gave {returned!r:.80}.",
                call.source,
            )
        return [x for x in found if x is not None]

    def _check(self, arrays: Sequence[np.ndarray], derivatives: Sequence[np.ndarray]) -> None:
        """Along one direction for each argument, which keeps its signs and any symmetry."""
        for place, (x, derivative) in enumerate(zip(arrays, derivatives, strict=True)):
            if self._call.whole[place]:
                continue
            way = x * (1.5 + np.cos(37 * x))

            def at(step: float, place: int = place, way: np.ndarray = way) -> np.ndarray:
                return self._call.result([*arrays[:place], arrays[place] + step * way, *arrays[place + 1 :]])

            try:
                coarse, fine = ((at(step) - at(-step)) / (2 * step) for step in CHECKED_STEPS)
            except Exception:  # The function may insist on a constraint, such as a sum of one.
                continue
            claimed, allowed = np.tensordot(derivative, way, way.ndim), AGREEMENT * np.linalg.norm(fine)
            if np.linalg.norm(coarse - fine) < allowed / 4 and np.linalg.norm(claimed - fine) > allowed:
                raise ModelError(
                    f"{self._call.title} has a wrong gradient in its argument {self._call.keys[place]!r}. "
                    f"At {x!s:.80}, it gives a change of {claimed!s:.80} where the function changes by {fine!s:.80}.",
                    self._call.source,
                )
