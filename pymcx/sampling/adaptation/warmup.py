"""Runs the adapters at the end of each stage of warm-up.

An adapter looks after one quantity. It reads the stage's `Window`, updates its part of the `Block`, and returns the
stages that it needs before warm-up may go on as planned: none, if its quantity has settled. To add one, write such a
function in a module of its own, and list it in `ADAPTERS`.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pymcx.sampling.adaptation import angles, metric, recentring, restarts, scan, search, step_size, trajectory, trial
from pymcx.sampling.adaptation.schedule import GATHER, may_extend
from pymcx.sampling.adaptation.window import Window
from pymcx.sampling.run.state import Block, Stage

Adapter = Callable[[Block, Window], Sequence[Stage]]

# Each adapter works on what those before it have left. Recentring changes the coordinates, so it follows the
# adapters that read the window's points.
_GEOMETRY = (metric.adapt, trajectory.adapt, recentring.adapt)
ADAPTERS: dict[str, Sequence[Adapter]] = {
    "arrive": (restarts.adapt,),
    "explore": (angles.adapt, restarts.adapt, *_GEOMETRY),
    "gather": (angles.adapt, restarts.adapt, *_GEOMETRY),
    "learn": (angles.adapt, restarts.adapt, *_GEOMETRY, step_size.hasten, scan.adapt, search.adapt),
    "settle": (step_size.adapt,),
    "trial": (
        angles.adapt,
        trial.adapt,
    ),
}


def end_stage(block: Block, window: Window) -> bool:
    """Updates the block's tuning and schedule. Returns whether the window's steps are draws to keep."""
    state = block.state
    with np.errstate(all="ignore"):
        requests = [adapt(block, window) for adapt in ADAPTERS[window.stage.kind]]
    further = max(requests, key=lambda stages: sum(stage.length for stage in stages))  # The others can ask again.
    if window.stage.kind == "trial":
        block.schedule[:0] = further
        return not further
    if further and may_extend(block):
        block.schedule[:0] = further
        block.repeats += sum(stage.length for stage in further) // GATHER.length
    is_poolable = window.is_stationary and block.state is state and not further
    block.earlier = window.records if is_poolable else None
    return False
