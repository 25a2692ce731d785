"""`TemperedRunner`: the blocks of a tempered run, in the run loop that all methods share."""

import dataclasses
import functools
import time

import numpy as np

from pymcx import limits, seeds
from pymcx.sampling.adaptation import metric, step_size
from pymcx.sampling.adaptation.schedule import TRIAL, make_schedule
from pymcx.sampling.adaptation.window import Window
from pymcx.sampling.run.blocks import CHUNK_SECONDS, Runner, Settings
from pymcx.sampling.run.state import Block, Ladder, Records, Stage
from pymcx.sampling.tempering import adaptation
from pymcx.sampling.tempering.engine import MOST_RUNGS, LadderEngine
from pymcx.target import Target

ORDINARY_SHARE = 4  # One step in so many of `tune` goes to the ordinary warm-up, as it does by default.
FEWEST_STEPS = 1  # The ladder starts from the records of a step.


def runner_for(target: Target, settings: Settings, cores: int | None = None) -> Runner:
    """The runner of a call. If every unknown is summed out, the draws are exact and there is nothing to temper."""
    return (TemperedRunner if settings.is_tempered and target.dimension else Runner)(target, settings, cores)


class TemperedRunner(Runner):
    """An ordinary warm-up finds the coordinates and the first modes. Then each chain gets its ladder."""

    def __init__(self, target: Target, settings: Settings, cores: int | None = None) -> None:
        if target.recentring:  # The hot rungs are as wide as the prior, and do not share the posterior's skew.
            target = dataclasses.replace(target, recentring=dataclasses.replace(target.recentring, unskewed=None))
        super().__init__(target, settings, cores)
        entries = MOST_RUNGS * target.dimension * (3 * metric.FIRST_RANK + settings.width) * settings.blocks
        size = limits.ENTRY_BYTES * limits.WORKING_COPIES * entries
        limits.require_memory(size, "The ladder", "Use fewer chains=, or a smaller model.", compiles=True)
        self._fixed: dict[int, tuple[tuple[int, int], dict[str, np.ndarray]]] = {}

    @property
    def _ordinary_steps(self) -> int | None:
        return None if self.settings.tune is None else max(self.settings.tune // ORDINARY_SHARE, FEWEST_STEPS)

    def start(self, number: int) -> Block:
        """See `Runner`."""
        block = super().start(number)
        if self._ordinary_steps is not None:
            block.schedule = make_schedule(self._ordinary_steps, bool(self.target.swept), self.settings.width)
        return block

    def _ladder_engine(self, ladder: Ladder) -> LadderEngine:
        key = ("ladder", self.settings.width, ladder.metrics[0].rank, self.settings.device)
        if key not in self.target.cache:
            self.target.cache[key] = LadderEngine(self.target, *key[1:])
        engine: LadderEngine = self.target.cache[key]
        return engine

    def _run(self, block: Block, stage: Stage | None, wanted: int, most_steps: int | None) -> Records:
        if (ladder := block.ladder) is None:
            return super()._run(block, stage, wanted, most_steps)
        engine = self._ladder_engine(ladder)
        number, first = divmod(block.transitions, engine.scans_per_page(ladder))
        if most_steps is None:
            most_steps = max(int(CHUNK_SECONDS / (engine.seconds_per_rung * len(ladder.powers))), 1)
        count = min(wanted, most_steps, engine.scans_per_page(ladder) - first)
        gains = step_size.gains(stage, block.into_stage, count, block.tuning.target_accept)
        fixed, began = self._geometry_and_noise(block, ladder, number), time.perf_counter()
        records, moves = engine.scan(ladder, block.tuning, fixed, first, gains)
        engine.seconds_per_rung = (time.perf_counter() - began) / (count * len(ladder.powers))
        if stage is not None and stage.kind == "ladder" and block.into_stage >= stage.lead:
            ladder.moves.append(moves.copy())
        block.state = records.last_state
        block.transitions += count
        return records

    def _geometry_and_noise(self, block: Block, ladder: Ladder, page: int) -> dict[str, np.ndarray]:
        """They are kept from chunk to chunk, until the stage or the page ends."""
        stage_began = block.warmup_steps - block.into_stage
        if self._fixed.get(block.number, (None,))[0] != (stage_began, page):
            engine = self._ladder_engine(ladder)
            generator = seeds.generator(self.settings.seed, "ladder", block.number, stage_began, page)
            fixed = engine.geometry(ladder) | engine.make_page(ladder, generator)._asdict()
            self._fixed[block.number] = (stage_began, page), fixed
        return self._fixed[block.number][1]

    def _end_stage(self, block: Block, records: Records) -> bool:
        stage, tune = block.schedule[0], self.settings.tune
        generator = functools.partial(seeds.generator, self.settings.seed, "ladder", block.number, block.transitions)
        window = Window(
            self.target, stage, records, None, np.ones(self.settings.width, bool), self._probe(block), generator
        )
        if block.ladder is not None:
            block.schedule.pop(0)
            with np.errstate(all="ignore"):
                block.schedule[:0] = adaptation.adapt(block, window)
            return False
        super()._end_stage(block, records)
        if block.schedule in ([], [TRIAL]):
            with np.errstate(all="ignore"):
                block.ladder = adaptation.first_ladder(block, window)
            left = None if tune is None else max(tune - block.transitions, 0)
            block.schedule, block.earlier = adaptation.schedule(left, self.settings.width), None
            block.arrivals = 0  # The round trips now tell whether a mode may have been missed.
        return False
