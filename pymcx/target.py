"""`Target`: a log density on R^n, with all that a sampler or an optimiser needs to know of the model behind it."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from pymcx.errors import Fault
from pymcx.graph.evaluation import Mapper
from pymcx.graph.node import Node, Shape, walk
from pymcx.graph.structure import work


class Role(enum.StrEnum):
    """How an unknown gets its draws."""

    GRADIENT = "HMC"
    METROPOLIS = "Metropolis"
    DISCRETE_METROPOLIS = "DiscreteMetropolis"
    GIBBS = "Gibbs"
    SUMMED_OUT = "Summed out"
    AFTERWARDS = "Drawn afterwards"


class Method(NamedTuple):
    """A role, with the proposal sd that the user fixed, if any."""

    role: Role
    proposal_sd: float | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Coordinates:
    """The stretch of the position that holds one variable.

    For a variable that is not moved by gradients, `local(entries, position)` is the part of the log density that
    depends on it: one term for each block of entries that the density ties together. `blocks` says which block each
    entry is in. An entry of a finite variable takes one of `choices` values, counted upwards from `lowest`.
    """

    name: str
    span: slice
    shape: Shape
    method: Method
    local: Callable[[Node, Node], Node] | None = None
    blocks: np.ndarray | None = None
    lowest: np.ndarray | None = None
    choices: int = 0
    is_scale: bool = False  # It is the log of a distance from a bound, and sets no recentred variable's spread.
    is_angle: bool = False  # Whole turns of its coordinates leave its value as it is.

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start


class Fitting(Protocol):
    """Finds the factors that best stand for the rest of the model. Where one is not finite, the old one stays."""

    def __call__(self, centred: np.ndarray, slopes: np.ndarray, factors: np.ndarray, chains: int = 1) -> np.ndarray:
        """From points as columns, which take the `chains` in turn."""


@dataclasses.dataclass(frozen=True, eq=False)
class Recentring:
    """The map between the position and its centred form, in which no variable is recentred.

    `centred` is a function of the position, and `inverse` reads the position's placeholder as a centred form. `slopes`
    is the gradient of the rest of the model, given the `gradient` of the whole, in each of the recentred `entries`.
    Those leave out the unknowns that move jointly.
    """

    entries: np.ndarray
    centred: Node
    inverse: Node
    gradient: Node
    slopes: Node
    size: int  # How many entries are recentred, jointly or not.
    neutral: np.ndarray  # Under these factors, every recentred variable is non-centred.
    fitted: Fitting
    mixes: bool  # Whether a change of the factors mixes entries of the position, and does not just rescale each.
    # Given draws in centred form and the factors, it gives these with the skews of the scales, if there are any.
    unskewed: Callable[[np.ndarray, np.ndarray], np.ndarray] | None


class StartingPoints(Protocol):
    """Candidate positions as columns, with every variable centred. They may have zero density."""

    def __call__(
        self, generator: np.random.Generator, width: int, attempt: int, given: Sequence[Mapping[str, np.ndarray]]
    ) -> np.ndarray:
        """One for each of `width` chains, with its point in `given`, if any. Each attempt looks further afield."""

    def from_prior(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """Independent draws from the prior, but with equal chances for the modes that the model declares."""

    def from_draws(self, generator: np.random.Generator, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """One for each draw, along the last axis of `draws`. What they lack, or have as NaN, starts near the centre."""

    def centre(self, width: int) -> np.ndarray:
        """The prior's centre, `width` times."""

    @property
    def needle_entries(self) -> np.ndarray:
        """The entries of the position in which there may be a narrow mode that nothing leads to."""

    @property
    def heavy_entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries whose prior may have a heavy tail: the logs of scales, and the locations."""


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """All nodes are functions of one `position`, and of the `factors` that warm-up chooses for recentred entries.

    The factors hold precisions and shifts: Gaussians that stand for what the data say of those entries.
    `smooth` is a count: the first so many entries of the position have a `gradient`.

    `fault` is 0, or the number, counted from 1, of the first of `causes` that makes the log density undefined.
    `values` may also use the random key.
    """

    position: Node
    factors: Node
    coordinates: Sequence[Coordinates]
    smooth: int
    log_density: Node
    gradient: Node
    fault: Node
    causes: Sequence[Fault]
    values: Mapping[str, Node]
    latents: Mapping[str, Node]  # A placeholder for each unobserved random variable.
    deterministics: Mapping[str, Node]  # Those of `values` again, as functions of the `latents`.
    recentring: Recentring | None
    start: StartingPoints
    explain: Callable[[np.ndarray, np.ndarray], list[str]]
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)  # For what its users derive from it.

    @property
    def dimension(self) -> int:
        return self.position.size

    @property
    def swept(self) -> list[Coordinates]:
        """The variables that follow the smooth ones in the position, and take Metropolis or Gibbs steps."""
        return [place for place in self.coordinates if place.method.role is not Role.GRADIENT]

    @property
    def scales(self) -> np.ndarray:
        """The entries of the position that belong to variables which are scales."""
        return np.r_[(*(place.span for place in self.coordinates if place.is_scale), slice(0))].astype(int)

    @property
    def is_recentred(self) -> bool:
        """Whether the factors recentre any variable. They may only hold the skews of scales."""
        return self.recentring is not None and self.recentring.size > 0

    @property
    def no_factors(self) -> np.ndarray:
        """The factors under which every recentred variable is non-centred."""
        return self.recentring.neutral if self.recentring else np.zeros(self.factors.shape)

    @functools.cached_property
    def gradient_work(self) -> float:
        """About how many operations one gradient takes. It stands in for a timing, which would change the draws."""
        return work([self.gradient])

    @functools.cached_property
    def largest_array(self) -> int:
        """The entries, for one chain, of the largest array that a gradient works out."""
        return max((node.size for node in walk([self.log_density, self.gradient]) if node.value is None), default=0)

    @functools.cached_property
    def centred_and_slopes(self) -> Mapper:
        """Maps (positions, gradients, factors) to `Recentring.centred` and `Recentring.slopes`."""
        assert self.recentring is not None
        inputs = [self.position, self.recentring.gradient]
        return Mapper(inputs, [self.recentring.centred, self.recentring.slopes], [self.factors])

    @functools.cached_property
    def from_centred(self) -> Mapper:
        """Maps (centred positions, factors) to positions."""
        return Mapper([self.position], [self.recentring.inverse if self.recentring else self.position], [self.factors])
