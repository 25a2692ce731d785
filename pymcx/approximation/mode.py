"""Finds the highest mode of a density that several starts lead to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pymcx.approximation import boundaries, profile
from pymcx.approximation.density import WIDTH, Density
from pymcx.optimisation import curvature
from pymcx.optimisation.curvature import Whitening
from pymcx.optimisation.optimiser import MAX_STEPS, Ascent, ascents_from, maximise, rounding

# Squared distances from a mode, in sds: enough to compare modes, to accept one, and to return one to ten digits.
ROUGH, LEVEL, EXACT = 1e-6, 1e-10, 1e-20
SAME_HEIGHT = 100 * ROUGH  # Two rough ascents of one mode end within this of each other.
MAX_ROUNDS = 40
MAX_STARTS = 256
UNEXPLORED = 2 / (WIDTH * (WIDTH - 1))  # This share of starts may lead elsewhere when one batch of them all agrees.
ON_THE_WAY = np.array([0.01, 0.1, 0.5])  # A valley between two points is looked for at these shares of the way.


class Mode(NamedTuple):
    """The end of a search.

    `whitening` is the curvature there if the mode `is_smooth`. `spike` tells where another start ran away, higher up.
    `rivals` are lower modes, highest first. The search `is_thorough` if it is unlikely to have missed one.
    """

    top: Ascent
    whitening: Whitening
    is_smooth: bool
    converged: bool = True
    spike: profile.SpikeError | None = None
    rivals: Sequence[Ascent] = ()
    is_thorough: bool = True


def explore(density: Density, starts: np.ndarray, tolerance: float, max_steps: int = MAX_STEPS) -> list[Ascent]:
    """Climbs from every start, with at most half of the work that remains."""
    max_steps = min(max_steps, density.remaining // (2 * len(starts)))
    ascents = ascents_from(density, starts)
    maximise(density, ascents, curvature.first_guess(np.array([x.gradient for x in ascents])), tolerance, max_steps)
    return ascents


def find_mode(density: Density, next_starts: Callable[[], np.ndarray], generator: np.random.Generator) -> Mode:
    """Climbs from batch after batch of starts, for as long as they turn up new modes. Raises if none leads to one.

    After n starts have ended in w modes, the chance that another would find a new one is w(w + 1) / (n(n - 1)). That
    is its posterior mean under uniform priors on the number of modes and on the shares of starts that lead to them.
    """
    ascents = latest = explore(density, next_starts(), ROUGH)
    mode = _highest_mode(density, [ascents[0], *_candidates(density, ascents[1:])], generator)
    while True:
        # An ascent can end early in a narrow ridge, and goes on once it is given the curvature at the mode.
        lower = [ascent for ascent in latest if ascent.has_ended and ascent.value < mode.top.value - SAME_HEIGHT]
        maximise(density, lower, mode.whitening, LEVEL, min(MAX_STEPS, density.remaining // (2 * len(latest))))
        ceiling = mode.top.value + SAME_HEIGHT
        unexamined = lower if latest is ascents else latest
        if higher := [ascent for ascent in _candidates(density, unexamined) if ascent.value > ceiling]:
            try:
                mode = _highest_mode(density, higher, generator)
            except profile.SpikeError as error:
                mode = mode._replace(spike=error)
        rivals = _rivals(density, mode.top, ascents)
        modes = 1 + sum(mode.top.value - rival.value > SAME_HEIGHT for rival in rivals)
        is_thorough = modes * (modes + 1) / (len(ascents) * (len(ascents) - 1)) <= UNEXPLORED
        if is_thorough or len(ascents) >= MAX_STARTS or density.remaining < density.allowance * 2 / 3:
            return mode._replace(rivals=rivals, is_thorough=is_thorough)
        latest = explore(density, np.concatenate([next_starts() for _ in range(len(ascents) // WIDTH)]), ROUGH)
        ascents = ascents + latest


def _candidates(density: Density, ascents: list[Ascent]) -> list[Ascent]:
    """Recentring suits only the bulk of a posterior. Far from it, ascents follow long ridges that hold no mass.

    So with recentring only those that converged count, beside the very first, which the caller starts in the bulk.
    """
    return [ascent for ascent in ascents if ascent.converged or not density.target.is_recentred]


def _rivals(density: Density, top: Ascent, ascents: list[Ascent]) -> list[Ascent]:
    """One ascent for each height at which some ended, with a valley between them and `top`."""
    ended = [ascent for ascent in ascents if ascent.has_ended and ascent.value < top.value + SAME_HEIGHT]
    found: list[Ascent] = []
    for ascent in sorted(ended, key=lambda ascent: -ascent.value):
        if found and found[-1].value - ascent.value < SAME_HEIGHT:
            continue
        between = density(ascent.point + ON_THE_WAY[:, None] * (top.point - ascent.point))[0]
        if between.min() < ascent.value - profile.CLEAR_CHANGE:
            found.append(ascent)
    return found


def _highest_mode(density: Density, ascents: list[Ascent], generator: np.random.Generator) -> Mode:
    """A spike, such as a mixture has, does not hide a mode that other ascents found."""
    heights = np.array([ascent.value for ascent in ascents])
    spike = None
    for number in np.argsort(-heights):
        if spike and not ascents[number].converged:
            continue
        confirmed = int(np.sum(np.abs(heights - heights[number]) < SAME_HEIGHT)) > 1
        try:
            return polish(density, ascents[number], generator, confirmed)._replace(spike=spike)
        except profile.SpikeError as error:
            spike = spike or error
    assert spike is not None
    raise spike


def doubts(density: Density, mode: Mode) -> list[str]:
    """The reasons to think that a higher mode was missed."""
    found = []
    if undefined := density.undefined_gradient(mode.top.value + SAME_HEIGHT):
        found.append(undefined)
    if not mode.is_thorough:
        name = density.place_of(int(np.argmax(np.abs(mode.rivals[0].point - mode.top.point) / mode.whitening.sd))).name
        found.append(
            f"The search found {len(mode.rivals) + 1} modes, which differ in {name!r}, and may have missed a higher "
            "one. Narrow the priors, or start near the right one with init=."
        )
    return found


def _restart(top: Ascent, held: np.ndarray) -> Whitening:
    return Whitening(curvature.first_guess(top.gradient).root * ~held)


def polish(density: Density, top: Ascent, generator: np.random.Generator, confirmed: bool) -> Mode:
    """Measures the curvature and climbs along its axes, so that the first step is Newton's, until the top is level.

    Coordinates that a kink or a constraint blocks are held still, so that they do not stop the others. `confirmed`
    says that another start reached the same height.
    """
    start, held, stalls = top.start, np.zeros(density.dimension, bool), 0
    is_small, whitening = density.affords_hessian, _restart(top, held)
    for number in range(MAX_ROUNDS):
        if not whitening.is_dense:
            whitening = curvature.diagonal(density, top.point, whitening, generator)
        if is_small:
            whitening = curvature.dense(density, top.point, whitening)
        # Where no climb gains anything, the gradient is too noisy for more, as that of an ODE is.
        is_level = np.sum(whitening.slopes(top.gradient) ** 2) < (ROUGH if stalls > 1 else LEVEL)
        higher = boundaries.off_plateau(density, top, whitening) if is_level or top.converged else None
        if is_level and not higher:
            higher = boundaries.off_saddle(density, top, whitening)
        if higher and density.remaining:
            top, whitening = higher, _restart(higher, held)
            continue
        profile.check_for_runaway(density, top, whitening)
        if not is_level:
            before = top.value
            maximise(density, [top], whitening, LEVEL / 10, min(MAX_STEPS, density.remaining))
            profile.check_for_spike(density, start, top, held, has_ended=False)
            stalls = stalls + 1 if top.value - before < LEVEL + 10 * rounding(before) else 0
        is_slow = not is_level and (number > 0 or not top.converged)
        if is_small and (is_slow or held.any()) and not np.array_equal(held, now := boundaries.blocked(density, top)):
            held, whitening, stalls = now, _restart(top, now), 0
        elif is_level:
            top = _finish(density, top, whitening)
            profile.check_for_spike(density, start, top, held)  # A spike too narrow for float64 can pass for a peak.
            return Mode(top, whitening, not held.any())
        elif stalls > 2 or not density.remaining:
            break
    profile.check_for_spike(density, start, top, held)
    # Starts that agree have found the top of a kink. At a constraint, each would have stuck somewhere else.
    return Mode(top, whitening, is_smooth=False, converged=confirmed)


def _finish(density: Density, top: Ascent, whitening: Whitening) -> Ascent:
    top, on_edge = boundaries.onto_edges(density, top, whitening)
    inside = Whitening((whitening.root.T * ~on_edge).T)
    maximise(density, [top], inside, EXACT, 4 if whitening.is_dense else min(5 * MAX_STEPS, density.remaining))
    return top
