"""Fits each posterior on many seeds at default settings, and counts the fits that are right, warned of, or neither.

It passes if no fit is wrong in silence, and at least 95% are right with no warning.
"""

import argparse
import functools
import sys
import time
import warnings
from collections import Counter
from collections.abc import Sequence

import pymcx as pm
from benchmarks import posteriors, scoring
from benchmarks.further_models import FURTHER_MODELS
from benchmarks.hard_models import HARD_MODELS
from benchmarks.models import MODELS

ERRORS = 5.5  # Monte Carlo errors: so large a sweep would pass 4.5 by chance
LEAST_CLEAN = 0.95
OUTCOMES = CLEAN, WARNED, CAUGHT, SILENT = "right", "right, warned", "wrong, warned", "wrong in silence"


@functools.lru_cache(maxsize=1)
def long_run(model: pm.Model, names: tuple[str, ...]) -> scoring.Draws:
    """The references have no quantiles, so those of a heavy tail come from ten times the draws, on another seed."""
    with warnings.catch_warnings(action="ignore", category=pm.ConvergenceWarning):
        return scoring.draws_of(pm.sample(model, 10_000, seed=10**6, keep=names, progress=False), names)


def judge(model: pm.Model, reference: posteriors.Reference, seed: int) -> tuple[str, list[str]]:
    """The outcome of one fit, and what was wrong with it or said of it. An error counts as a warning."""
    with warnings.catch_warnings(record=True, action="always", category=pm.ConvergenceWarning) as caught:
        try:
            fit = pm.sample(model, seed=seed, progress=False)
        except pm.SamplingError as error:
            return CAUGHT, [str(error)]
    said = [str(warning.message) for warning in caught if warning.category is pm.ConvergenceWarning]
    longer = functools.partial(long_run, model, tuple(reference))
    problems = scoring.problems(scoring.draws_of(fit, reference), reference, ERRORS, longer)
    return (CAUGHT if said else SILENT) if problems else (WARNED if said else CLEAN), problems + said


def _row(name: str, cells: Sequence[object]) -> str:
    return f"| {name} | {' | '.join(map(str, cells))} |"


def main(arguments: Sequence[str] | None = None) -> int:
    """Prints the table, and on standard error every fit that is not clean. Returns the exit status."""
    models = MODELS | FURTHER_MODELS | HARD_MODELS
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"by default the 13 real ones; of {list(models)}")
    parser.add_argument("--seeds", type=int, default=20, help="how many seeds (default 20)")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args(arguments)
    names = options.models or posteriors.POSTERIORS
    if unknown := [name for name in names if name not in models]:
        parser.error(f"unknown model {unknown[0]!r}; choose from {', '.join(models)}")
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    if absent := posteriors.absent(names):
        parser.error(f"the data of {absent[0]} are not in {posteriors.folder(absent[0])}")
    print(_row("posterior", [*OUTCOMES, "seconds"]), "|---|" + "--:|" * (len(OUTCOMES) + 1), sep="\n")
    total: Counter[str] = Counter()
    for name in names:
        began, source, counts = time.perf_counter(), name.removesuffix("_noncentred"), Counter[str]()
        model, reference = models[name](posteriors.load(source)), posteriors.reference(source)
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            outcome, details = judge(model, reference, seed)
            counts[outcome] += 1
            if details:
                print(f"{name}, seed {seed}: {outcome}", *details, sep="\n  ", file=sys.stderr)
        print(_row(name, [*(counts[x] for x in OUTCOMES), round(time.perf_counter() - began)]), flush=True)
        total += counts
    print(_row("all", [*(total[x] for x in OUTCOMES), ""]))
    clean = total[CLEAN] / total.total()
    passed = not total[SILENT] and clean >= LEAST_CLEAN
    print(f"\n{'Passed' if passed else 'FAILED'}: {clean:.1%} right with no warning, {total[SILENT]} wrong in silence.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
