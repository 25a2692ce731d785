"""The diagnostics that need the model. They run when a fit is made, and the fit stores what they find."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from pymcx.errors import ConvergenceWarning
from pymcx.model.trace import Trace
from pymcx.results.diagnostics.basis import small_bases
from pymcx.results.diagnostics.convergence import in_words
from pymcx.results.diagnostics.evidence import Finding
from pymcx.results.diagnostics.precision import lost_digits
from pymcx.results.diagnostics.unkept import unkept_unknowns
from pymcx.results.diagnostics.unvisited import invalid_states, stuck_values
from pymcx.results.diagnostics.waves import coarse_smooths
from pymcx.results.draws import HeldDraws

# Each takes the model, its draws, and the name of each unknown's step method.
MODEL_DIAGNOSTICS: list[Callable[[Trace, HeldDraws, Mapping[str, str]], Iterator[Finding]]] = [
    stuck_values,
    invalid_states,
    lost_digits,
    small_bases,
    coarse_smooths,
    unkept_unknowns,
]


def model_findings(trace: Trace, draws: HeldDraws, methods: Mapping[str, str]) -> list[Finding]:
    """`methods` is empty where the draws come from no sampler."""
    with np.errstate(all="ignore"):
        return [finding for diagnostic in MODEL_DIAGNOSTICS for finding in diagnostic(trace, draws, methods)]


def as_attribute(findings: list[Finding]) -> dict[str, str]:
    """The attribute of a fit that holds the findings."""
    return {"findings": json.dumps([finding._asdict() for finding in findings])}


def warn_of_point(trace: Trace, point: Mapping[str, np.ndarray]) -> None:
    """Checks a point estimate as a fit of one draw. The warning points at the caller's caller."""
    if findings := model_findings(trace, HeldDraws({name: x[None, None] for name, x in point.items()}, {}), {}):
        warnings.warn(f"This point cannot be trusted.\n{in_words(findings)}", ConvergenceWarning, stacklevel=3)
