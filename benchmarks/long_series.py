"""Times a trend and a season at 1,000 and 10,000 steps, to show that time and memory grow in step with the length."""

import argparse
import multiprocessing
import resource
import time
import warnings
from typing import Any

import numpy as np

import pymcx as pm

LENGTHS = (1_000, 10_000)


def long_series(length: int) -> list[float]:
    """For a short run on a trend and a season: milliseconds for each leapfrog step, and the peak megabytes."""
    generator = np.random.default_rng(0)
    season = np.resize(generator.normal(size=12), length)
    y = generator.normal(0, 0.01, length).cumsum().cumsum() + season + generator.normal(0, 0.5, length)

    @pm.inline(y=y)
    def model(cfg: Any) -> None:
        scales = pm.LogNormal(np.log([0.1, 0.01, 0.01, 0.5]), 0.2, name="scales")
        parts = [
            pm.structural.Trend(*scales[:2], pm.Normal(0, 10)),
            pm.structural.Season(12, scales[2], pm.Normal(0, 3)),
        ]
        pm.Structural(parts, scales[3], name="y", observed=cfg.y)

    def run() -> Any:
        with warnings.catch_warnings(action="ignore"):  # The run is too short to converge.
            return pm.sample(model, 20, tune=40, seed=1, save_warmup=True, progress=False)

    run()
    start = time.perf_counter()
    fit = run()
    seconds = time.perf_counter() - start
    steps = sum(float(fit[group]["n_steps"][0].sum()) for group in ("sample_stats", "warmup_sample_stats"))
    return [1000 * seconds / steps, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]


def main() -> None:
    """Runs the command. Each length has a new process, so that the peak is its own."""
    argparse.ArgumentParser(prog="python -m benchmarks.long_series", description=__doc__).parse_args()
    print("| steps | ms for each leapfrog step of 8 chains | peak MB |\n|--:|--:|--:|")
    for length in LENGTHS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print("| {:,} | {:.1f} | {:,.0f} |".format(length, *pool.apply(long_series, [length])), flush=True)


if __name__ == "__main__":
    main()
