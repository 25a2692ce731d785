"""`Value`: what a model function computes with."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from pymcx import limits
from pymcx.backend import keras_layers
from pymcx.backend.runtime import is_symbolic, tf
from pymcx.backend.session import Fetchable
from pymcx.errors import ModelError, user_line
from pymcx.graph.node import BOOL, Node, Shape, constant
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.tensors import bridge, indexing, numbering, sparse, watch
from pymcx.tensors.axes import UNKNOWN, WRITTEN, Axes, Levels, common_axes
from pymcx.tensors.data import Data, as_numbers, as_operand, followed
from pymcx.tensors.dims import Dim
from pymcx.tensors.following import ENTRYWISE, PRODUCTS, arranged, first_axes, follow, follow_index
from pymcx.tensors.recording import ARRAY_MEMBERS, note_measured, records

Numeric: TypeAlias = Any  # a number, an array in any common container, a random variable, a tensor, or a list of them
_F = TypeVar("_F", bound=Callable[..., Any])
MOST_OBJECTS = 400  # entries that may be taken apart into an array of objects, as `np.array([a, b])` does

# What NumPy's ufuncs and functions mean for a `Value`; the modules beside this one fill them.
UFUNCS: dict[np.ufunc, Callable[..., Node]] = {}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
UFUNC_METHODS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Value, Numeric], Value]:
    def method(self: Value, other: Numeric) -> Value:
        if getattr(type(other), "__array_ufunc__", True) is None and not isinstance(other, Node):
            return NotImplemented  # NumPy's protocol: `other` does this arithmetic itself, as a GP's kernel does
        return _apply(ufunc, *((other, self) if reflected else (self, other)))

    return method


def _method(function: Any) -> Callable[..., Value]:
    def method(self: Value, *args: Any, **kwargs: Any) -> Value:
        return as_value(self.__array_function__(function, (), (self, *args), kwargs))

    return method


@records(*ARRAY_MEMBERS)
class Value(Fetchable):
    """An array that depends on random variables. It behaves as a float64, or a boolean, NumPy array."""

    __array_priority__ = 1000
    __pandas_priority__ = 5000
    __hash__ = object.__hash__

    def __init__(self, node: Node) -> None:
        if node.value is None:
            limits.check_shape(node.shape)
        self.node = node
        if node.source is None and node.value is None:
            node.source = user_line()
        self.axes: Axes = (UNKNOWN,) * node.ndim

    def with_axes(self, axes: Axes | None) -> Value:
        """The same entries under other axes; for None, under unknown ones."""
        other = Value(self.node)
        other.axes = other.axes if axes is None else axes
        return other

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return self.node.ndim

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def known(self) -> np.ndarray | None:
        """The array itself, if it depends on no variable."""
        return self.node.value

    @property
    def T(self) -> Value:
        return self.transpose()

    @property
    def mT(self) -> Value:
        return self.swapaxes(-1, -2)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __and__, __rand__ = _operator(np.bitwise_and), _operator(np.bitwise_and, True)
    __or__, __ror__ = _operator(np.bitwise_or), _operator(np.bitwise_or, True)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _operator(np.bitwise_xor, True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]

    def __divmod__(self, other: Numeric) -> tuple[Value, Value]:
        return self // other, self % other

    def __neg__(self) -> Value:
        return _apply(np.negative, self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return _apply(np.absolute, self)

    def __invert__(self) -> Value:
        return _apply(np.invert, self)

    def __round__(self, decimals: int = 0) -> Value:
        return self.round(decimals)

    # A type checker takes a distribution to be a `Value`, and some distributions have a parameter of this name.
    mean: Any = _method(np.mean)
    sum, prod, var, std = map(_method, (np.sum, np.prod, np.var, np.std))
    max, min, argmax, argmin, all, any = map(_method, (np.max, np.min, np.argmax, np.argmin, np.all, np.any))
    cumsum, cumprod, dot, clip, round = map(_method, (np.cumsum, np.cumprod, np.dot, np.clip, np.round))
    ravel, flatten, squeeze, swapaxes, copy = map(_method, (np.ravel, np.ravel, np.squeeze, np.swapaxes, np.copy))
    repeat, take, diagonal, trace = map(_method, (np.repeat, np.take, np.diagonal, np.trace))

    def reshape(self, *shape: Any) -> Value:
        return as_value(np.reshape(self, shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: Any) -> Value:
        order = axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes or None
        return as_value(np.transpose(self, order))

    def astype(self, dtype: Any) -> Value:
        """Integers are held as float64, like all numbers, and can index."""
        kind = np.dtype(dtype).kind
        if kind == "b":
            return Value(ew.as_bool(self.node)).with_axes(self.axes)
        number = Value(ew.as_float(self.node)).with_axes(self.axes)
        return _apply(np.trunc, number) if kind in "iu" else number

    if not TYPE_CHECKING:  # A type checker would take it to allow every name.

        def __getattr__(self, name: str) -> Callable[[], Any]:
            """`x.exp()` and the like, which NumPy calls on the entries of an array of objects."""
            if name in ("item", "tolist") and self.known is not None:
                return getattr(self.known, name)
            ufunc = None if name.startswith("_") else vars(np).get(name)
            if isinstance(ufunc, np.ufunc) and ufunc.nin == 1 and ufunc in UFUNCS:
                return lambda: ufunc(self)
            raise AttributeError(
                f"A random value has no attribute {name!r}. It behaves as a NumPy array; a variable's density and "
                "draws are on its .distribution, and its posterior is in the fit that pm.sample returns."
            )

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar random value")
        note_measured(self)
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Value:
        keys = key if isinstance(key, tuple) else (key,)
        for part, axis in zip(keys, first_axes(keys, self.ndim), strict=True):
            if isinstance(part, Dim | Data) and part.indexes_into is not None and axis < self.ndim:
                dim = part if isinstance(part, Dim) else part.indexes_into.dim
                watch.note_lookup(self.node, axis, self.axes[axis], dim, by_codes=dim is not part)

        def pick(x: Value, keys: tuple[Any, ...]) -> Value:
            return Value(indexing.index(x.node, tuple(map(_as_key, keys))))

        return as_value(follow_index(self, keys, pick)) if watch.over_user() else pick(self, keys)

    def index_into(self, array: np.ndarray, key: Any) -> Value:
        """`array[key]`, for a key that holds this value."""
        return with_its_axes(array)[key]

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ModelError(f"A random value cannot be changed in place. {_BUILD_WHOLE}")

    def __bool__(self) -> bool:
        if self.known is not None:
            return bool(self.known)
        raise ModelError(
            "Python's `if`, `while`, `and`, `or`, `max` and `min` need one fixed answer, and this value is random. "
            "Write np.where(condition, a, b) for a choice, & and | to join conditions, and np.maximum or np.minimum."
        )

    def __index__(self) -> int:
        if self.known is not None:
            if self.ndim or self.known != np.floor(self.known):
                raise TypeError("only a whole number can be an index or a length")
            return int(self.known)
        raise ModelError(
            "A random value cannot be a slice bound, a length, or an index into a list. For `out[:s] = a` and "
            "`out[s:] = b`, write np.where(np.arange(n) < s, a, b); for a random number of terms, mask a fixed number "
            "in the same way. To pick from a list, use pm.math.take(values, k)."
        )

    def __int__(self) -> int:
        if self.known is not None:
            return int(self.known)
        raise ModelError(
            "A random value is not one number, so it cannot go into int(). A discrete variable can index as it is; "
            "otherwise use np.floor."
        )

    def __float__(self) -> float:
        if self.known is not None:
            return float(self.known)
        raise ModelError(
            "A random value is not one number, so it cannot go into float(), a function of `math`, or an entry of a "
            f"NumPy array. Use NumPy's functions, such as np.exp for math.exp. {_BUILD_WHOLE}"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.known is not None:
            return np.array(self.known, dtype)
        caller = sys._getframe(1)
        if "matmul" in caller.f_code.co_name and caller.f_globals["__name__"].startswith("scipy.sparse."):
            return np.array(None)  # SciPy leaves `A @ self` to `__rmatmul__` only if it gets one object here.
        if self.size > MOST_OBJECTS or dtype not in (None, object):
            raise ModelError(
                "A random value cannot become a plain NumPy array. Join random values with np.stack or "
                f"np.concatenate, and index a plain array by one with pm.math.take. {_BUILD_WHOLE}"
            )
        if (run := watch.over_user()) is not None and any(isinstance(axis, Levels) for axis in self.axes):
            run.has_split_levels = True
        entries = np.empty(self.shape, object)
        for position in np.ndindex(self.shape):
            entries.flat[np.ravel_multi_index(position, self.shape) if position else 0] = self[position]
        return entries

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            raise ModelError(
                "A NumPy array cannot be updated in place by a random value: for `a += b`, write `a = a + b`."
            )
        if (ufunc, method) in UFUNC_METHODS:
            return keeping_axes(UFUNC_METHODS[ufunc, method])(*operands, **{"axis": 0, **kwargs})
        if ufunc not in UFUNCS or kwargs or method not in ("__call__", "outer"):
            options = f" with {', '.join(kwargs)}=" if kwargs else ""
            name = ufunc.__name__ + ("" if method == "__call__" else f".{method}") + options
            return _leave_to_numpy(name, getattr(ufunc, method), operands, kwargs)
        if method == "outer":
            first, second = map(with_its_axes, operands)
            operands = first.reshape(first.shape + (1,) * second.ndim), second
        return _apply(ufunc, *operands)

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function not in FUNCTIONS:
            return _leave_to_numpy(function.__name__, function, args, kwargs)

        def compute(*args: Any, **kwargs: Any) -> Any:
            try:
                return FUNCTIONS[function](*args, **kwargs)
            except TypeError as error:
                if error.__traceback__ and error.__traceback__.tb_next is None:  # the call itself did not fit
                    return _leave_to_numpy(f"{function.__name__} with these arguments", function, args, kwargs)
                raise

        if not watch.over_user() or function is np.take:  # np.take only indexes, which follows the axes itself.
            return compute(*args, **kwargs)
        if function in ENTRYWISE or function in PRODUCTS:
            args = [x if x is None else with_its_axes(x) for x in args]
        return follow(function, compute, followed(args), {key: followed(x) for key, x in kwargs.items()})

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        if watch.over_user():
            numbering.refuse_unlabelled_levels(self.axes, "TensorFlow")
        tensor = bridge.to_tensor(self.node)
        # TensorFlow asks for an integer type where it wants an index.
        if dtype not in (None, tensor.dtype) and (dtype.is_integer or self.dtype == BOOL or keras_layers.is_asking()):
            return tf.cast(tensor, dtype)
        return tensor

    def __tf_tracing_type__(self, context: Any) -> Any:
        """Makes a `tf.function` take it as a tensor."""
        return tf.TensorSpec(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<random value of shape {self.shape}>" if self.known is None else f"Value({self.known})"


_BUILD_WHOLE = "Build the array whole, with np.where, np.stack, np.concatenate or pm.scan."


def _leave_to_numpy(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a function that has no meaning here for random values, if none of its arguments is random."""

    def plain(argument: Any) -> Any:
        if isinstance(argument, list | tuple) and _holds_random(argument):
            return [plain(entry) for entry in argument]
        if isinstance(argument, Value) and argument.known is None:
            raise ModelError(
                f"NumPy's {name} is not supported on random values. Write it with other NumPy functions, pm.math "
                "or tf.*."
            ) from None
        return argument.known if isinstance(argument, Value) else argument

    return function(*map(plain, args), **{key: plain(argument) for key, argument in kwargs.items()})


def _apply(ufunc: np.ufunc, *operands: Numeric) -> Value:
    def compute(*paired: Numeric) -> Value:
        nodes = [as_node(operand) for operand in paired]
        result = UFUNCS[ufunc](*nodes)
        return Value(watch.decided_in_graph(result, nodes) if ufunc in watch.DECIDING else result)

    if any(map(issparse, operands)):
        return _with_sparse(ufunc, *operands)
    if not watch.over_user():
        return compute(*operands)
    return as_value(follow(ufunc, compute, [with_its_axes(operand) for operand in operands], {}))


def _with_sparse(ufunc: np.ufunc, left: Numeric, right: Numeric) -> Value:
    """A sparse matrix has no labels, and pairs with a value as a dense array without them does."""
    is_left = issparse(left)
    matrix, x = (left, with_its_axes(right)) if is_left else (right, with_its_axes(left))
    own, paired = sparse.own_axis(matrix), sparse.paired(matrix, x.axes, is_left)
    result = Value(sparse.product(ufunc, *((paired, x.node) if is_left else (x.node, paired))))
    return result.with_axes((*x.axes[:-2], own, *x.axes[1:][-1:]) if is_left else (*x.axes[:-1], own))


def _holds_random(value: Any) -> bool:
    if isinstance(value, pd.Series | pd.DataFrame):  # `table @ variable` goes through an array of objects
        return object in np.ravel(value.dtypes).tolist() and _holds_random(value.to_numpy())
    if isinstance(value, np.ndarray):
        return value.dtype == object and _holds_random(value.ravel().tolist())
    if isinstance(value, list | tuple):
        return any(map(_holds_random, (x for x in value if not isinstance(x, float | int | str | np.generic))))
    return isinstance(value, Value) or is_symbolic(value) or hasattr(value, "refuse_as_number")


def _as_key(key: Any) -> Any:
    if not _holds_random(key):
        return key
    node = as_node(key)
    return node if node.value is None else node.value if node.dtype == BOOL or node.ndim else float(node.value)


def as_node(value: Numeric, what: str = "An operand") -> Node:
    """The node for anything numeric. `what` is how an error refers to it."""
    if isinstance(value, Value):
        return value.node
    if isinstance(value, Node):
        return value
    if isinstance(value, float | int) or not _holds_random(value):
        return constant(as_numbers(value, what))
    if hasattr(value, "refuse_as_number"):
        value.refuse_as_number()
    if isinstance(value, pd.Series | pd.DataFrame) and (value.size > MOST_OBJECTS or _pandas_may_mislead(value)):
        raise ModelError(
            "pandas has worked this out entry by entry, without regard to labels or gaps. Pass the table through cfg, "
            "or use .to_numpy()."
        )
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return as_node(np.asarray(value).tolist(), what)
    if not isinstance(value, list | tuple):
        return bridge.from_tensor(value)
    entries = [as_node(entry, what) for entry in value]
    if len({entry.dtype for entry in entries}) > 1:
        entries = [ew.as_float(entry) for entry in entries]
    shape = max((entry.shape for entry in entries), key=math.prod)
    if any(entry.shape not in (shape, ()) for entry in entries):
        raise ModelError(f"The entries of a list must have one shape, not {[entry.shape for entry in entries]}.")
    return shapes.stack(shapes.broadcast(entry, shape) for entry in entries)


def _pandas_may_mislead(result: pd.Series | pd.DataFrame) -> bool:
    """pandas pairs a table's columns with a variable by position, and hides whether they were dummies of a gap."""
    with watch.resumed():
        run = watch.over_user()
    if run is None:
        return False
    return run.has_split_levels or any(x.dtype == object and len(x) == len(result) for x in run.gapped_columns)


def with_its_axes(value: Numeric, what: str = "An operand") -> Value:
    """As `as_value`, and data keeps its labels."""
    if isinstance(value, list | tuple) and _holds_random(value):
        entries = [with_its_axes(entry, what) for entry in value]
        axes = common_axes([entry.axes for entry in entries])
        return as_value([arranged_value(entry, axes, what) for entry in entries], what).with_axes((WRITTEN, *axes))
    if isinstance(value, Value | Node | float | int) or _holds_random(value):
        return as_value(value, what)
    data = as_operand(value, what)
    found = Value(constant(np.asarray(data))).with_axes(data.axes)
    vars(found)["name"] = data.name
    return found


def arranged_value(value: Value, axes: Axes, what: str) -> Value:
    """`value` in the order of `axes`, which it then has."""
    with watch.aside():
        moved: Value = arranged(value, axes, what)
    return moved.with_axes(((None,) * moved.ndim + axes)[len(axes) :])


def keeping_axes(function: _F) -> _F:
    """Makes a function of values pair its arguments and label its result, as NumPy's functions do."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not watch.over_user():
            return function(*args, **kwargs)
        return follow(function, function, followed(args), {key: followed(x) for key, x in kwargs.items()})

    return cast(_F, call)


def as_value(value: Numeric, what: str = "An operand") -> Value:
    """As `as_node`, but with NumPy's meaning."""
    return value if isinstance(value, Value) else Value(as_node(value, what))


def as_float_node(value: Numeric, what: str = "An operand") -> Node:
    """As `as_node`, but truth values become 0 and 1."""
    return ew.as_float(as_node(value, what))
