"""Finds what is linear in a formula for rows, however it was spelt, and writes it as one design matrix."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pymcx.compiler.rows.formula import FEWEST_ROWS, Column, Rows, as_rows
from pymcx.graph.analysis import Ranges, discontinuities
from pymcx.graph.node import Node, Substitution, rebuild, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes

COPIED_UP_TO = 2**20  # A matrix of data with more entries is not copied only to give it a column or two.

# A linear formula, as the pieces in which each unknown array enters it. A piece is a coefficient for each row, with the
# data of a `Column` of that array. The key None holds the constant.
Linear: TypeAlias = dict[Node | None, list[tuple[np.ndarray, np.ndarray | None]]]


def linear_form(rows: Rows) -> Linear | None:
    """The formula of `rows` as a linear one, or None if it is not linear."""
    data: dict[Node, np.ndarray] = {}  # These parts of the formula are known in every row.
    forms: dict[Node, Linear | None] = {}
    by_row, ranges = set(rows.columns), Ranges()
    for node in walk([rows.formula], rows.columns):
        column = rows.columns.get(node)
        if not by_row.isdisjoint(node.inputs):
            by_row.add(node)
        if column is not None and column.source is not None:
            forms[node] = {column.source: [(np.ones(()), column.data)]} if node.dtype == float else None
        elif column is not None or node.value is not None:
            data[node] = column.data if column is not None else np.asarray(node.value)
            forms[node] = {None: [(data[node], None)]}
        elif node not in by_row:
            forms[node] = {node: [(np.ones(()), None)]} if node.dtype == float else None
        else:
            forms[node] = _combine(node, [forms[x] for x in node.inputs], data, by_row, ranges)
    return forms[rows.formula]


def _combine(
    node: Node, parts: list[Linear | None], data: dict[Node, np.ndarray], by_row: set[Node], ranges: Ranges
) -> Linear | None:
    inputs = node.inputs
    if node.op is ew.select.op and inputs[0] in data:
        # The branch that a row does not take gets a coefficient of zero, which drops it only if it is finite.
        if not all(x is None or ranges(x).finite for form in parts[1:] for x in form or ()):
            return None
        return _add(_scale(parts[1], data[inputs[0]] * 1.0), _scale(parts[2], 1.0 - data[inputs[0]]))
    if node.op.traits.signs:
        return functools.reduce(_add, map(_scale, parts, node.op.traits.signs))
    if node.op is ew.multiply.op:
        for factor, form in ((inputs[0], parts[1]), (inputs[1], parts[0])):
            if factor in data:
                return _scale(form, data[factor])
            if factor not in by_row and form is not None:  # s * (X @ b) is X @ (s * b), if s is one number.
                return {factor if unknown is None else unknown * factor: pieces for unknown, pieces in form.items()}
    return None


def _scale(form: Linear | None, by: np.ndarray | float) -> Linear | None:
    with np.errstate(invalid="ignore"):  # This may be 0 * inf, but a form that is not finite is never used.
        return form and {node: [(factor * by, data) for factor, data in pieces] for node, pieces in form.items()}


def _add(a: Linear | None, b: Linear | None) -> Linear | None:
    return a and b and {node: a.get(node, []) + b.get(node, []) for node in a | b}


def is_dense(form: Linear, unknown: Node) -> bool:
    """Whether every row uses all of `unknown`, and does not pick one entry."""
    return all(data is None or data.ndim == 2 for _, data in form[unknown])


def design_matrix(form: Linear, unknowns: Sequence[Node], count: int) -> tuple[np.ndarray, Node]:
    """The columns for `unknowns`, then one for the constant; and the unknowns as one vector."""
    design, start = np.zeros((count, sum(node.size for node in unknowns) + 1), order="F"), 0
    with np.errstate(all="ignore"):
        for node in unknowns:
            for coefficient, data in form[node]:
                if data is not None and data.ndim == 2:
                    design[:, start : start + node.size] += np.reshape(coefficient, (-1, 1)) * data
                else:
                    design[np.arange(count), start + (0 if data is None else data)] += coefficient
            start += node.size
        design[:, -1] = sum(coefficient for coefficient, _ in form.get(None, []))
    return design, shapes.concatenate(shapes.zeros((0,)), *map(shapes.flatten, unknowns), axis=0)


def join_predictors(output: Node) -> Node:
    """Turns each `a + b1 * x1 + b2 * x2 + ...` into a matrix product, whose gradient is one product too."""
    order, users = walk([output]), defaultdict(list)
    for node in order:
        for source in node.inputs:
            users[source].append(node)
    # A matrix product adds in another order, so whatever feeds a comparison or a rounding is left alone.
    done = Substitution({node: node for node in discontinuities([output])})
    for node in order:
        if _is_addition(node) and not all(map(_is_addition, users[node])):
            rebuilt = rebuild(node, [done(source) for source in node.inputs])
            done.define(node, _as_product(rebuilt) or rebuilt)
    return done(output)


def _is_addition(node: Node) -> bool:
    return len(node.op.traits.signs) == 2 and node.ndim == 1 and node.size >= 4 * FEWEST_ROWS


def _as_product(node: Node) -> Node | None:
    rows = as_rows(node)
    form = rows and linear_form(rows)
    dense = [unknown for unknown in form if unknown is not None and is_dense(form, unknown)] if form else []
    if form is None or len(dense) < 2 or (max(x.size for x in dense) * node.size > COPIED_UP_TO and len(dense) < 4):
        return None
    design, vector = design_matrix(form, dense, node.size)
    picked = [(unknown, *piece) for unknown in form if unknown and unknown not in dense for piece in form[unknown]]
    if vector.size < 3 or not np.isfinite(design).all() or any(data is None for *_, data in picked):
        return None
    result = Column(np.ascontiguousarray(design[:, :-1]), vector).node()
    for unknown, coefficient, data in picked:
        result += Column(np.asarray(data), unknown).node() * coefficient
    return result + design[:, -1].copy() if design[:, -1].any() else result
