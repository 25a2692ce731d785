"""`pm.sample`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from pymcx import seeds
from pymcx.backend.session import refuse_after_fork
from pymcx.errors import ConvergenceWarning
from pymcx.model.model import Model
from pymcx.results.fit import Fit
from pymcx.sampling.job import run_job
from pymcx.sampling.options import Options
from pymcx.sampling.steps import Step


def sample(
    model: Model,
    draws: int = 1000,
    *,
    tune: int | None = None,
    chains: int | None = None,
    thin: int = 1,
    seed: seeds.Seed = None,
    method: str = "hmc",
    step: Mapping[str, Step] | None = None,
    init: Any = None,
    target_accept: float | None = None,
    min_ess: float | None = None,
    keep: Sequence[str] | None = None,
    cores: int | None = None,
    device: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    save_warmup: bool = False,
    progress: bool = True,
) -> Fit:
    """Draws from the posterior of `model`.

    Ctrl-C returns the draws so far, with a warning and `attrs["interrupted"]`. In warm-up, when there are none, it is a
    plain `KeyboardInterrupt`.

    Args:
        model: A model, with its observations.
        draws: The number kept for each chain, after warm-up and thinning. With `min_ess`, the least number.
        tune: The exact number of warm-up steps. By default warm-up goes on, within a bound, until a trial goes well.
        chains: By default one block: 8, or 32 for a small model on a GPU. Blocks can run side by side.
        thin: Keeps one step in this many.
        seed: The same seed gives the same draws, whatever `cores`, `client` and `progress` are, on the same kind of
            processor and the same versions. By default a fresh one, or the checkpoint's; the fit's attrs record it.
        method: "hmc", TFP's own "tfp_hmc" or "nuts", "metropolis", or "tempered" for several modes.
        step: Step methods for single variables, as in `{"rate": pm.Metropolis()}`.
        init: A point, possibly partial, on the variables' own scale; or a list of one for each chain; or an earlier
            fit of this model, on any data, whose draws are matched by label and shorten warm-up.
        target_accept: The acceptance rate that warm-up aims at. A higher one gives smaller steps.
        min_ess: Goes on until every value in the fit has this bulk and tail ESS and an R-hat of at most 1.01. It stops
            with a warning at 100 times `draws`, or where more would not fit in memory.
        keep: The names of the variables and deterministics that the fit is to hold. By default, all.
        cores: The most blocks, or parts of a block's work, that run at once. By default, every allowed core.
        device: "cpu" (the default) or "gpu", or a numbered one such as "gpu:1".
        checkpoint: The path of a file in which progress is saved about every second. The same call resumes from it, to
            the very draws of an unbroken run, and a larger `draws` extends it.
        client: A Dask `distributed.Client`, over whose workers the blocks are spread.
        save_warmup: Adds the groups `warmup_posterior` and `warmup_sample_stats`.
        progress: Shows a line of progress in a terminal or a notebook, and elsewhere logs it at the level INFO.

    Returns:
        The installed ArviZ's own type, with the groups `posterior` and `sample_stats`, and the model's `observed_data`
        and `constant_data`. One that cannot be trusted comes with a `ConvergenceWarning`.

    Raises:
        ArgumentError: An argument is wrong, the result would not fit in memory, or the checkpoint is another run's.
        ModelError, DataError: The model or its data is wrong.
        SamplingError: There is no valid start, or the device, the cluster or the checkpoint cannot be used.
    """
    options = Options.checked(locals())
    refuse_after_fork()
    outcome = run_job(model, options, client, progress)
    for notice in outcome.notices:
        warnings.warn(notice, stacklevel=2)
    if outcome.distrust:
        warnings.warn(outcome.distrust, ConvergenceWarning, stacklevel=2)
    return outcome.fit
