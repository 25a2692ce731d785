"""Fits the factors of a layout's recentred variables to points of the posterior.

A factor exp(shift' x - x' precision x / 2) stands for the rest of the model, whose gradient would then be
shift - precision x. So a factor is found from how that gradient, the `slopes`, varies with x.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pymcx.compiler.simplify import Simplifier
from pymcx.compiler.sums import rewrite_sum
from pymcx.distributions.centring import LocationScale
from pymcx.graph.evaluation import Mapper
from pymcx.graph.gradient import gradients
from pymcx.graph.node import Node, Substitution, placeholder, unknowns
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.model.target.elimination import JointFactor, eliminate
from pymcx.model.target.joint import Joint
from pymcx.model.target.layout import Free, Layout
from pymcx.model.target.skewing import fitted_skew, skewed
from pymcx.target import Recentring
from pymcx.tensors.value import Value

DIFFERENCE = (
    1e-5  # In sds. A difference of gradients over this step keeps some ten digits, and errs by about as little.
)
SMALLEST_VARIANCE = 1e-100  # A scale may underflow, as a spectrum does at high frequencies.


def recentring_of(layout: Layout, resolve: Substitution) -> Recentring | None:
    """The maps with which warm-up refits the factors. `resolve` is the substitution that `layout.forward` gave."""
    if not layout.factors.size:
        return None
    centred = {name: free.node for name, free in layout.free.items()}
    inverse, slopes = dict(centred), {name: shapes.zeros(node.shape) for name, node in centred.items()}
    gradient, from_centred = placeholder((layout.smooth,)), _from_centred(layout, {})
    for free in layout.recentred:
        name, factor = free.variable.name, layout.factor(free)
        assert free.centring is not None
        with layout.trace.working_on(free.variable):
            x, density = free.centring.forward(Value(free.node), *factor)
            stand_in = placeholder(free.node.shape)
            back = free.centring.inverse(Value(stand_in), *factor).node
        # The gradient of the rest of the model at the free coordinates, carried back through the inverse map.
        rest = free.within(gradient) - gradients([density.node], [free.node])[0]
        carried = gradients([back], [stand_in], [rest])[0]
        centred[name], slopes[name] = resolve(x.node), resolve(Substitution({stand_in: x.node})(carried))
        inverse[name] = from_centred(Substitution({stand_in: free.node})(back))
    for free in layout.skewing:
        name, (skew, centre) = free.variable.name, layout.skew(free)
        centred[name], inverse[name] = (skewed(Value(free.node), x, centre)[0].node for x in (skew, -skew))
    if joint := layout.joint:
        centred |= {name: resolve(x) for name, x in layout.joint_values.items()}
        inverse |= zip(joint.names, map(from_centred, joint.inverse(_standardised(layout, joint))), strict=True)
    place = layout.on_position()
    joined = [place(layout.join(list(x.values()))) for x in (centred, inverse, slopes)]
    entries = _entries(layout.recentred)
    return Recentring(
        entries=entries,
        centred=joined[0],
        inverse=joined[1],
        gradient=gradient,
        slopes=joined[2],
        size=len(entries) + (joint.size if joint else 0),
        neutral=layout.neutral,
        fitted=_Fitter(layout, lambda node: place(from_centred(node))),
        mixes=joint is not None,
        unskewed=functools.partial(_unskewed, layout) if layout.skewing else None,
    )


def _unskewed(layout: Layout, centred: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`Recentring.unskewed`."""
    factors, entries = factors.copy(), _entries(layout.skewing)
    factors[entries], factors[layout.smooth + entries] = fitted_skew(centred[entries])
    return factors


def _entries(variables: Iterable[Free]) -> np.ndarray:
    return np.r_[(*(free.span for free in variables), slice(0))].astype(int)


def _from_centred(layout: Layout, others: dict[str, Node]) -> Substitution:
    """Puts the variables in terms of free coordinates that are read as centred, or of the `others` in their place."""
    resolve = Substitution()
    for free in layout.each_free(resolve):
        value = free.support.constrain(Value(others.get(free.variable.name, free.node)))[0].node
        resolve.define(free.variable.node, resolve(shapes.broadcast(value, free.variable.shape)))
    return resolve


def _standardised(layout: Layout, joint: Joint) -> list[Node]:
    return [(layout.free[x.variable.name].node - x.loc) / x.spread for x in joint.members]


def _median(rows: np.ndarray) -> np.ndarray:
    """The median of each row, with NaN counted as large."""
    ordered, count = np.sort(rows, 1), rows.shape[1]
    return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2


def _alone(values: np.ndarray, slopes: np.ndarray, chains: int) -> np.ndarray:
    """For each row, the precision sd(slopes) / sd(values), and the shift mean(slopes) + precision * mean(values).

    The points take the `chains` in turn, and the result is the median over the chains, so that a stray one has no say.
    """
    values, slopes = (np.ascontiguousarray(x.reshape(len(x), -1, chains).swapaxes(0, 1)) for x in (values, slopes))
    # Measured from its first point, a chain that stood still has no spread at all, rather than one made of rounding.
    precision = _median((slopes - slopes[0]).std(0) / (values - values[0]).std(0))
    return np.stack([precision, _median(slopes.mean(0) + precision[:, None] * values.mean(0))])


def _is_own_slope(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """For each row, whether its own value explains most of the variance of its slope."""
    values, slopes = (x - x.mean(1, keepdims=True) for x in (values, slopes))
    return np.asarray((values * slopes).sum(1) ** 2 > (values**2).sum(1) * (slopes**2).sum(1) / 2)


def _in_rows(values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """By least squares, minus the slope of each of `slopes` in each of `values`. Both are [row, entry, point]."""
    deviations = values - values.mean(-1, keepdims=True)
    unit = np.linalg.norm(deviations, axis=-1, keepdims=True)
    deviations = np.nan_to_num(deviations / unit, posinf=0, neginf=0)
    gram = deviations @ deviations.mT + 1e-12 * np.eye(values.shape[1])
    return np.asarray(-(np.linalg.solve(gram, deviations @ slopes.mT) / unit).mT)


def _without_negative_curvature(precisions: np.ndarray) -> np.ndarray:
    """For a stack of matrices. The curvature is judged on a unit diagonal, so that units do not matter."""
    root = np.sqrt(np.abs(precisions.diagonal(0, 1, 2)))[:, None]
    unit = np.nan_to_num((precisions + precisions.mT) / (2 * root * root.mT), posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(unit)
    half = root.mT * vectors * np.sqrt(np.maximum(values, 0))[:, None]
    return np.asarray(half @ half.mT)


@dataclasses.dataclass(eq=False)
class _Fitter:
    """`Recentring.fitted`. `at_centred` puts an expression in terms of a position that is read as centred."""

    layout: Layout
    at_centred: Callable[[Node], Node]

    def __call__(self, centred: np.ndarray, slopes: np.ndarray, factors: np.ndarray, chains: int = 1) -> np.ndarray:
        layout, fitted = self.layout, factors.copy()
        own = fitted[: 2 * layout.smooth].reshape(2, -1)
        entries = _entries(x for x in layout.recentred if x.variable.name not in layout.extras)
        values, slopes, partners = self._as_felt(centred, slopes)
        if len(entries):
            found = _alone(values[entries], slopes[entries], chains)
            own[:, entries] = np.where(np.isfinite(found).all(0), found, own[:, entries])
        for span in self._with_local_scales:
            own[:, span] *= _is_own_slope(values[span], slopes[span])
        for name, extra in layout.extras.items():
            span, count = layout.free[name].span, centred.shape[1]
            if name in partners:
                x, pull = np.concatenate([values[span, None], partners[name]], 1), slopes[span, None]
                precision = _in_rows(x, pull)
                precision *= precision[:, :, :1] > 0
                arrays = precision[:, 0, 0], precision[:, 0, 1:].T
            else:
                x, pull = (a[span].reshape(-1, layout.free[name].node.shape[-1], count) for a in (values, slopes))
                precision = _without_negative_curvature(_in_rows(x, pull))
                arrays = precision.diagonal(0, 1, 2), precision
            shift = pull.mean(-1, keepdims=True) + precision @ x.mean(-1, keepdims=True)
            if np.isfinite(shift).all():
                own[0, span], own[1, span], fitted[extra] = arrays[0].ravel(), shift.ravel(), arrays[1].ravel()
        if layout.joint and (factor := self._joint(centred)):
            fitted[-layout.joint.factor.size :] = np.concatenate([x.ravel() for x in factor])
        return fitted

    def _as_felt(self, centred: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """The values and slopes with the gains taken in, and the partners' values as [entry, partner, point]."""
        ties = self.layout.ties
        if not ties:
            return centred, slopes, {}
        values, slopes, partners = centred.copy(), slopes.copy(), {}
        for (name, tie), mapper in zip(ties.items(), self._ties, strict=True):
            gain, *others = mapper(centred)
            values[self.layout.free[name].span] *= gain
            slopes[self.layout.free[name].span] /= gain
            if tie.partners:
                partners[name] = np.stack(others, 1)
        return values, slopes, partners

    @functools.cached_property
    def _with_local_scales(self) -> list[slice]:
        """The spans of variables that have an unknown scale for each entry, as a shrinkage prior does.

        Such an entry ranges over orders of magnitude. If its slope follows the other entries, then what the data say
        of it depends on which of them are large, and no fixed factor is better than none.
        """
        spans = []
        for free in self.layout.recentred:
            if isinstance(free.centring, LocationScale) and free.node.size > 1:
                scales = unknowns([self.layout.trace.resolve(free.centring.spread.node)])
                if any(scale.size == free.node.size for scale in scales):
                    spans.append(free.span)
        return spans

    @functools.cached_property
    def _ties(self) -> list[Mapper]:
        mappers = []
        for name, tie in self.layout.ties.items():
            nodes = shapes.broadcast(tie.gain, self.layout.free[name].node.shape), *tie.partners
            mappers.append(Mapper([self.layout.position], [self.at_centred(shapes.flatten(x)) for x in nodes]))
        return mappers

    @functools.cached_property
    def _joint(self) -> "_JointFitter":
        assert self.layout.joint is not None
        return _JointFitter(self.layout, self.layout.joint, self.at_centred)


class _JointFitter:
    """Finds the joint factor from the curvature of the rest of the model, by differences of its gradient."""

    def __init__(self, layout: Layout, joint: Joint, at_centred: Callable[[Node], Node]) -> None:
        self._joint, position, standard = joint, layout.position, placeholder((joint.size,))
        self._scaled = Mapper([position], [at_centred(joint.scale * layout.join(_standardised(layout, joint)))])
        self._usual = Mapper([position], [at_centred(joint.scale), at_centred(joint.variances)])
        pieces = joint.split(standard)
        resolve, place = _from_centred(layout, joint.placed(pieces)), layout.on_position()
        terms = [layout.trace.terms[name] for name in layout.plan.terms if name not in joint.names] + joint.own_terms()
        density = rewrite_sum(map(resolve, terms), Simplifier()).value
        self._slopes = Mapper([standard], [place(gradients([density], [standard])[0])], [position])
        priors = _normal_priors(layout, joint, pieces)
        self._prior = -Mapper([standard], gradients(priors, [standard]))(np.eye(joint.size))[0]

    def __call__(self, centred: np.ndarray) -> JointFactor[np.ndarray] | None:
        """At the mean of the columns of `centred`; None if there is no proper Gaussian there."""
        joint, middle, (scaled,) = self._joint, centred.mean(1), self._scaled(centred)
        scale, variances = self._usual(middle[:, None])
        point, step = scaled.mean(1), DIFFERENCE * scaled.std(1)
        for member, entries in zip(joint.members, joint.spans, strict=True):
            if not member.is_fixed:  # Its entries are in one unit, and some may have all but no spread.
                step[entries] = step[entries].max()
        scale = np.where(scale**2 < SMALLEST_VARIANCE, math.sqrt(SMALLEST_VARIANCE), scale)
        probes = point[:, None] + np.eye(joint.size, joint.size + 1) * step[:, None]
        slopes = self._slopes(probes / scale, middle)[0] / scale
        curvature, variances = (slopes[:, -1:] - slopes[:, :-1]) / step, np.maximum(variances[:, 0], SMALLEST_VARIANCE)
        if not (np.isfinite(curvature).all() and np.isfinite(variances).all()):
            return None
        try:
            (curvature,) = _without_negative_curvature(curvature[None])
            shift = slopes[:, -1] + curvature @ point
            factor = eliminate(curvature, shift, self._prior, joint.bounds, variances, joint.owners)
        except (np.linalg.LinAlgError, ValueError):
            return None
        return factor if all(np.isfinite(x).all() for x in factor) else None


def _normal_priors(layout: Layout, joint: Joint, standard: Sequence[Node]) -> list[Node]:
    """The log densities of the standardised members, where an entry with heavier tails counts as a normal."""
    terms = []
    for member, z in zip(joint.members, standard, strict=True):
        with layout.trace.working_on(member.variable):
            is_own = member.is_correlated or not member.variable.dist.proper
            terms.append(member.standard(Value(z)).node if is_own else -0.5 * ew.square(z))
    return terms
