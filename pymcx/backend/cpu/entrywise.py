"""Small matrix algorithms written out entry by entry, with no loop left for XLA.

An entry is anything with arithmetic: a tensor that holds one value for each chain, or a scalar node.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

Dot = Callable[[Any, Any], Any]
RUNNING_SUMS = 4  # Each addition waits for the last one of its sum, so a long sum is quicker as several.


def dot(left: Iterable[Any], right: Iterable[Any]) -> Any:
    """The sum of the products of their entries; 0 if they have none."""
    products = list(map(operator.mul, left, right))
    if len(products) > 2 * RUNNING_SUMS:
        products = [functools.reduce(operator.add, products[first::RUNNING_SUMS]) for first in range(RUNNING_SUMS)]
    return functools.reduce(operator.add, products) if products else 0.0


def cholesky(a: Any, zero: Any, sqrt: Callable[[Any], Any], dot: Dot = dot) -> np.ndarray:
    """The entries of the lower factor L, where L[i, j] L[j, j] = a[i, j] - (the sum of L[i, k] L[j, k] for k < j)."""
    factor = np.empty(tuple(a.shape[:2]), object)
    for i, j in np.ndindex(factor.shape):
        if j > i:
            factor[i, j] = zero
        else:
            remainder = a[i, j] - dot(factor[i, :j], factor[j, :j])
            factor[i, j] = sqrt(remainder) if i == j else remainder / factor[j, j]
    return factor


def triangular_solve(factor: Any, b: Sequence[Any], transposed: bool, dot: Dot = dot) -> list[Any]:
    """The entries of x in L x = b, or in L' x = b, by substitution."""
    size, x = factor.shape[0], dict[int, Any]()
    for i in reversed(range(size)) if transposed else range(size):
        weights = [factor[k, i] if transposed else factor[i, k] for k in x]
        # Every column of a right-hand side shares the reciprocal, and a product is far quicker than a division.
        x[i] = (b[i] - dot(weights, x.values())) * (1 / factor[i, i])
    return [x[i] for i in range(size)]
