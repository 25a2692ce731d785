"""Keeps the steps of a loaded model within bounds of memory and time, whoever wrote the file.

The bounds grow with the data, so that a file can ask for little more than its own size explains.
"""

import contextlib
import contextvars
import decimal
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from pymcx import limits
from pymcx.contexts import setting
from pymcx.errors import ModelError
from pymcx.model.config import nested_entries
from pymcx.model.tape import costs, vocabulary
from pymcx.model.tape.steps import flattened
from pymcx.tensors.recording import BINARY_OPERATORS, OTHER_OPERATORS, Step
from pymcx.tensors.scan import scan
from pymcx.tensors.value import Value

ENTRIES, ENTRIES_PER_DATUM = 2**26, 256  # of all the arrays that the steps compute from data
WORK, WORK_PER_DATUM = 2**30, 2**14
TURNS_PER_STEP = 64  # pymcx calls a function of the user's a few times, and it may be nested in another.

# Only these take text and Python's own objects, on which arithmetic has no bound: "a" * 10**12 is one entry.
_FOR_TEXT = {
    *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "getitem")),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal, np.add, np.subtract),
    *(np.where, np.select, np.isin, np.unique, np.sort, np.argsort, np.searchsorted, np.array_equal, np.asarray),
    *(np.concatenate, np.stack, np.hstack, np.column_stack, np.append, np.take, np.repeat, np.tile, np.reshape),
    *(np.ravel, np.transpose, np.roll, np.shape, np.size, np.ndim, np.copy, np.flip, np.min, np.max, np.zeros_like),
    *(".astype", ".reshape", ".ravel", ".flatten", ".take", ".repeat", ".copy", ".min", ".max", "@T", ".argsort"),
}
_OPERATORS = {*BINARY_OPERATORS.values(), *OTHER_OPERATORS.values()}


class Allowance:
    """What one pass over `steps`, on the data `cfg`, may still spend."""

    def __init__(self, steps: Sequence[Step], cfg: Mapping[Any, Any]) -> None:
        self._steps, self._cfg = steps, cfg
        self._entries = self._work = self._turns = 0.0
        self._repeats = 1  # How often the loops around the present step will run it.

    @functools.cached_property
    def _data(self) -> int:
        return sum(x.size for _, x in nested_entries(self._cfg) if isinstance(x, np.ndarray) or issparse(x))

    @functools.cached_property
    def _most_turns(self) -> int:
        return TURNS_PER_STEP * sum(1 for _ in flattened(self._steps))

    @contextlib.contextmanager
    def spent_on(self, call: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
        """For the taking of one step. It raises first, unless the step only computes, and within what is left."""
        self._turns += 1
        if self._turns > self._most_turns:
            raise _refusal("its functions are nested too deeply")
        if call in vocabulary.OWN_STEPS and call != "continued":
            if call in ("rows", "affine") and not all(type(x) is int and abs(x) < 2**62 for x in args):
                raise _refusal("it has a length that is no whole number, or is too large")
            yield
            return
        is_computation = vocabulary.is_computation(call)
        operands = list(costs.parts((args, dict(kwargs))))
        width = _checked_width(call, args, kwargs, operands) if is_computation else 1
        cost = costs.cost_of(call, args, kwargs, is_computation)
        is_data = is_computation and all(
            isinstance(x, Value) and x.known is not None for x in filter(_is_own, operands)
        )
        size, read = cost.size * width, sum(map(costs.size_of, operands))
        self._work += self._repeats * (size + read + cost.work) * vocabulary.slowness(call)
        if not self._entries + size <= ENTRIES + ENTRIES_PER_DATUM * self._data:
            raise _refusal(f"this line would take {limits.show_bytes(min(size, 1e30) * limits.ENTRY_BYTES)} of memory")
        if not self._work <= WORK + WORK_PER_DATUM * self._data:
            raise _refusal("this line would take too long")
        limits.require_arrays((int(size),), copies=1)
        self._entries += size if is_data else 0
        outer = self._repeats
        if call is scan:
            self._repeats *= max(costs.shape_of(x)[0] for x in operands if costs.shape_of(x))
        try:
            yield
        finally:
            self._repeats = outer


_current: contextvars.ContextVar[Allowance | None] = contextvars.ContextVar("allowance", default=None)


def for_a_pass(steps: Sequence[Step], cfg: Mapping[Any, Any]) -> contextlib.AbstractContextManager[None]:
    """Opens an allowance, unless these are the steps of a function within a pass that has one."""
    return setting(_current, _current.get() or Allowance(steps, cfg))


def spent_on(step: Step, args: Sequence[Any], kwargs: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
    """For the taking of a step, within a pass. One that the user's own function made is not limited."""
    allowance = _current.get()
    assert allowance is not None
    return allowance.spent_on(step.call, args, kwargs) if step.is_loaded else contextlib.nullcontext()


def _refusal(reason: str) -> ModelError:
    return ModelError(f"The model is past the limits of a saved one, for data of this size: {reason}.")


def _is_own(x: Any) -> bool:
    """Whether it is a random value, a distribution, a kernel or the like."""
    return type(x).__module__.startswith("pymcx.") and not isinstance(x, np.ndarray | np.generic)


def _checked_width(call: Any, args: Sequence[Any], kwargs: Mapping[str, Any], operands: Sequence[Any]) -> float:
    """The room that one entry of a computation's result may take. It refuses what NumPy's own calls never do."""
    arrays = [x for x in args[:2] if isinstance(x, np.ndarray | np.generic) or _is_own(x)]
    is_unpacking = call is operator.getitem and isinstance(args[0], list | tuple) and type(args[1]) is int
    if isinstance(call, str) and call != "continued":
        is_pythons = not arrays or arrays[0] is not args[0]
    else:
        is_repeated = call is operator.mul and any(isinstance(x, list | tuple) for x in args)
        is_repeated &= any(isinstance(x, np.integer) for x in args)
        is_pythons = call in _OPERATORS and not is_unpacking and (is_repeated or not arrays)
    if is_pythons or any(callable(x) and not isinstance(x, type) and not _is_own(x) for x in operands):
        raise _refusal("it computes with Python's own objects")
    dtypes: list[Any] = [
        x for x in operands if isinstance(x, np.dtype) or (isinstance(x, str) and call not in _FOR_TEXT)
    ]
    dtypes += [kwargs.get("dtype"), *(args[1:2] if call in (".astype", np.asarray, np.zeros_like) else ())]
    widths = [_width_of_dtype(x, call) for x in dtypes if x is not None] + [_width(x, call) for x in operands]
    return max(1.0, sum(widths) if call in (operator.add, np.add) else max(widths, default=0))


def _width_of_dtype(given: Any, call: Any) -> float:
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):  # It is an option, such as a mode.
        return 0
    if dtype.kind in "OUSV" and call not in _FOR_TEXT:
        raise _refusal("it computes with text or with Python's own objects")
    return max(dtype.itemsize / limits.ENTRY_BYTES, 16 if dtype.kind in "OUS" else 0)  # Any number fits 32 letters.


def _width(x: Any, call: Any) -> float:
    """The room that an entry of text or a Python object takes, and 0 for a number."""
    if isinstance(x, str | bytes):
        return len(x) / 2 if call in _FOR_TEXT else 0
    array = np.asarray(x) if hasattr(type(x), "__array__") and not _is_own(x) else None
    if array is None:
        is_unbounded = isinstance(x, decimal.Decimal) or (isinstance(x, int) and abs(x) >= 2**63)
        width = float(is_unbounded)
    elif array.dtype == object:
        entries = (entry for entry in costs.parts(array.ravel().tolist()) if not _is_own(entry))
        width = max((8 + len(entry) / 2 if isinstance(entry, str | bytes) else 8 for entry in entries), default=0)
    else:
        width = array.itemsize / limits.ENTRY_BYTES if array.dtype.kind in "US" else 0
    if width and call not in _FOR_TEXT:
        raise _refusal("it computes with text or with Python's own objects")
    return width
