"""`pm.varying_cutpoints`: ordered cutpoints for each group, around common ones."""

import numpy as np

from pymcx.distributions.univariate import HalfNormal, Normal
from pymcx.distributions.variable import Deterministic, Variable
from pymcx.errors import ModelError, offenders
from pymcx.interceptors.stack import gives
from pymcx.tensors.dims import Dim
from pymcx.tensors.recording import recorded
from pymcx.tensors.value import Numeric, Value, as_float_node


@gives("deterministic")
@recorded
def varying_cutpoints(
    common: Numeric, by: Dim, *, name: str, shift: Numeric = None, stretch: Numeric = None
) -> Variable:
    """A row of increasing cutpoints for each level of `by`. Give `cutpoints[by]` to an ordered distribution.

    Each group moves all of the `common` cutpoints by one amount, and multiplies each gap between them by a factor of
    its own. The result is a deterministic. Its unknowns are `<name>_shift` and `<name>_log_stretch`.

    Args:
        common: An increasing vector, such as `pm.Ordered(pm.Normal(0, 2, sample_shape=3), name="common")`.
        by: The `pm.Dim` of the groups.
        name: The name of the deterministic, and the prefix of its unknowns.
        shift: The sd of the groups' moves. By default it is `<name>_shift_sd`, with the prior HalfNormal(1).
        stretch: The sd of the factors' logs. By default it is `<name>_stretch_sd`, with the prior HalfNormal(0.5).
    """
    title = f"the cutpoints {name!r}"
    if not isinstance(by, Dim):
        raise ModelError(f"The groups of {title} must be a pm.Dim, such as pm.Dim(cfg.group).")
    centre = Value(as_float_node(common, f"The common vector of {title}"))
    if centre.ndim != 1 or not centre.size:
        raise ModelError(f"The common vector of {title} must have one axis, and has the shape {centre.shape}.")
    gaps = centre[1:] - centre[:-1]
    if gaps.known is not None and (bad := ~(gaps.known > 0)).any():
        raise ModelError(f"The common vector of {title} must increase, but has the step {offenders(bad, gaps.known)}.")
    shift = HalfNormal(1.0, name=f"{name}_shift_sd") if shift is None else shift
    values = centre.mean() + Normal(0.0, shift, dims=by, name=f"{name}_shift")[:, None]
    if gaps.size:
        stretch = HalfNormal(0.5, name=f"{name}_stretch_sd") if stretch is None else stretch
        logs = Normal(np.zeros(gaps.size), stretch, dims=(by, f"{name}_gap"), name=f"{name}_log_stretch")
        is_after = np.arange(gaps.size)[:, None] < np.arange(centre.size)
        values = values + (gaps * np.exp(logs)) @ (is_after - is_after.mean(1, keepdims=True))
    return Deterministic(values, name=name, dims=(by, f"{name}_cutpoint"))
