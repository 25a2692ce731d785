"""Candidate starting points, in free coordinates with every variable centred.

Half of them lie near the prior's centre, from where most models are easiest to fit. The others cover the prior's
width, and the modes that the model declares: the values of its finite unknowns, and the components of its mixtures.
"""

import copy
import functools
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from pymcx.compiler.dependence import apart, involving, partition, sum_by_owner
from pymcx.distributions.univariate.mixture import Mixture
from pymcx.distributions.variable import Stochastic
from pymcx.errors import ArgumentError
from pymcx.graph.evaluation import Mapper
from pymcx.graph.node import Node, Substitution, placeholder, unknowns
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.graph.ops.random import KEY
from pymcx.model.inspection.debug import Inspection
from pymcx.model.target.heavy_tails import heavy_entries
from pymcx.model.target.layout import Free, Layout
from pymcx.model.target.needles import needle_entries
from pymcx.target import Role
from pymcx.tensors import formulas as f
from pymcx.tensors.noise import Noise
from pymcx.tensors.value import Value, as_value

NEAR_ATTEMPTS = 3  # So many attempts stay near the prior's centre, before its tails and ever wider boxes are tried.
SHIFTS = [sign * 2.0**power for power in range(31) for sign in (1, -1)]  # A count that is ruled out tries these.
POOL = 64  # The wide starts are chosen among so many draws, whose extremes are about the prior's 1% and 99% points.
FEW_DIMENSIONS = 16  # In more, any draws lie about equally far apart, so choosing among them gains nothing.

# Blocks of chains start in threads. A draw or a density may add ops to the model's tf.Graph, which takes one at a time.
_building = threading.RLock()


def _farthest(pool: np.ndarray, taken: np.ndarray, count: int) -> np.ndarray:
    """`count` columns of `pool`, each as far as can be from those `taken` and those before it, measured in ranks."""
    points = np.hstack([taken, pool])
    ranks, chosen = points.argsort(1).argsort(1).astype(float), list(range(taken.shape[1]))
    lengths = (ranks**2).sum(0)
    distances = lengths[:, None] + lengths - 2 * ranks.T @ ranks
    for _ in range(count):
        chosen.append(int(distances[chosen].min(0).argmax()))
    return points[:, chosen[-count:]]


def _spread_out(generator: np.random.Generator, size: int, width: int) -> np.ndarray:
    """A Latin hypercube from -1 to 1. By chance alone, most chains may start on the side of a poor mode."""
    offsets = generator.random((size, width))
    return (generator.permuted(np.broadcast_to(np.arange(width), offsets.shape), axis=1) + offsets) * (2 / width) - 1


class Starts:
    """The `StartingPoints` of a model. Variables that the user gave a value keep it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._mappers: dict[tuple[bool, tuple[str, ...]], Mapper] = {}

    def __call__(
        self, generator: np.random.Generator, width: int, attempt: int, given: Sequence[Mapping[str, np.ndarray]]
    ) -> np.ndarray:
        """See `StartingPoints`. Only the first attempt has wide starts, and not if the user said where to start."""
        if attempt == 0:
            for point in given:
                self._check_left_out(point)
        size, far = self.layout.position.size, attempt - NEAR_ATTEMPTS
        wide = width // 2 if attempt == 0 and not given else 0
        jitter = _spread_out(generator, size, width - wide)
        if far >= 0:  # These attempts take turns: the prior, a box with sides of many sizes, and a cube of any size.
            jitter *= np.exp(generator.uniform(-2, min(1 + far / 4, 20), jitter.shape if far % 3 == 1 else width))
        starts, key = np.empty_like(jitter), float(generator.integers(2**52))
        named = [tuple(name for name in point if name in self.layout.free) for point in given] or [()] * (width - wide)
        for names in dict.fromkeys(named):
            chains = [chain for chain, own in enumerate(named) if own == names]
            values = {name: np.stack([given[chain][name] for chain in chains], -1) for name in names}
            starts[:, chains] = self._points(far >= 0 and far % 3 == 0, jitter[:, chains], key, values)
            if attempt < 2 * NEAR_ATTEMPTS:
                starts[:, chains] = self._mended(starts[:, chains], names)
        if not wide:
            return starts
        if size > FEW_DIMENSIONS:
            return np.hstack([starts, self.from_prior(generator, wide)])
        return np.hstack([starts, _farthest(self.from_prior(generator, max(POOL, wide)), starts, wide)])

    def from_prior(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """See `StartingPoints`. An improper prior gets a logistic spread, which is uniform between two bounds."""
        jitter = generator.logistic(size=(self.layout.position.size, count))
        return self._points(True, jitter, float(generator.integers(2**52)), {})

    def from_draws(self, generator: np.random.Generator, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """See `StartingPoints`."""
        count = next(iter(draws.values())).shape[-1]
        return self._points(False, _spread_out(generator, self.layout.position.size, count), 0.0, draws)

    def centre(self, width: int) -> np.ndarray:
        """See `StartingPoints`."""
        return self._points(False, np.zeros((self.layout.position.size, width)), 0.0, {})

    @functools.cached_property
    def needle_entries(self) -> np.ndarray:
        """See `StartingPoints`."""
        return needle_entries(self.layout)

    @functools.cached_property
    def heavy_entries(self) -> tuple[np.ndarray, np.ndarray]:
        """See `StartingPoints`."""
        return heavy_entries(self.layout)

    def _points(self, from_prior: bool, jitter: np.ndarray, key: float, given: Mapping[str, np.ndarray]) -> np.ndarray:
        kind = from_prior, tuple(given)
        with _building:
            if kind not in self._mappers:
                self._mappers[kind] = self._build(*kind)
        return self._mappers[kind](jitter, np.full(jitter.shape[1], key), *given.values())[0]

    def _check_left_out(self, point: Mapping[str, np.ndarray]) -> None:
        """The sampler never meets a value for a variable that it leaves out, so an impossible one is refused here."""
        trace = self.layout.trace
        left_out = {trace.latents[name].node for name in point if name not in self.layout.free}
        if not left_out:
            return
        inspection, settled = Inspection(trace, point), {trace.latents[name].node for name in point}
        for name, term in trace.terms.items():
            sources = set(unknowns([trace.resolve(term)]))
            if sources & left_out and sources <= settled and not np.isfinite(inspection.terms[name]).all():
                problems = "\n".join(inspection.problems()[name])
                raise ArgumentError(f"init has zero density:\n{problems}", trace.variables[name].source)

    def _mended(self, starts: np.ndarray, given: tuple[str, ...]) -> np.ndarray:
        """Shifts each block of discrete entries that is ruled out, such as a population below its largest count.

        By chance alone, many entries are all valid only where all are absurdly large.
        """
        with _building:
            by_block = self._by_block
        for name, (span, blocks, density) in by_block.items():
            first, ruled_out = starts[span].copy(), ~np.isfinite(density(starts)[0]) & (name not in given)
            for shift in SHIFTS:
                if not ruled_out.any():
                    break
                starts[span] = np.where(ruled_out[blocks], first + shift, starts[span])
                ruled_out &= ~np.isfinite(density(starts)[0])
            starts[span] = np.where(ruled_out[blocks], first, starts[span])
        return starts

    @functools.cached_property
    def _by_block(self) -> dict[str, tuple[slice, np.ndarray, Mapper]]:
        """For each discrete variable: its span, each entry's block, and each block's log density at a position."""
        names = [name for name, x in self.layout.free.items() if x.support.discrete and x.node.size]
        if not names:
            return {}
        plain, found = Layout(self.layout.trace, self.layout.plan, recentre=False), {}
        terms, place = plain.forward(jacobian=False)[1], plain.on_position()
        summed = involving(terms, [node for group in plain.plan.groups for node in group.members])
        for name in names:
            free = plain.free[name]
            own = [term for term in involving(terms, [free.node]) if term not in summed]
            count, blocks, owners = partition(own, apart([free.node]))
            pieces = [sum_by_owner(term, owner, count) for term, owner in zip(own, owners, strict=True)]
            density = Mapper([plain.position], [place(sum(pieces, shapes.zeros((count,))))])
            found[name] = free.span, blocks[free.node], density
        return found

    def _build(self, from_prior: bool, names: tuple[str, ...]) -> Mapper:
        layout, resolve = self.layout, Substitution()
        given = {name: placeholder(layout.free[name].variable.shape) for name in names}
        found: dict[str, Node] = {}
        for name, variable in layout.trace.variables.items():
            with layout.trace.working_on(variable):
                if variable.definition is not None:
                    value = variable.definition
                elif name in layout.free:
                    free = layout.free[name]
                    found[name] = resolve(self._start_of(free, given.get(name), from_prior))
                    value = free.support.constrain(Value(stand_in := placeholder(free.node.shape)))[0].node
                    resolve.define(stand_in, found[name])
                elif from_prior and name in layout.plan.finite:
                    value = self._draw(layout.trace.latents[name]).node
                else:
                    value = layout.trace.latents[name].dist.mode().node
                resolve.define(variable.node, resolve(value))
        position = layout.join([shapes.broadcast(found[name], free.node.shape) for name, free in layout.free.items()])
        return Mapper([layout.position, KEY, *given.values()], [position])

    def _start_of(self, free: Free, given: Node | None, from_prior: bool) -> Node:
        dist, jitter = free.variable.dist, free.within(self.layout.position)
        if given is not None:
            usual = free.support.constrain(Value(self._start_of(free, None, False)))[0].node
            return free.support.unconstrain(Value(ew.where(ew.equal(given, given), given, usual))).node
        centre = free.support.unconstrain(dist.mode()).node
        if dist.support.discrete:
            near = centre + ew.rint(jitter * 0.5 * (1 + ew.sqrt(ew.absolute(centre))))
            inside = dist.support.contains(free.support.constrain(Value(near))[0]).node
            near = ew.where(shapes.reshape(inside, inside.shape + (1,) * (near.ndim - inside.ndim)), near, centre)
        elif free.centring:  # It is spread as its prior is, however narrow that may be.
            nothing = Value(shapes.zeros(free.node.shape))
            near = free.centring.forward(Value(jitter), nothing, nothing)[0].node
        else:
            own = dist.support.constrain(Value(dist.support.unconstrain(dist.mode()).node + jitter))[0]
            on_own_scale = self.layout.plan.methods[free.variable.name].proposal_sd is not None
            near = free.support.unconstrain(own).node if on_own_scale else centre + jitter
        if not (from_prior and dist.can_draw()):
            return near
        drawn = free.support.unconstrain(self._draw(free.variable)).node
        return ew.where(ew.isfinite(drawn), drawn, near)

    def _draw(self, variable: Stochastic) -> Value:
        """From its prior, but with an equal chance for each declared mode: the data may favour one that is rare."""
        dist, noise = variable.dist, Noise(variable.name)
        if isinstance(dist, Mixture):
            dist = copy.copy(dist)
            dist.probs = as_value(np.full(dist.probs.shape, 1 / dist.probs.shape[-1]))
        drawn = dist.draw(noise) if dist.can_draw() else dist.mode()
        finite, role = self.layout.plan.finite.get(variable.name), self.layout.plan.methods[variable.name].role
        if finite and role in (Role.SUMMED_OUT, Role.GIBBS):
            even = finite.lowest + f.floor(noise.uniform(size=variable.shape) * finite.choices)
            return f.where(dist.log_prob(even) > -np.inf, even, drawn)
        return drawn
