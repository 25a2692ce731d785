"""PyMC's models, compiled by numba and sampled by nutpie."""

from typing import Any

import numpy as np
import nutpie
import pymc as pm

from benchmarks import posteriors
from benchmarks.engines import Call, Outcome, cores
from benchmarks.peers import pymc_hard, pymc_models, pymc_recipes

PACKAGES = ("pymc", "nutpie")
METRICS = {"diagonal": "diag", "low-rank": "low_rank"}


class Program:
    """See `benchmarks.engines.Program`."""

    def __init__(self, name: str) -> None:
        programs = pymc_recipes if name in posteriors.RECIPES else pymc_hard if name in posteriors.HARD else pymc_models
        define = getattr(programs, posteriors.program(name), None)
        if define is None:
            raise NotImplementedError
        with pm.Model(check_bounds=False) as model:
            define(posteriors.load(name))
        self.compiled = nutpie.compile_pymc_model(model, var_names=posteriors.reported(name))

    def prepare(self, draws: int) -> None:
        nutpie.sample(self.compiled, chains=1, tune=20, draws=1, maxdepth=1, seed=0, progress_bar=False)

    def sample(self, call: Call) -> Any:
        sampler = nutpie.sample(
            self.compiled,
            seed=call.seed,
            adaptation=METRICS[call.metric],
            chains=call.chains,
            draws=call.draws,
            tune=call.warmup,
            cores=min(cores(), call.chains or 4),
            save_warmup=False,
            progress_bar=False,
            blocking=False,
        )
        try:
            return sampler.wait(timeout=call.cap)
        except TimeoutError:
            sampler.cancel()
            raise

    def read(self, fit: Any, names: tuple[str, ...]) -> Outcome:
        stats = fit["sample_stats"]
        draws = {name: np.asarray(fit["posterior"][name]) for name in names}
        return Outcome(draws, int(stats["n_steps"].sum()), int(stats["diverging"].sum()))
