"""Stan's NUTS through stanli, with fast maths."""

from pathlib import Path
from typing import Any

import numpy as np
import stanli

from benchmarks import posteriors
from benchmarks.engines import Call, Outcome, cores
from benchmarks.peers.starts import STARTS

PACKAGES = ("stanli",)
PROGRAMS = Path(__file__).resolve().parent.parent / "peers" / "stan"
METRICS = {"diagonal": "diag_e", "dense": "dense_e"}
INDICES = {"county", "subject", "animal", "item", "group", "scenario", "node1", "node2"}


def stan_data(data: posteriors.Data) -> dict[str, Any]:
    """The data with indices that count from 1, and the rows and columns of each `x` as `N_x` and `K_x`."""
    result: dict[str, Any] = {}
    for key, values in data.items():
        result[key] = values + 1 if key in INDICES else values.astype(int) if values.dtype == bool else values
        result.update(zip((f"N_{key}", f"K_{key}"), values.shape, strict=False))
    return result


class Program:
    """See `benchmarks.engines.Program`."""

    def __init__(self, name: str) -> None:
        source = PROGRAMS / f"{posteriors.program(name)}.stan"
        self.model = stanli.Model(stan_file=source, data=stan_data(posteriors.load(name)), fast_math=True)
        self.start = self.model.unconstrain(STARTS[name]) if name in STARTS else None

    def prepare(self, draws: int) -> None:
        self.model.sample(chains=1, warmup=1, samples=1, max_depth=1, inits=self.start, refresh=0)

    def sample(self, call: Call) -> Any:
        options = {"chains": call.chains, "samples": call.draws, "warmup": call.warmup, "delta": call.target_accept}
        return self.model.sample(
            seed=call.seed,
            metric=METRICS[call.metric],
            inits=self.start,
            parallel_chains=min(cores(), call.chains or 4),
            refresh=0,
            **{key: value for key, value in options.items() if value is not None},
        )

    def read(self, fit: Any, names: tuple[str, ...]) -> Outcome:
        draws = {name: np.reshape(fit[name], (fit.n_chains, fit.n_draws, *fit.variables[name])) for name in names}
        return Outcome(draws, int(fit["n_leapfrog__"].sum()), int(fit.divergences.sum()))
