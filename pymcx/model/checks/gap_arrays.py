"""Reads and writes the gaps of arrays and tables, whatever holds them."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Set
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from pymcx.model.config import parts_of
from pymcx.tensors.value import Value


class TableColumn:
    """A column of a DataFrame. The Series that pandas gives for it would not pass a change on to the table."""

    def __init__(self, table: pd.DataFrame, number: int) -> None:
        self.table, self.number, self.shape = table, number, table.shape[:1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.table.iloc[:, self.number], dtype)


WRITABLE = (np.ndarray, pd.Series, TableColumn)


def taken_apart(values: Iterable[Any], words: Set[str], depth: int) -> Iterator[Any]:
    """Of a table, a dict or an object of the user's, the parts that the words name; else all of a table or a dict."""
    for value in values:
        parts = parts_of(value) or {}
        if isinstance(value, pd.DataFrame):
            parts = {label: TableColumn(value, number) for number, label in enumerate(value.columns)}
        if not parts and not isinstance(value, (*WRITABLE, Value, ModuleType)):
            parts = {name: x for name, x in getattr(value, "__dict__", {}).items() if name in words}
        named = [parts[key] for key in parts if key in words]
        if not named and not isinstance(value, Mapping | pd.DataFrame):
            yield value
        if parts and depth:
            yield from taken_apart(named or [parts[key] for key in parts], words, depth - 1)


def has_gaps(operand: Any) -> bool:
    if isinstance(operand, list | tuple):
        return any(map(has_gaps, operand))
    if hasattr(type(operand), "__array__") and not isinstance(operand, Value):
        return bool(np.any(pd.isna(np.asarray(operand))))
    return pd.api.types.is_scalar(operand) and pd.isna(operand)


def entries(operand: Any, places: np.ndarray) -> np.ndarray:
    return np.asarray(np.asarray(operand).flat[places])


def write(operand: Any, places: np.ndarray, values: np.ndarray) -> None:
    """What cannot take them, such as an array of whole numbers, stays as it is."""
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(operand, TableColumn):
            operand.table.iloc[places, operand.number] = values
        elif isinstance(operand, pd.Series):
            operand.iloc[places] = values
        elif operand.dtype == values.dtype:
            view = np.asarray(operand).view()
            view.flags.writeable = True
            view.flat[places] = values


def fill_again(operand: Any, places: np.ndarray, fillings: np.ndarray) -> None:
    """The test may have filled some of the gaps in place."""
    is_gap = pd.isna(entries(operand, places))
    write(operand, places[is_gap], fillings[is_gap])


def fill_survivors(result: Any, operand: Any, places: np.ndarray, fillings: np.ndarray) -> None:
    """A gap that is still one in the `result` of a rising function gets that of the row next above its filling."""
    values = np.asarray(operand)
    if not (isinstance(result, pd.Series | pd.Categorical) and result.shape == values.shape):
        return
    rows = np.delete(np.arange(len(values)), places)
    rows = rows[np.argsort(values[rows])]
    donors = rows[np.searchsorted(values[rows], fillings).clip(max=len(rows) - 1)]
    (result.iloc if isinstance(result, pd.Series) else result)[places] = np.asarray(result)[donors]
