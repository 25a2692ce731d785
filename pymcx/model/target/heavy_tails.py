"""Finds the unknowns whose prior may have a tail so heavy that the data can make a second mode far out in it."""

import numpy as np

from pymcx.distributions.supports import Interval
from pymcx.distributions.univariate import Normal
from pymcx.model.target.layout import FEW_SPREADS, Layout


def heavy_entries(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Their entries of the position: first those that are the logs of scales, and then the locations."""
    scales, locations = list[int](), list[int]()
    for free in layout.free.values():
        dist, entries = free.variable.dist, range(free.span.start, free.span.stop)
        is_plain = free not in layout.recentred and isinstance(free.support, Interval) and not dist.event_shape
        if not (is_plain and dist.proper and free.span.stop <= layout.smooth):
            continue
        if free.support.has_bound or free.variable.node in layout.spreads:
            scales += entries if len(entries) <= FEW_SPREADS else ()
        elif not isinstance(dist, Normal):
            locations += entries
    return np.array(scales, int), np.array(locations, int)
