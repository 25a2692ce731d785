"""Faults of the data that no single array shows: gaps that reach the model, and rows that are paired wrongly."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymcx.distributions.variable import Stochastic, Variable
from pymcx.errors import DataError, Error, MismatchError, ModelError, has, offenders
from pymcx.graph.evaluation import evaluate
from pymcx.graph.node import CONSTANT, Node, descendants, unknowns, walk
from pymcx.graph.ops import shapes
from pymcx.model.config import leaves
from pymcx.model.probes import named_points
from pymcx.model.trace import Trace
from pymcx.tensors.axes import Axis, names_levels, show_labels
from pymcx.tensors.data import Data
from pymcx.tensors.dims import Dim

# This replaces a gap, to see whether the gap is at fault. It is valid as a scale, a probability or in a log.
_STAND_IN = 0.83
FILL_GAPS = "Drop or fill those rows; or, for gaps, make that predictor an observed variable, and they are imputed."


def check_alignment(trace: Trace) -> None:
    """Refuses two pandas indexes with the same labels in different orders, unless a Dim pairs them by those labels."""
    given = [*leaves(trace.cfg), *leaves(trace.observations)]
    indexes = [(name, x.row_labels) for name, x in given if isinstance(x, Data) and x.row_labels is not None]
    distinct: list[tuple[str, pd.Index]] = []
    for name, labels in indexes + trace.watch.indexes:
        if any(labels.equals(theirs) for _, theirs in distinct):
            continue
        for other, theirs in distinct:
            is_shuffled = len(labels) == len(theirs) and labels.isin(theirs).all() and theirs.isin(labels).all()
            if is_shuffled and not (_labels_a_dim(trace, labels, name) or _labels_a_dim(trace, theirs, other)):
                row = np.argmax(labels.to_numpy() != theirs.to_numpy())
                raise MismatchError(
                    f"The index differs between {other} and {name}: they hold the same labels in different orders "
                    f"(position {row} is {theirs[row]} in {other} and {labels[row]} in {name}). Put them in one order "
                    "first, with .reindex or .sort_index; or name that axis with a pm.Dim of those labels."
                )
        distinct.append((name, labels))


def _labels_a_dim(trace: Trace, labels: pd.Index, owner: str) -> bool:
    dims = {dim for variable in trace.variables.values() for dim in variable.dims if isinstance(dim, Dim)}
    dims |= {lookup.dim for lookup in trace.watch.lookups}
    return labels.is_unique and any(
        dim.axis.labels.isin(labels).any() and names_levels(Axis(labels, labels.name), dim.axis, owner) for dim in dims
    )


def check_lookups(trace: Trace) -> None:
    """Refuses an array that is in the order of one Dim's levels, and is indexed by a Dim that orders them otherwise."""
    first: dict[tuple[Node, int], Dim] = {}
    owners = {variable.node: variable for variable in trace.variables.values()}
    declared = {dim for variable in owners.values() for dim in variable.dims if isinstance(dim, Dim)}
    for array, axis, _, used, by_codes, source in trace.watch.lookups:
        owner = owners.get(array)
        own = owner.dims[axis] if owner is not None and axis < len(owner.dims) else None
        if isinstance(own, Dim):
            rivals = [own] if (_are_shuffled(own, used) if by_codes else not _are_alike(own, used)) else []
        else:
            known = [first.setdefault((array, axis), used)]
            rivals = [dim for dim in known if _are_shuffled(dim, used)]
            inherited = _dims_behind(array, owners) if any(_are_shuffled(dim, used) for dim in declared) else []
            if not any(_are_alike(dim, used) for dim in inherited):
                rivals += [dim for dim in inherited if _are_shuffled(dim, used)]
        if rivals:
            rival = rivals[0]
            raise ModelError(
                f"{'An array' if owner is None else repr(owner.name)} has one entry per level of the Dim "
                f"{rival.name!r}, and is indexed by the Dim {used.name!r}, whose levels differ: "
                f"{show_labels(rival.levels)} against {show_labels(used.levels)}. If both label the same things, "
                "make both columns pandas Categoricals with the same categories.",
                source,
            )


def _are_alike(dim: Dim, other: Dim) -> bool:
    return dim is other or np.array_equal(dim.levels, other.levels)


def _are_shuffled(dim: Dim, other: Dim) -> bool:
    """Whether they label the same things differently. Unrelated Dims may well share some numbers, or one word."""
    if len(dim) != len(other) or _are_alike(dim, other):
        return False
    shared = pd.Index(np.asarray(dim.levels)).isin(np.asarray(other.levels))
    return bool(shared.all() or (dim.levels.dtype.kind in "OU" and shared.mean() > 0.5))


def _dims_behind(array: Node, owners: Mapping[Node, Variable]) -> list[Dim]:
    """The Dims of the nearest variables that have any, among those of which `array` is made."""
    found, pending, seen = list[Dim](), [array], set[Node]()
    while pending:
        for node in (x for x in unknowns([pending.pop()]) if x in owners and x not in seen):
            seen.add(node)
            variable = owners[node]
            found += [dim for dim in variable.dims if isinstance(dim, Dim)]
            if not variable.dims and variable.definition is not None:
                pending.append(variable.definition)
    return found


def _blame(cfg: Mapping[str, Any], spoilt: Sequence[np.ndarray]) -> str:
    """Describes the entries of cfg that hold gaps or infinities: those that match a spoilt array, if any does."""
    arrays = {key: np.asarray(x) for key, x in leaves(cfg) if isinstance(x, np.ndarray | float)}
    masks = {key: mask for key, x in arrays.items() if (mask := _spoilt_places(x)).any()}
    patterns = {np.flatnonzero(_spoilt_places(x)).tobytes() for x in spoilt}
    matching = [key for key, mask in masks.items() if np.flatnonzero(mask).tobytes() in patterns]
    return "; and ".join(f"{key} {has(masks[key], arrays[key])}" for key in matching or masks)


def _spoilt_places(array: np.ndarray) -> np.ndarray:
    return np.asarray(~np.isfinite(array) if array.dtype.kind == "f" else pd.isna(array))


def _uses(trace: Trace, variable: Variable) -> dict[str, tuple[Node, bool]]:
    """What a variable's density is made of, each part with whether it may be infinite."""
    if variable.kind == "deterministic":
        return {}
    parameters = variable.dist.parameters() if isinstance(variable, Stochastic) else {}
    found = {name: (x.node, rule.may_be_infinite) for name, (x, rule) in parameters.items()}
    return found | {"log density": (trace.terms[variable.name], True)}


def check_finite(trace: Trace) -> None:
    """Refuses a gap or an infinity in the data that reaches a parameter. One that `np.where` steps around is fine."""
    uses = {(x.name, part): use for x in trace.variables.values() for part, use in _uses(trace, x).items()}
    definitions = [x.definition for x in trace.variables.values() if x.definition is not None]
    constants = (x for x in walk([*definitions, *(node for node, _ in uses.values())]) if x.op is CONSTANT)
    # A lone -inf is how every density marks its support, so it alone is no reason to look further.
    suspect = any(not np.isfinite(x.array).all() and not x.equals(-np.inf) for x in constants)
    resolved = {key: trace.resolve(node) for key, (node, _) in uses.items() if suspect or key[1] != "log density"}
    order = walk(resolved.values())
    tainted = descendants(order, [x for x in order if x.op is CONSTANT and not np.isfinite(x.array).all()])
    for (name, part), node in resolved.items():
        if node in tainted:
            with trace.working_on(trace.variables[name]):
                _check_one(trace, name, part, node, uses[name, part][1])


def _check_one(trace: Trace, name: str, part: str, node: Node, may_be_infinite: bool) -> None:
    order = walk([node])
    spoilt = [x for x in order if x.op is CONSTANT and not np.isfinite(x.array).all()]
    mended = {x: np.where(np.isfinite(x.array), x.array, _STAND_IN) for x in spoilt}
    # An infinite predictor leaves sigmoid(b * x) finite, and its gradient undefined.
    factors = {x for product in order if _spreads_gaps(product) for x in product.inputs}
    poisoned = {x: np.where(np.isinf(x.array), np.nan, x.array) for x in spoilt if x in factors and x.ndim}
    for point in named_points([node]):
        (actual,) = evaluate([node], point | poisoned)
        bad = np.isnan(actual) if may_be_infinite else ~np.isfinite(actual)
        if bad.any() and (bad := bad & np.isfinite(evaluate([node], point | mended)[0])).any():
            problem = f"The {part} of {name!r} is not finite" + (f" at {offenders(bad)}" if bad.ndim else "")
            if blamed := _blame(trace.cfg, [x.array for x in spoilt]):
                raise DataError(f"{problem}. This comes from the data, where {blamed}. {FILL_GAPS}")
            is_bound = part in ("low", "high") and node.value is not None and not node.ndim
            first = max((x.array for x in spoilt), key=np.size)
            raise DataError(
                f"{problem}: the data that it uses {has(~np.isfinite(first), first)}. Look for a gap, or for a log, "
                "a root or a division that fails."
                + (" For a prior with no bound, write pm.Flat(low, high) and leave that one out." if is_bound else "")
            )


def check_decisions(trace: Trace, run_flipped: Callable[[], Trace]) -> None:
    """Refuses a gap whose verdict in a comparison changes the model. See `tensors.watch`."""
    if all(have_own_effect(trace, np.asarray(pd.isna(x))) for x in {id(x): x for x in trace.watch.hidden}.values()):
        return
    try:
        other = run_flipped()
        changed = next((x for x in trace.variables.values() if differs(trace, other, x)), None)
        if changed is None:
            return
    except Error:
        changed = None
    subject, source = ("the model", None) if changed is None else (repr(changed.name), changed.source)
    first = trace.watch.hidden[0]
    blamed = _blame(trace.cfg, trace.watch.hidden) or f"the data {has(_spoilt_places(first), first)}"
    raise DataError(
        f"A gap reaches {subject} through a comparison, a condition or a conversion to whole numbers, which would "
        f"hide it: {blamed}. {FILL_GAPS} To choose their verdict, use np.isnan, or pd.isna for labels.",
        source,
    )


def have_own_effect(trace: Trace, gaps: np.ndarray) -> bool:
    """Whether an indicator of just these rows multiplies an unknown, which then takes up whatever they count as."""
    if gaps.ndim != 1:
        return False
    for node in walk(trace.resolve(term) for term in trace.terms.values()):
        if node.op.traits.linearity == "product" and node.value is None:
            known = (shapes.unbroadcast(x).value for x in node.inputs)
            tables = (x.reshape(len(x), -1) for x in known if x is not None and x.shape[:1] == gaps.shape)
            if any((table == gaps[:, None]).all(0).any() for table in tables):
                return True
    return False


def differs(trace: Trace, other: Trace, variable: Variable) -> bool:
    """Whether a variable of `trace` has another value or density in another run."""

    def behaviour(run: Trace) -> list[np.ndarray]:
        x = run.variables[variable.name]
        nodes = [run.resolve(node) for node in (x.node, *(node for node, _ in _uses(run, x).values()))]
        return [value for point in named_points(nodes) for value in evaluate(nodes, point)]

    if variable.kind == "deterministic" or variable.name not in other.variables:
        return variable.kind != "deterministic"
    pairs = zip(behaviour(trace), behaviour(other), strict=False)
    return not all(a.shape == b.shape and np.allclose(a, b, 1e-9, 0, equal_nan=True) for a, b in pairs)


def _spreads_gaps(node: Node) -> bool:
    """Whether `node` is a product in which zero times a gap is still a gap."""
    return node.op.traits.linearity == "product" and node.op.traits.keeps_infinity
