"""Recognises the calls of NumPy and pandas that test for gaps or skip them, as a tracer sees them begin."""

import traceback
from types import CodeType, FrameType
from typing import Any

import numpy as np
import pandas as pd

from pymcx.errors import is_users_frame
from pymcx.model.checks.gap_arrays import taken_apart
from pymcx.model.checks.gap_expressions import ABOUT_GAPS, PANDAS_TESTS
from pymcx.tensors import watch

RANKING = ("rank", "qcut")  # These skip gaps, and leave them in their results.
# These statistics of pandas skip gaps, though they may have no `skipna`.
_SKIPPING = (
    *("count", "corr", "cov", "mode", "nunique", "value_counts", "crosstab", "quantile", "describe", "first", "last"),
    *("sum", "mean", "median", "std", "var", "min", "max", "cumsum", "cumprod", "cummin", "cummax"),
)


def may_test(code: CodeType) -> bool:
    """A quick sieve, since a tracer sees every call."""
    is_named = code.co_name in (*_SKIPPING, *RANKING, *PANDAS_TESTS)
    return is_named or _is_numpys_hook(code) or "skipna" in code.co_varnames


def tested_in(frame: FrameType) -> list[Any]:
    """The arrays whose gaps this call tests for or skips. The libraries' own tests choose no meaning for a gap."""
    if _is_numpys_hook(frame.f_code):
        return _tested_by_numpy(frame) if watch.over_user() and not _is_for_pandas(frame) else []
    names, name = frame.f_locals, frame.f_code.co_name
    is_across_a_row = "skipna" in names and names.get("axis") in (1, "columns")  # In a row's sum, a gap counts as 0.
    if not _is_pandas(frame) or is_across_a_row or names.get("skipna") is False:
        return []
    if not names.get("skipna") and not _is_asked_for(frame):
        return []
    given = [names.get(key) for key in ("self", "other", "x", "by", "index", "columns")]
    # Groups and windows hold their data as `obj`.
    data = [x if isinstance(x, pd.Series | pd.DataFrame | np.ndarray) else _own(x, "obj") for x in given]
    chosen = names.get("value") if name == "fillna" else names.get("subset")
    columns = {chosen} if isinstance(chosen, str) and name != "fillna" else set()
    columns |= set(chosen) if isinstance(chosen, dict | list) else set()
    return list(taken_apart([x for x in data if x is not None], columns, 1))


def _own(value: Any, attribute: str) -> Any:
    return getattr(value, "__dict__", {}).get(attribute)


def _is_pandas(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("pandas.")


def _callers(frame: FrameType) -> list[FrameType]:
    """From `frame` out to the user's code."""
    found = []
    for caller, _ in traceback.walk_stack(frame):
        found.append(caller)
        if is_users_frame(caller):
            break
    return found


def _is_for_pandas(frame: FrameType) -> bool:
    return any(map(_is_pandas, _callers(frame)))


def _is_asked_for(frame: FrameType) -> bool:
    """Whether the user's code names this function, perhaps as text, as in `agg("mean")`."""
    code = _callers(frame)[-1].f_code
    texts = (y for x in code.co_consts for y in (x if isinstance(x, tuple) else [x]) if isinstance(y, str))
    return frame.f_code.co_name in (*code.co_names, *texts)


def _is_numpys_hook(code: CodeType) -> bool:
    """Whether NumPy's functions, or the operators of a random value, come through it. Those of a saved model do too."""
    return code.co_name in ("__array_ufunc__", "__array_function__") or code.co_varnames[:2] == ("ufunc", "operands")


def _tested_by_numpy(frame: FrameType) -> list[Any]:
    names = frame.f_locals
    function, operands = names.get("ufunc", names.get("function")), names.get("operands", names.get("args", ()))
    is_comparison = function in (np.equal, np.not_equal) and len(operands) == 2
    if is_comparison and (operands[0] is operands[1] or operands[1] is None):
        return list(operands[:1])
    return list(operands) if ABOUT_GAPS.search(getattr(function, "__name__", "")) else []
