"""Several threads, several cores, and forked processes."""

import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_probability as tfp
import threadpoolctl

import pymcx as pm
from pymcx.backend import program
from pymcx.compiler.program import Program
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.resources import one_blas_thread
from tests.helpers.long_runs import assert_same, line, mixed, python, short_runs


@short_runs
def test_models_built_and_sampled_in_threads_give_their_serial_draws():
    shared = mixed()
    builders = [line, mixed, lambda: shared, lambda: shared, line, mixed]

    def fit(seed):
        return pm.sample(builders[seed](), 200, seed=seed)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(len(builders)) as pool:
            fits = list(pool.map(fit, range(len(builders))))
    finally:
        sys.setswitchinterval(interval)
    for seed, found in enumerate(fits):
        assert_same(found, fit(seed))


def test_a_compilation_holds_up_only_the_callers_of_the_same_program():
    began, release = threading.Event(), threading.Event()

    def slow(arguments, _):
        began.set()
        assert release.wait(120)
        return [arguments["x"] + 1]

    before, held = program.statistics["compilations"], Program(slow, {"x": ()}, [], [], object())
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(held, {"x": x}) for x in (1.0, 2.0)]
        assert began.wait(120)
        assert Program(lambda arguments, _: [arguments["x"] * 2], {"x": ()}, [], [], object())({"x": 4.0}) == [8]
        release.set()
    assert [future.result() for future in futures] == [[2], [3]]
    assert program.statistics["compilations"] == before + 2


def test_blas_has_one_thread_until_the_last_run_ends():
    def threads():
        return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        usual = threads()
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert threads() <= {1}
        assert threads() == usual


def test_nothing_holds_a_model_or_its_fit_once_they_are_dropped():
    model = line().observe(y=[2.5, 4.5, 6.5])
    fit = pm.sample(model, seed=1)
    model.log_prob(model.test_point())
    references = [weakref.ref(x) for x in (model.record, model.graph, model.session, fit)]
    pm.sample(line(), seed=1)
    del model, fit
    gc.collect()
    gc.collect()  # for what the first one's callbacks let go
    assert [reference() for reference in references] == [None] * 4


IN_FORKS = """
import gc, os, warnings
import numpy as np
import pymcx as pm
from benchmarks.long_runs import Child, digest
from pymcx.backend.runtime import tf
from tests.helpers.long_runs import line

def large(pool):
    tf.config.threading.set_intra_op_parallelism_threads(pool)
    random = np.random.default_rng(0)
    X, group = random.normal(size=(30_000, 12)), random.integers(0, 2000, 30_000)
    def model(cfg):
        beta, effect = pm.Normal(0, 1, sample_shape=12, name="beta"), pm.Normal(0, 1, sample_shape=2000, name="effect")
        pm.Bernoulli(logits=X @ beta + effect[group], observed=X[:, 0] > X[:, 1] * X[:, 2], name="y")
    yield digest(pm.sample(pm.inline(model), 2, tune=30, chains=16, seed=1))

def refusals(model):
    found, calls = [], [lambda: model.session.run(model.variables), lambda: line().session]
    for call in [*calls, lambda: pm.sample(model), lambda: pm.sample_each(model, [{}])]:
        try:
            call()
        except pm.SamplingError as error:
            found.append("spawn" in str(error))
    model.record._derived.clear()
    gc.collect()
    yield found

cores = sorted(os.sched_getaffinity(0))
with Child(large, 0, cores=cores[:1]) as one, Child(large, 5, cores=cores[:2]) as two:
    assert len({child.result() for child in [one.go(), two.go()]}) == 1

model = line()
tf.config.threading.set_intra_op_parallelism_threads(40)
model.session.run(model.variables)
assert len(os.listdir("/proc/self/task")) > 40, "pymcx shrank the pool that the user asked for"
with Child(refusals, model) as child:
    assert child.go().result() == [True] * 4
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs Linux")
def test_large_models_give_one_result_on_any_cores_and_a_late_fork_is_refused():
    """One process serves both, since its forks work until it has started TensorFlow itself."""
    python("-c", IN_FORKS)


def test_blocks_that_start_at_once_draw_from_a_distribution_of_tfp():
    model = pm.inline(lambda cfg: pm.RandomVariable(tfp.distributions.Chi(3.0), name="x"))
    start = target_of(model.record, plan_of(model.record)).start
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: start.from_prior(np.random.default_rng(0), 8), range(4)))
    assert np.isfinite(drawn).all() and not np.ptp(drawn, axis=0).any()
