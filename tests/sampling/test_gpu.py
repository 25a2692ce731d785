"""The program for a GPU, which a CPU runs here."""

from unittest import mock

import numpy as np
import pytest
from scipy import stats

import pymcx as pm
from benchmarks.gpu import cpu_as_gpu
from pymcx.backend import resident
from pymcx.backend.program import Device
from pymcx.backend.runtime import tf
from pymcx.sampling.run import blocks, devices
from tests.helpers.long_runs import assert_same, mixed, short_runs
from tests.helpers.monte_carlo import assert_mean, posterior

Y = np.linspace(-3, 3, 100)


def means():
    """Each has the posterior N(y / 2, sqrt(1 / 2))."""
    return pm.inline(lambda cfg: pm.Normal(pm.Normal(0, 1, sample_shape=100, name="mu"), 1, observed=Y, name="y"))


def moved(**options):
    resident.traffic.clear()
    with cpu_as_gpu():
        return posterior(pm.sample(means(), device="gpu", seed=4, **options))["mu"], resident.traffic.total()


def test_it_is_right_and_moves_little_more_than_the_kept_draws():
    draws, traffic = moved()
    assert draws.shape == (32, 1000, 100) and draws.nbytes < traffic < 2 * draws.nbytes
    errors = (draws - Y / 2) * 2**0.5
    assert_mean(errors.mean(-1), 0)
    assert_mean((errors**2).mean(-1), 1)
    assert_mean((errors[..., 1:] * errors[..., :-1]).mean(-1), 0)
    assert moved(thin=4)[1] < traffic + draws.nbytes / 2  # Fetching every step would add three times the draws.


def test_only_a_small_model_gets_further_chains():
    counts = [devices.default_chains(mock.Mock(dimension=size), Device("/GPU:0")) for size in (100, 1000)]
    assert counts == [32, 8]


@short_runs
def test_its_random_numbers_depend_on_the_transition_and_not_on_the_chunk():
    with cpu_as_gpu():
        fit = pm.sample(mixed(), 100, tune=200, device="gpu", seed=1)
        with mock.patch.object(blocks, "CHUNK_SECONDS", 0):
            assert_same(pm.sample(mixed(), 100, tune=200, device="gpu", seed=1), fit)
    total = np.arange(15, 90)
    weights = stats.poisson.pmf(total, 30) * stats.binom.pmf([[12], [15], [9]], total, 0.4).prod(0)
    assert_mean(posterior(fit)["total"], weights @ total / weights.sum())


@pytest.mark.parametrize(
    ("cards", "hidden", "built", "words"),
    [
        (["a card"], "0", True, "set_visible_devices has hidden"),
        ([], "-1", True, "CUDA_VISIBLE_DEVICES hides"),
        ([], "0", False, r"built without CUDA.*tensorflow\[and-cuda\]"),
        ([], "0", True, r"driver did not load \(no such file\)"),
    ],
)
def test_without_a_gpu_the_error_says_why(monkeypatch, cards, hidden, built, words):
    def load(_):
        raise OSError("no such file")

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: cards)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: built)
    monkeypatch.setattr(devices.ctypes, "CDLL", load)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
    with pytest.raises(pm.SamplingError, match=words):
        pm.sample(means(), device="gpu")
    assert devices.parse_device("GPU:1") == Device("/GPU:1")
