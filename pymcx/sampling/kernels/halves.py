"""Runs a block of chains as two halves, each on a core of its own if there are two.

The halves are the same calls on any number of cores, and so are the draws.
"""

import contextvars
import dataclasses
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from pymcx import resources
from pymcx.backend.cpu.sums import MOST_COLUMNS
from pymcx.graph.node import descendants, walk
from pymcx.graph.structure import has_foreign_ops, work
from pymcx.sampling.kernels.engine import Engine
from pymcx.sampling.run.noise import Page, Stream
from pymcx.sampling.run.state import Records, State, Tuning
from pymcx.target import Target

# With fewer operations in a gradient, a fit takes about a second, and the further calls would slow it.
HALVED_FROM = 1e5

_T = TypeVar("_T")


def gains_from_halves(target: Target) -> bool:
    """Whether the fit is long, and half a block takes half the time. The user's own code may not be safe in threads.

    Where one vector register holds a whole block, a half takes nearly the same instructions: two cores then gain a
    tenth or a third, and one core loses more than that.
    """
    if target.gradient_work < HALVED_FROM or resources.has_512_bit_vectors():
        return False
    return _share_of_shared_matrices(target) < 0.5 and not has_foreign_ops([target.log_density])


def _share_of_shared_matrices(target: Target) -> float:
    """In a gradient's work. A large matrix that the chains share takes as long to read for half of them as for all."""
    order = walk([target.gradient])
    fixed = set(order).difference(descendants(order, [target.position]))
    matrices = {x for x in fixed if x.ndim == 2 and min(x.shape) > MOST_COLUMNS}
    users = (x for x in order if x not in fixed and x.op.kind == "other" and not matrices.isdisjoint(x.inputs))
    return sum(work([x], x.inputs) for x in users) / max(work([target.gradient], fixed), 1)


class Halves:
    """Stands in for the `Engine` of a block, given that of half as many chains."""

    def __init__(self, engine: Engine, side_by_side: bool) -> None:
        self._engine, self._side_by_side = engine, side_by_side
        self.seconds_per_gradient = math.inf

    def run(
        self, state: State, tuning: Tuning, page: Page | Stream, gains: np.ndarray, **settings: float
    ) -> tuple[Records, float, np.ndarray]:
        """See `Engine`. While the step size adapts, the halves meet after each transition to agree on it."""
        assert isinstance(page, Page)
        pages = [Page(*(self._half(x, number) for x in page)) for number in (0, 1)]
        shared = pages[1].uniform.copy()
        shared[:, 1] = pages[0].uniform[:, 1]  # With one jitter for both, neither half waits for the other.
        pages[1] = pages[1]._replace(uniform=shared)
        parts = []
        for some in np.split(gains, len(gains) if gains.any() else 1):
            records, tuning = self._run_both(state, tuning, pages, some, settings)
            state, settings["first"] = records.last_state, settings["first"] + len(some)
            parts.append(records)
        return Records.join(parts), tuning.step_size, tuning.proposal_scales

    def _run_both(
        self, state: State, tuning: Tuning, pages: list[Page], gains: np.ndarray, settings: dict[str, float]
    ) -> tuple[Records, Tuning]:
        def run(number: int) -> tuple[Records, float, np.ndarray]:
            own = State(*(self._half(x, number) for x in state))
            return self._engine.run(own, tuning, pages[number], gains, **settings)

        (first, size, scales), (second, other_size, other_scales) = self._both(run)
        # The logarithms move in proportion to the acceptance rate, so this averages the rates. Equal values stay exact.
        size, scales = math.sqrt(size * other_size), np.sqrt(scales * other_scales)
        tuning = dataclasses.replace(tuning, step_size=size, proposal_scales=scales)
        return Records(*_joined(first, second)), tuning

    def probe(self, position: np.ndarray, tuning: Tuning) -> State:
        """See `Engine`."""
        return State(*_joined(*self._both(lambda number: self._engine.probe(self._half(position, number), tuning))))

    def _half(self, array: np.ndarray, number: int) -> np.ndarray:
        return array[..., number * self._engine.width : (number + 1) * self._engine.width]

    def _both(self, work: Callable[[int], _T]) -> tuple[_T, _T]:
        if not self._side_by_side:
            return work(0), work(1)
        with ThreadPoolExecutor(1, "pymcx") as pool:
            second = pool.submit(contextvars.copy_context().run, work, 1)  # It holds the limit on cores.
            return work(0), second.result()


def _joined(first: Any, second: Any) -> list[np.ndarray]:
    return [np.concatenate(pair, -1) for pair in zip(first, second, strict=True)]
