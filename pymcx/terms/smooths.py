"""`pm.smooth`: penalised splines, written as random effects.

A P-spline gives B-spline coefficients c the log prior -|D c|^2 / (2 s^2), where D takes second
differences. With D'D = U diag(e) U', the curve is a straight line, which is free, plus B U diag(e)^(-1/2) w, where
w ~ Normal(0, s). Two inputs multiply their bases, and each product of a straight and a curved part has its own s.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pymcx.distributions.univariate import HalfStudentT, Normal, StudentT
from pymcx.distributions.variable import Deterministic, Dims, Variable
from pymcx.errors import MismatchError, ModelError
from pymcx.interceptors.stack import gives
from pymcx.tensors import memory
from pymcx.tensors.axes import common_axes
from pymcx.tensors.constant import kept
from pymcx.tensors.dims import Dim
from pymcx.tensors.recording import recorded
from pymcx.tensors.value import Numeric, Value, arranged_value, with_its_axes
from pymcx.terms import splines
from pymcx.terms.splines import Period

_TAILS = 3  # With these degrees of freedom the data can overrule `scale`, and the variance is still finite.
DEFAULT_SIZES = {1: 20, 2: 7}  # For each number of inputs, the default number of functions of each.


class Curve(NamedTuple):
    """What the check after a fit needs of a smooth: its inputs, the B-splines for each, and each row's group."""

    name: str
    inputs: list[np.ndarray]
    sizes: list[int]
    groups: np.ndarray


class _Margin(NamedTuple):
    """The functions of one input, at its rows. Those that are `straight` begin with the constant."""

    straight: np.ndarray
    curved: np.ndarray


def _margin(x: np.ndarray, size: int, period: Period, name: str, title: str) -> _Margin:
    is_cyclic = period is not None
    knots = kept(f"{name}_knots", lambda: splines.even_knots(splines.span_of(x, period, title), size, is_cyclic))
    basis = splines.design(x, knots, is_cyclic)
    mixed = basis @ kept(f"{name}_mixing", lambda: _mixing(basis, is_cyclic))
    return _Margin(*np.split(mixed, [1 if is_cyclic else 2], axis=1))


def _mixing(basis: np.ndarray, is_cyclic: bool) -> np.ndarray:
    """The coefficients of the straight functions, and then of the curved ones.

    Over the training rows, all but the constant have the mean 0, and the curved ones are orthogonal to each other and
    to the line. The line has the variance 1, and so have the curved ones together: a prior's scale is then the curve's.
    """
    rows, size = basis.shape
    identity = np.eye(size)
    differences = np.diff(np.vstack([identity, identity[:2]]) if is_cyclic else identity, 2, axis=0)
    straight = np.ones((size, 1))
    if not is_cyclic:  # On even knots, coefficients that rise evenly give a line.
        line = basis @ np.arange(size)
        straight = np.column_stack([straight, (np.arange(size) - line.mean()) / line.std()])
    penalties, directions = np.linalg.eigh(differences.T @ differences)
    curved = (directions / np.sqrt(np.maximum(penalties, 1e-300)))[:, straight.shape[1] :]
    curved -= straight @ np.linalg.lstsq(basis @ straight, basis @ curved)[0]
    variances, rotation = np.linalg.eigh((basis @ curved).T @ (basis @ curved) / rows)
    curved = curved @ rotation[:, ::-1]
    # Two distinct inputs show no curvature, and then the prior keeps the size that it has on the coefficients.
    curved /= np.sqrt(variances.sum() if variances.sum() > 1e-12 else (curved**2).sum() / size)
    signs = np.sign(np.exp(np.arange(size) / size) @ curved)  # An eigenvector's sign differs between processors.
    return np.hstack([straight, curved * np.where(signs == 0, 1, signs)])


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def _inputs(x: Numeric, title: str) -> list[Value]:
    is_several = isinstance(x, tuple | list) and len(x) > 0 and all(np.ndim(part) == 1 for part in x)
    if not is_several and (matrix := with_its_axes(x, f"The input of {title}")).ndim == 2:
        x, is_several = [matrix[:, column] for column in range(matrix.shape[1])], True
    inputs = [splines.checked_input(part, title) for part in (x if is_several else [x])]
    if len(inputs) not in DEFAULT_SIZES:
        raise ModelError(f"{title.capitalize()} takes one or two inputs, not {len(inputs)}. For more, add up smooths.")
    if len(inputs[0]) != len(inputs[-1]):
        raise MismatchError(f"The inputs of {title} have {len(inputs[0])} and {len(inputs[-1])} rows.")
    rows = common_axes([column.axes for column in inputs])
    return [arranged_value(column, rows, f"An input of {title}") for column in inputs]


def _for_each_input(option: str, given: object, count: int, title: str) -> list[object]:
    if count == 1 or not isinstance(given, tuple | list):
        return [given] * count
    if len(given) != count:
        raise ModelError(f"The {option} of {title} must be one value, or one for each of its {count} inputs.")
    return list(given)


@gives("deterministic")
@recorded
def smooth(
    x: Numeric,
    *,
    name: str,
    size: int | Sequence[int] | None = None,
    period: Period | Sequence[Period] = None,
    by: Dim | None = None,
    scale: Numeric = 2.5,
    dims: Dims = None,
) -> Variable:
    """A penalised cubic spline of `x`, with the mean 0 over the training rows. It keeps its knots in prediction.

    The result is a deterministic. Its unknowns are `<name>_slope`, the straight part for one sd of `x`; `<name>_sd`,
    the typical size of the curved part, which sets the smoothness; and `<name>_weights`. Beyond the range of the
    training inputs it goes on as a straight line.

    Args:
        x: Data, with one number per row; or a pair of such columns, for a surface.
        name: The name of the deterministic, and the prefix of its unknowns.
        size: The number of B-splines for each input: 20 for one input, and 7 for two. It limits the finest detail.
        period: For a cyclic input, such as the day of the year: the length of the cycle, or its (start, end). For two
            inputs, a pair of these, with None for one that is not cyclic.
        by: A `pm.Dim`, whose levels each get a curve of their own, with a shared smoothness. Add an intercept for each.
        scale: The rough size of the effect. The slope and the sd have Student's t priors with this scale.
        dims: The name or `Dim` of the result's axis.
    """
    title = f"the smooth {name!r}"
    inputs = _inputs(x, title)
    if by is not None and not isinstance(by, Dim):
        raise ModelError(f"by= of {title} takes a pm.Dim, such as pm.Dim(cfg.group). Multiply by a number yourself.")
    sizes = _for_each_input("size", DEFAULT_SIZES[len(inputs)] if size is None else size, len(inputs), title)
    periods = _for_each_input("period", period, len(inputs), title)
    columns, counts = (
        [np.asarray(x, float) for x in inputs],
        [splines.checked_size(x, len(inputs[0]), title) for x in sizes],
    )
    margins = [
        _margin(column, count, cycle, name if len(inputs) == 1 else f"{name}_{place}", title)  # type: ignore[arg-type]
        for place, (column, count, cycle) in enumerate(zip(columns, counts, periods, strict=True))
    ]
    straight, *curved = (functools.reduce(_products, parts) for parts in itertools.product(*margins))
    whole = np.hstack([straight[:, 1:], *curved])
    if len(inputs) > 1:  # A product of centred functions is not centred where the inputs are correlated.
        whole = whole - kept(f"{name}_means", lambda: whole.mean(0))
    slopes, basis = np.split(whole, [straight.shape[1] - 1], axis=1)

    def own_axes(length: int, axis: str) -> dict[str, Any]:
        return {"sample_shape": length} | ({} if by is None else {"dims": (by, f"{name}_{axis}")})

    def applied(matrix: np.ndarray, coefficients: Numeric) -> Numeric:
        rows = splines.by_row(matrix, inputs[0])
        return rows @ coefficients if by is None else (rows * coefficients[by]).sum(-1)

    axes = own_axes(basis.shape[1], "basis")
    sd: Numeric = HalfStudentT(_TAILS, scale, sample_shape=() if len(curved) == 1 else len(curved), name=f"{name}_sd")
    if len(curved) > 1:  # Each part's sd is repeated for its weights, which gives them their axis.
        sd, axes["sample_shape"] = np.repeat(sd, [part.shape[1] for part in curved]), ()
    total = applied(basis, Normal(0, sd, name=f"{name}_weights", **axes))
    if slopes.shape[1]:
        total += applied(slopes, StudentT(_TAILS, 0, scale, name=f"{name}_slope", **own_axes(slopes.shape[1], "line")))
    curve = Deterministic(total, name=name, dims=dims)
    groups = np.zeros(len(columns[0]), int) if by is None else np.asarray(by.codes)
    memory.current().curves.append(Curve(curve.name, columns, counts, groups))
    return curve
