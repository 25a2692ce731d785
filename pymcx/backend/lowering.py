"""What will run the ops that are being made, and the few ops whose best form depends on that."""

import contextlib
import contextvars
import enum
import re
from collections.abc import Callable
from typing import Any

from pymcx.backend.runtime import tf, xla
from pymcx.contexts import setting


class Backend(enum.Enum):
    """What will run the ops. Some have a faster form that only XLA knows, or that suits only a CPU."""

    PLAIN = enum.auto()
    XLA_CPU = enum.auto()
    XLA_GPU = enum.auto()


_backend = contextvars.ContextVar("backend", default=Backend.PLAIN)
backend = _backend.get


def lowering_for(chosen: Backend) -> contextlib.AbstractContextManager[None]:
    """Within the block, `backend()` gives `chosen`."""
    return setting(_backend, chosen)


def exact_name(*parts: str) -> str:
    """The `name=` that gives an op these parts, joined by slashes, as its whole name; with a number if that is taken.

    Characters that TensorFlow does not allow are replaced. TensorFlow's own naming would add the current scope, and
    would take "Mu" for "mu". A slash at the end tells it to use a name as it is.
    """
    escaped = (part.encode("ascii", "backslashreplace").decode() for part in parts)
    name = "/".join(re.sub(r"\W", "_", part).strip("_") or "variable" for part in escaped)
    graph = tf.compat.v1.get_default_graph()
    with graph.name_scope(None):
        numbered = graph.unique_name(name)
    try:
        graph.get_operation_by_name(name)
    except KeyError:
        return f"{name}/"
    return f"{numbered}/"


def stored(x: Any) -> Any:
    """`x`, worked out once and kept in memory: on a CPU, XLA fuses nothing across it."""
    return tf.ensure_shape(xla.xla_optimization_barrier([x])[0], x.shape) if backend() is Backend.XLA_CPU else x


def _corner(a: Any, axis: int, start: Any) -> Any:
    return tf.stack([start if k == axis else 0 for k in range(len(a.shape))])


def get_block(a: Any, axis: int, start: Any, length: int) -> Any:
    """`length` entries along `axis`, from a `start` that is a tensor. Only XLA has this op."""
    sizes = [length if k == axis else n for k, n in enumerate(a.shape)]
    return tf.ensure_shape(xla.xla_dynamic_slice(a, _corner(a, axis, start), sizes), sizes)


def put_block(a: Any, axis: int, start: Any, block: Any) -> Any:
    """`a` with `block` written along `axis` from `start` on. Only XLA has this op, and it works in place."""
    return tf.ensure_shape(xla.xla_dynamic_update_slice(a, block, _corner(a, axis, start)), a.shape)


def get_row(stack: Any, index: Any) -> Any:
    """`stack[index]` inside a loop."""
    return tf.gather(stack, index) if backend() is Backend.PLAIN else tf.squeeze(get_block(stack, 0, index, 1), 0)


def put_row(stack: Any, index: Any, row: Any) -> Any:
    """`stack[index] = row`, in place once compiled. A TensorArray would keep XLA from making one native loop."""
    row = tf.expand_dims(row, 0)
    if backend() is Backend.PLAIN:  # TensorFlow refuses to scatter a row that has no entries.
        return stack if 0 in row.shape else tf.tensor_scatter_nd_update(stack, tf.reshape(index, [1, 1]), row)
    return put_block(stack, 0, index, row)


def repeat(first: Any, stop: Any, step: Callable[[Any, Any], Any], state: Any, stride: int = 1) -> Any:
    """The last `state = step(index, state)`, for each index in `range(first, stop, stride)`. Bounds may be tensors."""
    return tf.while_loop(lambda k, _: k < stop, lambda k, x: (k + stride, step(k, x)), (first, state))[1]
