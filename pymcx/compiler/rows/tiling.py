"""Turns the work on rows into a loop over tiles, whose number is data.

So a program does not depend on the number of rows, and a tile's intermediate results stay in the cache. The rows that
fill up the tiles are copies of a real one, and are masked out of every sum.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from pymcx.backend.cpu import vector_math
from pymcx.backend.cpu.sums import NARROWEST, SMALL_MATRIX
from pymcx.backend.program import Device, aligned_empty
from pymcx.compiler.rows.axes import RowAxis, row_axes
from pymcx.graph.node import CONSTANT, Node, Substitution, apply, placeholder, results, walk
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import linalg, reductions, shapes
from pymcx.graph.ops.gathering import SEGMENT_SUM, segment_sum_by_gathers
from pymcx.graph.ops.loops import Body
from pymcx.graph.ops.tiles import count_pieces, sum_over_tiles
from pymcx.graph.structure import is_literal

TILE = 32  # A tile has so many rows. More would gain little speed, and would pad small data more.
FEWEST_TILES = 256  # Data has room for this many tiles times a power of two. No page of the spare room is ever touched.
RUN = 4  # So many rows of one group are added up before they are added to their segment, which is slow.
ROOM_FOR_RUNS = 16 * RUN  # With less room than this for each group, filling up the runs would cost more than they save.
ROWS_PER_LOG = 8  # Each further row that shares a logarithm may cost one more bit of it.

# An array in a tile is small, but there are many tiles.
_vectorised_log1p = ew.Elementwise("vectorised_log1p", np.log1p, vector_math.log1p, traits=ew.log1p.op.traits)


def for_device(device: Device, *groups: Sequence[Node]) -> list[list[Node]]:
    """Each group of batched outputs, in the form that suits `device`. A group does only its own work."""
    outputs = [node for group in groups for node in group]
    if device.is_gpu:  # It takes all rows at once, and would add them into segments in an order that varies.
        return [_without_segment_sums(group) for group in groups]
    if any(node.shape[-1] < NARROWEST for node in outputs):  # With so few chains, the rows must fill the registers.
        return [list(group) for group in groups]
    tilings = [_Tiling(rows) for rows in row_axes(outputs, TILE) if _gains(rows)]
    return [_in_tiles(group, tilings) for group in groups]


def _gains(rows: RowAxis) -> bool:
    """A side of a squarish matrix, such as an R factor, counts no rows of data. A very wide one is for the library."""
    return rows.length > 2 * rows.width and TILE * rows.width <= SMALL_MATRIX


def _without_segment_sums(outputs: Sequence[Node]) -> list[Node]:
    done = Substitution()
    for node in walk(outputs):
        if node.op is SEGMENT_SUM:
            done.define(node, segment_sum_by_gathers(done(node.inputs[0]), node.inputs[1].array, node.shape[0]))
    return list(map(done, outputs))


def _in_tiles(outputs: Sequence[Node], tilings: Sequence["_Tiling"]) -> list[Node]:
    """Sums share a loop, unless one needs the other first."""
    owners = {node: tiling for tiling in tilings for node in tiling.rows.sums}
    earlier: dict[Node, int] = {}  # The most loops that must run, one after another, to give a node.
    loops: defaultdict[tuple[int, _Tiling], list[Node]] = defaultdict(list)
    for node in walk(outputs):
        earlier[node] = max((earlier[x] for x in node.inputs), default=0) + (node in owners)
        if node in owners:
            loops[earlier[node], owners[node]].append(node)
    done = Substitution()
    for (_, tiling), sums in sorted(loops.items(), key=lambda loop: loop[0][0]):
        for node, result in zip(sums, tiling.loop(sums, done), strict=True):
            done.define(node, result)
    return list(map(done, outputs))


def _room_for(rows: int) -> int:
    return int(FEWEST_TILES * 2 ** max(math.ceil(math.log2(rows / (TILE * FEWEST_TILES))), 0))


def _grouping_of(rows: RowAxis) -> Node | None:
    """The index that the most sums go by, of those whose groups are large enough to be cut into runs.

    It is chosen by the room and not by the rows, so that it changes only where the program does anyway.
    """
    room = _room_for(rows.length)
    if room == FEWEST_TILES:
        return None
    sums = [node for node in rows.sums if node.op is SEGMENT_SUM and node.shape[0] * ROOM_FOR_RUNS <= room * TILE]
    uses = Counter(node.inputs[1] for node in sums)
    return max(uses, key=uses.__getitem__, default=None)


def _runs(groups: np.ndarray) -> np.ndarray:
    """The numbers of the rows, `RUN` of one group to a line. The number past the last fills up each group."""
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    spare = -sizes % RUN
    numbers = np.full(len(groups) + spare.sum(), len(groups))
    numbers[np.arange(len(groups)) + (np.cumsum(spare) - spare)[groups[order]]] = order
    return numbers.reshape(-1, RUN)


def _dealt(runs: np.ndarray, filler: int) -> np.ndarray:
    """The rows of each tile: the first of each of its runs, then the second, and so on.

    Runs are dealt to the tiles in turn. Sorted ones would else add to one segment in succession, and each would wait.
    """
    length, per_tile = runs.shape[1], TILE // runs.shape[1]
    runs = np.pad(runs, [(0, -len(runs) % per_tile), (0, 0)], constant_values=filler)
    return runs.reshape(per_tile, -1, length).transpose(1, 2, 0).reshape(-1, TILE)


class _Tiling:
    """One set of rows, cut into tiles."""

    def __init__(self, rows: RowAxis) -> None:
        self.rows, self._grouping = rows, _grouping_of(rows)
        runs = _runs(self._grouping.array) if self._grouping else np.arange(rows.length)[:, None]
        self._numbers = _dealt(runs, rows.length)
        self._room = _room_for(len(self._numbers) * TILE)
        self._data: dict[Node, Node] = {}  # For each argument that is one tile of data, all the tiles.
        self._outside: dict[Node, Node] = {}  # For each other argument, the node that it stands for.
        self._arguments: dict[Hashable, Node] = {}
        self._is_real = self._tile_of(self._numbers < rows.length)

    def _tile_of(self, tiles: np.ndarray) -> Node:
        room = aligned_empty((self._room, *tiles.shape[1:]), tiles.dtype)
        room[: len(tiles)] = tiles
        argument = placeholder(tiles.shape[1:], tiles.dtype)
        self._data[argument] = _own_constant(room)
        return argument

    def _argument(self, x: Node, axis: int | None) -> Node:
        """What stands in a tile for `x`, which is data with rows on `axis`, or has no rows."""
        if x.op is shapes.BROADCAST:
            source = shapes.with_rank(x.inputs[0], x.ndim)
            inner = self._argument(source, axis if axis is not None and source.shape[axis] > 1 else None)
            return shapes.broadcast(inner, x.shape if axis is None else shapes.resized(x.shape, axis, TILE))
        if is_literal(x):
            return x
        if axis is None:
            if x not in self._arguments:
                self._arguments[x] = placeholder(x.shape, x.dtype)
                self._outside[self._arguments[x]] = x
            return self._arguments[x]
        # A matrix and its transpose are views of one memory, and share their tiles, which are then fetched once.
        by_row = np.moveaxis(x.array, axis, 0)
        bare = by_row.squeeze()
        memory = bare.ctypes.data, bare.shape, bare.strides, bare.dtype
        if memory not in self._arguments:
            self._arguments[memory] = self._tile_of(bare.take(self._numbers, 0, mode="clip"))
        return shapes.move_axis(shapes.reshape(self._arguments[memory], (TILE, *by_row.shape[1:])), 0, axis)

    def _inputs(self, node: Node, inside: dict[Node, Node]) -> list[Node]:
        read = self.rows.reads[node]
        return [inside[x] if x in inside else self._argument(x, read.get(k)) for k, x in enumerate(node.inputs)]

    def _masked(self, x: Node, axis: int) -> Node:
        if x.op is shapes.RESHAPE and x.shape[0] == x.inputs[0].shape[0] and axis == 0:
            # XLA would not vectorise across the chains in a loop that ends in a reshape.
            return shapes.reshape(self._masked(x.inputs[0], 0), x.shape)
        return ew.where(shapes.reshape(self._is_real, (TILE,) + (1,) * (x.ndim - axis - 1)), x, 0.0)

    def _slices(self, x: Node, axis: int, count: int) -> list[Node]:
        """The masked rows of `x`, cut into `count` equal slices."""
        masked, length = self._masked(x, axis), TILE // count
        return [shapes.section(masked, axis, start, start + length) for start in range(0, TILE, length)]

    def _share(self, node: Node, inputs: list[Node]) -> Node:
        """What one tile adds to a sum. A reduction keeps its rows apart until the loop is over, and counts truths."""
        read = self.rows.reads[node]
        if node.op is linalg.MATMUL:
            pairs = enumerate(zip(inputs, node.inputs, strict=True))
            masked = [self._masked(x, read[k]) if whole.value is None else x for k, (x, whole) in pairs]
            if masked[0].op is shapes.TRANSPOSE and math.prod(masked[0].shape[2:]) == 1:
                return linalg.transposed_matmul(linalg.swap(masked[0]), masked[1])
            return apply(node.op, masked, node.shape, node.dtype)
        if node.op is shapes.SUM and inputs[0].op is ew.softplus.op:
            return self._softplus_sums(inputs[0].inputs[0], read[0])
        if node.op is SEGMENT_SUM and node.inputs[1] is self._grouping:
            return functools.reduce(ew.add, self._slices(inputs[0], 0, RUN))
        counted = ew.logical_not(inputs[0]) if node.op is reductions.every.op else inputs[0]
        return self._masked(ew.as_float(counted), read[0])

    def _softplus_sums(self, x: Node, axis: int) -> Node:
        """Sums of softplus(x) over a few rows each, with one logarithm for each sum and the gradient's own sigmoid.

        softplus(x) = max(x, 0) - log(1 - u), where u is the smaller of sigmoid(x) and 1 - sigmoid(x). Two such logs add
        up to log(1 - (u + v - uv)), which keeps the digits of a small u.
        """
        chance, is_positive = ew.sigmoid(x), ew.greater(x, 0.0)
        smaller = self._slices(ew.where(is_positive, 1 - chance, chance), axis, ROWS_PER_LOG)
        ramps = self._slices(ew.where(is_positive, x, 0.0), axis, ROWS_PER_LOG)
        joint = functools.reduce(lambda u, v: u + v - u * v, smaller)
        return functools.reduce(ew.add, ramps) - _vectorised_log1p(-joint)

    def loop(self, sums: Sequence[Node], done: Substitution) -> list[Node]:
        """The `sums` as the results of one loop. `done` gives the present form of what it takes from outside."""
        places, inside = self.rows.places, dict[Node, Node]()
        ends = {x for node in self.rows.reads for x in node.inputs if x not in places}
        for node in walk([x for total in sums for x in total.inputs], ends):
            if node in places:
                shape = shapes.resized(node.shape, places[node], TILE)
                attrs = node.attrs | {"shape": shape} if "shape" in node.attrs else node.attrs
                inside[node] = apply(node.op, self._inputs(node, inside), shape, node.dtype, False, **attrs)
        given = [self._inputs(node, inside) for node in sums]
        shares = list(map(self._share, sums, given))
        used = walk([*shares, *(inputs[-1] for inputs in given)])
        data, outside = [x for x in used if x in self._data], [x for x in used if x in self._outside]
        segments = tuple(
            (data.index(inputs[1]), node.shape[0]) if node.op is SEGMENT_SUM else None
            for node, inputs in zip(sums, given, strict=True)
        )
        body = Body(data + outside, shares)
        whole = sum_over_tiles(
            _own_constant(np.array([0.0, len(self._numbers)])),
            *(self._data[x] for x in data),
            *(done(self._outside[x]) for x in outside),
            body=body,
            tiled=len(data),
            segments=segments,
            pieces=count_pieces(body, len(self._numbers), segments),
        )
        return list(map(_finished, sums, results(whole)))


def _finished(node: Node, summed: Node) -> Node:
    if node.op.kind != "reduction":
        return summed
    total = shapes.total(summed, node.attrs["axes"])
    return total if node.op is shapes.SUM else (ew.equal if node.op is reductions.every.op else ew.greater)(total, 0.0)


def _own_constant(array: np.ndarray) -> Node:
    """A constant that is not merged with an equal one, which would make the program depend on a coincidence."""
    node = Node(CONSTANT, (), {}, array.shape, array.dtype)
    node.value = array
    return node
