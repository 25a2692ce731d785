"""`pm.odeint`: an ordinary differential equation, solved to a tolerance."""

import dataclasses
import functools
import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pymcx.errors import (
    DataError,
    Fault,
    FaultKind,
    MismatchError,
    ModelError,
    offenders,
    raised_by_user,
    show,
    traceback_line,
    user_line,
)
from pymcx.graph.evaluation import evaluate
from pymcx.graph.node import Node, constant, placeholder, substitute, unknowns
from pymcx.graph.ops import elementwise as ew
from pymcx.graph.ops import shapes
from pymcx.graph.ops.ode import Equation
from pymcx.graph.ops.reductions import smallest
from pymcx.graph.ops.runge_kutta import Tolerances
from pymcx.graph.ops.switches import Switches, find_switches, with_blurred_curves
from pymcx.tensors import formulas, memory, watch
from pymcx.tensors.array_functions import take_along_axis
from pymcx.tensors.dims import Dim
from pymcx.tensors.events import Dose, Jumps, Reset, Slots, is_by_subject, jumps_of, per_subject
from pymcx.tensors.ode_systems import MARGIN, System, by_subject
from pymcx.tensors.recording import recorded
from pymcx.tensors.scan import call_in_loop
from pymcx.tensors.value import Numeric, Value, as_float_node, as_value, with_its_axes

TIGHTEST_RTOL = 1e-14
# The longest step, as a share of the whole span, where a pulse in the slope may lie at a time that cannot be read.
LONGEST_STEP, LONGEST_BY_HIDDEN_SWITCH = 1e-2, 1e-3


@recorded
def odeint(
    f: Callable[[Value, Value], Numeric],
    y0: Numeric,
    times: Numeric,
    t0: Numeric = 0.0,
    *,
    events: Sequence[Dose | Reset] = (),
    by: Dim | None = None,
    method: Literal["explicit", "implicit"] | None = None,
    rtol: float = 1e-6,
    atol: float | None = None,
    max_steps: int = 2000,
    longest_step: float | None = None,
) -> Value:
    """Solves `dy/dt = f(t, y)` from `y(t0) = y0`, and returns one row for each of the sorted `times`.

    The solver steps to each time at which `f` switches, such as those of `t % 12 < 0.5`, and into each pulse that
    switches on the state. A solve that blows up or runs out of steps gives NaN: the sampler rejects that proposal, and
    counts it.

    Args:
        f: Takes the time and the state, and returns dy/dt in the shape of `y0`. It may use random variables.
        y0: The state at `t0`. It may be random, as may `times` and `t0`.
        times: The times at which the state is wanted, none before `t0`.
        t0: The time at which the solve starts.
        events: A list of `pm.Dose` and `pm.Reset`. The state at the very time of one is that just after it.
        by: The `pm.Dim` of the subject of each of `times`, which may then be in any order. Each subject has a solve of
            its own. In `f`, the time and each entry of the state then have one value per subject, as may `t0` and
            each entry of a list `y0`.
        method: "implicit" suits a stiff system. By default it is taken if a few draws from the prior make one.
        rtol: Each step keeps the error of every entry below `atol + rtol * |y|`.
        atol: By default it follows the size of each entry, and is at most 1e-10.
        max_steps: The most steps in one solve, besides those that end at one of `times` or at a switch.
        longest_step: A bound on the length of a step. By default there is one only where `f` could hide a pulse.
    """
    tolerances = _tolerances(rtol, atol, max_steps)
    if not (longest_step is None or _is_positive(longest_step)):
        raise ModelError(f"The longest_step of pm.odeint must be a positive number, not {longest_step!r}.")
    if method not in (None, "explicit", "implicit"):
        raise ModelError(f'The method of pm.odeint must be "explicit" or "implicit", not {method!r}.')
    problem = _for_one(y0, times, t0) if by is None else _for_subjects(y0, times, t0, by)
    jumps = _joined(jumps_of(events, problem.y0.shape[0], by, Value(problem.t0)), problem)
    system = _system(f, problem, by, longest_step)
    with watch.watching(None):  # From here on, the arrays are in pymcx's own layout.
        is_implicit = _is_stiff(system, problem, jumps) if method is None else method == "implicit"
        tolerances = dataclasses.replace(tolerances, is_implicit=is_implicit)
        solved, failures = system.solve(problem.y0, problem.t0, problem.times, jumps, tolerances)
        rows = problem.rows_of(Value(solved))
    states, checks = rows.node, dict(zip(_causes(max_steps), map(ew.logical_not, failures), strict=True))
    if not unknowns([states]):
        known, *verdicts = evaluate([states, *checks.values()])
        for cause in (cause for cause, ok in zip(checks, verdicts, strict=True) if not ok):
            raise ModelError(f"With these values, {cause}.", user_line())
        return Value(constant(known)).with_axes(rows.axes)
    for cause, ok in checks.items():
        states = ew.checked(states, ok, cause=Fault(FaultKind.SOLVER, cause, user_line()))
    return Value(states).with_axes(rows.axes)


class _Problem(NamedTuple):
    """The inputs as the solver takes them. `shape` is that of one subject's state as the user has it."""

    y0: Node
    times: Node
    t0: Node
    shape: tuple[int, ...]
    rows_of: Callable[[Value], Value]  # It lays a solution out as the user's times are.


def _for_one(y0: Numeric, times: Numeric, t0: Numeric) -> _Problem:
    start, origin = as_float_node(y0, "The y0 of pm.odeint"), as_float_node(t0, "The t0 of pm.odeint")
    when = as_float_node(times, "The times of pm.odeint")
    _check_inputs(start, when, origin)
    return _Problem(shapes.flatten(start), when, origin, start.shape, lambda x: x.reshape(when.shape + start.shape))


def _for_subjects(y0: Numeric, times: Numeric, t0: Numeric, by: Dim) -> _Problem:
    if not isinstance(by, Dim):
        raise ModelError("by= of pm.odeint takes a pm.Dim, such as pm.Dim(cfg.subject).", user_line())
    when = with_its_axes(times, "The times of pm.odeint")
    if when.shape != by.codes.shape:
        raise MismatchError(
            f"pm.odeint needs one time for each of the {len(by.codes)} rows of {by.name!r}, and times has the shape "
            f"{when.shape}.",
            user_line(),
        )
    _require_finite("times", when.node)
    is_scalar = not isinstance(y0, list | tuple) and (np.ndim(y0) == 0 or is_by_subject(y0, by, "The y0 of pm.odeint"))
    start = [per_subject(entry, by, "Each entry of the y0 of pm.odeint").node for entry in ([y0] if is_scalar else y0)]
    origin, codes = per_subject(t0, by, "The t0 of pm.odeint"), np.asarray(by.codes)
    slots = Slots.of(codes, len(by))
    with watch.watching(None):
        _require_not_early(when.node, origin[codes].node, "times")
        grid = formulas.where(slots.filled, when[slots.rows], origin)
        order = as_value(np.argsort(grid, 0))
        places, grid = as_value(np.argsort(order, 0))[slots.of_row, codes], take_along_axis(grid, order, 0)

    def rows_of(solved: Value) -> Value:
        found = solved.transpose(0, 2, 1)[places, codes]
        return found[:, 0].with_axes(when.axes) if is_scalar else found.with_axes((*when.axes, None))

    return _Problem(shapes.stack(start), grid.node, origin.node, () if is_scalar else (len(start),), rows_of)


def _joined(parts: list[Jumps], problem: _Problem) -> Jumps | None:
    if not parts:
        return None
    joined = [formulas.concatenate(arrays, 0) for arrays in zip(*parts, strict=True)]
    jumps = Jumps(*(x if problem.t0.ndim else x[..., 0] for x in joined))
    _require_not_early(jumps.times.node, problem.t0, "events")
    return jumps


def _system(f: Callable[[Value, Value], Numeric], problem: _Problem, by: Dim | None, longest: float | None) -> System:
    origin, t, y = placeholder(problem.t0.shape), placeholder(problem.t0.shape), placeholder(problem.y0.shape)
    time, state = Value(origin + t), Value(shapes.reshape(y, problem.shape + t.shape))
    if by is not None:
        time, state = time.with_axes((by.axis,)), state.with_axes((*(None for _ in problem.shape), by.axis))
    slope = shapes.reshape(_slope(f, time, state, len(t.shape)), y.shape)
    span = shapes.row(problem.times, problem.times.shape[0] - 1) - problem.t0
    found = find_switches(slope, t, y)
    stop, levels = _next_stop(found, t, y, problem.t0, span, longest), [by_subject(x, t, y) for x, _ in found.watched]
    switches = tuple(switch for _, switch in found.watched)
    system = System(origin, Equation(t, y, slope, with_blurred_curves(slope, t, y), stop, levels, switches))
    if by is not None and system.ties_subjects():
        raise ModelError(
            f"With by=, each {by.name} has a solve of its own, but this f makes one's slope depend on another's state. "
            "Sum over the entries of the state with axis=0; for subjects that interact, leave by= out.",
            user_line(),
        )
    return system


def _is_stiff(system: System, problem: _Problem, jumps: Jumps | None) -> bool:
    """Prediction keeps the method of the fit."""
    run, line = memory.current(), user_line()
    place = memory.next_place(str(line and line.number), run.implicit)
    if run.fitted and place in run.fitted.implicit:
        run.implicit[place] = run.fitted.implicit[place]
    else:  # A state that starts empty shows no stiffness, so for this trial it gets a usual dose at once.
        y0 = problem.y0 if jumps is None else problem.y0 + jumps.adds.max(0).node
        run.implicit[place] = system.is_stiff(y0, problem.t0, problem.times)
    return bool(run.implicit[place])


def _slope(f: Callable[[Value, Value], Numeric], t: Value, y: Value, subject_axes: int) -> Node:
    """The user's dy/dt."""
    try:
        result = call_in_loop(f, t, y)
    except (IndexError, TypeError) as error:
        if raised_by_user(error):
            raise
        raise ModelError(
            f"pm.odeint calls f(t, y), in that order, with one number t and a y of shape {y.shape}; f takes "
            f"its parameters from the variables around it. The call failed: {error}.",
            traceback_line(error) or user_line(),
        ) from error
    if result is None:
        raise ModelError("The function of pm.odeint returned None, and must return dy/dt.", user_line())
    node = as_float_node(result, "The result of the function of pm.odeint")
    if subject_axes and node.shape == y.shape[:-1]:  # It is the same for every subject.
        node = shapes.broadcast(shapes.reshape(node, (*node.shape, 1)), y.shape)
    if node.shape != y.shape and not node.size == y.size == 1:
        raise ModelError(
            f"The function of pm.odeint must return dy/dt in the shape of y0, {y.shape}, and returned "
            f"{node.shape}. Its arguments are (t, y), in that order.",
            user_line(),
        )
    return node


def _next_stop(switches: Switches, t: Node, y: Node, t0: Node, span: Node, longest_step: float | None) -> list[Node]:
    """The time that no step from `t` may pass, and the margin of a time; nothing if steps are free."""
    span = ew.stop_gradient(span)
    waits = [shapes.reshape(smallest(by_subject(wait, t, y), [0]), t.shape) for wait in switches.waits]
    if longest_step is not None:
        waits.append(constant(longest_step))
    elif switches.hidden:
        waits.append(span * LONGEST_BY_HIDDEN_SWITCH)
        _warn_of_hidden_switch(switches.hidden[0], waits[-1])
    elif switches.is_irregular:
        waits.append(span * LONGEST_STEP)
    if not waits:
        return []
    # A step may begin on a switch, so the search for the next one begins a margin later.
    margin = MARGIN * (ew.absolute(ew.stop_gradient(t0)) + span)
    return [*substitute([t + functools.reduce(ew.minimum, waits)], {t: t + margin}), margin]


def _warn_of_hidden_switch(switch: Node, bound: Node) -> None:
    length = f"{LONGEST_BY_HIDDEN_SWITCH} of the span of its times" if bound.value is None else show(bound.value.max())
    message = (
        f"pm.odeint cannot read from f at what times this switches, so it takes no step longer than {length}, and "
        "may miss a pulse that is shorter. Write the switch with t % period, np.floor or a comparison of t, or set "
        "longest_step to the length of the shortest pulse."
    )
    line = switch.source or user_line()
    warnings.warn_explicit(message, UserWarning, *(line or ("pm.odeint", 0)))


def _is_positive(number: object) -> bool:
    return isinstance(number, numbers.Real) and 0 < float(number) < math.inf


def _tolerances(rtol: float, atol: float | None, max_steps: int) -> Tolerances:
    if not (isinstance(rtol, numbers.Real) and TIGHTEST_RTOL <= rtol < 1):
        raise ModelError(f"The rtol of pm.odeint must be a number from {TIGHTEST_RTOL} to below 1, not {rtol!r}.")
    if not (atol is None or _is_positive(atol)):
        raise ModelError(f"The atol of pm.odeint must be a positive number, not {atol!r}.")
    if not (_is_positive(max_steps) and max_steps == int(max_steps)):
        raise ModelError(f"The max_steps of pm.odeint must be a positive whole number, not {max_steps!r}.")
    return Tolerances(float(rtol), atol and float(atol), int(max_steps))


def _check_inputs(y0: Node, times: Node, t0: Node) -> None:
    if times.ndim != 1 or not times.size or t0.ndim or not y0.size:
        raise ModelError(
            "pm.odeint needs a y0 that is not empty, a vector of times and one number t0; their shapes are "
            f"{y0.shape}, {times.shape} and {t0.shape}.",
            user_line(),
        )
    for name, node in (("y0", y0), ("times", times), ("t0", t0)):
        _require_finite(name, node)
    if times.value is None:
        return
    if (falling := np.diff(times.value, prepend=-math.inf) < 0).any():
        raise DataError(
            f"The times of pm.odeint must be sorted, and fall to {offenders(falling, times.value)}. Solve at "
            "`distinct`, from `distinct, rows = np.unique(times, return_inverse=True)`, and take those `rows`.",
            user_line(),
        )
    _require_not_early(times, t0, "times")


def _require_finite(name: str, node: Node) -> None:
    if node.value is not None and not np.isfinite(node.value).all():
        found = offenders(~np.isfinite(node.value), node.value)
        raise DataError(f"The {name} of pm.odeint must be finite: found {found}.", user_line())


def _require_not_early(times: Node, t0: Node, name: str) -> None:
    if (early := ew.less(times, t0).value) is not None and early.any():
        start = show(evaluate([shapes.broadcast(t0, times.shape)])[0][early][0])
        found = offenders(early, times.value)
        raise DataError(f"The {name} of pm.odeint must not be before t0 = {start}: found {found}.", user_line())


def _causes(max_steps: int) -> tuple[str, ...]:
    """The words for each of `Failures`."""
    limit = f"an ODE solve passed its limit of {max_steps} steps"
    return (
        "the times of an ODE solve were out of order, or before t0",
        f'{limit}; the system looks stiff, so pass method="implicit"',
        f"{limit}; its solution grows, oscillates or switches too fast for that, so raise max_steps",
        "an ODE solve failed: its solution blows up, or its slope is not a number",
    )
