"""`pm.log_evidence`: the log marginal likelihood, by bridge sampling.

With r = posterior density (unnormalised) / proposal density, the evidence Z is the one number for which r / (r + Z)
has the same mean under the proposal as Z / (r + Z) has under the posterior. That is Meng and Wong's optimal bridge.
The posterior is first made symmetric about the proposal's centre, which keeps its integral and removes its skew.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pymcx import limits, resources, seeds
from pymcx.comparison.bridge import log_ratio
from pymcx.comparison.normalisation import require_normalised
from pymcx.comparison.proposal import Proposal
from pymcx.comparison.relabelling import Draws, relabelled
from pymcx.errors import ArgumentError, SamplingError
from pymcx.graph.evaluation import Mapper
from pymcx.model.model import Model
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.model.trace import Trace
from pymcx.prediction.fitted import Fitted, match
from pymcx.results.diagnostics.arrays import FitArrays
from pymcx.results.diagnostics.convergence import in_words, serious_findings
from pymcx.results.diagnostics.unvisited import bounding_unknowns
from pymcx.results.fit import Fit
from pymcx.sampling.steps import require_model
from pymcx.target import Method, Role, Target
from pymcx.tensors.value import as_value

# The error is estimated from the draws in the overlap, and is about one over the root of their number. With fewer than
# about 25, it is too low as often as not.
LARGEST_ERROR = 0.2
RECENTRING_DRAWS, RECENTRINGS = 512, 3  # Warm-up chooses the coordinates from about as many.
RELABELLED_DRAWS, MOST_UNVISITED = 64, 0.05  # Less mass than this would not show in so few draws.
TURNS = np.arange(-3, 4)  # An angle's coordinate lies on a farther turn with a chance below 1e-16.


class LogEvidence(NamedTuple):
    """The log marginal likelihood of a model, and the standard error that the finite draws leave in it."""

    value: float
    error: float

    def __repr__(self) -> str:
        return f"LogEvidence(value={self.value:.3f}, error={self.error:.2g})"


def log_evidence(model: Model, fit: Fit, seed: seeds.Seed = None) -> LogEvidence:
    """The log of the probability of the data under a model. The difference of two is a log Bayes factor.

    Args:
        model: A model whose priors are all normalised.
        fit: Its result from `pm.sample`, with every unknown. One that cannot be trusted is refused.
        seed: The same seed gives the same result.

    Returns:
        The estimate as `.value`, and its Monte Carlo standard error as `.error`.
    """
    require_model(model)
    generator, fitted = seeds.generator(seeds.resolve(seed), "evidence"), match(model.record, fit)
    require_normalised(fitted)
    _require_trusted(fit)
    target = _target(fitted)
    if not target.dimension:  # Every unknown is summed out, so the sum is the evidence.
        return LogEvidence(float(_log_density(target, np.empty((0, 1)), target.no_factors)[0]), 0.0)
    with resources.one_blas_thread, np.errstate(all="ignore"):
        found = _estimate(fitted, target, generator)
    if not found.error <= LARGEST_ERROR:
        raise SamplingError(
            f"The evidence cannot be estimated from this fit: with {target.dimension:,} unknowns, its "
            f"{math.prod(fitted.size):,} draws hardly overlap the Gaussian that was fitted to them. Take several "
            "times as many draws."
        )
    return found


def _require_trusted(fit: Any) -> None:
    arrays = FitArrays.of(fit)
    if "approximation" in arrays.attrs:
        raise ArgumentError("The evidence needs draws from the posterior itself, and not from pm.approximate.")
    if findings := serious_findings(arrays):
        raise SamplingError(f"The evidence needs a fit that can be trusted, and this one cannot.\n{in_words(findings)}")


def _target(fitted: Fitted) -> Target:
    """Discrete unknowns are summed out where they can be, but not one on which a continuous one's bounds depend."""
    trace = fitted.trace
    bounds = [name for name in bounding_unknowns(trace) if trace.latents[name].dist.support.discrete]
    return target_of(fitted.record, plan_of(fitted.record, dict.fromkeys(bounds, Method(Role.DISCRETE_METROPOLIS))))


def _log_density(target: Target, points: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The sampler rejects a point where the density is undefined, so here it is zero."""
    if "log density" not in target.cache:
        target.cache["log density"] = Mapper([target.position], [target.log_density], [target.factors])
    (levels,) = target.cache["log density"](points, factors)
    return np.where(np.isfinite(levels), levels, -math.inf)


def _estimate(fitted: Fitted, target: Target, generator: np.random.Generator) -> LogEvidence:
    """The coordinates and the proposal come from the first half of each chain, and the bridge from the second."""
    chains, length = fitted.size
    size = limits.ENTRY_BYTES * limits.WORKING_COPIES * target.dimension * chains * length
    limits.require_memory(size, "The evidence", "Thin the fit, as with fit.isel(draw=slice(None, None, 4)).")
    draws = _draws(fitted, target)
    centred = _centred(fitted.trace, target, draws, generator)
    _require_all_labellings(fitted.trace, target, draws, centred, generator)
    halves = np.array_split(centred.reshape(-1, chains, length), 2, 2)
    first, second = (x.reshape(target.dimension, -1) for x in halves)
    factors = _factors(target, first)
    first, second = (target.from_centred(x, factors)[0] for x in (first, second))
    is_discrete = np.zeros(target.dimension, bool)
    for place in target.swept:
        is_discrete[place.span] = place.method.role is not Role.METROPOLIS
    proposal = Proposal(first, is_discrete)

    def log_ratios(points: np.ndarray) -> np.ndarray:
        both = (_log_density(target, x, factors) for x in (points, proposal.mirrored(points)))
        return np.asarray(np.logaddexp(*both) - math.log(2) - proposal.log_density(points))

    at_draws, at_proposals = log_ratios(second), log_ratios(proposal.draw(generator, chains * length))
    if not ((at_draws > -math.inf).all() and np.isfinite(at_draws).any()):
        return LogEvidence(math.nan, math.inf)
    return LogEvidence(*log_ratio(at_proposals.reshape(chains, -1), at_draws.reshape(chains, -1))[:2])


def _require_all_labellings(
    trace: Trace, target: Target, draws: Draws, centred: np.ndarray, generator: np.random.Generator
) -> None:
    """Refuses draws whose density stays as high with two components exchanged, where no chain has been."""
    chosen = np.linspace(0, centred.shape[1] - 1, RELABELLED_DRAWS).astype(int)
    some, own = {name: x[..., chosen] for name, x in draws.items()}, None
    low, high = centred.min(1, keepdims=True), centred.max(1, keepdims=True)

    def levels(points: np.ndarray) -> np.ndarray:
        return _log_density(target, target.from_centred(points, target.no_factors)[0], target.no_factors)

    for moved in relabelled(trace, some):
        points = np.asarray(target.start.from_draws(generator, moved))
        is_outside = (points < low) | (points > high)
        if is_outside.mean(1).max() <= MOST_UNVISITED:
            continue
        own = levels(np.asarray(target.start.from_draws(generator, some))) if own is None else own
        unvisited = (is_outside * np.exp(np.minimum(levels(points) - own, 0))).mean(1)
        if unvisited.max() > MOST_UNVISITED:
            name = next(place.name for place in target.coordinates if unvisited[place.span].max() == unvisited.max())
            raise SamplingError(
                f"The evidence needs every mode, and the chains have missed one in which the components of {name!r} "
                'swap labels. Order the components with pm.Ordered, or sample with method="tempered".',
                trace.latents[name].source,
            )


def _draws(fitted: Fitted, target: Target) -> Draws:
    """The draws of what the sampler moves, along the last axis, one chain after another."""
    nodes = {place.name: fitted.trace.latents[place.name].node for place in target.coordinates}
    held = fitted.inputs(nodes.values())
    return {name: np.moveaxis(held[x].reshape(-1, *x.shape), 0, -1).astype(float) for name, x in nodes.items()}


def _centred(trace: Trace, target: Target, draws: Draws, generator: np.random.Generator) -> np.ndarray:
    """The draws in free coordinates, as columns."""
    centred = np.array(target.start.from_draws(generator, draws))
    for place in target.coordinates:
        if not np.isfinite(centred[place.span]).all():
            raise SamplingError(
                f"Some draws of {place.name!r} have been rounded to the very edge of its support, so the evidence "
                "cannot be estimated from them. Give it a prior with less weight there.",
                trace.latents[place.name].source,
            )
        if place.is_angle:
            centred[place.span] = _on_random_turns(trace, place.name, centred[place.span], generator)
    return centred


def _on_random_turns(trace: Trace, name: str, angles: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """An angle's coordinate shares its density among the turns of the circle, and a fit does not say which it had."""
    copies = angles + math.tau * TURNS[:, None, None]
    variable = trace.latents[name]
    each = np.moveaxis(copies, 1, -1).reshape(-1, *variable.shape)
    shares = variable.dist.support.constrain(as_value(each))[1].node.array.reshape(len(TURNS), -1, len(angles))
    return np.asarray(angles + math.tau * TURNS[(shares + generator.gumbel(size=shares.shape)).argmax(0).T])


def _factors(target: Target, centred: np.ndarray) -> np.ndarray:
    """The recentring under which these draws are nearest to a Gaussian."""
    factors = target.no_factors
    if target.recentring is None:
        return factors
    some = centred[:, :: max(centred.shape[1] // RECENTRING_DRAWS, 1)]
    gradient = Mapper([target.position], [target.gradient], [target.factors])
    for _ in range(RECENTRINGS):
        (points,) = target.from_centred(some, factors)
        values, slopes = target.centred_and_slopes(points, gradient(points, factors)[0], factors)
        factors = target.recentring.fitted(values, slopes, factors)
    return factors
