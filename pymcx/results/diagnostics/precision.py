"""Warns of a fit that reaches parameters at which a log density has lost its digits."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from pymcx.distributions.rounding import roundings
from pymcx.model.trace import Trace
from pymcx.results.diagnostics.evidence import Finding
from pymcx.results.diagnostics.unvisited import drawn_points, mapper_of
from pymcx.results.draws import HeldDraws

NOTICEABLE = (
    0.01  # Such an error in a log density moves a weight by 1%, as the Monte Carlo error of a default fit does.
)


def lost_digits(trace: Trace, draws: HeldDraws, _: Mapping[str, str]) -> Iterator[Finding]:
    """The errors of a variable's events are added up, since they share their large terms."""
    suspects = []
    for variable in trace.stochastics.values():
        events = math.prod(variable.dist.batch_shape)
        with trace.working_on(variable):
            for cause, error in roundings(variable.dist, events == 1):
                suspects.append((variable, cause, trace.resolve((error.sum() * events / max(error.size, 1)).node)))
    if not suspects or not trace.latents:
        return
    mapper, count = mapper_of(trace, [total for *_, total in suspects])
    points = [np.moveaxis(x[:: math.ceil(len(x) / count)], 0, -1) for x in drawn_points(trace, draws).values()]
    for (variable, cause, total), sizes in zip(suspects, mapper(*(x.astype(float) for x in points)), strict=True):
        if (worst := np.max(sizes, initial=0, where=np.isfinite(sizes))) > NOTICEABLE:
            names = tuple(trace.sources_of(total))
            text = (
                f"The log density of {variable.name!r} has lost its digits, since {cause}. Rounding may put it off by "
                f"{worst:.1g}."
            )
            advice = f"Narrow the prior of {' or '.join(map(repr, names))}." if names else ""
            yield Finding("precision", text, advice, (variable.name, *names), str(variable.source or ""))
