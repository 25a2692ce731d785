"""Runs on a real Dask cluster of local processes, whose scheduler does not have pymcx."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import pymcx as pm
from pymcx.sampling.run import dask
from pymcx.versions import versions
from tests.helpers.elpd import pointwise
from tests.helpers.long_runs import ROOT, after_a_turn, assert_same, line, mixed, press_ctrl_c, short_runs

distributed = pytest.importorskip("distributed")
pytestmark = [short_runs, pytest.mark.own_seeds]


# The scheduler's process cannot import pymcx, nor TensorFlow. Every port is on 127.0.0.1, and there is no dashboard.
SCHEDULER = """
import asyncio, sys
sys.modules.update(pymcx=None, tensorflow=None, tests=None)
from distributed import Scheduler
async def main():
    async with Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""
WORKER = """
import asyncio, sys
from distributed import Worker
async def main():
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0", "nthreads": 1}
    async with Worker(sys.argv[1], local_directory=sys.argv[2], memory_limit=0, **options) as worker:
        await worker.finished()
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", *arguments], **options))
            stack.callback(process.kill)
            return process

        address = start(SCHEDULER).stdout.readline().strip()
        for _ in range(2):
            start(WORKER, address, str(tmp_path_factory.mktemp("dask")))
        connected = stack.enter_context(distributed.Client(address, set_as_default=False, timeout=120))
        connected.wait_for_workers(2, 120)
        yield connected


def test_blocks_are_spread_over_the_workers_and_give_the_local_draws(client):
    options = {"draws": 200, "chains": 13, "seed": 1, "save_warmup": True}
    assert_same(pm.sample(mixed(), client=client, **options), pm.sample(mixed(), **options))
    assert all(client.run(lambda: pm.sampling.run.dask._unpacked.cache_info().currsize).values())


def test_many_data_sets_give_the_local_fits(client):
    datasets = [{"y": [1, 2, 3.5]}, {"y": [1, 2]}, {"x": [3, 4, 5]}, {"x": threading.Lock()}]
    with pytest.warns(UserWarning, match="data set 1, 3"):
        there, here = (pm.sample_each(line(), datasets, where, seed=1) for where in (client, None))
    assert_same(there[0], here[0])
    assert_same(there[2], here[2])
    assert isinstance(there[1], pm.DataError) and str(there[1]).startswith(here[1].args[0])


def test_a_model_that_cannot_be_rebuilt_on_a_worker_is_refused(client):
    lock = threading.Lock()
    with pytest.raises(pm.ModelError, match="cannot be sent"):
        pm.sample(pm.inline(lambda cfg: pm.Normal(float(lock.locked()), 1, name="a")), client=client)
    with pytest.raises(pm.ModelError, match=r"On a worker.*definition of 'a'"):
        pm.sample(pm.inline(lambda cfg: pm.Normal(float(os.getpid()), 1, name="a")), client=client)


def test_ctrl_c_gives_the_draws_so_far_and_frees_the_cluster(client):
    timer = threading.Timer(0.05, press_ctrl_c)
    with after_a_turn(lambda loop: min(loop.kept.counts) > 0, timer.start), pytest.warns(match="interrupted"):
        fit = pm.sample(line(), 10**6, thin=100, chains=16, client=client, seed=1)
    assert np.abs(fit["posterior"]["beta"] - 31 / 15).max() < 2
    deadline = time.monotonic() + 60
    while any(client.processing().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_other_versions_on_a_worker_are_named_and_another_pymcx_is_refused(client, monkeypatch):
    monkeypatch.setattr(dask, "versions", lambda: versions() | {"numpy": "1.0"})
    with pytest.warns(UserWarning, match=r"A worker has numpy .* \(here 1.0\)"):
        pm.sample(line(), 100, client=client, seed=1)
    with pytest.warns(UserWarning, match=r"A worker has numpy .* \(here 1.0\)"):
        pm.sample_each(line(), [{}], client, seed=1)
    monkeypatch.setattr(dask, "versions", lambda: versions() | {"pymcx": "9.9"})
    with pytest.raises(pm.SamplingError, match=r"A worker has pymcx .* the client 9.9"):
        pm.sample(line(), 100, client=client, seed=1)


def test_ctrl_c_stops_the_fits_on_the_workers_so_that_they_can_be_resumed(client, tmp_path):
    def press_once_both_are_saved():
        deadline = time.monotonic() + 120
        # A new file holds no step yet. One that has grown past the tables and the settings holds draws.
        while sum(x.stat().st_size > 2**18 for x in tmp_path.glob("*.pymcx")) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        press_ctrl_c()

    datasets, options = [{}, {"x": [3, 4, 5]}], {"thin": 100, "seed": 1}
    threading.Thread(target=press_once_both_are_saved).start()
    with pytest.raises(KeyboardInterrupt):
        pm.sample_each(line(), datasets, client, draws=10**6, checkpoint=tmp_path, **options)
    resumed = pm.sample_each(line(), datasets, draws=100, checkpoint=tmp_path, **options)
    for fit, expected in zip(resumed, pm.sample_each(line(), datasets, draws=100, **options), strict=True):
        assert fit["posterior"].attrs["resumed_from"] > 0
        assert_same(fit, expected)


def test_a_worker_killed_in_mid_run_changes_no_draw(client, tmp_path):
    options, workers = {"draws": 1500, "thin": 300, "chains": 16, "seed": 2}, client.run(os.getpid)

    def kill_a_worker():
        holders = [address for address, keys in client.has_what().items() if any(key.endswith("-0") for key in keys)]
        os.kill(workers[holders[0]], signal.SIGKILL)

    with after_a_turn(lambda loop: 0 < max(loop.kept.counts) < loop.goal, kill_a_worker):
        fit = pm.sample(line(), client=client, checkpoint=tmp_path / "run", **options)
    assert_same(fit, pm.sample(line(), **options))
    assert_same(fit, pm.sample(line(), checkpoint=tmp_path / "run", **options))


def test_folds_and_refits_on_a_cluster_are_those_of_one_core(client):
    @pm.inline(y=[0.1, -0.3, 0.4, 0.2, -0.1, 6.0])
    def model(cfg):
        pm.Normal(0, pm.HalfNormal(2, name="s"), name="y", observed=cfg.y)

    fit = pm.sample(model, seed=1)
    for call in (functools.partial(pm.cross_validate, model, 3), functools.partial(pm.loo, model, fit)):
        remote, local = call(seed=1, client=client), call(seed=1, cores=1)
        np.testing.assert_array_equal(pointwise(remote), pointwise(local))
    assert remote["method"][5] == "refitted"
