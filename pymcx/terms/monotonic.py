"""`pm.monotonic`: the effect of an ordered predictor, whose steps are unknown but all go one way."""

import numpy as np

from pymcx.distributions.multivariate import Dirichlet
from pymcx.distributions.variable import Deterministic, Dims, Variable
from pymcx.errors import DataError, ModelError
from pymcx.interceptors.stack import gives
from pymcx.tensors import memory
from pymcx.tensors.axes import kind_of, show_labels
from pymcx.tensors.data import Data, as_data
from pymcx.tensors.dims import Dim
from pymcx.tensors.recording import recorded
from pymcx.tensors.value import Numeric, Value


def _has_order(column: Data) -> bool:
    """Unless it is told an order, pandas sorts the categories, which puts "high" before "low"."""
    if column.categories is None:
        return kind_of(column) != "text"
    if column.is_ordered or kind_of(column.categories) != "text":
        return True
    return list(column.categories) != sorted(column.categories)


@gives("deterministic")
@recorded
def monotonic(x: Numeric, *, name: str, concentration: Numeric = 1.0, dims: Dims = None) -> Variable:
    """For each row, how far its level lies between the lowest, at 0, and the highest, at 1. Multiply it by an effect.

    The result is a deterministic. Its unknown is `<name>_steps`, the share of the way that each step takes.

    Args:
        x: The level of each row: numbers, or an ordered Categorical.
        name: The name of the deterministic.
        concentration: That of the steps' Dirichlet prior: one number, or one per step. More makes them more equal.
        dims: The name or `Dim` of the result's axis.
    """
    if isinstance(x, Value) and x.known is None:
        raise ModelError(f"The levels of the monotonic effect {name!r} must be data.")
    column = as_data(x, name)
    fitted = memory.current().fitted
    if not _has_order(column) and not (fitted and fitted.levels):
        raise DataError(
            f"The levels of the monotonic effect {name!r} are text, whose order is unknown. Pass "
            'pd.Categorical(x, categories=["low", "middle", "high"], ordered=True).'
        )
    levels = Dim(column, name=f"{name}_level")
    count = len(fitted.levels.get((levels.name, 0), levels)) if fitted else len(levels)
    codes = np.asarray(levels.codes)
    if len(unseen := np.unique(codes[codes >= count])):  # A category that no row has needs no place.
        raise DataError(
            f"The monotonic effect {name!r} was fitted without the level {show_labels(levels.levels[unseen])}, so its "
            "place among the others is unknown. Fit it with a Categorical that has every level."
        )
    if count < 2:
        raise DataError(f"The monotonic effect {name!r} needs two levels or more.")
    steps = Dirichlet(np.ones(count - 1) * concentration, name=f"{name}_steps") if count > 2 else np.ones(1)
    reached = np.cumsum(np.concatenate([[0.0], steps, np.zeros(len(levels) - count)]))
    return Deterministic(reached[levels.codes], name=name, dims=dims)
