"""Asks the data whether a fitted function lacks a wave, and checks each `pm.smooth` in that way."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special

from pymcx.graph.evaluation import Evaluator
from pymcx.graph.gradient import gradients
from pymcx.graph.node import Node
from pymcx.model.trace import Trace
from pymcx.results.diagnostics.evidence import Finding
from pymcx.results.draws import HeldDraws
from pymcx.terms.smooths import Curve

FALSE_ALARMS = 1e-4  # The chance that noise passes for a wave.
# These bound the work: the draws that are looked at, and the rows and the frequencies of the search for a wave.
DATA_DRAWS, ROWS, FREQUENCIES = 4, 4096, 1024
SPLINES_PER_WAVE = 4  # With fewer, a cubic spline flattens a wave.


def coarse_smooths(trace: Trace, draws: HeldDraws, methods: Mapping[str, str]) -> Iterator[Finding]:
    """One finding for each smooth that takes a wave for noise."""
    for curve in (x for x in trace.memory.curves if x.name in trace.deterministics):
        (slopes,) = at_draws(trace, draws, [slope_in(trace, curve.name)], DATA_DRAWS)
        if slopes.shape[1:] != curve.groups.shape or not np.isfinite(slopes).all():
            continue
        largest = np.flatnonzero(curve.groups == np.bincount(curve.groups).argmax())
        rows = np.random.default_rng(0).permutation(largest)[:ROWS]
        for column, x in enumerate(curve.inputs):
            # Faster waves are aliases.
            waves = np.arange(1, min(len(np.unique(x[rows])), curve.sizes[column] + FREQUENCIES)) / 2
            cosines = np.cos(2 * np.pi * np.outer((x[rows] - x.min()) / np.ptp(x), waves))
            if len(waves) and (found := strongest(cosines, np.ones((len(rows), 1)), slopes[:, rows])) is not None:
                pulls = slopes[:, rows] * cosines[:, found]
                yield _too_coarse(trace, curve, column, waves[found], abs(pulls.sum()) / (pulls**2).sum())
                break


def _too_coarse(trace: Trace, curve: Curve, column: int, waves: float, amplitude: float) -> Finding:
    """A flat curve with much noise is a mode of its own. So the prior must also reach the sd that the wave needs.

    The penalty is on the second derivative, so that sd grows with the square of the number of waves.
    """
    sizes, is_surface = list(curve.sizes), len(curve.sizes) > 1
    sizes[column] = max(sizes[column], math.ceil(SPLINES_PER_WAVE * (waves + 1)))
    period = f"{np.ptp(curve.inputs[column]) / waves:.3g}" + f" along input {column}" * is_surface
    scale = float(f"{amplitude * (2 * waves) ** 2:.1g}")
    text = f"The smooth {curve.name!r} takes a wave in the data, with a period near {period}, for noise."
    advice = f"Fit again with size={sizes if is_surface else sizes[0]}, scale={scale:g}; or give it a term of its own."
    return Finding("basis", text, advice, (curve.name,), str(trace.variables[curve.name].source or ""))


def strongest(waves: np.ndarray, others: np.ndarray, slopes: np.ndarray) -> int | None:
    """The column of `waves`, from slow to fast, that the fit lacks most, if by more than chance.

    This is a score test. With g a row of `slopes`, and s a wave times a column of `others`, sum(g s)**2 over
    sum((g s)**2) is about a chi-square on one degree if the data have no use for s.
    """
    weighted = [slope[:, None] * others for slope in slopes]
    scores = np.nan_to_num(np.mean([(waves.T @ x) ** 2 / ((waves**2).T @ x**2) for x in weighted], 0))
    # Correlated noise raises the scores of all fast waves alike, and is no wave.
    usual = max(np.median(scores[len(scores) // 2 :]) / special.chdtri(1, 0.5), 1)
    is_wave = scores.max() > usual * special.chdtri(1, FALSE_ALARMS / scores.size)
    return int(scores.max(1).argmax()) if is_wave else None


def slope_in(trace: Trace, name: str) -> Node:
    """The gradient of the log density in a deterministic's values. For normal noise it is the scaled residuals."""
    values = trace.variables[name].node
    return gradients(list(map(trace.resolver({values: values}), trace.terms.values())), [values])[0]


def at_draws(trace: Trace, draws: HeldDraws, nodes: list[Node], count: int) -> list[np.ndarray]:
    """The value of each node at `count` evenly spread draws, which are on the first axis."""
    joint, latents = draws.joint(), trace.latents
    function = Evaluator([x.node for x in latents.values()], list(map(trace.resolve, nodes)))
    shape = joint[next(iter(latents))].shape[:2]
    places = np.unique(np.linspace(0, math.prod(shape) - 1, count).astype(int))
    results = [function(*(joint[name][np.unravel_index(k, shape)].astype(float) for name in latents)) for k in places]
    return [np.stack(arrays) for arrays in zip(*results, strict=True)]
