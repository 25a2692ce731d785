"""Records the calls that a model function makes, as steps that can be taken again on other data without the function.

Only the user's own calls are recorded. While one of them runs, the recorder is set aside, so a step is always a call
of the public interface, such as `np.exp` or `pm.Normal`, and never a part of how pymcx carries it out.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import dataclasses
import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from pymcx.contexts import setting
from pymcx.errors import SourceLine, user_line
from pymcx.tensors.scopes import current_prefix, prefixed

_F = TypeVar("_F", bound=Callable[..., Any])
_C = TypeVar("_C", bound=type)

BINARY_OPERATORS = {
    name: getattr(operator, f"__{name}__")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
}
OTHER_OPERATORS = {
    name: getattr(operator, f"__{name}__")
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem")
}
ARRAY_MEMBERS = (
    *("T", "mT", "all", "any", "argmax", "argmin", "astype", "clip", "copy", "cumprod", "cumsum", "diagonal", "dot"),
    *("flatten", "max", "mean", "min", "prod", "ravel", "repeat", "reshape", "round", "squeeze", "std", "sum"),
    *("swapaxes", "take", "trace", "transpose", "var"),
)
MEMBERS: set[str] = set()  # every method and attribute that a step may name; `records` fills it


@dataclasses.dataclass(eq=False, repr=False)
class Step:
    """One call. An argument is an earlier `Step`, a `Callback`, a literal, or a list, tuple, dict or slice of these.

    `call` is a function, or one of these texts:
    ".name" and "@name" are a method and an attribute of the first argument;
    "cfg" reads the entry of cfg at the path in `args`; "argument" is what a `Callback` was given;
    "decided" says that Python acted on a truth value of the data, as in `if (x > 0).all():`.
    `model.tape.closing` adds the rest.
    """

    call: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    source: SourceLine | None = None
    shape: tuple[int, ...] | None = None  # of the result, when it was recorded
    is_measured: bool = False  # the function has asked for the length of the result
    is_loaded: bool = False  # it came from a file, so nothing about it can be trusted


@dataclasses.dataclass(eq=False)
class Callback:
    """The steps of a function that the user gave to pymcx, such as the step of `pm.scan`, as it last ran."""

    positional: list[Step] = dataclasses.field(default_factory=list)
    named: dict[str, Step] = dataclasses.field(default_factory=dict)
    steps: list[Step] = dataclasses.field(default_factory=list)
    result: Any = None


class Recorder:
    """Collects `steps`, and knows which step made each object that the function holds."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.is_running = False
        self._origins: dict[int, tuple[Callable[[], Any], Step]] = {}
        self._arrays: dict[tuple[Any, ...], Callable[[], Any]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Records this thread's calls."""
        self.is_running = True
        try:
            with _recording_with(self):
                yield
        finally:
            self.is_running = False
            self._origins.clear()

    def origin(self, value: Any) -> Step | None:
        """The step that made `value`, if one did."""
        holder, step = self._origins.get(id(value), (None, None))
        return step if holder is not None and holder() is value else None

    def _viewed(self, array: np.ndarray) -> Step | None:
        """The step whose result has just the memory of `array`."""
        holder = self._arrays.get(_memory_of(array))
        return None if holder is None else self.origin(holder())

    def forget(self, value: Any) -> None:
        """For an array that was changed in place, so that it is no longer what its step made."""
        self._origins.pop(id(value), None)

    def add(self, step: Step, result: Any) -> Any:
        """Appends a step. Returns its result, in a form whose further use can be recorded."""
        self.steps.append(step)
        if isinstance(result, np.bool_):
            self.steps.append(Step("decided", (step, bool(result)), source=step.source))
            return result
        if type(result) in (tuple, list):
            items = (Step(operator.getitem, (step, place), source=step.source) for place in range(len(result)))
            result = type(result)(map(self.add, items, result))
        elif type(result) is np.float64:
            result = _Statistic(result)
        # Python shares equal small numbers and texts, so their identity says nothing of where they came from.
        if type(result) in (int, float, bool, str, type(None)) or (type(result) is tuple and not result):
            return result
        holder = weakref.ref(result) if type(result).__weakrefoffset__ else lambda: result
        self._origins[id(result)] = holder, step
        step.shape = shape_of(result)
        if isinstance(result, np.ndarray):
            self._arrays[_memory_of(result)] = holder
        for name in getattr(type(result), "recorded_attributes", ()):
            self.add(Step(f"@{name}", (step,), source=step.source), getattr(result, name))
        return result

    def argument(self, value: Any) -> Any:
        """`value` as a step holds it. A literal is copied, since the user may change it later."""
        if (step := self.origin(value)) is not None:
            return step
        if isinstance(value, _RecordedFunction):
            return value.callback
        if type(value) in (tuple, list):
            is_plain = set(map(type, value)) <= {int, float, bool, str}
            return type(value)(value if is_plain else map(self.argument, value))
        if type(value) is dict:
            return {key: self.argument(entry) for key, entry in value.items()}
        if type(value) is slice:
            return slice(*map(self.argument, (value.start, value.stop, value.step)))
        if type(value) is np.ndarray and (step := self._viewed(value)) is not None:
            self.steps.append(Step(np.asarray, (step,), source=user_line(), shape=value.shape))
            return self.steps[-1]  # NumPy tells nobody of a call of `np.asarray`
        if isinstance(value, np.ndarray) and value.dtype == object and any(map(self.origin, value.flat)):
            return self.argument(value.tolist())  # what `np.array([a, b])` makes of random values
        if isinstance(value, pd.Series | pd.DataFrame) or (isinstance(value, np.ndarray) and value.flags.writeable):
            return copy.copy(value)
        if issparse(value):
            return value.copy()
        return _plain(value)


def _memory_of(array: np.ndarray) -> tuple[Any, ...]:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


def shape_of(result: Any) -> tuple[int, ...] | None:
    """The shape of an array, a random value or a Dim. None for anything else."""
    if hasattr(type(result), "recorded_attributes"):
        return (len(result.levels),)
    return tuple(result.shape) if hasattr(type(result), "__array__") or issparse(result) else None


_current: contextvars.ContextVar[Recorder | None] = contextvars.ContextVar("recorder", default=None)


def _recording_with(recorder: Recorder | None) -> contextlib.AbstractContextManager[None]:
    return setting(_current, recorder)


def set_aside() -> contextlib.AbstractContextManager[None]:
    """Records nothing in this block."""
    return _recording_with(None)


def record(call: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], run: Callable[[], Any]) -> Any:
    """`run()`. If the user's function has asked for it, it is recorded as `call` with these arguments."""
    recorder = _current.get()
    if recorder is None:
        return run()
    with set_aside():
        step = Step(call, recorder.argument(tuple(args)), recorder.argument(dict(kwargs)), user_line())
        result = run()
        # A column of a table in cfg already has its step.
        known = recorder.origin(result)
        if result is NotImplemented or (known is not None and known.call == "cfg" and call is operator.getitem):
            return result
        return recorder.add(step, result)


def record_call(call: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """`function(*args, **kwargs)`, recorded as `call`, together with what any function among the arguments does.

    A name gets the prefix of `pm.scope` here, once, so that the step holds the whole name.
    """
    if (prefix := current_prefix()) and isinstance(kwargs.get("name"), str):
        with prefixed(""):
            return record_call(call, function, args, {**kwargs, "name": prefix + kwargs["name"]})
    if (recorder := _current.get()) is None:
        return function(*args, **kwargs)

    def followed(x: Any) -> Any:
        is_function = inspect.isroutine(x) or isinstance(x, functools.partial | np.ufunc)
        return _RecordedFunction(x, recorder) if is_function else x

    args, kwargs = tuple(map(followed, args)), {key: followed(x) for key, x in kwargs.items()}
    return record(call, args, kwargs, lambda: function(*args, **kwargs))


class _RecordedFunction:
    """Stands in for a function of the user's, and records in `callback` what it does when pymcx calls it."""

    def __init__(self, function: Callable[..., Any], recorder: Recorder) -> None:
        self.__wrapped__, self._recorder, self.callback = function, recorder, Callback()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if not recorder.is_running:
            return self.__wrapped__(*args, **kwargs)
        positional, named = [Step("argument") for _ in args], {key: Step("argument") for key in kwargs}
        outer, recorder.steps = recorder.steps, []
        try:
            args = tuple(map(recorder.add, positional, args))
            kwargs = {key: recorder.add(named[key], x) for key, x in kwargs.items()}
            with _recording_with(recorder):
                result = self.__wrapped__(*args, **kwargs)
            vars(self.callback).update(vars(Callback(positional, named, recorder.steps, recorder.argument(result))))
        finally:
            recorder.steps = outer
        return result


def recorded(function: _F) -> _F:
    """Marks a public function that model functions call, so that a model which uses it can be saved."""

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return record_call(public, function, args, kwargs)

    return public  # type: ignore[return-value]


def note_measured(value: Any) -> None:
    """Notes that the function has asked for the length of `value`."""
    if (recorder := _current.get()) is not None and (step := recorder.origin(value)) is not None:
        step.is_measured = True


def note_changed(value: Any) -> None:
    """Notes that the function has changed an array in place."""
    if (recorder := _current.get()) is not None:
        recorder.forget(value)


def _recording(method: Callable[..., Any], call: Any, reflected: bool = False) -> Callable[..., Any]:
    @functools.wraps(method)
    def public(*args: Any, **kwargs: Any) -> Any:
        if _current.get() is None:
            return method(*args, **kwargs)
        return record(call, args[::-1] if reflected else args, kwargs, lambda: method(*args, **kwargs))

    return public


def _recording_ufuncs(method: Callable[..., Any]) -> Callable[..., Any]:
    def public(self: Any, ufunc: np.ufunc, way: str, *operands: Any, **kwargs: Any) -> Any:
        call = ufunc if way == "__call__" else getattr(ufunc, way)
        # `out=` is left out: the array that receives the result becomes that of the step.
        options = {key: x for key, x in kwargs.items() if key != "out"}
        result = record(call, operands, options, lambda: method(self, ufunc, way, *map(_plain, operands), **kwargs))
        for changed in (x for x in kwargs.get("out", ()) if x is not result):
            note_changed(changed)
        return result

    return public


def _recording_functions(method: Callable[..., Any]) -> Callable[..., Any]:
    def public(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return record(function, args, kwargs, lambda: method(self, function, types, args, kwargs))

    return public


def records(*names: str) -> Callable[[_C], _C]:
    """Marks a class whose operators and part in NumPy's protocols are recorded, and also these members."""

    def mark(cls: _C) -> _C:
        for name, call in (BINARY_OPERATORS | OTHER_OPERATORS).items():
            if (method := getattr(cls, f"__{name}__", None)) not in (None, getattr(object, f"__{name}__", None)):
                setattr(cls, f"__{name}__", _recording(method, call))
            if name in BINARY_OPERATORS and (method := getattr(cls, f"__r{name}__", None)) is not None:
                setattr(cls, f"__r{name}__", _recording(method, call, reflected=True))
        for name, wrap in (("__array_ufunc__", _recording_ufuncs), ("__array_function__", _recording_functions)):
            if vars(cls).get(name) is not None:
                setattr(cls, name, wrap(vars(cls)[name]))
        MEMBERS.update(f"@{name}" for name in getattr(cls, "recorded_attributes", ()))
        return records_members(*names)(cls)

    return mark


def records_members(*names: str) -> Callable[[_C], _C]:
    """Marks a class of which these methods and properties are recorded."""

    def mark(cls: _C) -> _C:
        for name in names:
            member = inspect.getattr_static(cls, name)
            call = f"@{name}" if inspect.isdatadescriptor(member) else f".{name}"
            MEMBERS.add(call)
            if inspect.isdatadescriptor(member):
                setattr(cls, name, property(_recording(member.__get__, call), doc=member.__doc__))  # type: ignore[union-attr]
            else:
                setattr(cls, name, _recording(member, call))
        return cls

    return mark


class RecordedConstruction(type):
    """The metaclass of a class whose construction is recorded."""

    if not TYPE_CHECKING:  # Pyright would take it to allow every argument.

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return record_call(cls, super().__call__, args, kwargs)

    @property
    def __signature__(cls) -> inspect.Signature:
        """Without this, help and the manual would show the arguments of `__call__`."""
        return inspect.signature(functools.partial(cls.__init__, None))  # type: ignore[misc]


@records()
class _Statistic(np.float64):
    """A number that NumPy worked out from the data, such as a mean, so that arithmetic on it is recorded too.

    Whole numbers have no such class, since NumPy does not take a subclass of its integers as a length.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, way: str, *operands: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, way)(*map(_plain, operands), **kwargs)


def _plain(value: Any) -> Any:
    return np.float64(float(value)) if type(value) is _Statistic else value
