"""Measures long runs: `python -m benchmarks.long_runs {kills,places,cores,each,memory,overhead}`. Linux only.

Each measurement runs in a fork of this process, which spares an import and still begins with nothing compiled in
memory. So this process must not start TensorFlow before its last fork.
"""

import argparse
import contextlib
import functools
import gc
import hashlib
import logging
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import pymcx as pm
from benchmarks import models, posteriors
from benchmarks.hard_models import HARD_MODELS
from pymcx.backend import program, settings
from pymcx.backend.runtime import tf
from pymcx.sampling.checkpoint import checkpoint
from pymcx.sampling.run import executors
from pymcx.sampling.run.loop import Loop
from pymcx.sampling.run.tasks import Turn

PATIENCE = 900  # seconds for one message from a child


class Child:
    """Runs a generator function in a forked process, and passes on what it yields."""

    def __init__(self, work: Callable[..., Iterator[Any]], *arguments: Any, cores: list[int] | None = None) -> None:
        tf.Graph  # noqa: B018  (This imports TensorFlow, which each fork would otherwise do anew.)
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()

        def main() -> None:
            if cores is not None:
                os.sched_setaffinity(0, cores)
            warnings.simplefilter("ignore", pm.ConvergenceWarning)
            steps = work(*arguments)
            while theirs.recv():
                theirs.send(next(steps))

        self._process = context.Process(target=main, daemon=True)
        self._process.start()
        theirs.close()

    def go(self) -> "Child":
        """Lets it run to its next `yield`."""
        self._pipe.send(True)
        return self

    def result(self) -> Any:
        """Waits for what it yields."""
        if not self._pipe.poll(PATIENCE):
            raise TimeoutError("A child process gave no answer.")
        return self._pipe.recv()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()


def _first(work: Callable[..., Iterator[Any]], *arguments: Any, cores: list[int] | None = None) -> Any:
    with Child(work, *arguments, cores=cores) as child:
        return child.go().result()


def digest(fit: Any) -> str:
    """Equal for two fits only if their draws and statistics are, to the bit."""
    arrays = [x.values for group in ("posterior", "sample_stats") for x in fit[group].data_vars.values()]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def schools() -> pm.Model:
    """Eight schools, centred."""
    return models.eight_schools({"sigma": [15, 10, 16, 11, 9, 11, 10, 18], "y": [28, 8, -3, 7, -1, 1, 18, 12]})


def unknown_count() -> pm.Model:
    """A model that needs a discrete step beside HMC."""

    @pm.inline(y=[12, 15, 9, 14])
    def model(cfg: Any) -> None:
        total = pm.Poisson(30, name="total")
        pm.Binomial(total, pm.Beta(4, 4, name="share"), observed=cfg.y, name="y")

    return model


@contextlib.contextmanager
def _past(step: float, action: Callable[[], object]) -> Iterator[None]:
    """Does `action` once a block has taken this many steps. A delay alone would miss most of a run on a busy host."""
    record, pending = Loop.record, [action]

    def watched(loop: Loop, turn: Turn) -> None:
        record(loop, turn)
        if pending and turn.block.steps_taken >= step:
            pending.pop()()

    with mock.patch.object(Loop, "record", watched):
        yield


# With no `tune`, warm-up ends in a trial, which gives these runs a stride.
KILL_CASES: dict[str, tuple[Callable[[], pm.Model], dict[str, int]]] = {
    "HMC": (schools, {"tune": 10_000, "thin": 10}),
    "HMC, with a stride": (schools, {"thin": 5}),
    "discrete steps": (unknown_count, {"tune": 10_000, "thin": 10}),
    "discrete steps, with a stride": (unknown_count, {}),
}


def _long_run(name: str, path: Path | None, last_step: float = np.inf, delay: float = 0.0) -> Iterator[Any]:
    """The process is killed `delay` seconds after `last_step`, wherever it then is."""
    checkpoint.INTERVAL = executors.TURN_SECONDS = 0.0  # so that many kills land within a save
    build, options = KILL_CASES[name]
    killer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
    with _past(last_step, killer.start):
        fit = pm.sample(build(), 1000, chains=16, seed=1, checkpoint=path, progress=False, **options)
    if last_step < np.inf:
        killer.join()
    yield digest(fit), fit["posterior"].attrs


def kills(count: int) -> bool:
    """Kills runs with SIGKILL, at a random moment in each of `count` equal stretches, and resumes them."""
    random, all_same = np.random.default_rng(0), True
    for name, (_, options) in KILL_CASES.items():
        expected, attrs = _first(_long_run, name, None)
        warmup, outcomes = attrs["tuning_steps"], []
        length = warmup + 1000 * options.get("thin", 1)
        for number in range(count):
            with tempfile.TemporaryDirectory() as folder:
                path, last_step = Path(folder, "run"), length * (number + random.random()) / count
                with contextlib.suppress(EOFError):  # the child dies without an answer
                    _first(_long_run, name, path, last_step, 0.01 * random.random())
                outcomes.append(_first(_long_run, name, path))
        same = sum(found == expected for found, _ in outcomes)
        steps = sorted(attrs["resumed_from"] for _, attrs in outcomes)
        print(f"{name}: {same} of {count} identical; of {length:,} steps ({warmup:,} warm-up), resumed from {steps}")
        all_same &= same == count
    return all_same


PLACE_CASES = {"HMC": (schools, 300), "discrete steps": (unknown_count, 20)}  # thinned to last several turns on Dask


def _spread(name: str, client: Any = None) -> Iterator[str]:
    build, thin = PLACE_CASES[name]
    yield digest(pm.sample(build(), 1000, thin=thin, chains=16, seed=1, client=client, progress=False))


def places(_: int) -> bool:
    """Compares one seed's draws on one core, on two, and on a Dask cluster of this machine that then loses a worker."""
    import distributed

    allowed, all_same = sorted(os.sched_getaffinity(0)), True
    found = {name: {f"{n} core(s)": _first(_spread, name, cores=allowed[:n]) for n in (1, 2)} for name in PLACE_CASES}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        warnings.catch_warnings(action="ignore", category=pm.ConvergenceWarning),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        for name, digests in found.items():
            client.wait_for_workers(2, PATIENCE)
            digests["Dask"], victim = next(_spread(name, client)), min(client.run(os.getpid).values())
            with _past(2000, functools.partial(os.kill, victim, signal.SIGKILL)):
                digests["Dask with a lost worker"] = next(_spread(name, client))
            same = len(set(digests.values())) == 1
            listed = ", ".join(f"{place} {value[:8]}" for place, value in digests.items())
            print(f"{name}: draws {'identical' if same else 'DIFFER'}: {listed}", flush=True)
            all_same &= same
    return all_same


def counts_by_group(rows: int) -> pm.Model:
    """A negative binomial regression with three predictors and 300 groups."""
    random = np.random.default_rng(0)
    group, x = random.integers(0, 300, rows), random.normal(size=(rows, 3))
    mean = np.exp(1 + random.normal(0, 0.5, 300)[group] + x @ [0.3, -0.2, 0.1])

    @pm.inline(group=group, x=x, y=random.negative_binomial(5, 5 / (5 + mean)))
    def model(cfg: Any) -> None:
        effect = pm.Normal(pm.Normal(0, 2, name="mu"), pm.HalfNormal(1, name="tau"), sample_shape=300, name="effect")
        mean = np.exp(effect[cfg.group] + cfg.x @ pm.Normal(0, 1, sample_shape=3, name="beta"))
        pm.NegativeBinomial(mean, pm.Gamma(2, 0.1, name="phi"), observed=cfg.y, name="y")

    return model


COUNT_ROWS = {"counts_60000": 60_000, "counts_600000": 600_000}


def _timed_fit(name: str, draws: int) -> Iterator[Any]:
    """The seconds that compiling takes, from an empty cache; those of a fit after it; and that fit's digest."""
    settings.CACHE_BYTES = 0
    model = counts_by_group(COUNT_ROWS[name]) if name in COUNT_ROWS else HARD_MODELS[name](posteriors.load(name))
    began = time.perf_counter()
    pm.sample(model, 1, tune=0, progress=False)
    compiled = time.perf_counter()
    fit = pm.sample(model, draws, seed=1, progress=False)
    yield compiled - began, time.perf_counter() - compiled, digest(fit)


def cores(draws: int, names: Sequence[str] = ()) -> bool:
    """Times fits of `draws` draws, and otherwise the defaults, on one core and on two.

    By Amdahl's law, a gain of g on two cores means a serial share of 2 / g - 1. What that implies for more cores is an
    upper bound, which also needs as many pieces.
    """
    allowed, all_same = sorted(os.sched_getaffinity(0)), True
    for name in names or [*COUNT_ROWS, *(HARD_MODELS if posteriors.available() else ())]:
        one, two = (_first(_timed_fit, name, draws, cores=allowed[:count]) for count in (1, 2))
        gain, is_same = one[1] / two[1], one[2] == two[2]
        serial = min(max(2 / gain - 1, 0), 1)
        implied = " and ".join(f"{1 / (serial + (1 - serial) / count):.1f}x on {count}" for count in (8, 16))
        print(
            f"{name}: {one[1]:.1f} s on one core and {two[1]:.1f} s on two: {gain:.2f}x, or with compiling "
            f"{sum(one[:2]) / sum(two[:2]):.2f}x; serial share {serial:.0%}, so at most {implied}; "
            f"draws {'identical' if is_same else 'DIFFER'}",
            flush=True,
        )
        all_same &= is_same
    return all_same


def _regression(cfg: Any) -> None:
    beta, sigma = pm.Normal(0, 5, sample_shape=2, name="beta"), pm.HalfNormal(2, name="sigma")
    pm.Normal(beta[0] + beta[1] * cfg.x, sigma, observed=cfg.y, name="y")


def _logistic(cfg: Any) -> None:
    beta = pm.Normal(0, 2, sample_shape=2, name="beta")
    pm.Bernoulli(logits=beta[0] + beta[1] * cfg.x, observed=cfg.y > 0, name="above")


def _hierarchy(cfg: Any) -> None:
    effect = pm.Normal(pm.Normal(0, 5, name="mu"), pm.HalfNormal(2, name="tau"), sample_shape=8, name="effect")
    pm.Normal(effect[cfg.group], pm.HalfNormal(2, name="sigma"), observed=cfg.y, name="y")


def _counts(cfg: Any) -> None:
    effect = pm.Normal(pm.Normal(0, 2, name="mu"), pm.HalfNormal(1, name="tau"), sample_shape=8, name="effect")
    pm.Poisson(log_rate=effect[cfg.group], observed=cfg.count, name="count")


def _dataset(seed: int, keys: tuple[str, ...], rows: int = 60) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    x, group = random.normal(size=rows), random.integers(0, 8, rows)
    effect = random.normal(size=8)[group]
    columns = {"x": x, "group": group, "y": x + effect + random.normal(size=rows)}
    return {key: (columns | {"count": random.poisson(np.exp(1 + effect))})[key] for key in keys}


def _many_fits(count: int) -> Iterator[Any]:
    cases = (_regression, "x y"), (_logistic, "x y"), (_hierarchy, "group y"), (_counts, "group count")
    for function, keys in cases:
        datasets = [_dataset(seed, tuple(keys.split())) for seed in range(count)]
        before = program.statistics["compilations"]
        pm.sample_each(pm.inline(function), datasets, seed=1, cores=1, progress=False)
        compilations = program.statistics["compilations"] - before
        began = time.process_time()
        pm.sample_each(pm.inline(function), datasets, seed=1, cores=1, progress=False)
        each, again = (time.process_time() - began) / count, []
        for number, dataset in enumerate(datasets):
            model, seed = pm.inline(function, **dataset), pm.seeds.key(1, "data set", number)
            pm.sample(model, 1, tune=0, progress=False)
            began = time.process_time()
            pm.sample(model, seed=seed, progress=False)
            again.append(time.process_time() - began)
        yield (
            f"{function.__name__[1:]}: {compilations} compilation(s); {each * 1e3:.0f} ms a data set, which is "
            f"{(each - statistics.mean(again)) * 1e3:.0f} ms more than the same fit of a model that is already built"
        )
    yield None


def _resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _many_models(count: int) -> Iterator[Any]:
    for number in range(1, count + 1):
        model = pm.inline(_logistic, **_dataset(number, ("x", "y"), rows=30 + number))  # each shape compiles anew
        model.test_point()
        pm.sample(model, 100, tune=100, progress=False)
        if number % max(count // 10, 1) == 0:
            yield f"{number} models: {_resident_megabytes():.0f} MB, {len(os.listdir('/proc/self/task'))} threads"
    yield None


def _checkpoint_cost(repeats: int) -> Iterator[Any]:
    cases = [("eight schools, thin=1", schools(), {"draws": 100_000})]
    cases += [("eight schools, thin=20", schools(), {"draws": 10_000, "thin": 20})]
    cases += [("irt", models.irt(posteriors.load("irt")), {"draws": 10_000})] if posteriors.available() else []
    for name, model, options in cases:
        pm.sample(model, 1, tune=0, progress=False)
        times = np.empty((repeats, 2, 2))
        for repeat, saving in np.ndindex(repeats, 2):
            with tempfile.TemporaryDirectory() as folder:
                began = np.array([time.perf_counter(), time.process_time()])
                pm.sample(model, seed=1, checkpoint=Path(folder, "run") if saving else None, progress=False, **options)
                times[repeat, saving] = [time.perf_counter(), time.process_time()] - began
        plain, saved = times.min(0)
        wall, processor = saved / plain - 1
        yield f"{name}: {plain[0]:.1f} s; a checkpoint adds {wall:.1%} of wall time, {processor:.1%} of processor time"
    yield None


def _printed(work: Callable[[int], Iterator[Any]]) -> Callable[[int], bool]:
    def run(count: int) -> bool:
        with Child(work, count) as child:
            while line := child.go().result():
                print(line, flush=True)
        return True

    return run


COMMANDS = {
    "kills": (kills, 20),
    "places": (places, 1),
    "cores": (cores, 1000),
    "each": (_printed(_many_fits), 200),
    "memory": (_printed(_many_models), 200),
    "overhead": (_printed(_checkpoint_cost), 3),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("--count", type=int, help="of kills, draws, data sets, models or repeats")
    parser.add_argument("--models", nargs="+", default=(), choices=[*COUNT_ROWS, *HARD_MODELS], help="for cores")
    given = parser.parse_args()
    command, usual = COMMANDS[given.command]
    if given.command == "cores":
        command = functools.partial(cores, names=given.models)
    sys.exit(0 if command(given.count or usual) else 1)
