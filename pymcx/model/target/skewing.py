"""Takes the skew out of the free coordinate of a scale, by Jones and Pewsey's map sinh(arcsinh(x) + epsilon).

If the data allow a scale of zero, its log has a long tail on that side and a steep wall on the other. The wall keeps
the steps small, and they explore the tail slowly. The map is a hyperbola, which shortens that tail and widens the wall.

Its slope is bounded, so it lowers no density by more than a fixed factor. A map that turned linear in the scale would
be quicker still, but it would cut the chains off from an upper tail that warm-up had not seen.
"""

import numpy as np

from pymcx.tensors import formulas as f
from pymcx.tensors.value import Value

MOST_STRETCH = 4.0  # The greatest ratio of the two slopes. At 8, a rare upper tail is estimated less well.
_SKEWS = np.sinh(np.linspace(0, np.log(MOST_STRETCH) / 2, 8))


def skewed(free: Value, skew: Value, centre: Value) -> tuple[Value, Value]:
    """The usual free coordinate, and the log of its slope in `free`. `skew` is sinh(epsilon), and `-skew` undoes it."""
    offset, cosh = free - centre, f.sqrt(1 + skew**2)
    root = f.sqrt(1 + offset**2)
    return free + offset * (cosh - 1) - skew * root, f.log(cosh - skew * offset / root)


def fitted_skew(draws: np.ndarray) -> np.ndarray:
    """For each row of draws, the least skew that leaves no long lower tail, and its centre."""
    centre = np.median(draws, 1, keepdims=True)
    tried = np.sinh(np.arcsinh(draws - centre) + np.arcsinh(_SKEWS)[:, None, None])
    has_tail = ((tried - tried.mean(-1, keepdims=True)) ** 3).sum(-1) < 0
    return np.nan_to_num([_SKEWS[has_tail[:-1].sum(0)], centre[:, 0]], posinf=0, neginf=0)
