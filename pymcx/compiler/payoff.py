"""Whether a part of a function is worth compiling a second time, for the calls that need nothing else."""

import math
from collections.abc import Iterable, Sequence

from pymcx.compiler.rows.tiling import FEWEST_TILES
from pymcx.graph.node import Node, descendants, walk
from pymcx.graph.ops.tiles import TILES

LOG_WORK = 10  # A logarithm, or the like, takes about as long as so many products.
# So many more operations in each gradient of a default run take about a tenth of the time that compiling a node does.
WORK_PER_NODE = 50
NEGLIGIBLE_SHARE = 0.02  # Nobody would notice so much more work, however long the run.


def repays_compiling(part: Sequence[Node], whole: Sequence[Node], position: Node) -> bool:
    """Both are in tiles, and are functions of `position`, which has a column for each chain."""
    needed, all_needed = (descendants(walk(outputs), [position]) for outputs in (part, whole))
    if any(node.parts and node.op is not TILES for node in all_needed - needed):
        return True  # The whole has a loop of its own, which may take any time.
    alone, chains = _work(needed), position.shape[-1]
    return _work(all_needed) - alone > max(WORK_PER_NODE * chains * len(needed), NEGLIGIBLE_SHARE * alone)


def _work(nodes: Iterable[Node]) -> int:
    """Rows count by the room for them, since their number must not change the program."""
    total = 0
    for node in (x for x in nodes if x.value is None and x.inputs):
        if node.op is TILES:
            room = node.inputs[1].shape[0]
            tiles = room if room > FEWEST_TILES else math.isqrt(room)  # The smallest room holds anything from one tile.
            total += tiles * _work(walk(node.attrs["body"].outputs))
        else:
            is_arithmetic = node.op.kind != "elementwise" or node.op.traits.whole is not None
            total += node.size * (1 if is_arithmetic else LOG_WORK)
    return total
