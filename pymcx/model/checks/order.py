"""Refuses a variable whose density reads its axis by position, where the labels show another order."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from pymcx.distributions.series.base import Series
from pymcx.distributions.variable import Stochastic
from pymcx.errors import DataError, Error
from pymcx.model.checks.data import differs
from pymcx.model.trace import Trace
from pymcx.tensors.axes import Axis, Levels, show_labels

_ISO_DATE = r"\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?"


def check_order(trace: Trace) -> None:
    """Checks the axis of time of each series, and the axis of areas of each map that is given as edges."""
    for variable in trace.stochastics.values():
        if rank := len(variable.dist.event_shape):
            axis = variable.axes[-rank]
            if isinstance(variable.dist, Series) and axis is not None:
                _check_time(variable, axis)
            if isinstance(axis, Levels) and variable.dist.arguments.get("edges") is not None:
                _check_edges(variable, axis)


def check_ends(trace: Trace, run: Callable[..., Trace]) -> None:
    """Refuses a first or last row, as in `x - x[0]`, that reaches a variable along a Dim which begins elsewhere.

    `run` runs the function again, with these settings of its watch.
    """
    ends = {n for (axis, n), seen in trace.watch.taken.items() if isinstance(axis, Axis) and seen <= {0, n - 1}}
    along: dict[Any, list[Stochastic]] = {}
    for variable in trace.stochastics.values():
        for axis in variable.axes:
            # Two rows may as well be a pair of settings, or have been looped over.
            if isinstance(axis, Levels) and axis.is_reordered and len(axis.labels) in ends - {2}:
                along.setdefault(axis, []).append(variable)
    for axis, variables in along.items():
        try:
            other = run(ends_by_level={len(axis.labels): axis})
        except Error:  # The data cannot be paired with the levels, and so is none of the Dim's columns.
            continue
        if (changed := next((x for x in variables if differs(trace, other, x)), None)) is not None:
            name = axis.names[0]
            raise DataError(
                f"{changed.name!r} lies along the Dim {name!r} and uses the first or last row of the data, but the "
                f"rows are in another order than the levels ({show_labels(axis.labels)}). For the first level, write "
                f"{name}.align(cfg.x)[0]; to mean that very row, pass its value in through cfg.",
                changed.source,
            )


def _check_time(variable: Stochastic, axis: Axis | Levels) -> None:
    labels = axis.labels
    if labels is None or not labels.is_unique or not _are_dates(labels) or labels.is_monotonic_increasing:
        return
    fix = (
        f"Sort the rows, or convert the labels of the Dim {axis.names[0]!r} with pd.to_datetime."
        if isinstance(axis, Levels)
        else "Sort the data with .sort_index(), or give the series dims=pm.Dim(dates)."
    )
    raise DataError(
        f"The series {variable.name!r} would not run forwards in time: its steps are {show_labels(labels)}. {fix}",
        variable.source,
    )


def _are_dates(labels: pd.Index) -> bool:
    if labels.inferred_type == "string":
        return bool(labels.str.fullmatch(_ISO_DATE).all())
    return labels.inferred_type in ("datetime64", "datetime", "date", "period")


def _check_edges(variable: Stochastic, axis: Levels) -> None:
    if axis.is_reordered:
        raise DataError(
            f"The edges of {variable.name!r} may count the rows or the levels of the Dim {axis.names[0]!r}, which are "
            "in different orders. Sort the areas by their labels before you number them, or give the adjacency as a "
            "table that is labelled by area.",
            variable.source,
        )
