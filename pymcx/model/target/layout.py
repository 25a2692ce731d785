"""Rewrites a model's variables in free coordinates: transformed to R^n, and recentred where a scale is random."""

import dataclasses
import graphlib
import math
from collections.abc import Iterator

import numpy as np

from pymcx.distributions.centring import Centring
from pymcx.distributions.multivariate.centring import LocationFactor
from pymcx.distributions.supports import Interval, Support
from pymcx.distributions.univariate.spreads import support_as_spread
from pymcx.distributions.univariate.truncated_centring import TruncatedCentring
from pymcx.distributions.variable import Stochastic
from pymcx.graph.node import Node, Substitution, placeholder, unknowns
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.model.target.gaussians import ONE, choose_joint, choose_ties, find_gaussians, noise_scale, with_ancestors
from pymcx.model.target.joint import Joint
from pymcx.model.target.plan import Plan
from pymcx.model.target.skewing import skewed
from pymcx.model.trace import Trace
from pymcx.target import Role
from pymcx.tensors.value import Value

DEEPEST_NESTING = 200  # Each level of recentred variables is compiled apart, so a longer chain of them is left centred.
SHORT_ROW = 8  # The first stages have too few points to fit a precision matrix to a longer row.
FEW_SPREADS = 32  # More are the local scales of a shrinkage prior, for which skewing would slow every gradient.
LARGE_EVENT = 48  # The dense metric copes with the fixed correlations of an event of up to so many entries.


@dataclasses.dataclass(frozen=True, eq=False)
class Free:
    """One sampled variable: its free coordinates `node`, and its `span` of the position."""

    variable: Stochastic
    node: Node
    span: slice
    support: Support
    centring: Centring | None

    def within(self, vector: Node) -> Node:
        return shapes.reshape(shapes.section(vector, 0, self.span.start, self.span.stop), self.node.shape)


def _in_long_chains(trace: Trace) -> set[str]:
    """The variables of a series that was written as a Python loop, each the parent of the next."""
    if len(trace.latents) <= DEEPEST_NESTING:
        return set()
    parents: dict[Node, list[Node]] = {}
    depth: dict[Node, int] = {}
    for variable in trace.latents.values():
        found = unknowns(trace.resolve(x.node) for x, _ in variable.dist.parameters().values())
        parents[variable.node] = [parent for parent in found if parent in depth]
        depth[variable.node] = 1 + max((depth[parent] for parent in parents[variable.node]), default=0)
    chained = {node for node in depth if depth[node] > DEEPEST_NESTING}
    for node in reversed(depth):
        if node in chained:
            chained.update(parent for parent in parents[node] if parent.shape == node.shape)
    return {name for name, variable in trace.latents.items() if variable.node in chained}


def _competing_scales(trace: Trace, scales: set[Node]) -> set[Node]:
    """Those that share a series or a process with another. The data may then give all the variance to that one."""
    found: set[Node] = set()
    for variable in trace.stochastics.values():
        if scales and variable.dist.event_shape:
            own = scales & set(unknowns(trace.resolve(x.node) for x, _ in variable.dist.parameters().values()))
            found |= own if sum(x.size for x in own) > 1 else set()
    return found


class Layout:
    """The sampled variables along the position, those with a gradient first.

    `factors` holds a precision for each smooth entry, then a shift for each, then the `extras`, then the joint factor.

    Attributes:
        joint: The change of variables for the unknowns that move jointly, if any do.
        recentred: The other variables that are recentred, each by its own `Centring`.
        ties: Those of them that the data tie to others, entry by entry.
        extras: Where the factors hold a variable's couplings to its partners, or a precision matrix for each row.
        spreads: The unknowns that set the spread of a recentred variable.
        skewing: The scales whose skew warm-up takes out. The places of a precision and a shift hold its size and
            centre.
    """

    def __init__(self, trace: Trace, plan: Plan, recentre: bool) -> None:
        self.trace, self.plan = trace, plan
        gaussians = find_gaussians(trace, plan) if recentre else {}
        members = choose_joint(trace, plan, gaussians.values())
        noise = noise_scale(trace, plan, members) if members else ONE
        self.joint, earlier = Joint(members, noise) if members else None, with_ancestors(trace, [noise])
        others = [x for x in gaussians.values() if x not in members and x.variable.node not in earlier]
        self.ties = choose_ties(trace, others)
        self.free: dict[str, Free] = {}
        sampled = [name for name, x in plan.methods.items() if x.role not in (Role.SUMMED_OUT, Role.AFTERWARDS)]
        end = self.smooth = 0
        chained = _in_long_chains(trace)
        for name in sorted(sampled, key=lambda name: plan.methods[name].role is not Role.GRADIENT):
            variable, (role, proposal_sd) = trace.latents[name], plan.methods[name]
            with trace.working_on(variable):
                support = variable.dist.support
                if proposal_sd is not None and isinstance(support, Interval) and not support.discrete:
                    support = Interval()  # The user's proposal is on the variable's own scale.
                centring = (
                    self._centring(variable) if recentre and role is Role.GRADIENT and name not in chained else None
                )
            if isinstance(centring, TruncatedCentring):  # It keeps the variable within its bounds by itself.
                support = Interval()
            node = placeholder(support.free_shape(variable.shape), whole=support.discrete)
            self.free[name] = Free(variable, node, slice(end, end + node.size), support, centring)
            end += node.size
            self.smooth = end if role is Role.GRADIENT else self.smooth
        self.position = placeholder((end,))
        self.ties = {name: tie for name, tie in self.ties.items() if self.free[name].centring}
        self.recentred = [x for name, x in self.free.items() if x.centring and gaussians.get(name) not in members]
        spreads = [trace.resolve(x.centring.spread.node) for x in self.recentred if x.centring]
        self.spreads = set(unknowns([*spreads, *(x.scale for x in members), *(x.gain for x in self.ties.values())]))
        for name, free in self.free.items():
            if free.variable.node in self.spreads and not free.centring and plan.methods[name].role is Role.GRADIENT:
                with trace.working_on(free.variable):
                    self.free[name] = dataclasses.replace(free, support=support_as_spread(free.variable.dist))
        self.skewing = self._scales() if recentre else []
        self._lay_out_factors()

    def _scales(self) -> list[Free]:
        """The spreads and the competing scales, of those that have a lower bound and move by their gradient."""
        few = [x for x in self.free.values() if x.span.stop <= self.smooth and 0 < x.node.size <= FEW_SPREADS]
        bounded = [x for x in few if not x.centring and isinstance(x.support, Interval) and x.support.low is not None]
        positive = {x.variable.node for x in bounded if x.support.ends[1] is None}
        wanted = self.spreads | _competing_scales(self.trace, positive)
        return [x for x in bounded if x.variable.node in wanted]

    def _lay_out_factors(self) -> None:
        end = 2 * self.smooth if self.recentred or self.joint or self.skewing else 0
        self.extras: dict[str, slice] = {}
        for free in self.recentred:
            name, shape = free.variable.name, free.node.shape
            columns = len(self.ties[name].partners) if name in self.ties else 0
            if isinstance(free.centring, LocationFactor) and 1 < shape[-1] <= min(SHORT_ROW, free.node.size // 2):
                columns = shape[-1]
            if columns:
                self.extras[name] = slice(end, end + columns * free.node.size)
                end = self.extras[name].stop
        self.neutral = np.concatenate([np.zeros(end), self.joint.neutral if self.joint else []])
        self.factors = placeholder(self.neutral.shape)
        self.joint_values: dict[str, Node] = {}
        self._joint_terms: list[Node] = []
        if joint := self.joint:
            joint.factor = shapes.section(self.factors, 0, end, self.factors.size)
            standard, self._joint_terms = joint.forward([self.free[name].node for name in joint.names])
            self.joint_values = joint.placed(standard)
            self._joint_terms += joint.own_terms()
            for member, z in zip(joint.members, standard, strict=True):
                with self.trace.working_on(member.variable):
                    self._joint_terms.append(member.standard(Value(z)).node)

    def _centring(self, variable: Stochastic) -> Centring | None:
        """Its recentring, if it has a funnel or correlations that the metric cannot follow."""
        centring = variable.dist.centring()
        if centring is None:
            return None
        parents = unknowns(self.trace.resolve(x.node) for x, _ in variable.dist.parameters().values())
        if any(parent.attrs.get("whole") for parent in parents):
            return None  # Its value would move with a discrete unknown, and so would all that uses it.
        is_random = self.trace.resolve(centring.spread.node).value is None or variable.name in self.ties
        return centring if is_random or math.prod(variable.dist.event_shape) > LARGE_EVENT else None

    def factor(self, free: Free) -> tuple[Value, Value]:
        """The precision and the shift that warm-up has chosen for a recentred variable, given any partners."""
        name, shape = free.variable.name, free.node.shape
        precision, shift = (free.within(shapes.section(self.factors, 0, k, k + self.smooth)) for k in (0, self.smooth))
        precision = ew.absolute(precision)  # It is never negative, and this lets the compiler see that.
        span = self.extras.get(name, slice(0, 0))
        extra = shapes.section(self.factors, 0, span.start, span.stop)
        if tie := self.ties.get(name):
            for number, partner in enumerate(tie.partners):
                shift -= shapes.row(shapes.reshape(extra, (len(tie.partners), *shape)), number) * partner
            return Value(precision * ew.square(tie.gain)), Value(shift * tie.gain)
        return Value(shapes.reshape(extra, (*shape, shape[-1])) if extra.size else precision), Value(shift)

    def skew(self, free: Free) -> tuple[Value, Value]:
        """The size and the centre of the skew that warm-up has found in a scale."""
        centres = shapes.section(self.factors, 0, self.smooth, 2 * self.smooth)
        return Value(free.within(self.factors)), Value(free.within(centres))

    def on_position(self) -> Substitution:
        """Puts each variable's free coordinates in terms of the one position vector."""
        return Substitution({free.node: free.within(self.position) for free in self.free.values()})

    def join(self, pieces: list[Node]) -> Node:
        return shapes.concatenate(shapes.zeros((0,)), *map(shapes.flatten, pieces), axis=0)

    def _order(self) -> list[str]:
        """The variables in order of creation, as far as each can still follow all that its coordinates need."""
        trace = self.trace
        if not (self.joint or self.ties):
            return list(trace.variables)
        needs = {name: [tie.gain, *tie.partners] for name, tie in self.ties.items()}
        needs |= {name: [value] for name, value in self.joint_values.items()}
        sources = {}
        for name, variable in trace.variables.items():
            nodes = [*trace.made_of(variable), *needs.get(name, [])]
            sources[name] = [source for source in trace.sources_of(*nodes) if source != name]
        return list(graphlib.TopologicalSorter(sources).static_order())

    def each_free(self, resolve: Substitution) -> Iterator[Free]:
        """The sampled variables, each after all that it needs. The caller defines each in `resolve`."""
        for name in self._order():
            variable = self.trace.variables[name]
            if variable.definition is not None:
                resolve.define(variable.node, resolve(variable.definition))
            elif name in self.free:
                with self.trace.working_on(variable):
                    yield self.free[name]

    def forward(self, jacobian: bool) -> tuple[Substitution, list[Node]]:
        """A substitution that puts variables in terms of the free coordinates, and the terms of their log density."""
        resolve, terms = Substitution(), list[Node]()
        for free in self.each_free(resolve):
            value, own = self._value_and_terms(free, jacobian)
            resolve.define(free.variable.node, resolve(shapes.broadcast(value.node, free.variable.dist.shape)))
            terms += map(resolve, own)
        others = [self.trace.terms[name] for name in self.plan.terms if name not in self.free]
        return resolve, terms + [resolve(term) for term in self._joint_terms + others]

    def _value_and_terms(self, free: Free, jacobian: bool) -> tuple[Value, list[Node]]:
        """One variable as a function of its free coordinates, and the terms of their log prior density."""
        dist = free.variable.dist
        if (centred := self.joint_values.get(free.variable.name)) is not None:
            return free.support.constrain(Value(centred))[0], [ew.where(dist.is_valid().node, 0.0, -math.inf)]
        if free.centring:
            x, density = free.centring.forward(Value(free.node), *self.factor(free))
            return free.support.constrain(x)[0], [density.node, ew.where(dist.is_valid().node, 0.0, -math.inf)]
        usual, log_slope = skewed(Value(free.node), *self.skew(free)) if free in self.skewing else (Value(free.node), 0)
        value, log_jacobian = free.support.constrain(usual)
        in_support = not free.support.discrete and self.plan.methods[free.variable.name].proposal_sd is None
        prior = dist.log_prob(free.variable, in_support).node
        return value, [prior, (log_jacobian + log_slope).node] if jacobian else [prior]
