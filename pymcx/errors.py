"""The errors and warnings that pymcx raises, and the words that their messages share."""

import contextlib
import contextvars
import difflib
import dis
import enum
import html
import linecache
import sys
import traceback
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import NamedTuple

import numpy as np

from pymcx.contexts import setting

MOST_POSITIONS = 5  # A message lists so many places or names, and counts the rest.
# A frame of any other package on the call stack is the user's.
_LIBRARIES = {
    *("pymcx", "numpy", "scipy", "pandas", "xarray", "polars", "opt_einsum", "tensorflow", "tensorflow_probability"),
    *("keras", "tf_keras", "pyarrow", "dateutil", "decorator", "contextlib", "functools"),
}


class SourceLine(NamedTuple):
    """A line of the user's program. That of a loaded model has its `text`, since the file is not at hand."""

    file: str
    number: int
    text: str = ""

    def __str__(self) -> str:
        text = self.text or linecache.getline(self.file, self.number).strip()
        return f'File "{self.file}", line {self.number}' + (f"\n    {text}" if text else "")


class FaultKind(enum.StrEnum):
    """The ways in which a log density can be undefined. Fits store these values."""

    PARAMETER = "parameter"  # A distribution or a kernel was given an invalid parameter.
    INDEX = "index"  # A random index was out of range.
    SOLVER = "solver"  # A numerical method failed.
    NAN = "nan"  # Something was NaN, and no check says why.


class Fault(NamedTuple):
    """One reason why a log density can be undefined. Code reads its `kind`, and only people its `description`.

    The description is a clause, such as "the scale of 'y' was not positive". `variable` is the one whose density is
    undefined, or "" for a check inside an expression, which does not know who uses it.
    """

    kind: FaultKind
    description: str
    source: SourceLine | None = None
    variable: str = ""


UNEXPLAINED_NAN = Fault(FaultKind.NAN, "the log density or its gradient was NaN")


class Error(Exception):
    """The base of every error that pymcx raises. `source` is the line of the model at fault, where one is known."""

    def __init__(self, message: str, source: SourceLine | None = None) -> None:
        super().__init__(message)
        self.source = source

    def __str__(self) -> str:
        return f"{self.args[0]}\n  {self.source}" if self.source else str(self.args[0])


class ModelError(Error, ValueError):
    """The model is wrong."""


class DataError(Error, ValueError):
    """The data is wrong."""


class SamplingError(Error):
    """A run could not start or go on."""


class ArgumentError(Error, ValueError):
    """An argument of a call is wrong."""


class ConvergenceWarning(UserWarning):
    """The fit was returned, but cannot be trusted."""


class NewLabelsWarning(UserWarning):
    """The new data has labels that were not fitted, and their effects were drawn from the population."""


class Curable:
    """Marks an error that a later `configure` or `observe` may cure, so that it waits until the model is used."""


class IncompleteModelError(ModelError, Curable):
    """The model needs something that it has not been given yet."""


class MismatchError(DataError, Curable):
    """Two pieces of data do not fit each other."""


def is_users_frame(frame: FrameType) -> bool:
    """Whether the code is neither Python's own nor that of a library on which pymcx is built."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _LIBRARIES and package not in sys.stdlib_module_names


def _first_user_line(frames: Iterable[tuple[FrameType, int]]) -> SourceLine | None:
    for frame, number in frames:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return SourceLine(frame.f_code.co_filename, number)
    return None


_replayed_line: contextvars.ContextVar[SourceLine | None] = contextvars.ContextVar("replayed_line", default=None)


def at_line(source: SourceLine | None) -> contextlib.AbstractContextManager[None]:
    """Makes `source` the user's line, for code that stands in for it."""
    return setting(_replayed_line, source)


def user_line() -> SourceLine | None:
    """The innermost line on the call stack that belongs to the user, or that of the step which is being replayed."""
    return _replayed_line.get() or _first_user_line(traceback.walk_stack(sys._getframe(1)))


def traceback_line(error: BaseException) -> SourceLine | None:
    """The user's innermost line between where `error` was caught and where it was raised."""
    return _first_user_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def raised_by_user(error: BaseException) -> bool:
    """Whether `error` comes from a `raise` that the user wrote."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or _first_user_line([(last.tb_frame, last.tb_lineno)]) is None:
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name most like `name`, or else lists them."""
    known = list(known)
    for match in difflib.get_close_matches(name, known, n=1, cutoff=0.5):
        return f"Did you mean {match!r}?"
    listed = ", ".join(map(repr, known[:12])) + (", ..." if len(known) > 12 else "")
    return f"The names are {listed}." if known else "There are none."


def show(value: object) -> str:
    """A number or a short array as a reader would write it."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        return repr(array.tolist())
    if array.ndim == 0:
        return f"{float(array):.10g}"
    text = np.array2string(array, threshold=6, edgeitems=2, separator=", ", formatter={"all": lambda x: f"{x:.6g}"})
    return " ".join(text.split())


def offenders(bad: np.ndarray, values: np.ndarray | None = None) -> str:
    """The first few places where `bad` is true, as in "2.6 at position 1 and 0.5 at position 4"."""
    bad = np.asarray(bad)
    if values is not None:
        values = np.asarray(values)
        values = np.broadcast_to(values, bad.shape + values.shape[bad.ndim :] if values.ndim > bad.ndim else bad.shape)
    if bad.ndim == 0:
        return "its only position" if values is None else show(values)
    found = np.argwhere(bad)
    parts = []
    for index in map(tuple, found[:MOST_POSITIONS].tolist()):
        place = f"position {index[0] if len(index) == 1 else index}"
        parts.append(place if values is None else f"{show(values[index])} at {place}")
    more = len(found) - len(parts)
    return ", ".join(parts) + (f" and {more} more" if more else "")


def has(bad: np.ndarray, values: np.ndarray | None) -> str:
    """The end of a sentence on bad values: "is 2.6" for a scalar, and "has 2.6 at position 1" for an array."""
    values = values if values is not None and values.ndim >= bad.ndim else None
    return "is not" if values is None and not bad.ndim else f"{'has' if bad.ndim else 'is'} {offenders(bad, values)}"


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """A table for a notebook, whose first row has the headings."""
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        lines.append("".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in row))
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """A table for a terminal, with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
