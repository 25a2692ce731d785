"""A graph's structure apart from its data, so that new data of the same shapes reuses compiled code."""

import hashlib
import math
import secrets
from collections.abc import Collection, Sequence

import numpy as np

from pymcx.graph.node import CONSTANT, FLOAT, Node, walk

_THIS_PROCESS = secrets.token_hex(16)
_LITERALS = {0.0, 0.5, 1.0, 2.0, math.inf}


def is_literal(node: Node) -> bool:
    """Whether a constant is part of the formula, as the 2 in `2 * x` is, and so is compiled in and not fed."""
    if node.op is not CONSTANT or node.value is None or node.size > 1:
        return False
    return node.size == 0 or node.dtype != FLOAT or bool(np.isnan(node.value)) or abs(node.value.item()) in _LITERALS


def data_of(outputs: Sequence[Node]) -> list[Node]:
    """The constants that compiled code takes as inputs."""
    return [node for node in walk(outputs) if node.op is CONSTANT and not is_literal(node)]


def work(outputs: Sequence[Node], done: Collection[Node] = ()) -> float:
    """Roughly how many operations on entries `outputs` take beyond `done`; infinite if that depends on the values."""
    order = (node for node in walk(outputs, done) if node not in done)
    return sum(_work_of(node) for node in order if node.value is None and node.inputs)


def _work_of(node: Node) -> float:
    if node.op.traits.accumulates and "body" in node.attrs:
        return node.parts[-1][0][0] * work(node.attrs["body"].outputs)
    if node.parts:
        return math.inf
    if node.op.kind != "other" or node.inputs[0].ndim < 2:
        return node.size
    return node.size * node.inputs[0].shape[1] / 2  # Any other op on matrices is costed as a product.


def has_foreign_ops(outputs: Sequence[Node]) -> bool:
    """Whether the user's own TensorFlow code is among them. An attribute that holds some says so by `is_foreign`."""
    attributes = (value for node in walk(outputs) for value in node.attrs.values())
    parts = (part for value in attributes for part in (value if isinstance(value, tuple) else [value]))
    return any(getattr(part, "is_foreign", False) for part in parts)


def describe(value: object) -> str:
    """The `repr` of `value`. If it shows an address, which another process may reuse, a token is added."""
    text = repr(value)
    return text + _THIS_PROCESS if " at 0x" in text else text


def fingerprint(inputs: Sequence[Node], outputs: Sequence[Node]) -> str:
    """Equal for two graphs that compute the same function of `inputs`. An attribute counts by its `repr`."""
    numbers = {node: number for number, node in enumerate(inputs)}
    digest = hashlib.blake2b(repr([(node.shape, node.dtype.kind) for node in inputs]).encode(), digest_size=16)
    for node in walk(outputs, set(inputs)):
        if node not in numbers:
            numbers[node] = len(numbers)
            attrs = [value for key, value in node.attrs.items() if key != "cause"]
            digest.update(describe((node.op.name, [numbers[x] for x in node.inputs], node.shape, attrs)).encode())
            if node.op is CONSTANT and node.value is not None:
                digest.update(node.dtype.kind.encode() + node.value.tobytes())
    digest.update(repr([numbers[node] for node in outputs]).encode())
    return digest.hexdigest()
