"""Times costs that lie outside the benchmark posteriors: `python benchmarks/costs.py [CASE ...]`.

It uses only the public interface, so the same file times any release: put that release first on `PYTHONPATH`. Times are
processor seconds, with the disk cache off. A gradient's time is the difference between two fits of unequal length, over
the difference in their leapfrog steps, so it leaves out compiling. Fits have one core. Prediction has its defaults, so
leave `OPENBLAS_NUM_THREADS` unset to see what users do.

A call that outlasts its cap is reported as over it, and the rest of its case is skipped. A "limit" is the time of the
arithmetic that the job cannot do without, at the highest rate of multiply-adds that one core reaches.
"""

import argparse
import contextlib
import functools
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

os.environ["PYMCX_CACHE_MB"] = "0"

import numpy as np
import scipy.linalg
import threadpoolctl

import pymcx as pm

CHAINS = 8
EXPONENTIAL = 15  # multiply-adds: four to reduce the argument, and a polynomial of degree 11
DEMAND_ROWS = 200_000
CAP = float(os.environ.get("COSTS_CAP", 40))  # in seconds
waiting: list[str] = []  # the cases that have not begun


def report(what: str, figure: float, unit: str, limit: float | None = None) -> None:
    distance = "" if limit is None else f"; limit {limit:.3g}, distance {figure / limit:.1f}x"
    print(f"{what:56}{figure:10.3f} {unit}{distance}", flush=True)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


@contextlib.contextmanager
def capped(what: str, seconds: float) -> Iterator[None]:
    """Nothing can interrupt a compilation, so after `seconds` a new process takes over the cases that are waiting."""
    end, is_done = time.process_time() + seconds, threading.Event()

    def watch() -> None:
        while not is_done.wait(0.5):
            if time.process_time() > end:
                print(f"{what:56}{f'over {seconds:.0f}':>10} s (capped)", flush=True)
                if not waiting:
                    os._exit(0)
                os.execv(sys.executable, [sys.executable, __file__, *waiting])

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


def report_call(what: str, call: Callable[[], Any], cap: float = CAP) -> float:
    """A refusal is an answer too, and is timed as one."""

    def answer() -> str:
        try:
            call()
        except pm.ModelError as error:
            return f"s, to say: {str(error).split(',')[0]}"
        return "s"

    with capped(what, cap):
        seconds, unit = timed(answer)
    report(what, seconds, unit)
    return seconds


@functools.cache
def peak() -> float:
    """The seconds for one multiply-add, from a compiled loop of nothing else on numbers that stay in the cache."""
    import tensorflow as tf  # pymcx has loaded it by now, with its own options for XLA.

    entries, terms, passes = 1024, 8, 20_000

    def step(count: Any, x: Any) -> Any:
        return count + 1, functools.reduce(lambda total, k: total * x + 0.1 / k, range(2, terms + 2), x)

    loop = tf.function(lambda x: tf.while_loop(lambda k, _: k < passes, step, (0, x))[1], jit_compile=True)
    start = tf.zeros(entries, tf.float64)
    return min(timed(lambda: loop(start).numpy())[0] for _ in range(10)) / (entries * terms * passes)


def limit_of(multiply_adds: float, exponentials: float) -> float:
    """In seconds. A logarithm counts as an exponential."""
    return peak() * (multiply_adds + EXPONENTIAL * exponentials)


def fit(model: pm.Model, draws: int, tune: int) -> Any:
    return pm.sample(model, draws, tune=tune, chains=CHAINS, cores=1, seed=1, progress=False)


def gradient_seconds(model: pm.Model, draws: int) -> float:
    """For one chain. Without warm-up a trajectory has about ten steps, of which the last also gives the density."""
    fit(model, 1, 0)
    runs = [min((timed(lambda n=n: fit(model, n, 0)) for _ in range(3)), key=lambda x: x[0]) for n in (1, 1 + draws)]
    steps = [float(result["sample_stats"]["n_steps"].sum()) for _, result in runs]
    return (runs[1][0] - runs[0][0]) / (steps[1] - steps[0])


def rows() -> None:
    """A Bernoulli gradient at 20,000 rows."""
    random, count = np.random.default_rng(0), 20_000
    x, first, second = random.normal(size=(count, 3)), random.integers(0, 200, count), random.integers(0, 50, count)
    hits = random.logistic(size=count) < x.sum(1) + random.normal(size=200)[first] - random.normal(size=50)[second]

    def plain() -> Any:
        return pm.Normal(0, 2, name="a") + x @ pm.Normal(0, 2, sample_shape=3, name="b")

    def effect(size: int, name: str) -> Any:
        return pm.Normal(0, 1, sample_shape=size, name=name)

    def item_response() -> Any:
        slope = pm.LogNormal(0, 0.3, sample_shape=50, name="a")
        return slope[second] * (effect(200, "ability")[first] - effect(50, "difficulty")[second])

    # Each term of the logit takes a multiply-add, and its gradient another.
    for name, terms, logits in [
        ("three predictors", 4, plain),
        ("two group effects added", 6, lambda: plain() + effect(200, "u")[first] + effect(50, "v")[second]),
        ("item response", 3, item_response),
    ]:
        model = pm.inline(lambda cfg, logits=logits: pm.Bernoulli(logits=logits(), observed=hits, name="y"))
        seconds = gradient_seconds(model, 200) / count
        report(f"Bernoulli gradient, {name}", 1e9 * seconds, "ns a row and chain", 1e9 * limit_of(2 * terms, 1))


def _demand_model() -> pm.Model:
    """200,000 counts, with a level and a price slope for each of 3,000 products and a level for each of 50 stores."""
    random, count, products, stores = np.random.default_rng(0), DEMAND_ROWS, 3000, 50
    shares = random.lognormal(0, 1.5, products)
    product, store = np.sort(random.choice(products, count, p=shares / shares.sum())), random.integers(0, stores, count)
    price = random.normal(0, 0.3, count)
    log_mean = random.normal(1, 0.7, products)[product] + random.normal(-1, 0.3, products)[product] * price
    sales = random.negative_binomial(5, 5 / (5 + np.exp(log_mean + random.normal(0, 0.3, stores)[store])))

    def effect(size: int, name: str, mean: Any) -> Any:
        return pm.Normal(mean, pm.HalfNormal(1, name=f"{name}_scale"), sample_shape=size, name=name)

    @pm.inline
    def model(cfg: Any) -> None:
        level, slope = (effect(products, name, pm.Normal(0, 2, name=f"{name}_mean")) for name in ("level", "slope"))
        mean = np.exp(level[product] + slope[product] * price + effect(stores, "store", 0)[store])
        pm.NegativeBinomial(mean, pm.Gamma(2, 0.2, name="dispersion"), observed=sales, name="sales")

    return model


def demand() -> None:
    """The gradient of the demand model. That of its dispersion needs a logarithm in every row."""
    seconds = gradient_seconds(_demand_model(), 10) / DEMAND_ROWS
    report("Demand model's gradient", 1e9 * seconds, "ns a row and chain", 1e9 * limit_of(10, 2))


def fixed_matrix() -> None:
    """`MultivariateNormal(0, C * s**2)`, with a fixed 100 by 100 matrix and 20 rows."""
    matrix = np.exp(-abs(np.subtract.outer(*[np.arange(100)] * 2)) / 10)
    data = np.random.default_rng(0).multivariate_normal(np.zeros(100), 4 * matrix, 20)

    @pm.inline
    def model(cfg: Any) -> None:
        pm.MultivariateNormal(0, matrix * pm.HalfNormal(3, name="s") ** 2, observed=data, name="y")

    for call in ("first call", "second call"):
        report_call(f"Fixed matrix, 200 draws, {call}", lambda: fit(model, 200, 100))


def _process(points: int) -> pm.Model:
    random = np.random.default_rng(0)
    x = np.sort(random.uniform(0, 10, points))

    @pm.inline(x=x)
    def model(cfg: Any) -> None:
        kernel = pm.gp.Matern52(pm.LogNormal(0, 0.5, name="amplitude"), pm.LogNormal(0, 0.5, name="length"))
        pm.gp.Marginal(kernel, cfg.x, pm.LogNormal(-1, 0.5, name="noise"), name="y")

    return model.observe(y=np.sin(x) + random.normal(0, 0.3, points))


def _scipy_gradient(gaps: np.ndarray, y: np.ndarray) -> list[float]:
    """That of `_process`, written by hand, where the amplitude and the length are 1 and the noise is 0.3."""
    decay = np.exp(-gaps)
    kernel = (1 + gaps + gaps**2 / 3) * decay
    factor = scipy.linalg.cho_factor(kernel + 0.09 * np.eye(len(y)), lower=True)
    solved, triangle = scipy.linalg.cho_solve(factor, y), np.tril(scipy.linalg.lapack.dpotri(factor[0], lower=True)[0])
    weights = np.outer(solved, solved) - triangle - np.tril(triangle, -1).T
    return [np.vdot(weights, kernel), np.vdot(weights, gaps**2 * (1 + gaps) * decay) / 6, 0.09 * np.trace(weights)]


def process_gradient() -> None:
    """A gradient of `gp.Marginal`, beside SciPy's. The factor and the inverse take n**3 / 2 multiply-adds."""
    for points, draws in ((40, 100), (100, 20), (400, 2)):
        seconds, limit = gradient_seconds(_process(points), draws), limit_of(points**3 / 2, points**2 / 2)
        report(f"gp.Marginal's gradient, {points} points", 1e3 * seconds, "ms a chain", 1e3 * limit)
        x = np.linspace(0, 10, points)
        gaps = np.sqrt(5) * abs(np.subtract.outer(x, x))
        with threadpoolctl.threadpool_limits(1):
            seconds = min(timed(lambda gaps=gaps, x=x: _scipy_gradient(gaps, np.sin(x)))[0] for _ in range(10))
        report("  the same by hand in SciPy", 1e3 * seconds, "ms")


def process_prediction() -> None:
    """Prediction at 400 new points from 400 fitted ones. A few draws are repeated, as fitting would take longer.

    An exact draw takes the factor of the covariance of all 800 points.
    """
    model = _process(400)
    draws = fit(model, 1, 0).isel(draw=np.zeros(50, int))
    new = {"x": np.linspace(0, 12, 400)}
    seconds, _ = timed(lambda: pm.sample_posterior_predictive(model, draws, new, seed=1))
    report("GP prediction, 400 points and 400 draws", seconds, "s", 400 * limit_of(800**3 / 6, 800**2 / 2))


def python_loop() -> None:
    """A sum that is written as a Python loop. The whole first call is timed."""
    for count in (100, 1000):

        @pm.inline(x=np.random.default_rng(0).normal(size=count) / count)
        def model(cfg: Any) -> None:
            rate, total = pm.Normal(0, 1, name="rate"), 0.0
            for x in cfg.x:
                total = total + np.sin(rate * x)
            pm.Normal(total, 1, observed=0.3, name="y")

        report_call(f"Python loop of {count:,} terms, first call", lambda model=model: fit(model, 200, 100))


def demand_mode() -> None:
    """The density of this centred hierarchy has no finite mode, so the time is that of finding this out."""
    report_call("Demand model, find_map", lambda: pm.find_map(_demand_model(), seed=1))


def demand_fits() -> None:
    """ADVI and the sampler at their defaults. The sampler gets twelve times as long as ADVI, within 1 to 3 caps."""
    seconds = report_call("Demand model, ADVI", lambda: pm.approximate(_demand_model(), "advi", seed=1))
    sample = functools.partial(pm.sample, _demand_model(), cores=1, seed=1, progress=False)
    report_call("Demand model, sampler", sample, max(CAP, min(12 * seconds, 3 * CAP)))


_CASES = [rows, demand, fixed_matrix, process_gradient, process_prediction, python_loop, demand_mode, demand_fits]
CASES = {case.__name__: case for case in _CASES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="COSTS_CAP sets the cap, in seconds.")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    waiting.extend(parser.parse_args().cases or CASES)
    if unknown := set(waiting) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    print(f"pymcx from {os.path.dirname(pm.__file__)}", flush=True)
    fit(pm.inline(lambda cfg: pm.Normal(0, 1, name="x")), 4, 0)  # TensorFlow and ArviZ load here, outside any timing.
    while waiting:
        CASES[waiting.pop(0)]()


if __name__ == "__main__":
    main()
