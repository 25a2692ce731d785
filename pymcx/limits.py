"""Refuses work that is past the stated limits or would not fit in memory, from shapes and before any is spent."""

import contextlib
import contextvars
import itertools
import math
from collections.abc import Mapping, Sequence

from pymcx import resources
from pymcx.contexts import setting
from pymcx.errors import ArgumentError, Error, ModelError, user_line

MAX_UNKNOWNS = 10**7
MAX_ARRAY_ENTRIES = 2**28 - 1  # TensorFlow indexes with 32 bits, and an array holds these entries for eight chains.
ENTRY_BYTES = 8
WORKING_COPIES = 3  # An operation holds two operands and a result.
BYTES_PER_UNKNOWN = 2048  # Any method holds at least 32 positions, gradients and steps for each of 8 chains or starts.
HARMLESS_BYTES = 2**26  # Filling less than this takes hardly longer than asking the system what is free.
BROADCAST_HINT = "Look for a column of shape (n, 1) that meets a vector (n,), and so makes n by n."


_ceiling = contextvars.ContextVar("ceiling", default=math.inf)


def arrays_of_at_most(entries: int) -> contextlib.AbstractContextManager[None]:
    """Within the block, a model may have no larger array, however much memory is free."""
    return setting(_ceiling, entries)


def show_bytes(size: float) -> str:
    """As in "1.2 GB"."""
    power = min(max(int(math.log10(max(size, 1)) // 3), 2), 5)
    return f"{size / 1000**power:,.1f} {'MGTP'[power - 2]}B"


def has_room(size: int, compiles: bool = False) -> bool:
    """Whether the process can fill this many more bytes, and load TensorFlow too if the work `compiles`."""
    return size < HARMLESS_BYTES or size <= resources.free_memory(compiles)


def require_memory(
    size: int, what: str, advice: str, error: type[Error] = ArgumentError, compiles: bool = False
) -> None:
    """Raises `error` unless the process `has_room` for `size` bytes. `what` is the subject of its message."""
    if not has_room(size, compiles):
        free = show_bytes(resources.free_memory(compiles))
        raise error(f"{what} needs about {show_bytes(size)} of memory, and {free} is free. {advice}", user_line())


def largest_shares(sizes: Mapping[str, int], draws: int) -> str:
    """The memory that `draws` of the largest variables take, in words. `sizes` counts the entries of one draw."""
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    return ", ".join(f"{name!r} takes {show_bytes(ENTRY_BYTES * sizes[name] * draws)}" for name in largest)


def require_draws(sizes: Mapping[str, int], draws: int, advice: str, copies: int = 1, compiles: bool = False) -> None:
    """Raises unless there is room for so many `copies` of `draws` of variables with these `sizes`."""
    size, advice = ENTRY_BYTES * sum(sizes.values()) * draws * copies, f"{largest_shares(sizes, draws)}. {advice}"
    require_memory(size, f"A result of {draws:,} draws", f"Of that, {advice}", compiles=compiles)


def require_arrays(shape: tuple[int, ...], copies: int = WORKING_COPIES, compiles: bool = False) -> None:
    """Raises unless there is room to work out an array of this shape."""
    size = ENTRY_BYTES * math.prod(shape) * copies
    if size >= HARMLESS_BYTES:  # Nearly every call stops here, before a message is put together.
        if math.prod(shape) > _ceiling.get():
            raise ModelError(f"The model's array of shape {shape} is past the limits of a saved one.", user_line())
        require_memory(size, f"The model's array of shape {shape}", BROADCAST_HINT, ModelError, compiles)


def require_broadcast(shapes: Sequence[tuple[int, ...]], outer: bool = False) -> None:
    """Raises unless there is room for what arrays of these shapes broadcast to, if that is larger than they are."""
    lengths = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    shape = sum(shapes, ()) if outer else tuple(map(max, lengths))[::-1]
    if math.prod(shape) > max(map(math.prod, shapes)):
        require_arrays(shape)


def check_shape(shape: tuple[int, ...]) -> None:
    """Raises for an array of random values that is past the limit, or that there is no room to work out."""
    if math.prod(shape) > MAX_ARRAY_ENTRIES:
        raise ModelError(
            f"The model has an array of shape {shape}, which is {math.prod(shape):,} entries, and the limit is "
            f"{MAX_ARRAY_ENTRIES:,}. {BROADCAST_HINT if len(shape) > 1 else ''}".strip(),
            user_line(),
        )
    require_arrays(shape)


def check_unknowns(sizes: Mapping[str, int]) -> None:
    """Raises if unobserved variables of these sizes are too many to fit."""
    total, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__, default="")
    count = f"{total:,} unknowns, {sizes.get(largest, 0):,} of them in {largest!r},"
    if total > MAX_UNKNOWNS:
        raise ModelError(f"The model has {count} and the limit is {MAX_UNKNOWNS:,}.")
    require_memory(BYTES_PER_UNKNOWN * total, f"Fitting {count}", "Use a smaller model.", ModelError, compiles=True)
