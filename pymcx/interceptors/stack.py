"""The mechanism: each thread has a stack of interceptors, through which every named variable is created."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pymcx.errors import ArgumentError, ModelError

_F = TypeVar("_F", bound=Callable[..., Any])
Interceptor: TypeAlias = Callable[..., Any]
"""The type of an interceptor: any callable `(constructor, *args, **kwargs) -> value`."""
_I = TypeVar("_I", bound=Interceptor)


class _Stack(NamedTuple):
    """The interceptors that a creation has yet to pass.

    `waiting` has the user's, outermost first. `innermost` has the model's `Trace`, if a model is running; it stays
    nearest the constructor whatever is entered later. `origin` is the stack as it stood when the creation began.
    """

    waiting: tuple[Interceptor, ...] = ()
    innermost: tuple[Interceptor, ...] = ()
    origin: "_Stack | None" = None


class _Local(threading.local):
    stack = _Stack()


_local = _Local()


@contextlib.contextmanager
def _using(stack: _Stack) -> Iterator[None]:
    previous, _local.stack = _local.stack, stack
    try:
        yield
    finally:
        _local.stack = previous


def _checked(interceptor: Interceptor) -> Interceptor:
    if not callable(interceptor) or isinstance(interceptor, type):
        raise ArgumentError(
            f"An interceptor is a callable (constructor, *args, **kwargs), such as CollectVariables(), not "
            f"{interceptor!r}. Join several with Chain(a, b)."
        )
    return interceptor


@contextlib.contextmanager
def interception(interceptor: _I) -> Iterator[_I]:
    """Sends the variables created in this block, by this thread, through an interceptor.

    Args:
        interceptor: Any callable `(constructor, *args, **kwargs) -> value`. The block's `as` receives it.
    """
    with _using(_local.stack._replace(waiting=(*_local.stack.waiting, _checked(interceptor)))):
        yield interceptor


def innermost(interceptor: Interceptor) -> contextlib.AbstractContextManager[None]:
    """As `interception`, but for the one interceptor that must see each variable as all the others left it."""
    return _using(_local.stack._replace(innermost=(interceptor,)))


def inside_model() -> bool:
    """Whether this thread is running a model function."""
    return bool(_local.stack.innermost)


def isolated() -> contextlib.AbstractContextManager[None]:
    """Sets aside the caller's interceptors, for a run of a model whose result is kept."""
    return _using(_Stack())


def from_the_top() -> contextlib.AbstractContextManager[None]:
    """Lets a constructor create a further variable, which every interceptor sees."""
    return _using(_local.stack.origin or _local.stack)


def dispatch(constructor: Callable[..., Any], build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Hands a call of `constructor` to the next interceptor, or to `build` when none is left."""
    waiting, last, origin = stack = _local.stack
    if not waiting and not last:
        return build(*args, **kwargs)
    with _using(_Stack(waiting[1:], last if waiting else (), origin or stack)):
        result = (waiting or last)[0](constructor, *args, **kwargs)
    if result is None:
        raise ModelError(f"An interceptor returned None for {kwargs.get('name')!r}: it must return the value.")
    return result


class Chain:
    """Several interceptors as one.

    Args:
        *interceptors: The first is nearest the constructor, so each sees what those before it returned.
    """

    def __init__(self, *interceptors: Interceptor) -> None:
        self.interceptors = tuple(map(_checked, interceptors))

    def __call__(self, constructor: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A plain function would build its value at once, and so pass by the interceptors that are put on the stack.
        if not hasattr(constructor, "kind"):
            return self(interceptable(constructor), *args, **kwargs)
        with _using(_local.stack._replace(waiting=(*reversed(self.interceptors), *_local.stack.waiting))):
            return constructor(*args, **kwargs)


def gives(kind: str) -> Callable[[_F], _F]:
    """Marks a function with the `kind` of variable that a call gives: "random", "deterministic" or "potential"."""

    def mark(function: _F) -> _F:
        vars(function)["kind"] = kind
        return function

    return mark


def interceptable(build: Callable[..., Any], kind: str = "random") -> Callable[..., Any]:
    """A constructor that sends its calls of `build` through the interceptors."""

    @gives(kind)
    def constructor(*args: Any, **kwargs: Any) -> Any:
        return dispatch(constructor, build, *args, **kwargs)

    return constructor
