"""Turns the model's candidate starts into points that a chain or an optimiser can set out from."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pymcx.errors import ArgumentError, SamplingError
from pymcx.sampling.adaptation.window import Probe, density_margin
from pymcx.sampling.run.state import State
from pymcx.target import Target

# Each chain tries between so many starts. By the fewer, the box that they come from has stopped growing.
FEWEST_ATTEMPTS, MOST_ATTEMPTS = 150, 800
ATTEMPTS_WORK = 1e7  # Within those bounds a chain tries on until its gradients have taken so many operations.
FAR_BELOW = 1e3  # A Gaussian's log density is so many times lower at some 30 times the distance from its centre.
MOST_HALVINGS = 53  # After these, a float64 cannot tell a point from its anchor.
DRAWN_AT_ONCE = 8  # The prior is drawn from for so many blocks at once, as a call costs more than its draws.
LINEAR = 1e-3  # A gradient that bends by less than this share of its change has no room for a second zero.
STEEP = 1000.0  # A scale with this slope of the log density along its log is far too small for its residuals.
MOST_WIDENINGS = 6  # Each mends one scale of each chain, and few models have more that the data meet directly.


def valid_state(
    target: Target,
    probe: Probe,
    generator: np.random.Generator,
    width: int,
    factors: np.ndarray,
    given: Sequence[Mapping[str, np.ndarray]],
    chains: Sequence[int],
) -> State:
    """`width` valid points. `given` is empty or has the user's values for each, and `chains` numbers them in errors."""
    state = first = None
    attempts = int(np.clip(ATTEMPTS_WORK / (target.gradient_work + 1), FEWEST_ATTEMPTS, MOST_ATTEMPTS))
    for attempt in range(attempts):
        with np.errstate(all="ignore"):
            (position,) = target.from_centred(target.start(generator, width, attempt, given), factors)
        found = probe(np.array(position))
        found.log_density[~np.isfinite(position).all(0)] = -math.inf
        first = first or found
        state = found if state is None else found.replaced(np.isfinite(state.log_density), state)
        valid = np.isfinite(state.log_density)
        # Where valid points are rare, the chains that have had a second try in vain move towards one that was found.
        if valid.all() or (valid.any() and attempt and not given):
            return state if given else within_reach(target, probe, state, factors)
    assert state is not None and first is not None
    chain = int(np.flatnonzero(~np.isfinite(state.log_density))[0])
    problems = target.explain(first.position[:, chain], factors) or [
        "The log density is finite, but its gradient is not. Look for a root, a norm or a power at exactly zero, "
        "or a value on the very edge of its support."
    ]
    details = "\n".join(problems)
    if given and given[chain]:
        raise ArgumentError(f"init has zero density for chain {chains[chain % len(chains)]}:\n{details}")
    raise SamplingError(
        f"No valid starting point was found in {attempts * width:,} tries. At the first:\n{details}\n"
        "Mend the model, or give a valid point with init=. model.debug(point) examines any point."
    )


def within_reach(target: Target, probe: Probe, state: State, factors: np.ndarray) -> State:
    """Moves each start that is invalid or absurdly low towards the best point known, halving the way until it is not.

    Where the log density falls exponentially, HMC needs a step size that suits no other chain, and comes back by
    only about a factor of e in each step.
    """

    def is_far(levels: np.ndarray, best: float) -> np.ndarray:
        return ~(best - levels < FAR_BELOW * max(abs(best), density_margin(target)))

    if not is_far(state.log_density, state.log_density.max()).any():
        return state
    centre = probe(target.from_centred(target.start.centre(len(state.log_density)), factors)[0].copy())
    better = state.replaced(centre.log_density > state.log_density, centre)
    anchor, best = better.position[:, [better.log_density.argmax()]], better.log_density.max()
    for _ in range(MOST_HALVINGS):
        if not (far := is_far(state.log_density, best)).any():
            return state
        offset = np.nan_to_num(state.position - anchor, posinf=0, neginf=0) / 2
        offset[target.smooth :] = np.trunc(offset[target.smooth :])
        state = state.replaced(far, probe(anchor + offset))
    return state.replaced(is_far(state.log_density, best), probe(np.tile(anchor, len(far))))


def narrowed(target: Target, probe: Probe, state: State) -> State:
    """Brings the wide starts back near the centre, if given its scales the model is Gaussian, as a linear one is.

    Then there is no other mode for them to find, and the way back is slow. Each entry of a Gaussian's gradient is
    linear along any line, which is tested between each wide start and a near one. The scales stay wide.
    """
    moving = np.setdiff1d(np.arange(target.smooth), target.scales)
    if not len(moving) or target.swept:
        return state
    half, near = len(state.log_density) // 2, state.position.copy()
    near[moving, -half:] = near[moving, :half]
    end, middle = probe(near), probe((near + state.position) / 2)
    bend = (state.gradient + end.gradient) / 2 - middle.gradient
    is_linear = np.abs(bend) <= LINEAR * np.abs(end.gradient - state.gradient)
    return end if is_linear[moving, -half:].all() and np.isfinite(end.log_density).all() else state


def best_from_prior(
    target: Target, probe: Probe, generator: np.random.Generator, factors: np.ndarray, width: int, candidates: int
) -> np.ndarray:
    """A position for each of `width` chains: the one of highest density among its own `candidates` draws."""
    position, level = np.zeros((target.dimension, width)), np.full(width, -math.inf)
    for _ in range(candidates // DRAWN_AT_ONCE):
        (drawn,) = target.from_centred(target.start.from_prior(generator, width * DRAWN_AT_ONCE), factors)
        for batch in np.split(drawn, DRAWN_AT_ONCE, 1):
            found = probe(batch.copy()).log_density
            position, level = np.where(found > level, batch, position), np.fmax(found, level)
    return position


def widened(target: Target, probe: Probe, state: State) -> State:
    """Lets a scale that is far too small for the data grow, before anything else moves.

    Otherwise latent values rush to fit the data exactly, and the scale is left on a plateau near zero.
    """
    entries, chains = target.scales, np.arange(len(state.log_density))
    for _ in range(MOST_WIDENINGS if len(entries) else 0):
        steepest = entries[np.abs(state.gradient[entries]).argmax(0)]
        slope = state.gradient[steepest, chains]
        if np.abs(slope).max() < STEEP:
            break
        position = state.position.copy()
        # The slope is about the sum of squared residuals in units of the scale, so this leaves a tenth of STEEP.
        position[steepest, chains] += np.sign(slope) * np.log(np.maximum(np.abs(slope) / STEEP * 10, 1)) / 2
        moved = probe(position)
        better = moved.log_density > state.log_density
        if not better.any():
            break
        state = state.replaced(better, moved)
    return state
