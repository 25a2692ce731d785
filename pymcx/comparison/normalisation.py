"""Refuses a model whose joint density does not integrate to one, since it has no marginal likelihood."""

import math
from collections.abc import Iterator

import numpy as np

from pymcx import seeds
from pymcx.distributions.base import Distribution
from pymcx.distributions.custom import CustomDist
from pymcx.distributions.series.base import Series
from pymcx.distributions.univariate import Ordered
from pymcx.distributions.variable import Stochastic
from pymcx.errors import ModelError
from pymcx.graph.evaluation import Mapper
from pymcx.graph.node import Node, Substitution, placeholder, unknowns
from pymcx.graph.ops import shapes
from pymcx.graph.ops.random import KEY
from pymcx.model.trace import Trace
from pymcx.prediction.fitted import Fitted
from pymcx.tensors import formulas as f
from pymcx.tensors.value import Value

CHECKED_DRAWS = 3  # A missing constant may be zero at one value of the parameters, but hardly at several.
TOLERANCE = 0.002  # In the log of an integral. Across a kink, the rule below is still ten times as exact.
# Distances from a draw, evenly spaced in their logs, suit a density of any width.
LOG_DISTANCES, SPACING = np.linspace(-40, 40, 8001, retstep=True)
MOST_COUNTS = 20_000  # A discrete density is summed over so many values on each side of a draw.
# A share of the prior that is lost lowers the log evidence by about as much, and 0.02 is a usual Monte Carlo error.
PRIOR_DRAWS, MOST_LOST = 500, 0.02


def require_normalised(fitted: Fitted) -> None:
    """Raises unless every prior is a probability distribution, and every observation counts a whole number of times."""
    trace = fitted.trace
    for name, variable in trace.variables.items():
        if variable.kind == "potential":
            raise ModelError(
                f"The evidence needs a normalised model, and the potential {name!r} changes it by an unknown constant. "
                "Write a likelihood as an observed pm.CustomDist, and a constraint with pm.Truncated or pm.Ordered.",
                variable.source,
            )
    for name, variable in trace.observed.items():
        if variable.weights is not None and (variable.weights % 1).any():
            raise ModelError(
                f"The evidence needs a likelihood, and with weights that are not whole numbers {name!r} has none.",
                variable.source,
            )
        if isinstance(variable.dist, Series) and not all(part.proper for part in parts_of_distribution(variable.dist)):
            raise ModelError(
                f"The evidence needs normalised priors, and that of the start of {name!r} is flat. Give it a proper "
                "init, or observe the differences of the series.",
                variable.source,
            )
    for name, variable in trace.latents.items():
        if name not in trace.imputed and (flaw := _flaw(fitted, variable)):
            raise ModelError(f"The evidence needs normalised priors, and that of {name!r} {flaw}", variable.source)
    _require_valid_under_prior(trace)


def _require_valid_under_prior(trace: Trace) -> None:
    """The sampler rejects invalid parameters, which cuts the prior short without scaling up the rest of it."""
    drawn = Substitution()
    for variable in trace.latents.values():
        if variable.dist.can_draw():
            with trace.working_on(variable):
                drawn.define(variable.node, drawn(trace.resolve(variable.default())))
    for variable in trace.stochastics.values():
        with trace.working_on(variable):
            conditions = variable.dist.conditions()
        for subject, requirement, value, holds in conditions:
            if value.ndim > 1 and value.shape[-2] == value.shape[-1] > 1:
                continue  # Under many a sound prior, rounding keeps a covariance from being positive definite.
            # A vague prior's draws overflow, or are rounded to 0 or 1, where the exact value would be valid.
            is_exact = (f.isfinite(value) & (value != 0) & (value != 1)).all()
            is_lost = drawn(trace.resolve((is_exact & ~holds.all()).node))
            if list(unknowns([is_lost])) != [KEY]:
                continue
            with np.errstate(all="ignore"):
                (lost,) = Mapper([KEY], [is_lost])(np.full(PRIOR_DRAWS, float(seeds.key(0, "lost prior"))))
            if lost.mean() > MOST_LOST:
                raise ModelError(
                    f"The evidence needs normalised priors. The {subject} of {variable.name!r} must be {requirement}, "
                    f"and about {lost.mean():.0%} of the prior breaks that. Choose priors that keep it so.",
                    variable.source,
                )


def parts_of_distribution(dist: Distribution) -> Iterator[Distribution]:
    """A distribution and all that it is built from."""
    yield dist
    for _, part, _ in dist._declared("own_axes"):
        yield from parts_of_distribution(part)


def _flaw(fitted: Fitted, variable: Stochastic) -> str | None:
    parts = list(parts_of_distribution(variable.dist))
    if not all(part.proper for part in parts):
        return "is flat. Give it a proper one, and choose its width with care: the evidence depends on it."
    if any(isinstance(part, Ordered) and not part.is_interchangeable for part in parts):
        return (
            "lacks the chance that its entries increase. Give all the entries of pm.Ordered the same distribution, "
            "or build the vector from its steps, with np.cumsum."
        )
    if not any(isinstance(part, CustomDist) for part in parts):
        return None
    if variable.dist.event_shape:
        return "is a pm.CustomDist of several entries at once, whose integral cannot be checked."
    integrals = _integrals(fitted, variable).ravel()
    worst = integrals[np.nan_to_num(np.abs(integrals - 1), nan=math.inf).argmax()]
    if abs(worst - 1) <= TOLERANCE:
        return None
    return f"integrates to {worst:.4g}. Add the constant to its log_prob, and give it its support=."


def _integrals(fitted: Fitted, variable: Stochastic) -> np.ndarray:
    """The mass of the prior of each entry, given each of a few draws of its parents."""
    offset = placeholder(())
    density = _density_beside(fitted.trace, variable, offset)
    if variable.dist.support.discrete:
        offsets = np.arange(-MOST_COUNTS, MOST_COUNTS + 1.0)
        weights = np.ones(len(offsets))
    else:
        offsets = np.concatenate([-np.exp(LOG_DISTANCES), np.exp(LOG_DISTANCES)])
        weights = np.abs(offsets) * SPACING
    parents = [node for node in unknowns([density]) if node is not offset]
    draws = [fitted.draws(node.attrs["name"]).reshape(-1, *node.shape).astype(float) for node in parents]
    mapper, integrals = Mapper([offset], [density], parents), np.zeros((CHECKED_DRAWS, *variable.shape))
    for row in range(CHECKED_DRAWS):
        point = [x[row * len(x) // CHECKED_DRAWS] for x in draws]
        for start in range(0, len(offsets), mapper.points_per_pass):
            some = slice(start, start + mapper.points_per_pass)
            with np.errstate(over="ignore"):
                heights = np.exp(mapper(offsets[some], *point)[0])
            integrals[row] += np.where(np.isnan(heights), 0, heights) @ weights[some]
    return integrals


def _density_beside(trace: Trace, variable: Stochastic, offset: Node) -> Node:
    """The log prior density of each entry's free coordinate, at `offset` from that of the variable's value."""
    with trace.working_on(variable):
        support = variable.dist.support
        value, log_jacobian = support.constrain(Value(support.unconstrain(Value(variable.node)).node + offset))
        terms = variable.dist.log_prob(value).node + log_jacobian.node
    return trace.resolve(shapes.broadcast(terms, variable.shape))
