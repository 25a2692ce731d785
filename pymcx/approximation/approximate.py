"""`pm.approximate`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pymcx import limits, seeds
from pymcx.approximation import checks, laplace, variational
from pymcx.approximation.checks import Proposals
from pymcx.approximation.density import Density, windows_of
from pymcx.approximation.laplace import Gaussian
from pymcx.approximation.mode import doubts, find_mode
from pymcx.approximation.profile import SpikeError
from pymcx.approximation.recentring import rough_fit
from pymcx.errors import ArgumentError, ModelError, nearest
from pymcx.model.model import Model
from pymcx.model.target.counts import flattened
from pymcx.optimisation.curvature import Whitening
from pymcx.results.diagnostics import recording
from pymcx.results.diagnostics.convergence import warn_if_untrustworthy
from pymcx.results.diagnostics.evidence import Finding
from pymcx.results.draws import Draws, HeldDraws
from pymcx.results.fit import Fit, make_fit
from pymcx.sampling.options import flag, whole
from pymcx.sampling.run.blocks import Settings
from pymcx.sampling.run.collector import Collector
from pymcx.sampling.run.progress import shown
from pymcx.sampling.run.state import Chunk, Stat

METHODS = ("laplace", "advi", "fullrank_advi")
LARGEST_COVARIANCE = 6000  # With this many coordinates, each of the several copies of the matrix takes 290 MB.


def approximate(
    model: Model,
    method: str = "laplace",
    draws: int = 1000,
    seed: seeds.Seed = None,
    *,
    init: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Fit:
    """A fit like `pm.sample`'s, with one chain of independent draws from a Gaussian on the unconstrained scale.

    The attribute `pareto_k` of its posterior says how far to trust it. A poor fit gives a `ConvergenceWarning`.

    Args:
        model: The model to fit.
        method: `"laplace"` takes the Gaussian from the curvature at the mode, and corrects its mean for skew. `"advi"`,
            with independent coordinates, and `"fullrank_advi"` maximise the evidence lower bound (ELBO).
        draws: The number of draws in the fit.
        seed: The same seed gives the same fit.
        init: Values at which the search for the mode starts, for some or all of the variables.
        progress: Shows a line of progress in a terminal or a notebook, and elsewhere logs it at the level INFO.
    """
    if not isinstance(method, str) or method not in METHODS:
        raise ArgumentError(f"There is no approximation {method!r}. {nearest(str(method), METHODS)}")
    draws, seed = whole("draws", draws, 1), seeds.resolve(seed)
    progress = flag("progress", progress)
    windows = windows_of(model)
    while True:
        density = Density(model, True, windows.by_name)
        named, attrs, findings = _approximate(density, method, draws, seed, init, progress)
        if not windows.revise(flattened(named.values)):
            break
    findings = recording.model_findings(density.trace, HeldDraws(*named), {}) + findings
    fit = make_fit(density.trace, named, attrs | recording.as_attribute(findings))
    warn_if_untrustworthy(fit)
    return fit


def _approximate(
    density: Density, method: str, draws: int, seed: int, init: Mapping[str, Any] | None, progress: bool
) -> tuple[Draws, dict[str, Any], list[Finding]]:
    """The draws, the attributes of the fit, and the doubts about it."""
    if not density.target.values:
        raise ModelError("The model has no unobserved variable, so there is nothing to approximate.")
    sizes = {name: node.size for name, node in density.target.values.items()}
    sizes["sample_stats"] = len(Stat)
    limits.require_draws(sizes, draws, "Ask for fewer draws.", limits.WORKING_COPIES, compiles=True)
    if method != "advi" and density.dimension > LARGEST_COVARIANCE:
        raise ArgumentError(
            f"The model has {density.dimension:,} unknown values, and {method!r} holds a covariance matrix of at most "
            f"{LARGEST_COVARIANCE:,}. Use method='advi' or pm.sample."
        )
    attrs: dict[str, Any] = {"seed": str(seed), "approximation": method, "pareto_k": 0.0}
    if density.dimension:
        with np.errstate(all="ignore"), shown(density.status, progress):
            found = _fit(density, method, seeds.generator(seed, "approximation"), init)
            verdict = checks.judge(density, found.gaussian, seeds.generator(seed, "judgement"), draws)
            density.begin("drawing", draws)
            kept = checks.valid_draws(density, found.gaussian, draws, seeds.generator(seed, "draws"), verdict.first)
            if method == "advi" and not verdict.passes and found.guess.whitening.is_dense:
                # A full covariance is advised only if the one at the mode passes the same checks.
                trial = Gaussian(found.gaussian.mean, found.guess.whitening)
                attrs["needs_correlations"] = int(checks.judge(density, trial, seeds.generator(seed, "cure")).passes)
        attrs |= found.attrs | {key: getattr(verdict, key) for key in ("pareto_k", "pareto_k_draws", "least_covered")}
        findings = found.doubts + verdict.findings
    else:  # Every unknown is summed out or drawn afterwards, so the draws are exact.
        kept = Proposals(np.empty((draws, 0)), np.zeros(draws), np.zeros(draws))
        findings = []
    return _named(density, kept, seed), attrs, findings


class _Fitted(NamedTuple):
    """A Gaussian, the guess that it began with, attributes for the fit, and the doubts about other modes."""

    gaussian: Gaussian
    guess: Gaussian
    attrs: dict[str, Any]
    doubts: list[Finding]


def _fit(density: Density, method: str, generator: np.random.Generator, init: Mapping[str, Any] | None) -> _Fitted:
    dense, findings = method != "advi", []
    rough = rough_fit(density, density.starts(generator, init), generator) if density.target.is_recentred else None

    def next_starts() -> np.ndarray:
        starts = density.starts(generator, init)
        if rough:  # The recentring suits the neighbourhood of the rough fit, so one start is there.
            starts[0] = checks.valid_draws(density, rough, 1, generator).points[0]
        return starts

    mode = None
    # Independent coordinates need a mode only for its Hessian, so a rough fit serves as well where that is too costly.
    if dense or density.affords_hessian or not rough:
        density.begin("searching")
        try:
            mode = find_mode(density, next_starts, generator)
        except SpikeError:
            if method == "laplace":
                raise
    if mode is None:
        mean, whitening = rough or rough_fit(density, next_starts(), generator)
        guess = Gaussian(mean, Whitening(np.diag(whitening.root)) if dense else whitening)
    else:
        findings = [Finding("search", text) for text in doubts(density, mode)]
        mode, other_modes = laplace.heaviest_mode(density, mode, generator)
        findings += other_modes
        guess = laplace.at_mode(density, mode, generator, dense)
    density.begin("fitting")
    if mode and method == "laplace":
        gaussian = variational.with_best_mean(density, guess, generator)
        return _Fitted(gaussian, guess, {"converged": int(mode.converged)}, findings)
    found = variational.fit(density, guess, dense, generator)
    return _Fitted(found.gaussian, guess, {"converged": int(found.converged), "elbo": np.array(found.elbo)}, findings)


def _named(density: Density, kept: Proposals, seed: int) -> Draws:
    """The draws as the sampler would deliver them: on the variables' own scale, with those that it draws afterwards."""
    collector = Collector(density.target, Settings(seed, chains=1, width=1), list(density.target.values))
    stats = np.zeros((len(kept.points), len(Stat), 1))
    collector.add(Chunk(0, False, kept.points[:, :, None], stats, density.factors))
    return Draws(
        collector.draws(len(kept.points)).values, {"lp": kept.log_density[None], "log_weight": kept.log_ratio[None]}
    )
