"""Looks for a narrow mode that no chain has reached, by giving a few entries of the position values from the prior.

It only moves one chain to a higher place. Whether that holds any mass is then for `restarts` and R-hat to say.
"""

from collections.abc import Sequence

import numpy as np

from pymcx.sampling.adaptation import search
from pymcx.sampling.adaptation.schedule import RECENTRE
from pymcx.sampling.adaptation.starting import DRAWN_AT_ONCE
from pymcx.sampling.adaptation.window import Window, density_margin
from pymcx.sampling.run.state import Block, Stage, Stat, State

ROUNDS, HALVINGS = 16, 12  # A scan then takes 152 gradients, which is 4% of the shortest default run.
RUGGED_ROUNDS = 128  # Where chains have ended in several places, a scan may take as long as a search from new starts.
HIGHER = 2.0  # In the few dimensions that are scanned, the best draw of a stage is nearer than this to its mode's top.


def adapt(block: Block, window: Window) -> Sequence[Stage]:
    """It acts after the early stages in which the chains have arrived, and asks for another if it has moved one."""
    entries = window.target.start.needle_entries
    if not (window.stage.recentre and window.is_stationary and len(entries)) or block.searches == search.NOT_WANTED:
        return ()
    level = max(window.records.stats[:, Stat.LP].max(), block.state.log_density.max())
    is_rugged = bool(block.searches) or not window.chains.all()
    found = _highest(block, window, RUGGED_ROUNDS if is_rugged else ROUNDS)
    if found.log_density.max() > level + HIGHER:
        chains = np.arange(len(window.chains))
        best = State(*(array[..., np.full_like(chains, found.log_density.argmax())] for array in found))
        block.state = block.state.replaced(chains == _most_redundant(block, window), best)
        block.arrivals = 0  # Those were at a lower place, and say nothing of this one.
        block.notes.append(f"A scan found a higher place at step {block.transitions}, so one chain went there.")
        return [RECENTRE]
    if is_rugged and len(entries) == 1:  # Each chain's tries were then starts that owe nothing to where it stands.
        returns = np.count_nonzero(found.log_density > level - density_margin(window.target))
        block.arrivals = max(block.arrivals, int(returns))
    return ()


def _highest(block: Block, window: Window, rounds: int) -> State:
    """For each chain, the best of the points that differ from its own in one of the entries, or in all of them.

    A try lands on the flank of a narrow mode far more often than on its top, so the best one then climbs.
    """
    target, generator = window.target, window.generator()
    entries, width = target.start.needle_entries, len(window.chains)
    best = block.state._replace(log_density=np.full(width, -np.inf))
    for _ in range(rounds):
        (drawn,) = target.from_centred(target.start.from_prior(generator, width * DRAWN_AT_ONCE), block.tuning.factors)
        for values in np.split(drawn[entries], DRAWN_AT_ONCE, 1):
            chosen = generator.integers(len(entries) + 1, size=width)
            is_redrawn = (chosen == np.arange(len(entries))[:, None]) | (chosen == len(entries))
            position = block.state.position.copy()
            position[entries] = np.where(is_redrawn, values, position[entries])
            best = _higher(best, window.probe(position))
    smooth = entries[entries < target.smooth]
    was_redrawn = best.position[smooth] != block.state.position[smooth]
    reach = was_redrawn * np.subtract(*np.quantile(drawn[smooth], [0.75, 0.25], 1))[:, None] / rounds
    for share in np.repeat(0.5 ** np.arange(HALVINGS), 2):
        position = best.position.copy()
        position[smooth] += share * reach * np.sign(best.gradient[smooth])
        best = _higher(best, window.probe(position))
    return best


def _higher(one: State, other: State) -> State:
    return one.replaced(other.log_density > one.log_density, other)


def _most_redundant(block: Block, window: Window) -> int:
    """The chain that is nearest to another, so that no mode loses its only witness."""
    scaled = block.state.position / (np.median(window.records.positions.std(0), 1, keepdims=True) + 1e-300)
    distances = np.abs(scaled[:, :, None] - scaled[:, None]).max(0)
    np.fill_diagonal(distances, np.inf)
    return int(distances.min(0).argmin())
