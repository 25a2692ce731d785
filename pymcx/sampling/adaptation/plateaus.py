"""Finds where a better mode may lie, if a prior with a heavy tail is in far smaller units than the data.

The likelihood is then flat over the whole bulk of that prior, and the chains settle there, with the signal taken for
noise. Yet the tail may cost less than the data gain. So each such unknown is followed outwards from the chains, by
equal factors. A location shows the other mode as a rise of the log density. A scale may show only a shoulder, or a wall
where its effects grow large enough to matter, since they do not yet fit the data.
"""

import math

import numpy as np

from pymcx.sampling.adaptation.window import Window, density_margin
from pymcx.sampling.run.state import Block

FACTOR = 4.0  # A location gains from the data between a fifth and twice its best value, so one step lands there.
NEAR = 2  # The chains go so many steps by themselves.
STEPS = np.arange(NEAR, NEAR + 24)  # These reach over fifteen orders of magnitude, which a variance may need.
ROUND_TRIP = 0.01  # Effects that are kept to this share of their scale make no shoulder by their rounding.


def far_values(block: Block, window: Window) -> dict[int, float]:
    """For each entry of the position that lies on a plateau, a value beyond it, in the coordinates of `non_centre`."""
    scales, locations = window.target.start.heavy_entries
    if not len(scales) + len(locations):
        return {}
    state, factors, margin = block.state, block.tuning.factors, density_margin(window.target)
    non_centre(block, window)
    entries = np.tile(np.concatenate([scales, locations]), 2)
    rays = np.concatenate([_rays(block.state.position, scales, locations, sign) for sign in (1, -1)])
    # In most models every ray has fallen far by its first value, and is followed no further.
    is_open = block.state.log_density.max() - _levels(block, window, entries, rays[:, :1])[:, 0] < NEAR * margin
    entries, rays, found = entries[is_open], rays[is_open], list[tuple[int, int, float]]()
    for entry, values, levels in zip(entries.tolist(), rays, _levels(block, window, entries, rays), strict=True):
        step = (_shoulder(levels) or _wall(levels, margin)) if entry in scales else _peak(levels)
        if step and not _is_lost_in_rounding(block, window, entry, values[step]):
            found.append((step, entry, values[step]))
    block.state, block.tuning.factors = state, factors
    return {entry: value for _, entry, value in sorted(found)}  # Of two directions, the longer counts.


def non_centre(block: Block, window: Window) -> None:
    """Moves the chains to the coordinates in which effects grow with their scale."""
    target, state = window.target, block.state
    if target.recentring:
        centred = target.centred_and_slopes(state.position, state.gradient, block.tuning.factors)[0]
        block.tuning.factors = target.no_factors
        block.state = window.probe(target.from_centred(centred, target.no_factors)[0].copy())


def _rays(position: np.ndarray, scales: np.ndarray, locations: np.ndarray, sign: int) -> np.ndarray:
    """A row of values for each of the entries, from the chain that lies farthest in the direction of `sign`."""
    farthest, middle = sign * (sign * position).max(1, keepdims=True), position.mean(1, keepdims=True)
    by_logs = farthest[scales] + sign * STEPS * math.log(FACTOR)
    return np.concatenate([by_logs, middle[locations] + (farthest - middle)[locations] * FACTOR**STEPS])


def _levels(block: Block, window: Window, entries: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """The log density at each of the values, with all other entries as in the highest chain."""
    width, base = len(window.chains), block.state.position[:, [block.state.log_density.argmax()]]
    rows, values, levels = np.repeat(entries, rays.shape[1]), rays.ravel(), np.empty(rays.size)
    for start in range(0, rays.size, width):
        some, position = slice(start, start + width), np.tile(base, width)
        count = len(values[some])
        position[rows[some], np.arange(count)] = values[some]
        levels[some] = window.probe(position).log_density[:count]
    return levels.reshape(rays.shape)


def _is_lost_in_rounding(block: Block, window: Window, entry: int, value: float) -> bool:
    """Whether effects are so small at this value that they cannot be told from their location, let alone matter."""
    target, position = window.target, block.state.position.copy()
    if not target.recentring:
        return False
    position[entry] = value
    centred = target.centred_and_slopes(position, block.state.gradient, block.tuning.factors)[0]
    return not np.allclose(target.from_centred(centred, block.tuning.factors)[0], position, atol=ROUND_TRIP)


def _peak(levels: np.ndarray) -> int | None:
    """The highest step that a rise leads to, if a fall follows."""
    heights = np.where(np.diff(levels) > 0, levels[1:], -np.inf)
    step = int(heights.argmax()) + 1
    return step if np.isfinite(heights.max()) and step + 1 < len(levels) and np.isfinite(levels[step + 1]) else None


def _shoulder(levels: np.ndarray) -> int | None:
    """The end of a stretch that falls by one less at each step than the prior's tail does at the first."""
    return _peak(levels + max(levels[0] - levels[1] - 1, 0) * np.arange(len(levels)))


def _wall(levels: np.ndarray, margin: float) -> int | None:
    """The first step into it. A prior's tail falls about as far at each step, and a wall FACTOR times farther."""
    drops = -np.diff(levels)
    is_wall = ~(drops < np.maximum(margin, FACTOR / 2 * np.append(0, drops[:-1])))
    step = int(is_wall.argmax())
    return step + 1 if step and np.isfinite(drops[step]) else None
