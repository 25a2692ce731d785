"""The random numbers of a block. Each depends on its transition, so how a run is cut into chunks changes none.

For a CPU, NumPy makes them a page at a time. A GPU makes its own, inside the compiled loop.
"""

from typing import Any, NamedTuple

import numpy as np

from pymcx import seeds
from pymcx.backend.program import Device, aligned_empty
from pymcx.backend.runtime import tf
from pymcx.graph.node import Shape
from pymcx.sampling.run.devices import WIDTH
from pymcx.target import Target

PAGE_ENTRIES = 2**17
GPU_PAGE_ENTRIES = 2**22  # There a page holds only records, and a call costs more.
SHORTEST_PAGE, LONGEST_PAGE = 4, 250  # steps
# With such an array, a step costs far more than a call. A program in pieces copies a page of records at every step.
LARGE_ARRAY = 2**14


class Page(NamedTuple):
    """The noise for a fixed stretch of steps. It depends on the seed, the block and the stretch alone."""

    normal: np.ndarray
    uniform: np.ndarray


class Stream(NamedTuple):
    """What a GPU is given in place of a page: the key of a block's random numbers."""

    key: float


def page_length(target: Target, width: int, device: Device) -> int:
    """The most transitions that one call makes."""
    if target.largest_array >= LARGE_ARRAY and not device.is_gpu:
        return SHORTEST_PAGE
    entries = GPU_PAGE_ENTRIES if device.is_gpu else PAGE_ENTRIES
    width = max(width, WIDTH)  # Half a block reads the pages of the whole.
    return min(max(entries // (max(target.dimension, 1) * width), SHORTEST_PAGE), LONGEST_PAGE)


def row_shapes(target: Target, width: int) -> tuple[Shape, Shape]:
    """Of one transition's normals and uniforms. Uniform 0 decides acceptance, 1 jitters, and the rest sweep."""
    return (target.dimension, width), (2 + 2 * (target.dimension - target.smooth), width)


def _empty_page(target: Target, width: int) -> Page:
    return Page(*(aligned_empty((page_length(target, width, Device()), *shape)) for shape in row_shapes(target, width)))


def make_page(target: Target, width: int, seed: int, block: int, number: int) -> Page:
    generator, (normal, uniform) = seeds.generator(seed, "noise", block, number), _empty_page(target, width)
    return Page(seeds.fill_with_normals(generator, normal), generator.random(out=uniform))


def blank_page(target: Target, width: int) -> Page:
    """Zeros, for a call that takes no random step."""
    page = _empty_page(target, width)
    page.normal[:], page.uniform[:] = 0, 0
    return page


def generated(target: Target, width: int, key: Any, transition: Any) -> Page:
    """One transition's noise, as tensors, from Philox. Its counter's low word runs over the entries."""
    kinds, drawn = (tf.raw_ops.StatelessRandomNormalV2, tf.raw_ops.StatelessRandomUniformV2), []
    for number, (kind, shape) in enumerate(zip(kinds, row_shapes(target, width), strict=True)):
        counter = tf.cast(tf.stack([0 * transition, 2 * transition + number]), tf.uint64)
        philox = {"key": tf.cast([key], tf.uint64), "counter": counter, "alg": tf.random.Algorithm.PHILOX.value}
        drawn.append(kind(shape=shape, dtype=tf.float64, **philox))
    return Page(*drawn)
