"""An ODE solve as one node, whose gradient is that of the steps it took: its cost does not grow with the parameters.

The loops of a solve are built only when it is run or compiled, after batching. So one loop serves all chains: each has
its own step size, and the loop goes on until the last of them has arrived.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pymcx.backend.lowering import Backend, backend
from pymcx.errors import ModelError
from pymcx.graph.gradient import gradients
from pymcx.graph.node import FLOAT, Node, Op, apply_several, constant, placeholder, results, substitute
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops.crossings import Levels, Point, Switch, moving_with_jump
from pymcx.graph.ops.loops import Body, Nodes, close, repeat_while, row_at, scan, with_row
from pymcx.graph.ops.reductions import every, some
from pymcx.graph.ops.runge_kutta import Dynamics, Progress, Tolerances, advance, attempt, starting_scales
from pymcx.graph.ops.scalarising import by_entry, entries_of, gains_by_entry, joined
from pymcx.graph.ops.shapes import broadcast, concatenate, reshape, row, section, total, zeros
from pymcx.graph.traits import LOOP, Traits

FIRST_STEP = 1e-3  # The first step that is tried is this share of the whole span.
ENTRY_BY_ENTRY_UP_TO = 6  # For a state with so few entries, XLA is quicker on scalars than on slices of one array.
SHORTEST_TAPE = 64  # The gradient records at least this many steps at a time.


class Solution(NamedTuple):
    """The state at each time; and the time reached, the steps counted, and `Progress.stiffness` at the end."""

    states: Node
    reached: Node
    steps: Node
    stiffness: Node


@dataclass(frozen=True, eq=False)
class _System:
    """`slope` is a function of the time, the state, and the values that it took from outside.

    Its outputs are dy/dt, its blurred form, the level of each of `switches`, and any of `Dynamics.next_stop`.
    """

    slope: Body
    switches: tuple[Switch, ...]
    tolerances: Tolerances
    programs: dict[Any, Body] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_foreign(self) -> bool:
        return self.slope.is_foreign

    @property
    def is_continuous(self) -> bool:
        return self.slope.is_continuous

    def bind(self, captured: Sequence[Node], width: int) -> Dynamics:
        """The dynamics of a state that comes in pieces of `width` entries."""
        (time, state, *stand_ins), (derivative, blurred, *others) = self.slope.arguments, self.slope.outputs
        levels, stop = others[: len(self.switches)], others[len(self.switches) :]
        outside = dict(zip(stand_ins, captured, strict=True))

        def slope(form: Node, t: Node, y: Nodes) -> Nodes:
            (found,) = substitute([form], {time: t, state: concatenate(*y, axis=0), **outside})
            return _pieces(broadcast(found, state.shape), width)

        def levels_at(t: Node, y: Nodes) -> Nodes:
            return substitute(levels, {time: t, state: concatenate(*y, axis=0), **outside})

        next_stop = (lambda t: substitute(stop, {time: t, **outside})) if stop else None
        exact, rough = functools.partial(slope, derivative), functools.partial(slope, blurred)
        return Dynamics(exact, rough, next_stop, not self.is_continuous, Levels(self.switches, levels_at))


def _pieces(x: Node, width: int, axis: int = 0) -> Nodes:
    return [section(x, axis, start, start + width) for start in range(0, x.shape[axis], width)]


class Equation(NamedTuple):
    """dy/dt = `slope`. All its nodes are functions of the placeholders `t` and `y`.

    Attributes:
        blurred: The slope, as `Dynamics.blurred_slope` gives it.
        stop: Empty, or `Dynamics.next_stop` at `t`.
        levels: The level of each of `switches`, which are those that `stop` does not know of.
    """

    t: Node
    y: Node
    slope: Node
    blurred: Node
    stop: Nodes
    levels: Nodes
    switches: tuple[Switch, ...]

    def given(self, values: dict[Node, Node]) -> "Equation":
        slope, blurred, *others = substitute([self.slope, self.blurred, *self.stop, *self.levels], values)
        stop, levels = others[: len(self.stop)], others[len(self.stop) :]
        return self._replace(slope=slope, blurred=blurred, stop=stop, levels=levels)


def solve(equation: Equation, y0: Node, times: Node, tolerances: Tolerances) -> Solution:
    """Solves from t = 0. A solve has failed if it did not reach the last of `times`.

    The entries of the state, and the times, are on the first axis. Any others run over independent systems.
    """
    t, y, slope, blurred, stop, levels, switches = equation
    if y.ndim == 1 and y.size <= ENTRY_BY_ENTRY_UP_TO and gains_by_entry([y], [slope]):
        slope, blurred = map(joined, by_entry([slope, blurred], {y: entries_of(y)}))
    body, captured = close([t, y], [slope, blurred, *levels, *stop])
    return Solution(*results(_solve(y0, times, *captured, system=_System(body, switches, tolerances)))[:4])


def _solve(y0: Node, times: Node, *captured: Node, system: _System) -> Node:
    points, rows = y0.shape[1:], (times.shape[0], *y0.shape)
    parts = [(shape, FLOAT) for shape in (rows, points, points, points, (rows[0], *points), rows, y0.shape)]
    return apply_several(SOLVE, [y0, times, *captured], parts, system=system)


def _forward(inputs: Nodes, width: int, system: _System) -> Nodes:
    """A `Solution`, then what the gradient needs: each interval's first step size, and the slope at each time and 0."""
    y0, times, *captured = inputs
    f, tolerances, zero = system.bind(captured, width), system.tolerances, zeros(y0.shape[1:])
    slope, scales = f.slope(zero, _pieces(y0, width)), starting_scales(_pieces(y0, width))
    first_slope = concatenate(*slope, axis=0)
    h = ew.where(every(ew.isfinite(y0 + first_slope), [0]), FIRST_STEP * row(times, times.shape[0] - 1), 0.0)

    def cross(state: Nodes, ends: Nodes) -> tuple[Nodes, Nodes]:
        after = repeat_while(
            lambda now: some(Progress.of(now).is_going(ends[0], tolerances)),
            lambda now: attempt(f, Progress.of(now), ends[0], tolerances, scales)[0].flat(),
            state,
        )
        return after, after

    last, began, ended = map(
        Progress.of, scan(cross, Progress(zero, h, zero, zero, _pieces(y0, width), slope).flat(), [times])
    )
    states, slopes = (concatenate(*pieces, axis=1) for pieces in (ended.y, ended.slope))
    return [states, last.t, last.steps, last.stiffness, began.h, slopes, first_slope]


def _solve_gradient(node: Node, cotangents: list[Node | None], wanted: list[bool]) -> list[Node | None]:
    (y0, times, *captured), g = node.inputs, cotangents[0]
    if g is None:
        return [None] * len(wanted)
    states, reached, _, _, step_sizes, slopes, first_slope = results(node)
    solved = ew.equal(reached, row(times, times.shape[0] - 1))
    chosen = tuple(k for k in range(len(captured)) if wanted[2 + k])
    starts = (_before(times, zeros(times.shape[1:])), step_sizes, _before(states, y0), _before(slopes, first_slope))
    ends = ew.where(solved, times, -math.inf)  # With no time to reach, a failed point is not solved again.
    for_y0, *for_chosen = results(_adjoint(g, ends, *starts, *captured, system=node.attrs["system"], chosen=chosen))
    found = dict(zip(chosen, for_chosen, strict=True))
    return [ew.where(solved, for_y0, math.nan), total(g * slopes, [1]), *map(found.get, range(len(captured)))]


def _before(rows: Node, first: Node) -> Node:
    return concatenate(reshape(first, (1, *first.shape)), section(rows, 0, 0, rows.shape[0] - 1), axis=0)


def _adjoint(*inputs: Node, system: _System, chosen: tuple[int, ...]) -> Node:
    parts = [(inputs[0].shape[1:], FLOAT)] + [(inputs[6 + k].shape, FLOAT) for k in chosen]
    return apply_several(ADJOINT, inputs, parts, system=system, chosen=chosen)


def _backward(inputs: Nodes, width: int, system: _System, chosen: tuple[int, ...]) -> Nodes:
    """The gradient of a solve, which goes through the intervals between its times from the last to the first.

    The steps of an interval are taken again and recorded on a tape, and the cotangents go back through each of them.
    The tape is a ring. If the steps do not fit, it keeps the last ones, and the interval is taken again for the rest.
    """
    cotangents, ends, times, step_sizes, states, slopes, *captured = inputs
    f, tolerances = system.bind(captured, width), replace(system.tolerances, max_steps=system.tolerances.max_steps + 1)
    pushes, states_by_piece, slopes_by_piece = (_pieces(x, width, 1) for x in (cotangents, states, slopes))
    zero, pieces = zeros(step_sizes.shape[1:]), len(pushes)
    length = float(max(SHORTEST_TAPE, 2 ** math.ceil(math.log2(2 * math.sqrt(tolerances.max_steps)))))
    tapes = [zeros((int(length), *x.shape[1:])) for x in (step_sizes, step_sizes, *pushes)]
    undo = _undoing(f, [captured[k] for k in chosen], tolerances.is_implicit)
    scales = starting_scales([row(x, 0) for x in states_by_piece])

    def place(count: Node) -> Node:
        return count - length * ew.floor(count * (1 / length))

    def one_tape(state: Nodes) -> Nodes:
        interval, limit, *rest = state
        running = rest[len(tapes) :]
        end, t, h = (row_at(x, interval) for x in (ends, times, step_sizes))
        y, slope = ([row_at(x, interval) for x in stacks] for stacks in (states_by_piece, slopes_by_piece))
        for k, push in enumerate(pushes):
            running[k] += ew.where(ew.equal(limit, math.inf), row_at(push, interval), 0.0)

        def is_recording(state: Nodes) -> Node:
            going = Progress.of(state[1 + len(tapes) :]).is_going(end, tolerances)
            return ew.logical_and(ew.less(state[0], limit), some(going))

        def record(state: Nodes) -> Nodes:
            now = Progress.of(state[1 + len(tapes) :])
            after, taken = attempt(f, now, end, tolerances, scales)
            entries = zip(state[1:], (now.t, taken, *now.y), strict=False)
            return [state[0] + 1, *(with_row(tape, place(state[0]), x) for tape, x in entries), *after.flat()]

        start = Progress(broadcast(t, zero.shape), h, zero, zero, y, slope).flat()
        count, *written = repeat_while(is_recording, record, [constant(0.0), *rest[: len(tapes)], *start])
        written, earlier = written[: len(tapes)], ew.maximum(count - length, 0.0)
        _, *running = repeat_while(
            lambda state: ew.greater(state[0], earlier),
            lambda state: [state[0] - 1, *undo([row_at(tape, place(state[0] - 1)) for tape in written], state[1:])],
            [count, *running],
        )
        done = ew.equal(earlier, 0.0)
        return [interval - ew.as_float(done), ew.where(done, math.inf, earlier), *written, *running]

    sums = [zeros(x.shape[1:]) for x in pushes] + [zeros(captured[k].shape) for k in chosen]
    start = [constant(ends.shape[0] - 1.0), constant(math.inf), *tapes, *sums]
    sums = repeat_while(lambda state: ew.greater_equal(state[0], 0.0), one_tape, start)[-len(sums) :]
    return [concatenate(*sums[:pieces], axis=0), *sums[pieces:]]


def _undoing(f: Dynamics, parameters: Nodes, is_implicit: bool) -> Callable[[Nodes, Nodes], Nodes]:
    """Takes the cotangents of the state, and the sums for the `parameters`, back through one recorded step."""

    def undo(recorded: Nodes, running: Nodes) -> Nodes:
        # Fresh inputs make the gradient stop at the step. A step that was not taken must add nothing to the sums.
        t, h, *y = inputs = [placeholder(x.shape) for x in recorded]
        step = advance(f, t, h, y, f.slope(t, y), is_implicit)
        ended = moving_with_jump(f.levels, f.slope, Point(step.start, y), Point(step.end, step.y), t)
        ended = _moving_with_switch(f, t, h, ended)
        result = [ew.where(ew.greater(h, 0.0), new, old) for new, old in zip(ended, y, strict=True)]
        partials = gradients(result, y + parameters, running[: len(y)])
        partials = substitute(partials, dict(zip(inputs, recorded, strict=True)))
        return partials[: len(y)] + [a + b for a, b in zip(running[len(y) :], partials[len(y) :], strict=True)]

    return undo


def _moving_with_switch(f: Dynamics, t: Node, h: Node, y: Nodes) -> Nodes:
    """The state `y` after a step, with the gradient that it has through the time of a switch at which the step ended.

    A switch that comes later by dt changes the state after it by (slope before - slope after) dt.
    """
    if not f.next_stop:
        return y
    stop, margin = f.next_stop(t)
    delay, at_switch = stop - ew.stop_gradient(stop), ew.greater_equal(t + h, stop - margin)
    jumps = map(ew.subtract, f.slope(stop - margin, y), f.slope(stop + margin, y))
    return [
        piece + ew.where(at_switch, ew.stop_gradient(jump) * delay, 0.0) for piece, jump in zip(y, jumps, strict=True)
    ]


def _program(write: Callable[..., Nodes], arrays: Sequence[Any], compiled: bool, system: _System, **attrs: Any) -> Body:
    size = system.slope.arguments[1].shape[0]
    width = 1 if compiled and size <= ENTRY_BY_ENTRY_UP_TO else size
    layout = tuple((tuple(x.shape), np.dtype(getattr(x.dtype, "as_numpy_dtype", x.dtype))) for x in arrays)
    key = (write, width, layout, *attrs.values())
    if key not in system.programs:
        inputs = [placeholder(shape, dtype) for shape, dtype in layout]
        system.programs[key] = Body(inputs, write(inputs, width, system, **attrs))
    return system.programs[key]


def _run(write: Callable[..., Nodes], *arrays: np.ndarray, **attrs: Any) -> list[np.ndarray]:
    return _program(write, arrays, False, **attrs).evaluate(*arrays)


def _lower(write: Callable[..., Nodes], *tensors: Any, **attrs: Any) -> list[Any]:
    return _program(write, tensors, backend() is Backend.XLA_CPU, **attrs).lower(tensors)


def _widen(x: Node, width: int) -> Node:
    return broadcast(x, (*x.shape[:-1], width))


def _batched(system: _System, captured: Sequence[Node], width: int) -> _System:
    arguments = [placeholder((*x.shape, width)) for x in system.slope.arguments[:2]]
    arguments += [placeholder(x.shape, x.dtype) for x in captured]
    return _System(Body(arguments, system.slope.batch(arguments)), system.switches, system.tolerances)


def _batch_solve(node: Node, y0: Node, times: Node, *captured: Node) -> Node:
    width = max(x.shape[-1] for x in (y0, times, *captured))
    return _solve(_widen(y0, width), times, *captured, system=_batched(node.attrs["system"], captured, width))


def _batch_adjoint(node: Node, *inputs: Node) -> Node:
    width, chosen = max(x.shape[-1] for x in inputs), node.attrs["chosen"]
    wide = [_widen(x, width) if k < 6 or k - 6 in chosen else x for k, x in enumerate(inputs)]
    return _adjoint(*wide, system=_batched(node.attrs["system"], wide[6:], width), chosen=chosen)


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise ModelError("pm.odeint has a gradient, but no second derivatives.")


SOLVE = Op(
    "ode",
    _solve,
    functools.partial(_run, _forward),
    functools.partial(_lower, _forward),
    _solve_gradient,
    _batch_solve,
    traits=Traits(LOOP.continuity, accumulates=True),
)
ADJOINT = Op(
    "ode_adjoint",
    _adjoint,
    functools.partial(_run, _backward),
    functools.partial(_lower, _backward),
    _refuse_second_derivative,
    _batch_adjoint,
)
