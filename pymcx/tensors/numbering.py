"""Refuses positions that the user's code made itself, where they may number a Dim's levels in another order."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from pymcx.errors import MismatchError
from pymcx.tensors import watch
from pymcx.tensors.axes import UNKNOWN, WRITTEN, Axes, Axis, Levels, find, kind_of, names_levels, show_labels


def refuse_other_codes(codes: np.ndarray, axis: Axis | Levels | None) -> None:
    """Refuses positions that pandas or NumPy made of a Dim's own column, if they number its levels in another order."""
    if not isinstance(axis, Levels) or codes.shape != axis.codes.shape or axis.row_of_level is not None:
        return
    if np.array_equal(codes, axis.codes) or kind_of(axis.labels) is None:
        return
    if any(
        np.array_equal(codes, x) for x in (axis.labels.argsort().argsort()[axis.codes], pd.factorize(axis.codes)[0])
    ):
        name = axis.names[0]
        raise MismatchError(
            f"These codes or dummies number the labels of the Dim {name!r} in another order than its levels "
            f"({show_labels(axis.labels)}), so each row would get the entry of another level. Index by the Dim, as in "
            f"a[{name}]."
        )


def are_dummies_of(matrix: Any, levels: Levels) -> bool:
    """Whether each row of a matrix marks the column of its own level. Dummies in another order are refused."""
    matrix = getattr(matrix, "known", matrix)
    is_matrix = isinstance(matrix, np.ndarray) or issparse(matrix)
    if not is_matrix or matrix.shape != (len(levels.codes), len(levels.labels)) or ((matrix != 0).sum(1) != 1).any():
        return False
    codes = np.ravel((matrix != 0).argmax(1))
    refuse_other_codes(codes, levels)
    # With one row for each level, the columns may as well be in the order of the rows.
    return levels.row_of_level is None and np.array_equal(codes, levels.codes)


def refuse_other_categories(probs: Any, observed: Any, codes: np.ndarray) -> None:
    """Refuses observed codes that number the categories in another order than the labels of `probs` do."""
    axis, levels = probs.axes[-1] if probs.ndim else None, getattr(observed, "indexes_into", None)
    if levels is None or axis is None or axis.labels is None or len(axis.labels) != len(levels.labels):
        refuse_other_codes(codes, axis)
        return
    is_labelled = isinstance(axis, Levels) or names_levels(axis, levels, "The probabilities")
    positions = find(axis.labels, levels.labels) if is_labelled and axis.labels.is_unique else np.zeros(1)
    if positions.min() >= 0 and (np.diff(positions) < 0).any():
        name = levels.names[0]
        raise MismatchError(
            f"The observed codes number the levels of the Dim {name!r} ({show_labels(levels.labels)}), and the "
            f"probabilities are in another order ({show_labels(axis.labels)}). Give them that Dim, or pass them "
            f"through {name}.align."
        )


def note_loop(array: Any, axis: Axis | Levels | None, length: int, position: int) -> None:
    """Refuses a Python loop that may pair a variable's entries with the rows of data, by counting along both."""
    if isinstance(axis, Levels):
        is_at_risk = axis.is_reordered and not isinstance(array, np.ndarray)
    else:
        is_at_risk = axis not in (None, WRITTEN, UNKNOWN) and getattr(array, "indexes_into", None) is None
    if is_at_risk:
        watch.note_taken(axis, length, position)
        looped = watch.looped_over(length)
        if any(isinstance(x, Axis) for x in looped) and (dims := [x for x in looped if isinstance(x, Levels)]):
            name = dims[0].names[0]
            raise MismatchError(
                f"A loop goes through a variable along the Dim {name!r} and through data whose rows are in another "
                f"order than its levels. Put the data in their order first, with {name}.align(cfg.x)."
            )


def stacked_axis(length: int) -> Axis | Levels | None:
    """The axis of a list of random values. One that a loop over a Dim's entries has filled may be in their order."""
    for axis in watch.looped_over(length):
        if isinstance(axis, Levels):
            return dataclasses.replace(axis, is_sliced=True)
    return None


def refuse_unlabelled_levels(axes: Axes, library: str) -> None:
    """For a value that goes to a library which drops its axes. It could then meet the rows in their other order."""
    for axis in axes:
        if isinstance(axis, Levels) and axis.is_reordered:
            name = axis.names[0]
            raise MismatchError(
                f"A value along the Dim {name!r} is given to {library}, which pairs entries by position, and the rows "
                f"are in another order than the levels. Give it the rows' order first, as in x[{name}]; or sort the "
                "rows by their labels."
            )
