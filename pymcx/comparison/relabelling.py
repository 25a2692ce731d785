"""Other labellings of a mixture's components. Chains that all keep to one would give only its share of the evidence."""

import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pymcx.comparison.normalisation import parts_of_distribution
from pymcx.distributions.series.markov import HiddenMarkovModel, MarkovChain
from pymcx.distributions.univariate.categorical import Categorical
from pymcx.distributions.univariate.discrete import Bernoulli
from pymcx.distributions.univariate.mixture import Mixture
from pymcx.model.trace import Trace

Draws = Mapping[str, np.ndarray]  # The draws of each variable lie along its last axis.
_Move = Callable[[Draws], Draws]  # It gives only the variables that it changes.
_MOST_COMBINED = 6  # Of more moves than this, not every subset is tried.


def relabelled(trace: Trace, draws: Draws) -> Iterator[Draws]:
    """The draws with two neighbouring components exchanged, for each guess at which variables belong to them.

    Every move keeps volumes. So a wrong guess does no harm: it only leads to points of low density.
    """
    for count in sorted(_component_counts(trace)):
        has_axis = any(count in x.shape[:-1] for x in draws.values())
        for first in range(count - 1 if has_axis else min(count - 1, 1)):
            moves = list(_moves(trace, draws, count, first))
            sizes = range(1, len(moves) + 1) if len(moves) <= _MOST_COMBINED else (1, len(moves) - 1, len(moves))
            for chosen in (x for size in sizes for x in itertools.combinations(moves, size)):
                moved = dict(draws)
                for move in chosen:
                    moved.update(move(moved))
                yield moved


def _component_counts(trace: Trace) -> set[int]:
    """The numbers of components of the mixtures, and of values of the hidden labels."""
    counts = set()
    for name, variable in trace.stochastics.items():
        is_hidden = name in trace.latents and name not in trace.imputed
        for part in parts_of_distribution(variable.dist):
            if isinstance(part, Mixture):
                counts.add(part.probs.shape[-1])
            elif isinstance(part, HiddenMarkovModel) or (is_hidden and isinstance(part, MarkovChain)):
                counts.add(part.states)
            elif is_hidden and isinstance(part, Bernoulli):
                counts.add(2)
            elif is_hidden and isinstance(part, Categorical):
                counts.update(x.shape[-1] for x in (part.logits, part.probs) if x is not None)
    return counts


def _moves(trace: Trace, draws: Draws, count: int, first: int) -> Iterator[_Move]:
    """What an exchange of the components `first` and `first + 1` may do to each variable."""
    order = np.arange(count)
    order[[first, first + 1]] = first + 1, first
    alike: dict[tuple[type, tuple[int, ...]], list[str]] = {}
    for name, values in draws.items():
        variable = trace.latents[name]
        if variable.dist.support.discrete:
            if np.isin(values, order).all():
                yield _applied(name, lambda x: order[x.astype(int)].astype(float))
        elif count in variable.shape:
            yield _applied(name, lambda x: _reordered(x, order))
        else:
            alike.setdefault((type(variable.dist), variable.shape), []).append(name)
            if count == 2 and ((values > 0) & (values < 1)).all() and variable.dist.support.ends[1] is not None:
                yield _applied(name, lambda x: 1 - x)
    for names in alike.values():
        for one, other in itertools.combinations(names, 2):
            if names.index(other) - names.index(one) <= 2:  # Two parameters of each component may alternate.
                yield _exchanged(one, other)


def _applied(name: str, change: Callable[[np.ndarray], np.ndarray]) -> _Move:
    return lambda draws: {name: change(draws[name])}


def _exchanged(one: str, other: str) -> _Move:
    return lambda draws: {one: draws[other], other: draws[one]}


def _reordered(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    for axis, length in enumerate(values.shape[:-1]):
        if length == len(order):
            values = values.take(order, axis)
    return values
