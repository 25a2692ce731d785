"""Sets a context variable for one block."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TypeVar

_T = TypeVar("_T")


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[_T], value: _T) -> Iterator[None]:
    """Within the block, `variable.get()` gives `value`."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
