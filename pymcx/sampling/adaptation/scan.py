"""Looks for a narrow mode that no chain has reached, by giving a few entries of the position values from the prior.

It only moves one chain to a higher place. Whether that holds any mass is then for `restarts` and R-hat to say.
"""

from collections.abc import Sequence

import numpy as np

from pymcx.sampling.adaptation import search
from pymcx.sampling.adaptation.starting import DRAWN_AT_ONCE
from pymcx.sampling.adaptation.window import Window
from pymcx.sampling.run.state import Block, Stage, Stat, State

ROUNDS = 16  # A scan then takes 128 gradients, which is 3% of the shortest default run.
HIGHER = 2.0  # In the few dimensions that are scanned, the best draw of a stage is nearer than this to its mode's top.


def adapt(block: Block, window: Window) -> Sequence[Stage]:
    """It acts after the early stages in which the chains have arrived, unless others have just moved them."""
    is_due = window.stage.recentre and window.is_stationary and not block.is_searching
    if not is_due or block.searches >= search.MOST_SEARCHES or not len(window.target.start.needle_entries):
        return ()
    level = max(window.records.stats[:, Stat.LP].max(), block.state.log_density.max())
    found = _highest(block, window)
    if found.log_density.max() > level + HIGHER:
        chains = np.arange(len(window.chains))
        best = State(*(array[..., np.full_like(chains, found.log_density.argmax())] for array in found))
        block.state = block.state.replaced(chains == _most_redundant(block, window), best)
        block.notes.append(f"A scan found a higher place at step {block.transitions}, so one chain went there.")
    return ()


def _highest(block: Block, window: Window) -> State:
    """For each chain, the best of the points that differ from its own in one of the entries, or in all of them."""
    target, generator, best = window.target, window.generator(), block.state
    entries, width = target.start.needle_entries, len(window.chains)
    for _ in range(ROUNDS):
        (drawn,) = target.from_centred(target.start.from_prior(generator, width * DRAWN_AT_ONCE), block.tuning.factors)
        for values in np.split(drawn[entries], DRAWN_AT_ONCE, 1):
            chosen = generator.integers(len(entries) + 1, size=width)
            is_redrawn = (chosen == np.arange(len(entries))[:, None]) | (chosen == len(entries))
            position = block.state.position.copy()
            position[entries] = np.where(is_redrawn, values, position[entries])
            found = window.probe(position)
            best = best.replaced(found.log_density > best.log_density, found)
    return best


def _most_redundant(block: Block, window: Window) -> int:
    """The chain that is nearest to another, so that no mode loses its only witness."""
    scaled = block.state.position / (np.median(window.records.positions.std(0), 1, keepdims=True) + 1e-300)
    distances = np.abs(scaled[:, :, None] - scaled[:, None]).max(0)
    np.fill_diagonal(distances, np.inf)
    return int(distances.min(0).argmin())
