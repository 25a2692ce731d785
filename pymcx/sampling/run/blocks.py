"""Starts a block of chains and advances it, a chunk at a time. How the steps are cut into chunks changes no draw."""

import dataclasses
import functools
import time
from collections.abc import Mapping, Sequence

import numpy as np

from pymcx import resources, seeds
from pymcx.backend.program import Device
from pymcx.sampling.adaptation import metric, recall, search, step_size, warmup
from pymcx.sampling.adaptation.schedule import WARM, make_schedule
from pymcx.sampling.adaptation.starting import narrowed, valid_state, widened
from pymcx.sampling.adaptation.window import Probe, Window
from pymcx.sampling.earlier_fit import WarmStart
from pymcx.sampling.handover import Handover
from pymcx.sampling.kernels.engine import Engine, engine_for
from pymcx.sampling.kernels.halves import Halves, gains_from_halves
from pymcx.sampling.run.devices import WIDTH
from pymcx.sampling.run.noise import Page, Stream, make_page, page_length
from pymcx.sampling.run.state import MAX_LEAPFROG_STEPS, Block, Chunk, Records, Stage, Stat, State, Tuning
from pymcx.target import Target

CHUNK_SECONDS = 0.2  # Ctrl-C and the progress display wait for the end of a chunk.
NUTS_GRADIENTS = 256  # This is a quarter of its deepest tree, so that even a chunk of those trees takes under a second.


@dataclasses.dataclass(frozen=True)
class Settings:
    """With the target, these fix every draw. `init` is empty, or has a point for each chain."""

    seed: int
    chains: int
    width: int  # The chains in a block. The last block's spare ones help its warm-up, and are then dropped.
    tune: int | None = None
    thin: int = 1
    method: str = "hmc"
    target_accept: float | None = None
    handover: Handover | None = None
    init: Sequence[Mapping[str, np.ndarray]] = ()
    device: Device = Device()
    warm_start: WarmStart | None = None
    is_tempered: bool = False

    @property
    def blocks(self) -> int:
        return -(-self.chains // self.width)

    def chains_of(self, block: int) -> range:
        return range(block * self.width, min((block + 1) * self.width, self.chains))


class Runner:
    """Runs the blocks of one call. It holds no state that matters, so a block may move from one runner to another.

    `cores` is the most pieces of a gradient, or halves of a block, that run at once. None allows every core.
    """

    def __init__(self, target: Target, settings: Settings, cores: int | None = None) -> None:
        self.target, self.settings, self.cores = target, settings, cores
        self._pages: dict[int, tuple[int, Page]] = {}
        # Several blocks keep the cores busy as they are, and a whole block makes better use of each.
        is_one_block = settings.width == WIDTH and settings.blocks == 1 and not settings.device.is_gpu
        self.is_halved = is_one_block and gains_from_halves(target)
        self._halves: dict[Engine, Halves] = {}

    def _engine(self, tuning: Tuning) -> Engine | Halves:
        width, device = self.settings.width, self.settings.device
        if not self.is_halved:
            return engine_for(self.target, width, tuning, device)
        half = engine_for(self.target, width // 2, tuning, device)
        if half not in self._halves:
            self._halves[half] = Halves(half, side_by_side=(self.cores or resources.allowed_cores()) > 1)
        return self._halves[half]

    def start(self, number: int) -> Block:
        """A block before its first step."""
        if self.settings.handover and (block := self._handed_block(number, self.settings.handover)):
            return block
        if self.settings.warm_start is None:
            return self._cold_block(number)
        if block := self._warm_block(number, self.settings.warm_start):
            return block
        block = self._cold_block(number)
        block.notes.append("The draws of init= do not stand for this posterior, so warm-up began afresh.")
        return block

    def _unplaced_block(self, number: int) -> Block:
        target, settings, places = self.target, self.settings, self.target.swept
        scales = np.repeat([place.method.proposal_sd or 1.0 for place in places], [place.size for place in places])
        accept = settings.target_accept or step_size.TARGET_ACCEPT[settings.method]
        tuning = Tuning(
            settings.method, accept, metric.initial(target, np.ones((target.smooth, 1))), target.no_factors, scales
        )
        tuning.may_hasten = settings.target_accept is None and settings.method == "hmc"
        nowhere = State(np.empty(0), np.full(settings.width, -np.inf), np.empty(0))
        schedule = make_schedule(settings.tune, bool(places), settings.width)
        return Block(number, nowhere, tuning, schedule, np.zeros(len(target.causes) + 1, np.int64))

    def _cold_block(self, number: int) -> Block:
        block = self._unplaced_block(number)
        block.state = self._valid_state(number, block.tuning)
        block.tuning.metric = metric.initial(self.target, block.state.gradient)
        if self.settings.init:  # Whoever gives the starts has chosen where to look.
            block.searches = search.NOT_WANTED
        return block

    def _warm_block(self, number: int, warm: WarmStart) -> Block | None:
        block, settings = self._unplaced_block(number), self.settings
        block.schedule = make_schedule(settings.tune, bool(self.target.swept), settings.width, WARM)
        block.tuning.target_accept = settings.target_accept or warm.target_accept or block.tuning.target_accept
        generator = functools.partial(seeds.generator, settings.seed, "warm start", number)
        with np.errstate(all="ignore"):
            return block if recall.recall(block, self.target, warm, self._probe(block), generator) else None

    def _handed_block(self, number: int, handover: Handover) -> Block | None:
        block, settings = self._unplaced_block(number), self.settings
        block.schedule = make_schedule(settings.tune, bool(self.target.swept), settings.width, WARM)
        fits = len(handover.position) == self.target.dimension
        return block if fits and handover.start(block, self._probe(block)) else None

    def _probe(self, block: Block) -> Probe:
        """It follows the block's tuning as that changes."""
        return lambda position: self._engine(block.tuning).probe(position, block.tuning)

    def _valid_state(self, number: int, tuning: Tuning) -> State:
        target, settings = self.target, self.settings
        generator, chains = seeds.generator(settings.seed, "start", number), settings.chains_of(number)
        given = [settings.init[chains[k % len(chains)]] for k in range(settings.width)] if settings.init else []
        probe = functools.partial(self._engine(tuning).probe, tuning=tuning)
        state = valid_state(target, probe, generator, settings.width, tuning.factors, given, chains)
        return state if given else widened(target, probe, narrowed(target, probe, state))

    def draws(self, block: Block) -> int:
        """How many draws each chain of the block has given."""
        return block.steps // self.settings.thin

    def advance(self, block: Block, draws: int, most_steps: int | None = None) -> Chunk | None:
        """Runs a chunk towards `draws`: as many steps as fit in CHUNK_SECONDS, or else `most_steps`."""
        if not block.schedule:
            wanted = (draws * self.settings.thin - block.steps) * block.tuning.stride - block.into_step
            return self._keep(block, self._run(block, None, wanted, most_steps))
        stage, factors = block.schedule[0], block.tuning.factors
        leading = block.into_stage < stage.lead
        records = self._run(block, stage, (stage.lead if leading else stage.length) - block.into_stage, most_steps)
        block.into_stage += records.count
        if not leading:
            block.window.append(records)
            if block.into_stage < stage.length:
                return None
            records, block.window, block.into_stage = Records.join(block.window), [], 0
            if self._end_stage(block, records):
                return self._keep(block, records)
        return Chunk(block.number, True, records.positions, records.stats, factors)

    def _run(self, block: Block, stage: Stage | None, wanted: int, most_steps: int | None) -> Records:
        """Makes up to `wanted` transitions, in one call of the compiled loop."""
        tuning, limit = block.tuning, stage.max_leapfrog_steps if stage else MAX_LEAPFROG_STEPS
        engine, (page, first, room) = self._engine(tuning), self._noise(block)
        if most_steps is None:
            most_steps = max(int(CHUNK_SECONDS / (engine.seconds_per_gradient * _expected_gradients(tuning, limit))), 1)
        count = min(wanted, most_steps, room)
        began = time.perf_counter()
        gains = step_size.gains(stage, block.into_stage, count, tuning.target_accept)
        records, tuning.step_size, tuning.proposal_scales = engine.run(
            block.state, tuning, page, gains, first=first, max_leapfrog_steps=limit, slack=step_size.slack(stage)
        )
        gradients = max(records.stats[:, Stat.N_STEPS].max(1).sum(), count)
        engine.seconds_per_gradient = (time.perf_counter() - began) / gradients
        block.state = records.last_state
        block.transitions += count
        return records.steps(slice(None)) if stage else records  # Warm-up reads them all, and sampling only its draws.

    def _end_stage(self, block: Block, records: Records) -> bool:
        generator = functools.partial(seeds.generator, self.settings.seed, "warm-up", block.number, block.transitions)
        stage, chains, probe = block.schedule.pop(0), np.ones(self.settings.width, bool), self._probe(block)
        return warmup.end_stage(block, Window(self.target, stage, records, block.earlier, chains, probe, generator))

    def _noise(self, block: Block) -> tuple[Page | Stream, int, int]:
        """The random numbers of the next transitions, the row at which they begin, and how many one call can make."""
        length = page_length(self.target, self.settings.width, self.settings.device)
        if self.settings.device.is_gpu:
            return Stream(float(seeds.key(self.settings.seed, "noise", block.number))), block.transitions, length
        number, row = divmod(block.transitions, length)
        if self._pages.get(block.number, (None,))[0] != number:
            page = make_page(self.target, self.settings.width, self.settings.seed, block.number, number)
            self._pages[block.number] = number, page
        return self._pages[block.number][1], row, length - row

    def _keep(self, block: Block, records: Records) -> Chunk:
        stride, thin = block.tuning.stride, self.settings.thin
        kept = slice((thin - block.steps % thin) * stride - block.into_step - 1, None, thin * stride)
        faults = records.stats[:, Stat.FAULT, : len(self.settings.chains_of(block.number))]
        block.faults = block.faults + np.bincount(faults[faults > 0].astype(int) - 1, minlength=len(block.faults))
        stats = _by_step(block, records.stats) if stride > 1 else records.stats
        finished, block.into_step = divmod(block.into_step + records.count, stride)
        block.steps += finished
        block.sampled += records.count
        return Chunk(block.number, False, records.positions[kept], stats[kept], block.tuning.factors)


def _expected_gradients(tuning: Tuning, limit: int) -> float:
    if tuning.method == "nuts":  # It chooses its own length.
        return NUTS_GRADIENTS
    return min(tuning.trajectory_length * tuning.trajectory_share / tuning.step_size + 1, limit)


def _by_step(block: Block, stats: np.ndarray) -> np.ndarray:
    """Gives each step's last transition the leapfrog steps and divergences of the whole step."""
    stride, stats = block.tuning.stride, stats.copy()
    rows = [Stat.N_STEPS, Stat.DIVERGING]
    running = stats[:, rows].cumsum(0) + (0 if block.unfinished is None else block.unfinished)
    ends = np.arange(stride - 1 - block.into_step, len(stats), stride)
    stats[np.ix_(ends, rows)] = np.diff(running[ends], axis=0, prepend=0)
    block.unfinished = running[-1] - (running[ends[-1]] if len(ends) else 0)
    return stats
