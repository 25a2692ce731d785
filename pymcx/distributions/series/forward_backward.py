"""The recursions of a hidden Markov model. Time is the first axis of every sequence, and the state the last.

`evidence[t, ..., k]` is the log density of step t in state k. `transition` has one matrix for the whole of time, or
one for each step, which leads on from it. TFP's version cannot be batched into one native loop.
"""

import math
from collections.abc import Callable

from pymcx.distributions.series.sparse import known_entries
from pymcx.graph.ops.conditional import quickly_if
from pymcx.graph.ops.loops import Nodes
from pymcx.tensors import formulas as f
from pymcx.tensors.noise import Noise, pick
from pymcx.tensors.scan import Scanned, Values, sweep
from pymcx.tensors.value import Numeric, Value

# The quick filter works with probabilities, not logs, so a very unlikely state underflows to zero. That is harmless if
# no transition is rarer than this, since the other states then feed it far more at the next step than it lost.
RAREST_SCALED_TRANSITION = 1e-100


def safe_log(p: Value) -> Value:
    """The log, whose gradient ignores a probability of zero."""
    return f.where(p > 0, f.log(p), -math.inf)


def _peak(x: Value) -> Value:
    peak = f.stop_gradient(x.max(-1))
    return f.where(f.isfinite(peak), peak, 0.0)


def log_total(x: Value) -> Value:
    """The log of the sum of exponentials over states, with a finite gradient even if all are impossible."""
    peak = _peak(x)
    return peak + safe_log(f.exp(x - peak[..., None]).sum(-1))


def sweep_chain(
    step: Callable[[Value, Values, Values], tuple[Values, Values]],
    start: Numeric,
    matrices: Value,
    rows: Values,
    backwards: bool = False,
) -> Scanned:
    """Runs `state, emitted = step(matrix, state, row)`, with the one of the `matrices` that holds at each step."""
    if len(matrices) == 1:
        return sweep(lambda state, row: step(matrices[0], state, row), [start], rows, backwards)
    return sweep(lambda state, row: step(row[-1], state, row), [start], [*rows, matrices], backwards)


def _scaled(transition: Value, evidence: Value) -> Values:
    """The log of each step's normaliser, and of the filtered weights, with no log or exp inside the loop."""
    peak = _peak(evidence)
    likelihoods = f.exp(evidence - peak[..., None])

    def step(matrix: Value, predicted: Values, row: Values) -> tuple[Values, Values]:
        weights = predicted[0] * row[0]
        mass = weights.sum(-1)
        return [(weights[..., None] * matrix).sum(-2) / mass[..., None]], [mass, weights]

    masses, weights = sweep_chain(step, 1.0, transition, [likelihoods]).emitted
    return [peak + safe_log(masses), f.log(weights)]


def _in_logs(transition: Value, evidence: Value) -> Values:
    """The same as `_scaled`, for any probabilities."""

    def step(into: Value, predicted: Values, row: Values) -> tuple[Values, Values]:
        weights = predicted[0] + row[0]
        mass = log_total(weights)
        return [log_total(weights[..., None, :] + into) - f.where(f.isfinite(mass), mass, 0.0)[..., None]], [
            mass,
            weights,
        ]

    return sweep_chain(step, 0.0, safe_log(transition).mT, [evidence]).emitted


def _forward(initial: Value, transition: Value, evidence: Value, keep: Callable[[Values], Value]) -> Value:
    """`evidence` must have the whole batch shape. The first step takes in `initial`, whose zeros then need no care."""

    def form(recursion: Callable[[Value, Value], Values]) -> Callable[[Nodes], Nodes]:
        return lambda operands: [keep(recursion(*map(Value, operands))).node]

    evidence = f.concatenate([evidence[:1] + safe_log(initial), evidence[1:]])
    if (known_entries(transition) == 0).any():  # The quick filter would never run, so it is not compiled.
        return keep(_in_logs(transition, evidence))
    safe = transition >= RAREST_SCALED_TRANSITION
    return Value(quickly_if(safe.node, form(_scaled), form(_in_logs), [transition.node, evidence.node])[0])


def log_likelihood(initial: Value, transition: Value, evidence: Value) -> Value:
    """The log density of each series."""
    return _forward(initial, transition, evidence, lambda outputs: outputs[0].sum(0))


def log_prob_given_past(initial: Value, transition: Value, evidence: Value) -> Value:
    """The log density of each step given those before it."""
    return _forward(initial, transition, evidence, lambda outputs: outputs[0])


def _log_filtered(initial: Value, transition: Value, evidence: Value) -> Value:
    """log P(state at t, given the steps up to t), up to a constant for each t."""
    return _forward(initial, transition, evidence, lambda outputs: outputs[1])


def _log_leading_in(transition: Value) -> Value:
    """The logs of the matrices that lead into each step. That of the first step has no effect."""
    return f.log(f.concatenate([transition[:1], transition[:-1]]))


def draw_states(initial: Value, transition: Value, evidence: Value, noise: Noise) -> Value:
    """An exact draw of the states given the evidence: forward filtering, backward sampling."""

    def step(log_transition: Value, towards_next: Values, row: Values) -> tuple[Values, Values]:
        state = pick(row[0] + towards_next[0], row[1])
        return [f.pick_last(log_transition, state[..., None])], [state]

    rows = [_log_filtered(initial, transition, evidence), noise.uniform(size=evidence.shape[:-1])]
    return f.floor(sweep_chain(step, 0.0, _log_leading_in(transition), rows, backwards=True).emitted[0])


def log_prob_given_rest(initial: Value, transition: Value, evidence: Value) -> Value:
    """The log density of each step given all the others."""
    into = _log_leading_in(transition)

    def step(log_transition: Value, later: Values, row: Values) -> tuple[Values, Values]:
        earlier = log_total(log_transition + (later[0] + row[0])[..., None, :])
        return [earlier - _peak(earlier)[..., None]], []

    moves = into if len(into) == 1 else into[1:]
    predicted = log_total(_log_filtered(initial, transition, evidence)[:-1, ..., None, :] + moves.mT)
    predicted = f.concatenate([f.broadcast_to(f.log(initial), evidence[:1].shape), predicted])
    others = predicted + sweep_chain(step, 0.0, into, [evidence], backwards=True).began[0]
    return log_total(others + evidence) - log_total(others)
