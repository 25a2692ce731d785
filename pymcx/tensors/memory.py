"""What a run of a model function learns from its data, so that a run on new rows can reuse it."""

import contextlib
import contextvars
import dataclasses
from typing import Any, TypeAlias

import numpy as np

from pymcx.contexts import setting

Place: TypeAlias = tuple[str, int]  # This is a name, and how often the run had used it before.


@dataclasses.dataclass(eq=False)
class Memory:
    """Each `pm.Constant`, each `Dim`'s levels and its aligned values. Those of the `fitted` run take precedence."""

    fitted: "Memory | None" = None
    constants: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    levels: dict[Place, np.ndarray] = dataclasses.field(default_factory=dict)
    aligned: dict[Place, np.ndarray] = dataclasses.field(default_factory=dict)
    implicit: dict[Place, Any] = dataclasses.field(default_factory=dict)  # Whether each ODE, by line, is stiff.
    is_pointwise: bool = False  # Whether a run that reuses this one draws each point of a process on its own.
    bases: list[Any] = dataclasses.field(default_factory=list)  # Each `HilbertSpace`'s, for the check after a fit.
    curves: list[Any] = dataclasses.field(default_factory=list)  # Each `smooth`'s, likewise.


_current: contextvars.ContextVar[Memory | None] = contextvars.ContextVar("memory", default=None)


def remembering(memory: Memory) -> contextlib.AbstractContextManager[None]:
    """Makes `memory` the current one, for one run of a model function."""
    return setting(_current, memory)


def current() -> Memory:
    """That of the run under way; outside a model, one that nobody keeps."""
    return _current.get() or Memory()


def next_place(name: str, taken: dict[Place, np.ndarray]) -> Place:
    """Where the next use of `name` is noted."""
    return name, sum(used == name for used, _ in taken)
