"""Warm starts: the draws of an earlier fit take the place of the first stages of warm-up.

They get the new model's gradients, and go to the ordinary adapters as if they were a stage's records. So no tuning is
stored or matched, whatever form it has. A short warm-up follows, which the adapters and the trial extend as ever.

A trial cannot see a mode that no chain is in. So draws that do not lie in the new posterior's mass, or that have a
rival elsewhere, are not used at all, and the block starts as any other.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pymcx.sampling.adaptation import metric, warmup
from pymcx.sampling.adaptation.schedule import LEARN, SHORTEST_WINDOW
from pymcx.sampling.adaptation.window import Probe, Window
from pymcx.sampling.earlier_fit import WarmStart
from pymcx.sampling.run.state import Block, Records, Stage, Stat, State
from pymcx.target import Target

FAR = 3.0  # Fresh data of the same source move a posterior by about 1.4 sds, and a few more rows by far less.
RIVAL = 10.0  # A point whose log density is lower by less than this may lie on the flank of a mode that matters.
NEEDLE_ROUNDS = 8  # These try twice the values of a usual warm-up's scans, since no new start looks around as well.
RECENTRINGS = 2  # The second mends what the first, which began from no knowledge, got wrong in nested variables.


def recall(
    block: Block, target: Target, warm: WarmStart, probe: Probe, generator: Callable[[], np.random.Generator]
) -> bool:
    """Gives the block its state and tuning, and says whether it could. `probe` must follow the block's tuning."""
    width = len(block.state.log_density)
    centred = _as_steps(warm.positions, width, block.number)

    def records_at(points: np.ndarray) -> Records:
        return _records(target, probe, points, block.tuning.factors)

    records = records_at(centred)
    is_valid = np.isfinite(records.stats[:, Stat.LP])
    if is_valid.mean() < 0.5:
        return False
    if not is_valid.all():  # New data may rule some draws out, or rounding may have put one on the edge of a support.
        steps, chains = np.nonzero(is_valid)
        spare = generator().choice(len(steps), np.count_nonzero(~is_valid))
        centred.transpose(0, 2, 1)[~is_valid] = centred[steps[spare], :, chains[spare]]
        records = records_at(centred)
    if _is_far(target, records, warm.is_new):
        return False
    random = generator()
    if any(_has_rival(target, probe, block.tuning.factors, centred, records, x, random) for x in _rounds(target)):
        return False
    block.tuning.metric = metric.initial(target, records.gradients[-1])
    # New entries are spread as their prior is, which like the spread of exploring chains is no width of the posterior.
    stage = Stage("explore" if warm.is_new.any() else "learn", len(centred), max_leapfrog_steps=0)
    for recentre in [True] * RECENTRINGS + [False] if target.recentring else [False]:
        block.state = State(records.positions[-1], records.stats[-1, Stat.LP], records.gradients[-1])
        # The adapters plan by the stages ahead, so they work on a copy of the block whose plan is then dropped.
        copy = dataclasses.replace(block, schedule=[LEARN], notes=[])
        window = Window(
            target, stage._replace(recentre=recentre), records, None, np.ones(width, bool), probe, generator
        )
        warmup.end_stage(copy, window)
        if recentre:
            records = records_at(centred)
    block.state = copy.state
    return bool(np.isfinite(block.state.log_density).all())


def _as_steps(positions: np.ndarray, width: int, number: int) -> np.ndarray:
    """Columns as [step, entry, chain]. Each chain has a stretch of them, which each block ends at another place."""
    length = max(positions.shape[1] // width, SHORTEST_WINDOW)
    columns = np.arange(width * length) * positions.shape[1] // (width * length)
    return np.roll(positions[:, columns].reshape(-1, width, length).transpose(2, 0, 1), number, 0)


def _records(target: Target, probe: Probe, centred: np.ndarray, factors: np.ndarray) -> Records:
    """Those that chains would have left, had they visited these points."""
    states = [probe(np.array(target.from_centred(points, factors)[0])) for points in centred]
    positions, levels, gradients = map(np.stack, zip(*states, strict=True))
    stats = np.zeros((len(centred), len(Stat), centred.shape[2]))
    stats[:, Stat.LP] = np.where(np.isfinite(positions).all(1), levels, -np.inf)
    return Records(positions, gradients, stats)


def _is_far(target: Target, records: Records, is_new: np.ndarray) -> bool:
    """Whether most entries of any variable have moved by FAR sds, which the mean gradient shows.

    For a Gaussian, mean(gradient) / sd(gradient) is the distance from the draws to its centre, in their own sds.
    """
    is_far = np.abs(records.gradients.mean((0, 2))) > FAR * records.gradients.std((0, 2))
    spans = [place.span for place in target.coordinates if place.span.stop <= target.smooth]
    return any(2 * np.sum(is_far[span] & ~is_new[span]) > np.sum(~is_new[span]) for span in spans)


def _rounds(target: Target) -> list[Sequence[slice | np.ndarray]]:
    """For each round of the search for a rival, the entries that are drawn anew in turn.

    First come each variable and all of them. Then come the frequencies and places of peaks, whose modes may be narrow.
    """
    rounds: list[Sequence[slice | np.ndarray]] = [[*(place.span for place in target.coordinates), slice(None)]]
    if len(needles := target.start.needle_entries):
        rounds += [[*needles[:, None], needles]] * NEEDLE_ROUNDS
    return rounds


def _has_rival(
    target: Target,
    probe: Probe,
    factors: np.ndarray,
    centred: np.ndarray,
    records: Records,
    spans: Sequence[slice | np.ndarray],
    generator: np.random.Generator,
) -> bool:
    """Whether a draw from the prior, of one of the `spans`, is about as good as a draw and beyond a valley."""
    length, _, width = centred.shape
    drawn = target.start.from_prior(generator, length * width).reshape(-1, length, width).transpose(1, 0, 2)
    candidates = centred.copy()
    for step in range(length):
        span = spans[step % len(spans)]
        candidates[step, span] = drawn[step, span]
    rivals = _records(target, probe, candidates, factors)
    own, theirs = records.stats[:, Stat.LP], rivals.stats[:, Stat.LP]
    is_good, valley = theirs > own - RIVAL, np.minimum(own, theirs) - RIVAL
    for step in np.flatnonzero(is_good.any(1)).tolist():
        # A straight line can leave a funnel and enter it again, so the way is tried in both kinds of coordinates.
        (centred_middle,) = target.from_centred((centred[step] + candidates[step]) / 2, factors)
        is_rival = is_good[step]
        for middle in (np.array(centred_middle), (records.positions[step] + rivals.positions[step]) / 2):
            middle[target.smooth :] = candidates[step, target.smooth :]  # Whole numbers have no middle.
            is_rival = is_rival & (probe(middle).log_density < valley[step])
        if is_rival.any():
            return True
    return False
