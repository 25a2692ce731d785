"""A block that runs as two halves. The tests make every model count as long, on any processor."""

import numpy as np
import pytest

import pymcx as pm
from pymcx import resources
from pymcx.backend import pieces
from pymcx.model.target.posterior import plan_of, target_of
from pymcx.sampling.adaptation.step_size import LARGEST_STEP
from pymcx.sampling.kernels import halves
from pymcx.sampling.run.blocks import Runner, Settings
from pymcx.sampling.steps import plan_for
from tests.helpers.long_runs import assert_same
from tests.helpers.monte_carlo import assert_moments, posterior


@pm.inline
def mixed(cfg):
    pm.Normal(pm.Normal(0, 1, name="mu"), 1, observed=2.0, name="y")
    pm.Normal(pm.Normal(0, 2, name="walker"), 2, observed=-2.0, name="z")


STEP = {"walker": pm.Metropolis()}


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(halves, "HALVED_FROM", 0)
    monkeypatch.setattr(resources, "has_512_bit_vectors", lambda: False)
    made, both = [], halves.Halves._both
    monkeypatch.setattr(halves.Halves, "_both", lambda self, work: made.append(self._side_by_side) or both(self, work))
    return made


def test_halves_give_the_posterior_and_the_same_draws_on_any_cores_and_in_any_chunks(calls, monkeypatch):
    fit = pm.sample(mixed, step=STEP, seed=1, cores=2)
    assert calls and all(calls)
    draws = posterior(fit)
    assert_moments(draws["mu"], 1, 0.5**0.5)
    assert_moments(draws["walker"], -1, 2**0.5)
    assert len(np.unique(draws["mu"][:, -1])) == 8
    assert abs(fit["sample_stats"]["acceptance_rate"].mean() - 0.94) < 0.05
    calls.clear()
    monkeypatch.setattr("pymcx.sampling.run.blocks.CHUNK_SECONDS", 1e-9)
    assert_same(pm.sample(mixed, step=STEP, seed=1, cores=1), fit)
    assert calls and not any(calls)


def test_several_blocks_and_wide_registers_leave_a_block_whole(calls, monkeypatch):
    pm.sample(mixed, 300, step=STEP, chains=16, seed=1)
    monkeypatch.setattr(resources, "has_512_bit_vectors", lambda: True)
    pm.sample(mixed, step=STEP, seed=1)
    assert not calls


def test_a_step_size_that_rounding_put_past_its_cap_gives_the_same_draws_in_any_chunks(calls):
    runner = Runner(target_of(mixed.record, plan_for(mixed, "hmc", STEP, {})), Settings(seed=1, chains=8, width=8))
    stats = []
    for lengths in ([2], [1, 1]):
        block = runner.start(0)
        block.schedule, block.tuning.step_size = [], np.nextafter(LARGEST_STEP, np.inf)
        stats.append(np.concatenate([runner.advance(block, 2, length).stats for length in lengths]))
    assert calls
    np.testing.assert_array_equal(*stats)


def test_both_halves_keep_their_pieces_to_the_cores_that_are_given():
    with pieces.on_cores(2):
        assert halves.Halves(None, side_by_side=True)._both(lambda _: pieces.core_limit()) == (2, 2)


def test_a_block_stays_whole_where_the_work_is_mostly_a_large_shared_matrix(calls):
    def is_halved(columns):
        x = np.random.default_rng(0).normal(size=(200, columns))
        model = pm.inline(
            lambda cfg: pm.Poisson(log_rate=x @ pm.Normal(0, 1, sample_shape=columns, name="b"), name="y")
        )
        model.observe(y=np.arange(200))
        return halves.gains_from_halves(target_of(model.record, plan_of(model.record)))

    assert is_halved(3) and not is_halved(200)
