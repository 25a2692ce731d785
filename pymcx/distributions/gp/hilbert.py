"""The Hilbert-space approximation (Solin and Särkkä, 2020): a stationary process as a weighted sum of sines."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pymcx.distributions.gp.groups import GroupedKernel
from pymcx.distributions.gp.kernels import Kernel, as_inputs
from pymcx.distributions.gp.processes import check_kernel
from pymcx.distributions.univariate.real import Normal
from pymcx.distributions.variable import Deterministic, Dims, Variable
from pymcx.errors import DataError, Fault, FaultKind, ModelError, offenders, user_line
from pymcx.graph.node import Node
from pymcx.graph.ops import elementwise as ew
from pymcx.interceptors.stack import gives
from pymcx.tensors import formulas as f
from pymcx.tensors import memory
from pymcx.tensors.constant import Constant
from pymcx.tensors.dims import Dim
from pymcx.tensors.recording import recorded
from pymcx.tensors.value import Numeric, Value, as_value, with_its_axes

MOST_BASIS_ENTRIES = 2**29  # 4 GB
CHECKED_LAGS = 4000  # The check after a fit reads the kernel at so many distances along each column.


@dataclasses.dataclass(frozen=True, eq=False)
class Basis:
    """The sines of one process, as its check after a fit needs them. Arrays have one entry per column of `inputs`."""

    name: str
    inputs: np.ndarray
    counts: np.ndarray
    boundary: np.ndarray
    low: np.ndarray
    width: np.ndarray
    lags: np.ndarray  # Distances along each column, as [column, lag].
    correlations: Node  # The kernel's correlation at those distances, as [kernel, column, lag].
    function: Node  # The values at the inputs, without the mean.
    length_scale_is_fitted: bool
    kernels: np.ndarray  # Which kernel each input has.
    groups: np.ndarray  # Which function each input belongs to.
    is_periodic: bool = False  # Its lengths are then in periods, and it has no ends.

    def sines(self, rows: np.ndarray, column: int, numbers: np.ndarray) -> np.ndarray:
        """Those with `numbers` half-periods in the span, at some rows of the inputs, as [row, number]."""
        return np.sin(np.outer(self.inputs[rows, column] - self.low[column], math.pi * numbers / self.width[column]))


@gives("deterministic")
@recorded
def HilbertSpace(
    kernel: Kernel,
    inputs: Numeric,
    basis: int | Sequence[int] = 30,
    boundary: float | Sequence[float] = 1.5,
    *,
    mean: Numeric = 0.0,
    by: Dim | None = None,
    name: str | None = None,
    dims: Dims = None,
) -> Variable:
    """The values at `inputs` of a function with approximately this Gaussian process prior, at a cost linear in them.

    The function is the sum of sqrt(S(w)) z sin(w (x - a)) sqrt(2 / L) over the frequencies w = pi k / L, for k from 1
    to `basis`. S is the kernel's spectral density, and the span runs from a to a + L. The result is a deterministic,
    and the unknowns are the standard normal z, named `<name>_weights`. A fit warns if the basis is too small for it.

    A `Periodic` kernel is a Fourier series, with a sine and a cosine for each of `basis` harmonics, and has no span.

    Args:
        kernel: A stationary kernel: `SquaredExponential`, a Matern kernel, or sums and multiples of those; or a
            `Periodic` kernel of one input.
        inputs: Data, as a vector, or a matrix with one row per point.
        basis: The number of sines for each column of the inputs. A short length scale needs more.
        boundary: The span of the sines, as a multiple of the range of the training inputs. A long length scale needs
            a wider span, and prediction must stay within it.
        mean: Added to the function: one number, or one per point.
        by: A `pm.Dim`, whose levels each get a function of their own. A kernel's parameter may have it as `dims`.
        name: The name of the deterministic.
        dims: The name or `Dim` of its axis.
    """
    if name is None or isinstance(kernel, str):
        raise ModelError('pm.gp.HilbertSpace needs a name, last, as a keyword: pm.gp.HilbertSpace(..., name="f").')
    title = f"HilbertSpace {name!r}"
    check_kernel(title, kernel)
    x = _fixed_inputs(title, inputs)
    counts, stretch = _per_column(title, "basis", basis, x), _per_column(title, "boundary", boundary, x)
    if not (np.isfinite(counts) & (counts >= 1) & (counts == np.floor(counts))).all():
        raise ModelError(f"The basis of {title} must be a whole number of 1 or more, not {basis!r}.")
    if not (np.isfinite(stretch) & (stretch > 1)).all():
        raise ModelError(f"The boundary of {title} must be more than 1, not {boundary!r}.")
    if counts.prod() * len(x) > MOST_BASIS_ENTRIES:
        raise ModelError(f"{title} has {counts.prod():,.0f} basis functions for {len(x):,} rows. Lower basis=.")
    if as_value(mean).shape not in ((), (1,), (len(x),)):
        raise DataError(f"The mean of {title} has the shape {as_value(mean).shape}, for {len(x)} inputs.")
    grouped = GroupedKernel(title, kernel, by, inputs)
    _, firsts, kernels = np.unique(grouped.codes if grouped.own else 0 * grouped.codes, True, True)

    def for_each_kernel(function: Callable[[Kernel], Value]) -> Value:
        return grouped.apply(function, firsts) if grouped.own else function(kernel)[None]

    is_periodic = kernel.periodic_part() is not None
    if is_periodic:
        low, width = np.zeros(1), np.full(1, 0.5)  # The k-th harmonic has k half-waves in half a period.
        waves, log_variances = _fourier_series(title, x, int(counts[0]), for_each_kernel, kernels)
    else:
        low, high = _span(title, name, x, stretch)
        width = high - low
        waves, frequencies = _sines(x - low, width, counts)
        log_variances = for_each_kernel(lambda one: one.log_spectrum(as_value(frequencies)))
    cause = Fault(FaultKind.PARAMETER, f"a parameter of the kernel of {name!r} was negative", user_line(), name)
    spread = Value(ew.checked(f.exp(0.5 * log_variances).node, _is_valid(title, kernel).node, cause=cause))
    axes = None if by is None else (by, f"{name}_basis")
    weights = Normal(0.0, 1.0, sample_shape=waves.shape[1], dims=axes, name=f"{name}_weights")
    if by is None:
        values = waves @ (spread[0] * weights)
    else:
        own_weights = Value(weights[by].node)[grouped.order]
        values = (waves * (spread[kernels] if grouped.own else spread) * own_weights).sum(-1)
    lags = np.outer(width, np.geomspace(1e-6, 1e2, CHECKED_LAGS))
    fitted = any(value.known is None and "length_scale" in key for key, (value, _) in kernel.parameters().items())
    correlations = for_each_kernel(lambda one: _correlations(one, lags)).node
    sizes = counts.astype(int), stretch, low, width, lags
    memory.current().bases.append(
        Basis(name, x, *sizes, correlations, values.node, fitted, kernels, grouped.codes, is_periodic)
    )
    values = values.with_axes(with_its_axes(inputs).axes[:1] or (None,))
    return Deterministic(values + mean, name=name, dims=dims)


def _sines(x: np.ndarray, width: np.ndarray, counts: np.ndarray) -> tuple[Value, np.ndarray]:
    """The basis functions at `x`, which is measured from the start of the span, and the frequencies of each."""
    frequencies = math.pi / width * np.array(list(itertools.product(*(range(1, int(n) + 1) for n in counts))))
    sines = np.full((len(x), len(frequencies)), np.sqrt(2 / width).prod())
    for column in range(x.shape[1]):
        sines *= np.sin(np.outer(x[:, column], frequencies[:, column]))
    return as_value(sines), frequencies


def _fourier_series(
    title: str, x: np.ndarray, count: int, for_each_kernel: Callable[..., Value], kernels: np.ndarray
) -> tuple[Value, Value]:
    """The constant, the cosines and the sines at `x`, and each kernel's log variance for each of them."""
    if x.shape[1] != 1:
        raise ModelError(f"With a Periodic kernel, {title} takes one input, not {x.shape[1]}. Use pm.gp.Latent.")
    periods = for_each_kernel(lambda one: one.periodic_part().period.reshape(()))
    orders = np.r_[np.arange(count + 1), np.arange(1, count + 1)]
    turns = x * orders / (periods[kernels, None] if len(periods) > 1 else periods)
    waves = as_value(np.cos(2 * math.pi * (turns - 0.25 * (np.arange(len(orders)) > count))))
    return waves, for_each_kernel(lambda one: one.log_harmonics(orders))


def _correlations(kernel: Kernel, lags: np.ndarray) -> Value:
    origin = np.zeros((1, len(lags)))
    points = as_value((lags[:, :, None] * np.eye(len(lags))[:, None]).reshape(-1, len(lags)))
    if (periodic := kernel.periodic_part()) is not None:
        points = points * periodic.period
    return kernel(origin, points).reshape(lags.shape) / kernel(origin, origin)


def _fixed_inputs(title: str, inputs: Numeric) -> np.ndarray:
    x = as_inputs(inputs, f"The inputs of {title}").known
    if x is None:
        raise ModelError(f"The inputs of {title} must be data. For random inputs, use pm.gp.Latent.")
    if not x.size or not np.isfinite(x).all():
        found = offenders(~np.isfinite(x.squeeze()), x.squeeze()) if x.size else "none"
        raise DataError(f"The inputs of {title} must be finite numbers, but it has {found}.")
    return x


def _per_column(title: str, option: str, given: Numeric, x: np.ndarray) -> np.ndarray:
    if np.shape(given) not in ((), x.shape[1:]):
        raise ModelError(f"The {option} of {title} must be one number, or one per column of the inputs: {given!r}.")
    return np.broadcast_to(np.asarray(given, float), x.shape[1:])


def _span(title: str, name: str, x: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """The ends of the interval that the sines span, which prediction takes from the fit."""
    middle, half = (x.max(0) + x.min(0)) / 2, np.ptp(x, axis=0) / 2 * stretch
    span = np.asarray(Constant(np.stack([middle - half, middle + half]), name=f"{name}_span"))
    if (span[0] == span[1]).any():
        raise DataError(f"The inputs of {title} are all equal in column {np.argmax(span[0] == span[1])}.")
    if (outside := ((x <= span[0]) | (x >= span[1])).any(1)).any():
        ends = " by ".join(f"{low:.6g} to {high:.6g}" for low, high in span.T)
        raise DataError(
            f"{title} was fitted on the span from {ends}, and has inputs outside it: "
            f"{offenders(outside, x[:, 0] if x.shape[1] == 1 else x)}. Fit again with a larger boundary=."
        )
    return span


def _is_valid(title: str, kernel: Kernel) -> Value:
    valid = as_value(True)
    for name, (value, rule) in kernel.parameters().items():
        holds = rule.holds(value) if rule.holds else as_value(True)
        if holds.known is not None and not holds.known.all():
            found = offenders(~holds.known, value.known)
            raise ModelError(f"The kernel.{name} of {title} must be {rule.requirement}, but is {found}.")
        valid &= holds.all()
    return valid
