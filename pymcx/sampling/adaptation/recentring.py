"""Adapts the coordinates of each variable with a random scale, between the non-centred form and the centred.

`distributions/centring.py` and `model/target/joint.py` have the changes of variables. They need Gaussian factors that
stand for the rest of the model, which `model/target/refitting.py` fits to the window's points.
"""

from collections.abc import Sequence

import numpy as np

from pymcx.sampling.adaptation import metric, trajectory
from pymcx.sampling.adaptation.schedule import RECENTRE
from pymcx.sampling.adaptation.window import Window
from pymcx.sampling.run.state import Block, Stage

SETTLED = 0.25  # The log ratio of two sds, each from the few dozen effective draws of a stage, is this large by chance.
FAR_OUT = 10.0  # No draw of a standard normal is this large.


def adapt(block: Block, window: Window) -> Sequence[Stage]:
    """Moves the chains and the metric to the new coordinates, and asks for another stage if those differ much."""
    target, tuning, width = window.target, block.tuning, len(window.chains)
    if not (window.stage.recentre and target.recentring and (target.is_recentred or window.is_stationary)):
        return ()
    (draws, gradients), entries = window.points, target.recentring.entries
    if not np.ptp(draws, axis=1).any():  # The one chain to learn from stood still, so any spread would be rounding.
        return ()
    points = np.hstack([draws, block.state.position]), np.hstack([gradients, block.state.gradient])
    centred, slopes = target.centred_and_slopes(*points, tuning.factors)
    chains = int(window.chains.sum())
    factors = target.recentring.fitted(centred[:, :-width], slopes[:, :-width], tuning.factors, chains)
    # Taking out a skew widens any valley above the chains, so it is left alone once there was cause for a search.
    if target.recentring.unskewed and window.is_stationary and not block.arrivals:
        factors = target.recentring.unskewed(centred[:, :-width], factors)
    (moved,) = target.from_centred(centred, factors)
    if not np.isfinite(moved[:, -width:]).all():
        return ()
    change = moved[: target.smooth, :-width].std(1) / draws[: target.smooth].std(1)
    change = np.where(np.isfinite(change) & (change > 0), change, 1)
    tuning.factors, tuning.metric = factors, tuning.metric._replace(scale=tuning.metric.scale * change)
    block.state = window.probe(moved[:, -width:].copy())
    if target.recentring.mixes:
        _learn_anew(block, window, moved[:, :-width])
    if len(entries):
        _bring_in_outliers(block, window, entries)
    recentred = change if target.recentring.mixes else change[entries]
    is_unsettled = target.is_recentred and np.abs(np.log(recentred)).mean() > SETTLED
    return [RECENTRE] if is_unsettled and not block.schedule[0].recentre else ()


def _learn_anew(block: Block, window: Window, draws: np.ndarray) -> None:
    """Estimates the metric and the trajectory from the window's points in their new coordinates."""
    tuning, count, width = block.tuning, draws.shape[1], len(window.chains)
    padded = np.hstack([draws, draws[:, : -count % width]])
    states = [window.probe(padded[:, start : start + width].copy()) for start in range(0, count, width)]
    gradients = np.hstack([state.gradient for state in states])[:, :count]
    tuning.metric = metric.estimate(draws[: len(gradients)], gradients, tuning.metric, tuning.has_walls)
    if window.stage.kind != "explore":
        tuning.trajectory_length = trajectory.QUARTER_PERIOD * trajectory.widest(
            draws[: len(gradients)], tuning.metric, int(window.chains.sum())
        )


def _bring_in_outliers(block: Block, window: Window, entries: np.ndarray) -> None:
    """Recentred entries are about standard normal, so one that is far out can go straight to where its data are."""
    far = entries[np.abs(block.state.position[entries]).max(1) > FAR_OUT]
    if not len(far):
        return
    position, scale = block.state.position.copy(), block.tuning.metric.scale.copy()
    position[far] = np.where(np.abs(position[far]) > FAR_OUT, np.sign(position[far]), position[far])
    moved = window.probe(position)
    # If the factor is right, the move gains at least FAR_OUT^2 / 2. Half of that is taken as proof.
    better = moved.log_density > block.state.log_density + FAR_OUT**2 / 4
    if better.any():
        scale[far] = 1
        block.state = block.state.replaced(better, moved)
        block.tuning.metric = metric.diagonal(scale, block.tuning.metric.rank)
