"""The log densities that are differences of large terms, with a bound on the error that rounding leaves in each."""

from collections.abc import Iterator
from typing import NamedTuple

from pymcx.distributions.base import Distribution
from pymcx.distributions.multivariate.covariance import InverseWishart, Wishart
from pymcx.distributions.multivariate.simplex import Dirichlet
from pymcx.distributions.univariate.base import Shorthand
from pymcx.distributions.univariate.bounded import Beta
from pymcx.distributions.univariate.positive import Gamma, InverseGamma
from pymcx.distributions.univariate.real import Normal
from pymcx.distributions.univariate.truncation import Truncated
from pymcx.tensors.saddle_point import ROUNDING
from pymcx.tensors.value import Value


class Rounding(NamedTuple):
    """The absolute `error` of the log density of each event, and its `cause` in words."""

    cause: str
    error: Value


def roundings(dist: Distribution, is_one_event: bool) -> Iterator[Rounding]:
    """Those of `dist` and of its components. One event alone has a form in which the large terms cancel on paper."""
    if isinstance(dist, Shorthand):
        dist = dist._longhand()
    if isinstance(dist, Truncated) and not isinstance(dist.dist, Normal):
        yield Rounding("its bounds keep almost none of its mass", dist.error_of_kept_mass())
    elif isinstance(dist, Wishart | InverseWishart):
        yield Rounding("its df is huge", ROUNDING * dist.event_shape[0] * dist.df)
    elif (size := _concentration(dist)) is not None and size.known is None and not is_one_event:
        yield Rounding("its concentration is huge", ROUNDING * size)
    for field in vars(dist).values():
        for part in field if isinstance(field, list | tuple) else [field]:
            if isinstance(part, Distribution):
                yield from roundings(part, is_one_event)


def _concentration(dist: Distribution) -> Value | None:
    if isinstance(dist, Beta):
        return dist.concentration1 + dist.concentration0
    if isinstance(dist, Dirichlet):
        return dist.concentration.sum(-1)
    return dist.concentration if isinstance(dist, Gamma | InverseGamma) else None
