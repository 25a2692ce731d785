"""Looks, next to the draws, for what they cannot show: states that no step reaches, or that are summed out unseen."""

from collections.abc import Iterator, Mapping

import numpy as np

from pymcx.graph.evaluation import Mapper
from pymcx.graph.node import Node, unknowns
from pymcx.graph.ops import reductions, shapes
from pymcx.model.checks.parameters import requirements
from pymcx.model.trace import Trace
from pymcx.results.diagnostics.evidence import Finding
from pymcx.results.draws import HeldDraws
from pymcx.target import Role
from pymcx.tensors.value import Value

# These bound the work of a search: its points, and the passes over them, each of a size that fits in a cache.
MOST_POINTS, MOST_PASSES = 512, 4
COMPARABLE = 3.0  # A state this far below another in log density has 5% of its weight, so the draws would show it.


def mapper_of(trace: Trace, outputs: list[Node]) -> tuple[Mapper, int]:
    """A mapper from the unknowns to `outputs`, and the number of points at which it is cheap to call."""
    mapper = Mapper([x.node for x in trace.latents.values()], outputs)
    return mapper, min(MOST_POINTS, max(MOST_PASSES * mapper.points_per_pass, 16))


def bounding_unknowns(trace: Trace) -> list[str]:
    """The unknowns in the bounds of continuous ones."""
    supports = [x.dist.support for x in trace.latents.values() if not x.dist.support.discrete]
    ends = [end for x in supports for side in ("low", "high") if isinstance(end := getattr(x, side, None), Value)]
    return trace.sources_of(*(trace.resolve(end.node) for end in ends))


def _log_densities(trace: Trace) -> list[Node]:
    return [shapes.total(trace.resolve(term)) for term in trace.terms.values()]


def drawn_points(trace: Trace, draws: HeldDraws) -> dict[str, np.ndarray]:
    """The draws of the unknowns, with those of all chains on one first axis."""
    joint = draws.joint()
    return {name: joint[name].reshape(-1, *x.shape) for name, x in trace.latents.items()}


def stuck_values(trace: Trace, draws: HeldDraws, methods: Mapping[str, str]) -> Iterator[Finding]:
    """An entry that moved in no chain may be certain. It is stuck if moving one or two such keeps the density high."""
    names = [name for name, method in methods.items() if method in (Role.GIBBS, Role.DISCRETE_METROPOLIS)]
    if Role.SUMMED_OUT in methods.values():  # Each value of a discrete bound is a separate mode for what it bounds.
        names += [name for name in bounding_unknowns(trace) if methods[name] == Role.SUMMED_OUT]
    held = draws.held()
    still = [(name, int(k)) for name in names for k in np.flatnonzero(~np.ptp(held[name].array, axis=1).any(0))]
    if not still:
        return
    (mapper, count), generator, known = mapper_of(trace, _log_densities(trace)), np.random.default_rng(0), set(still)
    count = min(count, 32 * len(still))
    moves, pairs = {name: np.zeros((x.size, count)) for name, x in trace.latents.items()}, []
    for number in range(1, count):  # The first point stays as it is, for comparison.
        one, other = (still[k] for k in generator.integers(len(still), size=2))
        same_row = (other[0], one[1])
        # A constraint most often ties entries at the same place, so every other point tries such a pair.
        pairs.append((one, same_row if number % 2 and same_row != one and same_row in known else other))
        for name, entry in pairs[-1]:
            moves[name][entry, number] = generator.choice([-2, -1, -1, 1, 1, 2])
    probable = np.ones(count - 1, bool)
    drawn = drawn_points(trace, draws)
    for draw in (0, -1):  # One draw alone may be a rare one.
        if probable.any():
            points = [drawn[name][draw][..., None] + x.reshape(*drawn[name].shape[1:], -1) for name, x in moves.items()]
            density = np.sum(mapper(*points), 0)
            probable &= density[1:] > density[0] - COMPARABLE
    if probable.any():
        stuck = tuple(dict.fromkeys(name for name, _ in pairs[probable.argmax()]))
        text = (
            f"The sampler is stuck: some values of {' and '.join(map(repr, stuck))} never changed, though others are "
            "as probable. A constraint or a bound ties them to another variable, and steps move one at a time."
        )
        advice = (
            "Under a constraint, write one in terms of the rest, as in b = total - a, with its density as a "
            "pm.Potential. Under a discrete bound, give the bounded variable fixed bounds and such a potential."
        )
        yield Finding("stuck", text, advice, stuck, str(trace.latents[stuck[0]].source or ""))


def invalid_states(trace: Trace, draws: HeldDraws, methods: Mapping[str, str]) -> Iterator[Finding]:
    """A summed-out state with an invalid parameter loses its weight, and no proposal is rejected to tell of it.

    So this pairs the discrete values of one draw with the continuous values of another.
    """
    summed = [name for name, method in methods.items() if method == Role.SUMMED_OUT]
    hidden = {trace.latents[name].node for name in summed}
    continuous = {x.node for x in trace.latents.values() if not x.dist.support.discrete}
    suspects = []
    if not summed:
        return
    for variable in trace.stochastics.values():
        for requirement in requirements(trace, variable):
            sources = unknowns([holds := trace.resolve(requirement.holds)])
            if not hidden.isdisjoint(sources) and not continuous.isdisjoint(sources):
                suspects.append((variable, requirement, reductions.every(holds)))
    if not suspects:
        return
    mapper, count = mapper_of(trace, [holds for *_, holds in suspects])
    drawn = drawn_points(trace, draws)
    picks = np.random.default_rng(0).integers(len(drawn[summed[0]]), size=(2, count))
    points = [
        np.moveaxis(drawn[name][picks[int(x.node in continuous)]], 0, -1).astype(float)
        for name, x in trace.latents.items()
    ]
    for (variable, requirement, _), valid in zip(suspects, mapper(*points), strict=True):
        if valid.all():
            continue
        others = [x for name, x in zip(trace.terms, _log_densities(trace), strict=True) if name != variable.name]
        if (~valid & np.isfinite(mapper_of(trace, others)[0](*points)).all(0)).any():
            names = tuple(trace.sources_of(trace.resolve(requirement.holds)))
            text = (
                f"The posterior is cut short, since {requirement.fault.description} at some values of "
                f"{' and '.join(map(repr, names))}. Those get no weight."
            )
            advice = "Give the variables behind it priors with the right support, such as HalfNormal for a scale."
            yield Finding("invalid states", text, advice, names, str(variable.source or ""))
            return
