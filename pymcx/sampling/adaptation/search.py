"""Looks further once chains have ended in several places or on a plateau, since a better place may then exist.

Two chains stay where they are, the others start afresh from the best of many draws from the prior, and the opening
stages run again. As in any multistart method, the evidence that nothing was missed is that independent starts keep
reaching the best place: if k have, a mode that is as easy to reach has been missed with a chance of about exp(-k).
"""

from collections.abc import Sequence

import numpy as np

from pymcx.results.diagnostics.evidence import Finding
from pymcx.sampling.adaptation import metric, plateaus, starting
from pymcx.sampling.adaptation.schedule import OPENING, STANDARD_LENGTH, TRIAL, make_schedule, may_extend
from pymcx.sampling.adaptation.window import Window
from pymcx.sampling.run.state import Block, Stage, Tuning

ENOUGH_ARRIVALS = 3  # That makes the chance 5%.
MOST_SEARCHES = 3  # These take about as long as the rest of a default run.
NOT_WANTED = MOST_SEARCHES + 1  # This is the count of searches of a block whose starts were given.
STAYING = 2  # If the chains that were kept lie in several modes, two can still show it to R-hat.
# A new start is the best of so many draws. The larger number costs about as many gradients as the opening stages.
FEW_CANDIDATES, MANY_CANDIDATES = 8, 128
IN_SEVERAL_PLACES = "The chains had ended in several places"
ON_A_PLATEAU = "The data said nothing over the bulk of a prior"
UNCONFIRMED_MODE = Finding(
    kind="unconfirmed mode",
    text="The posterior has several modes, and so few starts reached the one that was sampled that a better may exist.",
    advice='Use method="tempered", narrow the priors, or try more chains=. If you gave a short tune=, leave it out.',
)


def is_unconfirmed(block: Block) -> bool:
    """Whether chains were dropped, and too few starts reached the best place to trust that it is the best."""
    return 0 < block.arrivals < min(ENOUGH_ARRIVALS, len(block.state.log_density) // 2)


def adapt(block: Block, window: Window) -> Sequence[Stage]:
    """It follows `restarts.adapt`, which sets `window.elsewhere`."""
    kept = window.chains if window.elsewhere is None else ~window.elsewhere
    if not window.is_stationary:
        return ()
    is_last_chance = window.stage.recentre and not any(stage.recentre for stage in block.schedule)
    far = plateaus.far_values(block, window) if not block.searches and (is_last_chance or not kept.all()) else {}
    if kept.all() and not (block.is_searching or far):
        return ()
    if block.is_searching:
        block.arrivals = block.arrivals * bool(kept[:STAYING].any()) + int(kept[STAYING:].sum())
    elif not block.arrivals:
        block.arrivals = int(kept.sum())
    steps_left = sum(stage.length for stage in block.schedule)
    has_time = may_extend(block) or (TRIAL not in block.schedule and steps_left >= STANDARD_LENGTH)
    is_needed = not block.searches or is_unconfirmed(block)
    block.is_searching = is_needed and has_time and block.searches < MOST_SEARCHES
    if not block.is_searching:
        return ()
    block.searches += 1
    reason = ON_A_PLATEAU if kept.all() and far else IN_SEVERAL_PLACES
    block.notes.append(f"{reason}, so at step {block.transitions} most set out from new starts.")
    _set_out(block, window, far, len(kept) - STAYING if kept.all() else len(kept) // 2)
    if may_extend(block):
        return OPENING
    block.schedule = make_schedule(steps_left, bool(window.target.swept), len(kept))
    return ()


def _set_out(block: Block, window: Window, far: dict[int, float], going_far: int) -> None:
    """Gives the chains new starts, but for the highest and the one farthest from it, and resets the kernel.

    If there are `far` values, so many chains start from where they stand, with those values.
    """
    if far:
        plateaus.non_centre(block, window)
    target, probe, state, tuning = window.target, window.probe, block.state, block.tuning
    count = MANY_CANDIDATES if is_unconfirmed(block) else FEW_CANDIDATES
    position = starting.best_from_prior(target, probe, window.generator(), tuning.factors, len(window.chains), count)
    if far:
        position[:, -going_far:] = state.position[:, -going_far:]
        position[list(far), -going_far:] = np.array(list(far.values()))[:, None]
    best = int(state.log_density.argmax())
    sds = window.records.positions[..., best].std(0) + 1e-300
    distances = (np.abs(state.position.T - state.position[:, best]) / sds).max(1)
    position[:, :STAYING] = state.position[:, [best, distances.argmax()]]
    block.state = starting.within_reach(target, probe, starting.widened(target, probe, probe(position)), tuning.factors)
    tuning.metric = metric.initial(window.target, block.state.gradient)
    tuning.step_size, tuning.trajectory_length = Tuning.step_size, Tuning.trajectory_length
