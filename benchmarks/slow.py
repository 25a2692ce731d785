"""Times the first default fit of each slow posterior, with compiling counted, and judges it.

Each fit has a process of its own and an empty cache. The time is that of the call of `pm.sample`: the
processor's on one core, and the clock's on several. Another version of pymcx, and the peers, can be timed beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pymcx as pm
from benchmarks import environment, held_out_models, identities, posteriors, race, scoring, tables
from benchmarks.hard_models import HARD_MODELS
from benchmarks.held_out_models import HELD_OUT
from benchmarks.results import TUNED
from benchmarks.worker import Worker

PEER_DRAWS = 1000  # These are the peers' default for each chain.
LEAD = 4  # A peer is stopped once even independent draws would leave each chain so many times behind.

BOOT = """
import sys
sys.path[:0] = [{package!r}]
import pymcx, tensorflow
sys.path[0] = {root!r}
from benchmarks.slow import report
report({name!r}, {seed})
"""


def report(name: str, seed: int) -> None:
    """Fits one posterior in this process, and prints its figures as JSON."""
    held_out = held_out_models.build(name) if name in HELD_OUT else None
    model = held_out.model if held_out else HARD_MODELS[name](posteriors.load(name))
    clock = time.process_time if len(os.sched_getaffinity(0)) == 1 else time.perf_counter
    with warnings.catch_warnings(record=True, action="always", category=pm.ConvergenceWarning) as caught:
        began = clock()
        fit = pm.sample(model, seed=seed, progress=False)
        seconds = clock() - began
    if held_out:
        draws = scoring.draws_of(fit, fit["posterior"].data_vars)
        wrong = scoring.convergence_problems(draws) + identities.problems(draws, *held_out[1:])
    else:
        draws = scoring.draws_of(fit, reference := posteriors.reference(name))
        wrong = scoring.problems(draws, reference)
    said = [str(warning.message) for warning in caught if warning.category is pm.ConvergenceWarning]
    steps = float(fit["sample_stats"]["n_steps"].mean())
    print(json.dumps({"seconds": seconds, "ess": scoring.min_ess(draws), "steps": steps, "wrong": wrong, "said": said}))


def _measure(name: str, seed: int, package: Path, cap: float | None = None) -> dict[str, Any]:
    code = BOOT.format(package=str(package.resolve()), root=str(posteriors.ROOT), name=name, seed=seed)
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"PYMCX_CACHE_DIR": cache}
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True, timeout=cap)
    figures: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return figures


def _other_version(name: str, rate: float, package: Path, cap: float | None) -> list[str]:
    """Its cells in the table: the seconds and the rate of its first seed, and how many times that `rate` is."""
    try:
        run = _measure(name, 1, package, cap)
    except subprocess.TimeoutExpired:
        return [f"stopped at {cap:.0f}", "-", "-"]
    own = run["ess"] / run["seconds"]
    remark = ", wrong" * bool(run["wrong"]) + ", warned" * bool(run["said"])
    return [f"{run['seconds']:.1f}", tables.number(own) + remark, tables.number(rate / own)]


def _peers(name: str, rate: float) -> list[str]:
    """Their cells in the table: the rate of each tuned setting, and how many times the best of them `rate` is.

    A chain on each core stands for the four, which share the compiling.
    For a chain that was stopped, the rate is a bound.
    """
    cells, found, cores = {}, [], os.sched_getaffinity(0)
    chains = min(len(cores), race.PEER_CHAINS)
    for engine in dict.fromkeys(setting.engine for setting in TUNED):
        with (
            tempfile.TemporaryDirectory() as caches,
            Worker(engine, cores, Path(caches)) as worker,
        ):
            compiling = worker.build(name) * chains / race.PEER_CHAINS
            cap = max(LEAD * PEER_DRAWS / rate - compiling, race.SHORTEST_CAP)
            for setting in (setting for setting in TUNED if setting.engine == engine):
                figure = race.pilot(worker, name, setting, PEER_DRAWS, cap, chains=chains)
                if figure.pilot is None:
                    cells[setting] = figure.failure
                    print(f"{name}, {setting.label}: {figure.detail}", file=sys.stderr)
                    continue
                mark = "<" if figure.failure else ""
                ess = PEER_DRAWS * chains if figure.failure else figure.pilot.ess
                speed = ess / (figure.pilot.seconds + compiling)
                cells[setting] = mark + tables.number(speed) + ", wrong" * bool(figure.pilot.problems)
                found.append((speed, mark))
    best, mark = max(found)
    return [*(cells[setting] for setting in TUNED), ">" * bool(mark) + tables.number(rate / best)]


def main(arguments: Sequence[str] | None = None) -> int:
    """Prints the table, and on standard error what was wrong or warned of. The exit status is 1 if anything was."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"by default the six real ones; of {[*HARD_MODELS, *HELD_OUT]}")
    add("--held-out", action="store_true", help="run the six simulated ones that are kept aside")
    add("--seeds", type=int, default=1, help="how many seeds; the table has their median (default 1)")
    add("--beside", type=Path, metavar="FOLDER", help="also time the version of pymcx in this folder, at one seed")
    add("--cap", type=float, metavar="SECONDS", help="stop that version's process after so long")
    add("--peers", action="store_true", help="also time stanli and PyMC with nutpie, on the real posteriors")
    add("--all-cores", action="store_true", help="give each engine every core, not one")
    environment.add_argument(parser)
    options = parser.parse_args(arguments)
    names = options.models or (HELD_OUT if options.held_out else posteriors.HARD)
    if unknown := [name for name in names if name not in (*HARD_MODELS, *HELD_OUT)]:
        parser.error(f"unknown model {unknown[0]!r}")
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if absent := posteriors.absent(names):
        parser.error(f"the data of {absent[0]} are not in {posteriors.folder(absent[0])}")
    if not options.all_cores:  # Every process that this one starts inherits the core.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    header = ["posterior", "seconds", "least ESS", "ESS a second", "leapfrog steps a draw", "wrong", "warned"]
    if options.beside:
        header += ["other version: seconds", "its ESS a second", "over that version"]
    if options.peers:
        if any(name in HELD_OUT for name in names):
            parser.error("the peers have no programs for the models that are kept aside")
        environment.install(options.peer_python)
        header += [*(setting.label for setting in TUNED), "over best tuned peer"]
    print(tables.markdown(header, []))
    rates, is_clean = [], True
    for name in names:
        runs = [_measure(name, seed, posteriors.ROOT) for seed in range(1, options.seeds + 1)]
        for seed, run in enumerate(runs, 1):
            for line in run["wrong"] + run["said"]:
                is_clean = False
                print(f"{name}, seed {seed}: {line}", file=sys.stderr)
        seconds, ess, steps = (np.median([run[key] for run in runs]) for key in ("seconds", "ess", "steps"))
        wrong, warned = (sum(bool(run[key]) for run in runs) for key in ("wrong", "said"))
        rates.append(np.median([run["ess"] / run["seconds"] for run in runs]))
        cells = [name, f"{seconds:.1f}", f"{ess:,.0f}", tables.number(rates[-1]), f"{steps:.0f}", wrong, warned]
        cells += _other_version(name, rates[-1], options.beside, options.cap) if options.beside else []
        cells += _peers(name, rates[-1]) if options.peers else []
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(f"\nGeometric mean: {np.exp(np.log(rates).mean()):,.1f} effective draws a second.")
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
