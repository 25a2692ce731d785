"""A loop that adds up a function of one tile of rows after another. It has no gradient, and comes after batching."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pymcx.backend.cpu.sums import add_to_segments
from pymcx.backend.lowering import get_row, repeat, stored
from pymcx.backend.pieces import summed
from pymcx.backend.runtime import tf
from pymcx.graph.node import FLOAT, Node, Op, Shape, apply_several
from pymcx.graph.ops.loops import Body
from pymcx.graph.structure import work
from pymcx.graph.traits import LOOP

# A call of a piece takes as long as so many operations on entries, and the rest of a cut program as so many calls.
CALL_WORK, OTHER_CALLS = 1.5e5, 6
# One core gains nothing from pieces. It may lose the first share to being cut at all, which two cores then repay,
# and the second to the calls of the pieces.
MOST_FIXED_OVERHEAD, MOST_CALL_OVERHEAD = 0.15, 0.05
MOST_PIECES = 64

Segments = tuple[tuple[int, int] | None, ...]


def sum_over_tiles(span: Node, *inputs: Node, body: Body, tiled: int, segments: Segments, pieces: int) -> Node:
    """The sum of each output of `body`, over the tiles from `span[0]` up to `span[1]`.

    Args:
        span: The tiles that are used. It is data, so their number does not change the program.
        *inputs: One for each argument of `body`.
        body: The work on one tile.
        tiled: The first so many inputs have a leading axis of tiles, and `body` sees one of them.
        segments: For each output, None for a plain sum. Otherwise its rows are added into segments, and this is the
            number of the argument that says which, and the count of the segments. An output with fewer rows than
            that argument goes by its first entries.
        pieces: The number of stretches into which compiled code may cut the span, to run them on several cores.
    """
    parts = [(shape, FLOAT) for shape in _shapes(body, segments)]
    return apply_several(TILES, [span, *inputs], parts, body=body, tiled=tiled, segments=segments, pieces=pieces)


def _shapes(body: Body, segments: Segments) -> list[Shape]:
    return [(into[1], *x.shape[1:]) if into else x.shape for x, into in zip(body.outputs, segments, strict=True)]


def _numpy(
    span: np.ndarray, *arrays: np.ndarray, body: Body, tiled: int, segments: Segments, pieces: int
) -> list[np.ndarray]:
    sums = [np.zeros(shape) for shape in _shapes(body, segments)]
    for tile in range(*span.astype(int)):
        given = [*(x[tile] for x in arrays[:tiled]), *arrays[tiled:]]
        for total, part, into in zip(sums, body.evaluate(*given), segments, strict=True):
            if into:
                np.add.at(total, given[into[0]][: len(part)], part)
            else:
                total += part
    return sums


def _lower(*tensors: Any, pieces: int, **attrs: Any) -> Sequence[Any]:
    return summed(functools.partial(_lower_piece, **attrs), pieces, tensors)


def _lower_piece(number: Any, count: int, span: Any, *tensors: Any, body: Body, tiled: int, segments: Segments) -> Any:
    def step(tile: Any, sums: list[Any]) -> list[Any]:
        # Fused into the work, a slice at a varying place would often keep it from being vectorised.
        given = [*(stored(get_row(x, tile)) for x in tensors[:tiled]), *tensors[tiled:]]
        return [
            add_to_segments(total, part, given[into[0]]) if into else total + part
            for total, part, into in zip(sums, body.lower(given), segments, strict=True)
        ]

    first, stop = tf.unstack(tf.cast(span, tf.int32))
    if count > 1:
        first, stop = (first + (stop - first) * k // count for k in (number, number + 1))
    return repeat(first, stop, step, [tf.zeros(shape, tf.float64) for shape in _shapes(body, segments)])


def count_pieces(body: Body, tiles: int, segments: Segments) -> int:
    """How many pieces suit a sum over so many tiles. It depends on the model alone, so the draws do too.

    It is a power of two, which shares evenly among most numbers of cores, and seldom changes with the number of rows.
    """
    total = tiles * work(body.outputs)
    if MOST_FIXED_OVERHEAD * total < OTHER_CALLS * CALL_WORK:
        return 1
    results = sum(map(math.prod, _shapes(body, segments)))  # Each piece clears its own, which are then added up.
    affordable = MOST_CALL_OVERHEAD * total / (CALL_WORK + 2 * results)
    return 2 ** int(math.log2(min(max(affordable, 1), tiles, MOST_PIECES)))


TILES = Op("tiles", sum_over_tiles, _numpy, _lower, traits=LOOP)
