"""Reduces the data of a weighted sum over rows once: equal rows are merged, and least squares become an R factor."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymcx.compiler.rows.formula import FEWEST_ROWS, Column, Rows, as_rows
from pymcx.compiler.rows.linear import Linear, design_matrix, is_dense, linear_form
from pymcx.compiler.rows.tiling import TILE
from pymcx.compiler.rows.vectors import whitened_squares
from pymcx.graph.analysis import Ranges
from pymcx.graph.node import Node, Shape, constant, placeholder
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes

WORTH_MERGING = 0.5  # Equal rows are merged only if at most this share of the rows remains.
R_ENTRIES_PER_ROW = 16  # A row of data costs about as much as this many entries of an R factor.
SMALL_R = 20  # Up to this many columns, one R factor is quicker than one for each group.
MOST_EFFECTS = 6  # The work for each group grows as the square of the number of effects that vary by group.
FEW_ROWS = 2**13  # Up to this many rows, a run takes no longer than a new compilation.
LARGEST_DESIGN = 2**26  # No design matrix is built with more entries than this, which take 512 MB.


def _equal_rows(rows: Rows, shape: Shape) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's group and each group's first row; None if too few rows are equal.

    A short list is merged whenever each of its columns repeats itself, so that chance has no say in its program.
    """
    count = math.prod(shape)
    most = count if count in shape and count <= FEW_ROWS else WORTH_MERGING * count
    group = np.zeros(count, np.int64)
    for column in rows.columns.values():
        for key in column.data.reshape(count, -1).T:
            codes, distinct = pd.factorize(key, sort=True, use_na_sentinel=False)
            if len(distinct) > WORTH_MERGING * count:
                return None
            group, distinct = pd.factorize(group * len(distinct) + codes, sort=True)
            if len(distinct) > most:
                return None
    return group, np.unique(group, return_index=True)[1]


def _over_distinct_rows(weight: np.ndarray, rows: Rows) -> Node:
    """`sum(weight * rows)`, in a form that does not depend on how many rows are distinct.

    The first row is split into copies that share its weight: enough to fill a tile, and so many that no index happens
    to be a plain range.
    """
    used = np.flatnonzero(weight)
    if not len(used):
        return constant(0.0)
    copies = max(TILE - len(used), 1) + 1
    chosen = np.concatenate([used, np.repeat(used[0], copies - 1)])
    shares = weight[chosen] / np.where(chosen == used[0], copies, 1)
    return shapes.total(shapes.broadcast(rows.select(chosen).node(), chosen.shape) * shares)


def weighted_sum(weight: np.ndarray, array: Node) -> Node:
    """`sum(weight * array)`, for known weights of the array's shape."""
    if array.size < FEWEST_ROWS:
        return direct_sum(weight, array)
    for rewrite in (whitened_squares, _sum_of_squares, _merged):
        if (reduced := rewrite(weight.ravel(), array)) is not None:
            return reduced
    return direct_sum(weight, array)


def direct_sum(weight: np.ndarray, array: Node) -> Node:
    if (weight == weight.flat[0]).all():
        return shapes.total(array) * float(weight.flat[0])
    return shapes.total(array * weight if weight.all() else ew.weighted(weight, array))


def _merged(weight: np.ndarray, array: Node) -> Node | None:
    """The sum over the distinct rows, each with the total weight of its copies."""
    rows = as_rows(array)
    equal = rows and _equal_rows(rows, array.shape)
    if rows is None or equal is None:
        return None
    group, first = equal
    return _over_distinct_rows(np.bincount(group, weight), rows.select(first))


def _peel(residual: Node) -> tuple[np.ndarray, Node, np.ndarray]:
    """`residual` as slope * (mean + offset), with a known slope and offset."""
    slope, offset = np.ones(()), np.zeros(())
    while sum(x.value is None for x in residual.inputs) == 1:
        place = next(k for k, x in enumerate(residual.inputs) if x.value is None)
        signs, other = residual.op.traits.signs, residual.inputs[place - 1].value
        if signs:
            shift = 0.0 if other is None else signs[place - 1] * other
            slope, offset = slope * signs[place], (offset + shift) / signs[place]
        elif residual.op is ew.multiply.op and other is not None and other.all():
            slope, offset = slope * other, offset / other
        else:
            break
        residual = residual.inputs[place]
    return slope, residual, offset


def _sum_of_squares(weight: np.ndarray, array: Node) -> Node | None:
    if array.op is not ew.square.op or not ((weight >= 0).all() or (weight <= 0).all()):
        return None
    sign = float(np.sign(weight.sum()))
    slope, mean, offset = _peel(array.inputs[0])
    weight = sign * weight * np.broadcast_to(slope, array.shape).ravel() ** 2
    offset = np.broadcast_to(offset, array.shape).ravel()
    if not (np.isfinite(weight).all() and np.isfinite(offset).all()):
        return None
    rows, within = as_rows(shapes.broadcast(mean, array.shape)), 0.0
    if rows is None:
        return None
    equal = _equal_rows(rows, array.shape)
    if equal is not None:  # Rows with one mean need only their total weight and their average offset.
        group, first = equal
        pooled, excess = np.bincount(group, weight), offset - offset[first][group]
        average = np.bincount(group, weight * excess) / np.where(pooled > 0, pooled, 1.0)
        within = float(weight @ (excess - average[group]) ** 2)
        rows, weight, offset = rows.select(first), pooled, offset[first] + average
    squares = _through_r_factor(rows, weight, offset, array.size)
    if squares is None and equal is not None:
        shift = placeholder(())
        residuals = Rows(ew.square(rows.formula + shift), rows.columns | {shift: Column(offset)})
        squares = _over_distinct_rows(weight, residuals)
    return squares and (squares + within) * sign


def _through_r_factor(rows: Rows, weight: np.ndarray, offset: np.ndarray, unmerged: int) -> Node | None:
    """`sum(weight * (rows + offset) ** 2)` for linear rows, at a cost that does not grow with their number.

    With X = QR, |X b|^2 = |R b|^2. The form b'(X'X)b would lose half the digits. There were `unmerged` rows before
    equal ones were merged.
    """
    form = linear_form(rows)
    if form is None:
        return None
    unknowns, count = [node for node in form if node is not None], len(weight)
    dense = [node for node in unknowns if is_dense(form, node)]
    effects = _group_effects(form, [node for node in unknowns if node not in dense], unmerged)
    width, dense_width = (sum(node.size for node in nodes) for nodes in (unknowns, dense))
    whole = 0 < width < count and width**2 <= count * (R_ENTRIES_PER_ROW + dense_width)
    if effects and (width > SMALL_R or not whole):
        unknowns, width = dense, dense_width
    elif whole:
        effects = []
    else:
        return None
    if width * count > LARGEST_DESIGN:
        return None
    design, vector = design_matrix(form, unknowns, count)
    design[:, -1] += offset
    design *= np.sqrt(weight)[:, None]
    columns = [effect.coefficient * np.sqrt(weight) for effect in effects]
    if not all(np.isfinite(x).all() for x in (design, *columns)):
        return None
    vector = _without_unused(vector, design[:, :-1].any(0))
    effects = [
        x._replace(values=_without_unused(x.values, np.bincount(x.group, weight, x.values.size) > 0)) for x in effects
    ]
    by_group = _take_out_groups(effects, columns, design, vector)
    return sum(map(_squares, by_group), _squares(_times(np.linalg.qr(design, mode="r"), vector)))


def _without_unused(values: Node, is_used: np.ndarray) -> Node:
    """An entry that no row uses gets coefficients of zero, which drop it only if it is finite, as log(0) is not."""
    return values if Ranges()(values).finite else ew.where(is_used, values, 0.0)


def _squares(x: Node) -> Node:
    return shapes.total(ew.square(x))


def _times(matrix: np.ndarray, vector: Node) -> Node:
    """`matrix @ [*vector, 1]`."""
    offset = constant(matrix[:, -1].copy())
    return offset + Column(matrix[:, :-1].copy(), vector).node() if vector.size else offset


class _Effect(NamedTuple):
    """In each row, `coefficient` times the entry of `values` for the row's `group`."""

    coefficient: np.ndarray
    group: np.ndarray
    values: Node


def _group_effects(form: Linear, unknowns: list[Node], count: int) -> list[_Effect]:
    """Varying intercepts and slopes, if all vary by one grouping; else nothing."""
    pieces = [(unknown, *piece) for unknown in unknowns for piece in form[unknown]]
    if not 0 < len(pieces) <= MOST_EFFECTS or any(data is None or data.ndim != 1 for *_, data in pieces):
        return []
    _, first, group = np.unique(np.asarray(pieces[0][2]), return_index=True, return_inverse=True)
    indexes = [np.asarray(data) for *_, data in pieces]
    if len(first) == count or not all(np.array_equal(index[first][group], index) for index in indexes):
        return []
    entries = [index[first] for index in indexes]
    if completed := _with_empty_groups([unknown for unknown, *_ in pieces], entries):
        group, entries = completed[0][group], completed[1]
    return [
        _Effect(coefficient, group, Column(index, unknown).node())
        for (unknown, coefficient, _), index in zip(pieces, entries, strict=True)
    ]


def _with_empty_groups(unknowns: list[Node], entries: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """Takes in the groups without rows, if they are a minority, so that the program does not depend on which those are.

    Each of `entries` must come from one column of its unknown. Gives the rows of these, and the whole columns.
    """
    strides = [int(np.gcd.reduce(index - index[0], initial=x.size)) for x, index in zip(unknowns, entries, strict=True)]
    columns = [np.arange(at[0] % step, x.size, step) for x, at, step in zip(unknowns, entries, strides, strict=True)]
    numbers, ranges = entries[0] // strides[0], Ranges()
    for index, column in zip(entries, columns, strict=True):
        if len(column) != len(columns[0]) or not np.array_equal(column[numbers], index):
            return None
    is_worth_it = 2 * len(numbers) > len(columns[0]) and all(ranges(x).finite for x in unknowns)
    return (numbers, columns) if is_worth_it else None


def _take_out_groups(effects: list[_Effect], columns: list[np.ndarray], design: np.ndarray, vector: Node) -> list[Node]:
    """Gram-Schmidt within every group at once. Gives a residual per group and effect; `design` keeps the rest."""
    residuals = []
    for number, (_, group, values) in enumerate(effects):
        norm = np.sqrt(np.bincount(group, columns[number] ** 2, values.size))
        unit, shares = columns[number] / np.where(norm > 0, norm, 1)[group], []
        for column in (*columns[number + 1 :], *design.T):
            shares.append(np.bincount(group, unit * column, values.size))
            column -= unit * shares[-1][group]
        later = effects[number + 1 :]
        own = sum((effect.values * share for effect, share in zip(later, shares, strict=False)), values * norm)
        residuals.append(own + _times(np.stack(shares[len(later) :], 1), vector))
    return residuals
