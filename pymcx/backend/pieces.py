"""Lets a compiled function run a large sum in pieces, on several cores.

XLA runs a native loop on one core, whereas TensorFlow's executor runs independent ops side by side. So a function that
has such a sum is cut at it: each piece is a call of one compiled function, the loops around the pieces are left to the
executor, and every stretch of ops between them is compiled by itself. The calls are the same on any number of cores,
and so are the results.

The executor spends microseconds on each tensor that it hands on, so a stretch joins its small results into one.
"""

import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from pymcx.backend.runtime import tf, xla
from pymcx.contexts import setting

COMPILE_ALL = "compile_all"
JOINED_UP_TO = 4096  # To copy more entries takes longer than to hand them on by themselves.

Function = Callable[..., Sequence[Any]]
Compiler = Callable[[Function, list[Any]], Function]  # It takes a function, and tensors like those it will be given.
Known = dict[Any, Any]  # For a reference to an original tensor, its copy.


class NotCuttableError(Exception):
    """A loop around the pieces carries something that cannot pass between compiled functions."""


class _Place(NamedTuple):
    """Where the copy of a tensor is: in `holder` from the entry `start` on, or with no start, all of `holder`."""

    holder: Any
    start: int | None = None


Places = dict[Any, _Place]  # Each key is the reference to an original tensor.

_calls = contextvars.ContextVar[set[Any] | None]("calls", default=None)  # The ops that call a piece, while cutting.
_cores = contextvars.ContextVar[int | None]("cores", default=None)
core_limit = _cores.get


def on_cores(limit: int | None) -> contextlib.AbstractContextManager[None]:
    """Within the block, this thread's calls run at most `limit` pieces at once. None allows every core."""
    return setting(_cores, limit)


def summed(part: Function, count: int, tensors: Sequence[Any]) -> Sequence[Any]:
    """The sums of the results of `part(number, count, *tensors)`, for each `number` below `count`.

    In a function that is not being cut, it is one part of one.
    """
    calls = _calls.get()
    if calls is None or count == 1:
        return part(0, 1, *tensors)
    piece = tf.function(lambda number, *given: part(number, count, *given), autograph=False)
    with setting(_calls, None):
        results = [piece(tf.constant(number), *tensors) for number in range(count)]
    calls.update(outputs[0].op for outputs in results)
    return [functools.reduce(operator.add, terms) for terms in zip(*results, strict=True)]


def cut(function: Function, inputs: list[Any], compiled: Compiler) -> list[Any]:
    """The outputs of `function(*inputs)`, from ops in the current graph that are cut at each `summed`.

    The op named COMPILE_ALL calls every compiled function on zeros. So they compile side by side, and at a known time.
    """
    graph, first_calls = tf.compat.v1.get_default_graph(), list[Any]()

    def compiled_and_called(stretch: Function, examples: list[Any]) -> Function:
        made = compiled(stretch, examples)
        with graph.as_default():
            first_calls.extend(made(*(tf.zeros(x.shape, x.dtype) for x in examples)))
        return made

    calls, specs = set[Any](), [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    with setting(_calls, calls):
        whole = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    copy = _Copy(whole, _paired(whole.inputs, map(_Place, inputs)), calls, compiled_and_called)
    outputs = copy.stretch(whole.outputs, list, is_last=True)
    tf.group(first_calls, name=COMPILE_ALL)
    return list(outputs)


def _paired(originals: Sequence[Any], copies: Iterable[Any]) -> Known:
    return {old.ref(): new for old, new in zip(originals, copies, strict=True)}


def _source(tensor: Any) -> Any:
    """A compiled identity would copy its input, which may be all the data."""
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return tensor


def _sources(tensors: Iterable[Any]) -> list[Any]:
    """The distinct ones, in a repeatable order."""
    return [x.deref() for x in dict.fromkeys(_source(x).ref() for x in tensors)]


def _copy_op(op: Any, known: Known) -> None:
    """Makes `op` again in the current graph, on the copies of its inputs, and adds those of its outputs."""
    graph, attrs = tf.compat.v1.get_default_graph(), dict(op.node_def.attr)
    for function in (x for value in attrs.values() for x in (value.func, *value.list.func) if x.name):
        graph._add_function_recursive(op.graph._get_function(function.name))
    inputs = [_copy_of(x, known) for x in op.inputs]
    made = graph.create_op(op.type, inputs, [x.dtype for x in op.outputs], attrs=attrs)
    for old, new in zip(op.outputs, made.outputs, strict=True):
        new.set_shape(old.shape)
        known[old.ref()] = new


def _copy_of(tensor: Any, known: Known) -> Any:
    """A constant is made anew wherever it is used, since XLA must know a shape or an axis as it compiles."""
    tensor = _source(tensor)
    if tensor.ref() not in known:
        _copy_op(tensor.op, known)
    return known[tensor.ref()]


def _is_small(tensor: Any) -> bool:
    """Whether it is joined to others. A float64 holds each of these types exactly."""
    return tensor.dtype in (tf.float64, tf.int32, tf.bool) and math.prod(tensor.shape) <= JOINED_UP_TO


def _joined(tensors: Sequence[Any]) -> list[Any]:
    """One holder for all the small ones, and then the others. Fused into the join, their work would not vectorise."""
    small = [tf.reshape(tf.cast(x, tf.float64), [-1]) for x in tensors if _is_small(x)]
    stored = xla.xla_optimization_barrier([tf.zeros([1], tf.float64), *small])
    whole = tf.ensure_shape(tf.concat(stored, 0), [1 + sum(x.shape[0] for x in small)])
    return [whole, *(x for x in tensors if not _is_small(x))]


def _places(originals: Sequence[Any], holders: Sequence[Any]) -> Places:
    """Of the copies of `originals`, in what `_joined` made of them."""
    places, start, large = {}, 1, iter(holders[1:])
    for tensor in originals:
        if _is_small(tensor):
            places[tensor.ref()], start = _Place(holders[0], start), start + math.prod(tensor.shape)
        else:
            places[tensor.ref()] = _Place(next(large))
    return places


def _read(original: Any, holder: Any, start: int | None) -> Any:
    if start is None:
        return holder
    entries = tf.slice(holder, [start], [math.prod(original.shape)])
    return tf.cast(tf.reshape(entries, tf.constant(original.shape.as_list(), tf.int32)), original.dtype)


class _Copy:
    """The graph of a function, or of a loop's body, made again in stretches. `places` has its inputs."""

    def __init__(self, graph: Any, places: Places, calls: set[Any], compiled: Compiler) -> None:
        self._graph, self._places, self._calls, self._compiled = graph, places, calls, compiled
        self._pieces: dict[Hashable, Function] = {}
        self._left = {op: None for op in graph.get_operations() if op.inputs and op.type != "Identity"}
        for op in [op for op in self._left if self._holds_pieces(op)]:
            if op in calls:
                self._copy_piece(op)
            else:
                self._copy_loop(op)
            del self._left[op]

    def _holds_pieces(self, op: Any) -> bool:
        body = getattr(op, "_body_graph", None)
        return op in self._calls or (body is not None and any(map(self._holds_pieces, body.get_operations())))

    def _copy_piece(self, op: Any) -> None:
        """The pieces of one sum differ only in their number, and share a compiled function."""
        self.stretch(op.inputs)
        number = _source(op.inputs[0])
        self._places[number.ref()] = _Place(_copy_of(number, {}))
        read, holders = self._reader(op.inputs)

        def piece(*given: Any) -> list[Any]:
            known = read(given)
            _copy_op(op, known)
            return _joined([known[x.ref()] for x in op.outputs])

        if (name := op.get_attr("f").name) not in self._pieces:
            self._pieces[name] = self._compiled(piece, holders)
        self._places |= _places(op.outputs, self._pieces[name](*holders))

    def _copy_loop(self, op: Any) -> None:
        """Its state is what varies, and whether to go on. The body reads all else where it is."""
        if any(x.dtype == tf.variant for x in op.inputs):
            raise NotCuttableError
        condition, body = op._cond_graph, op._body_graph
        varying = [k for k, x in enumerate(body.inputs) if _source(body.outputs[k]) is not x]
        fixed = [k for k in range(len(body.inputs)) if k not in varying]

        def as_state(values: Sequence[Any]) -> list[Any]:
            goes_on = _copy_of(condition.outputs[0], _paired(condition.inputs, values))
            return [goes_on, *_joined([values[k] for k in varying])]

        def step(_: Any, *holders: Any) -> Sequence[Any]:
            places = _places([body.inputs[k] for k in varying], holders)
            places |= {body.inputs[k].ref(): self._place_of(op.inputs[k]) for k in fixed}
            return _Copy(body, places, self._calls, self._compiled).stretch(body.outputs, as_state, is_last=True)

        start = self.stretch(op.inputs, as_state)
        _, *holders = tf.while_loop(lambda goes_on, *_: goes_on, step, start, parallel_iterations=1)
        self._places |= _places([op.outputs[k] for k in varying], holders)
        self._places |= {op.outputs[k].ref(): self._place_of(op.inputs[k]) for k in fixed}

    def _place_of(self, tensor: Any) -> _Place:
        tensor = _source(tensor)
        return _Place(_copy_of(tensor, {})) if tensor.op.type == "Const" else self._places[tensor.ref()]

    def _reader(self, tensors: Iterable[Any]) -> tuple[Callable[[Sequence[Any]], Known], list[Any]]:
        """The holders of those `tensors` that have a place, and a function that reads the tensors from their like."""
        places = {x.ref(): self._places[x.ref()] for x in _sources(tensors) if x.ref() in self._places}
        holders = list(dict.fromkeys(place.holder.ref() for place in places.values()))

        def read(given: Sequence[Any]) -> Known:
            like = dict(zip(holders, given, strict=True))
            return {ref: _read(ref.deref(), like[x.holder.ref()], x.start) for ref, x in places.items()}

        return read, [ref.deref() for ref in holders]

    def stretch(self, wanted: Sequence[Any], then: Function | None = None, is_last: bool = False) -> Sequence[Any]:
        """Compiles, as one function, just the ops that `wanted` still needs. The rest can then fuse with their uses.

        It returns what `then` makes of the copies of `wanted`, within the same function.
        """
        needed, pending = set(), list(wanted)
        while pending:
            op = _source(pending.pop()).op
            if op in self._left and op not in needed:
                needed.add(op)
                pending += op.inputs
        if not needed and then is None:
            return []
        ops = [op for op in self._left if op in needed]
        self._left = {op: None for op in self._left if op not in needed}
        read, holders = self._reader([*(x for op in ops for x in op.inputs), *(wanted if then else ())])
        later = [] if is_last else _sources([*(x for op in self._left for x in op.inputs), *self._graph.outputs])
        gives = [x for x in later if x.op in needed]

        def function(*given: Any) -> list[Any]:
            known = read(given)
            for op in ops:
                _copy_op(op, known)
            kept = _joined([known[x.ref()] for x in gives]) if gives else []
            return [*kept, *(then([_copy_of(x, known) for x in wanted]) if then else ())]

        results = self._compiled(function, holders)(*holders)
        count = 1 + sum(not _is_small(x) for x in gives) if gives else 0
        self._places |= _places(gives, results[:count])
        return results[count:]
