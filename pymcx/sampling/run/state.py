"""What a run carries from chunk to chunk. All of it is plain arrays and numbers, so a checkpoint is only this."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WALL = -1  # This is the fault of a proposal that ended where the density is zero.
MAX_LEAPFROG_STEPS = 1024  # No trajectory has more leapfrog steps, which is also the limit of Stan's NUTS.


class Stat(enum.IntEnum):
    """The rows of `Records.stats`."""

    LP = 0
    ENERGY = 1
    ACCEPTANCE_RATE = 2
    N_STEPS = 3
    STEP_SIZE = 4
    DIVERGING = 5
    FAULT = 6  # It is 0, WALL, the number of one of the target's causes, or the next number for any other NaN.


class State(NamedTuple):
    """Where the chains of a block stand. Chains are on the last axis."""

    position: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray

    def replaced(self, chains: np.ndarray, other: "State") -> "State":
        """With those of `other` for the `chains` that are true."""
        return State(*(np.where(chains, new, old) for new, old in zip(other, self, strict=True)))


class Records(NamedTuple):
    """Consecutive steps, as [step, row, chain]."""

    positions: np.ndarray
    gradients: np.ndarray
    stats: np.ndarray

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.stats)

    @property
    def last_state(self) -> State:
        return State(self.positions[-1], self.stats[-1, Stat.LP], self.gradients[-1])

    def steps(self, which: slice) -> "Records":
        return Records(*(array[which] for array in self))

    @staticmethod
    def join(parts: Sequence["Records"]) -> "Records":
        return parts[0] if len(parts) == 1 else Records(*map(np.concatenate, zip(*parts, strict=True)))


class Metric(NamedTuple):
    """The covariance S (I + basis (stretch - 1) basis') S, with S = diag(scale) and orthonormal columns in `basis`."""

    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray

    @property
    def rank(self) -> int:
        return self.basis.shape[1]


@dataclasses.dataclass
class Tuning:
    """What warm-up chooses. The chains of a block share it.

    Attributes:
        method: The key of the kernel that follows the gradient.
        target_accept: The acceptance rate that the step size aims at.
        metric: The inverse mass matrix.
        factors: The precision and the shift that set the coordinates of each recentred entry.
        proposal_scales: The sd of the proposals for each entry that takes Metropolis steps.
        step_size: The size of a leapfrog step.
        trajectory_length: The length of a trajectory, before jitter, if there were no walls.
        has_walls: Whether many proposals have ended beyond a wall, where the density is zero.
        trajectory_share: The share of that length that the walls leave room for.
        stride: The number of transitions in each step after warm-up.
        may_hasten: Whether warm-up may aim below the kernel's usual acceptance rate.
    """

    method: str
    target_accept: float
    metric: Metric
    factors: np.ndarray
    proposal_scales: np.ndarray
    step_size: float = 0.1
    trajectory_length: float = 1.0
    has_walls: bool = False
    trajectory_share: float = 1.0
    stride: int = 1
    may_hasten: bool = False


class Mode(NamedTuple):
    """A peak of the log density, whose Gaussian has the covariance `root @ root.T`. A vector stands for a diagonal."""

    centre: np.ndarray
    root: np.ndarray
    height: float


@dataclasses.dataclass
class Ladder:
    """The replicas of a tempered block, and their tuning. Rungs are on the first axis, from the posterior on.

    Attributes:
        powers: The power of the posterior on each rung.
        centre: That of the Gaussian reference, in each entry of the position.
        width: Its sd in each.
        replicas: For each chain, a column of its position, the log ratio of the posterior to the reference there, and
            a 1 if it was on the hottest rung more lately than on the coldest.
        metrics: The inverse mass matrices.
        step_sizes: The sizes of a leapfrog step.
        proposal_scales: The sds of the proposals for the entries that take Metropolis steps.
        modes: Those between which the coldest replicas leap.
        sums: Over the present stage, the chance that a swap with the next rung was rejected, then the squared changes
            in each smooth entry, and then those in its gradient.
        round_trips: For each chain, how many replicas have come from the hottest rung in this stage, or since warm-up.
        moves: The changes in position and gradient on the coldest rung, over the present stage.
    """

    powers: np.ndarray
    centre: np.ndarray
    width: np.ndarray
    replicas: np.ndarray
    metrics: list[Metric]
    step_sizes: np.ndarray
    proposal_scales: np.ndarray
    modes: list[Mode]
    sums: np.ndarray
    round_trips: np.ndarray
    moves: list[np.ndarray] = dataclasses.field(default_factory=list)


class Stage(NamedTuple):
    """A stretch of warm-up. `adaptation/schedule.py` says what each kind does.

    Its first `lead` transitions are not learnt from, which bounds the memory of a very long stage.
    """

    kind: str
    length: int
    max_leapfrog_steps: int = MAX_LEAPFROG_STEPS
    recentre: bool = False
    lead: int = 0


@dataclasses.dataclass
class Block:
    """Chains that run together.

    Attributes:
        number: Its place among the blocks of the run.
        state: Where its chains stand.
        tuning: What warm-up has chosen so far.
        schedule: What is left of warm-up, the present stage first.
        faults: How many proposals each cause has rejected since warm-up.
        transitions: The transitions so far. With the seed and `number`, it fixes the next one's noise.
        sampled: The transitions since warm-up.
        steps: The whole steps since warm-up, each a stride of transitions.
        into_step: The transitions so far of the next step.
        unfinished: The leapfrog steps and divergences of those transitions.
        into_stage: The transitions so far of the present stage.
        window: Their records.
        earlier: The records of the last stage, where they can be pooled with the next.
        repeats: How far adapters have extended warm-up, in stages of the length of `GATHER`.
        escalations: How many trials have failed.
        searches: How often its chains have set out from new starts, to look for a better mode.
        is_searching: Whether they have yet to arrive from the last of those.
        arrivals: How many starts have reached the best mode, once any chain has been dropped.
        notes: What the user is told of warm-up.
        ladder: Its hotter replicas, if it is tempered and its ordinary warm-up has ended.
    """

    number: int
    state: State
    tuning: Tuning
    schedule: list[Stage]
    faults: np.ndarray
    transitions: int = 0
    sampled: int = 0
    steps: int = 0
    into_step: int = 0
    unfinished: np.ndarray | None = None
    into_stage: int = 0
    window: list[Records] = dataclasses.field(default_factory=list)
    earlier: Records | None = None
    repeats: int = 0
    escalations: int = 0
    searches: int = 0
    is_searching: bool = False
    arrivals: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)
    ladder: Ladder | None = None

    @property
    def warmup_steps(self) -> int:
        return self.transitions - self.sampled

    @property
    def steps_taken(self) -> int:
        """As the user counts them: after warm-up, a step is a stride of transitions."""
        return self.warmup_steps + self.steps


class Chunk(NamedTuple):
    """The steps that one advance of a block has settled. Their positions are in the coordinates of `factors`."""

    block: int
    is_warmup: bool
    positions: np.ndarray
    stats: np.ndarray
    factors: np.ndarray
