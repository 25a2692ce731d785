"""Rolls up a long sum that a Python loop left into a sum over an axis."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from pymcx.compiler.likeness import MANY, computes, kinds_of
from pymcx.graph.analysis import Atoms
from pymcx.graph.node import Node, Substitution, constant, walk
from pymcx.graph.ops import shapes


def _is_addition(node: Node) -> bool:
    return node.value is None and len(node.op.traits.signs) == 2


def stack_sums(outputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """`outputs`, with many like terms of a sum stacked along a last axis and summed over it; and those terms."""
    order, has_atoms = walk(outputs), Atoms()
    uses = Counter(x for node in order for x in node.inputs) + Counter(outputs)
    inner = {x for node in order if _is_addition(node) for x in node.inputs if _is_addition(x) and uses[x] == 1}
    done, stacked = Substitution(), list[Node]()
    # The order of adding may decide on which side of a threshold a value with atoms falls.
    sums = {x: _terms(x, inner) for x in order if _is_addition(x) and x not in inner and not has_atoms(x)}
    sums = {node: terms for node, terms in sums.items() if len(terms) >= MANY}
    kinds = kinds_of(order, computes) if sums else {}
    for node, terms in sums.items():
        groups: defaultdict[tuple[float, Hashable], list[Node]] = defaultdict(list)
        for sign, term in terms:
            groups[sign, (kinds[term], term.shape, term.value is None)].append(done(term))
        total = constant(0.0)
        for (sign, _), group in groups.items():
            if len(group) >= MANY:
                stacked += group
                columns = [shapes.reshape(term, (*term.shape, 1)) for term in group]
                group = [shapes.total(shapes.concatenate(*columns, axis=group[0].ndim), [group[0].ndim])]
            total = sum((sign * term for term in group), total)
        done.define(node, shapes.broadcast(total, node.shape))
    return list(map(done, outputs)), stacked


def _terms(total: Node, inner: set[Node]) -> list[tuple[float, Node]]:
    """The terms of a sum with their signs, in the order in which they were written."""
    terms, pending = [], [(1.0, total)]
    while pending:
        sign, node = pending.pop()
        if node is total or node in inner:
            pending += [(sign * own, x) for own, x in zip(node.op.traits.signs, node.inputs, strict=True)][::-1]
        else:
            terms.append((sign, node))
    return terms
