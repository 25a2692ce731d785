"""pymcx, at its defaults."""

import warnings
from typing import Any

import numpy as np

import pymcx as pm
from benchmarks import posteriors, recipes
from benchmarks.engines import Call, Outcome
from benchmarks.further_models import FURTHER_MODELS, LARGE_MODELS
from benchmarks.hard_models import HARD_MODELS
from benchmarks.models import MODELS

PACKAGES = ("pymcx", "tensorflow")


class Program:
    """See `benchmarks.engines.Program`."""

    def __init__(self, name: str) -> None:
        if name in posteriors.RECIPES:
            self.model = recipes.model(name)
        else:
            define = (MODELS | FURTHER_MODELS | HARD_MODELS | LARGE_MODELS)[posteriors.program(name)]
            self.model = define(posteriors.load(name))

    def prepare(self, draws: int) -> None:
        with warnings.catch_warnings(action="ignore", category=pm.ConvergenceWarning):
            pm.sample(self.model, draws=draws, tune=draws, seed=0, progress=False)

    def sample(self, call: Call) -> Any:
        return pm.sample(self.model, seed=call.seed, progress=False)

    def read(self, fit: Any, names: tuple[str, ...]) -> Outcome:
        stats = fit["sample_stats"]
        draws = {name: np.asarray(fit["posterior"][name]) for name in names}
        return Outcome(draws, int(stats["n_steps"].sum()), int(stats["diverging"].sum()))
