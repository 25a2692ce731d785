"""Times one model in every setting, and spends the time on the settings that could be the best.

Each peer setting first runs a pilot of one chain. Chains are independent, so that estimates the full run's rate at a
quarter of its cost. Those that are quick or near the lead then get a full run, and the leader gets three seeds.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

from benchmarks import posteriors, scoring
from benchmarks.engines import Call
from benchmarks.results import NUMPYRO, PYMCX, TUNED, Figure, Row, Setting, Timing
from benchmarks.worker import NoResult, Worker

SEEDS = (1, 2, 3)
PEER_CHAINS = 4
USUAL_DRAWS = 8000  # What the peers keep in all when pymcx is not there to say.

SHORTEST_CAP = 2.0  # seconds
CAP_OVER_LEADER = 2.5  # A pilot is stopped at this many times the leading pilot's time.
CAP_OVER_PILOT = 3 * PEER_CHAINS  # A full run is stopped at this many times its own pilot's time: a chain is stuck.
QUICK_PILOT = 0.15  # seconds. A call's fixed costs distort such a pilot, and the full run is cheap.
NEAR_THE_LEAD = 0.7  # of the leading pilot's rate


def measure(worker: Worker, name: str, call: Call, *, check: bool = True) -> Timing:
    """Times one call and scores its draws: against the reference where there is one, and otherwise by R-hat.

    The means of a recipe or a hard posterior are checked even in a pilot, since a slow peer gets no other run.
    """
    seconds, peak_bytes = worker.sample(name, call)
    draws, gradients, divergences = worker.outcome(name)
    problems = []
    if check and name in (*posteriors.POSTERIORS, *posteriors.FURTHER, *posteriors.HARD, *posteriors.RECIPES):
        problems = scoring.problems(draws, posteriors.reference(name))
    elif check:
        problems = scoring.convergence_problems(draws)
    elif name in (*posteriors.HARD, *posteriors.RECIPES):
        problems = scoring.mean_problems(draws, posteriors.reference(name))
    chains, length = next(iter(draws.values())).shape[:2]
    return Timing(seconds, scoring.min_ess(draws), problems, chains, length, gradients, divergences, peak_bytes)


def time_pymcx(worker: Worker, name: str) -> Figure:
    """pymcx at its defaults on every seed. The worker has already made its first call."""
    try:
        return Figure(runs=[measure(worker, name, Call(seed)) for seed in SEEDS])
    except NoResult as error:
        return Figure(failure=error.reason, detail=error.detail)


def pilot(
    worker: Worker, name: str, setting: Setting, draws: int, cap: float, warmup: int | None = None, chains: int = 1
) -> Figure:
    """One chain of a peer, or a few, stopped at `cap` seconds."""
    try:
        call = Call(SEEDS[0], setting.metric, chains=chains, draws=draws, warmup=warmup, cap=cap)
        return Figure(pilot=measure(worker, name, call, check=False))
    except NoResult as error:
        return Figure(Timing(cap) if error.reason == "capped" else None, failure=error.reason, detail=error.detail)


def pilot_cap(row: Row, draws: int, longest: float) -> float:
    """How long the next pilot may run, given the tuned peers' pilots so far."""
    pilots = [figure.pilot for label, *_ in TUNED if (figure := row.get(label)) and figure.pilot and figure.rate > 0]
    if not pilots:
        return longest
    leader = max(pilots, key=lambda timing: timing.speed)
    # After `draws / speed` seconds, even independent draws would lose.
    return min(longest, max(SHORTEST_CAP, min(draws / leader.speed, CAP_OVER_LEADER * leader.seconds)))


def race_peers(workers: Mapping[str, Worker], name: str, kept: int, cap: float, thorough: bool = False) -> Row:
    """Every setting of the peers in `workers`, keeping `kept` draws in all. No pilot runs longer than `cap`."""
    draws = math.ceil(kept / PEER_CHAINS)
    settings = [setting for setting in (*TUNED, NUMPYRO) if setting.engine in workers]
    row: Row = {}
    for setting in settings:
        allowed = cap if thorough else pilot_cap(row, draws, cap)
        row[setting.label] = pilot(workers[setting.engine], name, setting, draws, allowed)
    pilots = {
        setting: figure.pilot for setting in settings if (figure := row[setting.label]).pilot and not figure.failure
    }

    def run_until(setting: Setting, count: int) -> None:
        runs, allowed = row[setting.label].runs, max(SHORTEST_CAP, CAP_OVER_PILOT * pilots[setting].seconds)
        for seed in SEEDS[len(runs) : count]:
            try:
                call = Call(seed, setting.metric, PEER_CHAINS, draws, cap=allowed)
                runs.append(measure(workers[setting.engine], name, call))
            except NoResult as error:
                runs.append(Timing(allowed, problems=[str(error).strip().splitlines()[-1]]))

    contenders = [setting for setting in pilots if setting in TUNED]
    lead = max((pilots[setting].speed for setting in contenders), default=0.0)
    for setting, timing in pilots.items():
        if thorough:
            run_until(setting, len(SEEDS))
        elif timing.seconds < QUICK_PILOT or (setting in TUNED and timing.speed >= NEAR_THE_LEAD * lead):
            run_until(setting, 1)

    def prospect(setting: Setting) -> float:
        # One wrong fit does not rule a setting out, since the median of three may still score.
        runs = row[setting.label].runs
        return runs[0].speed if len(runs) == 1 else row[setting.label].rate

    while contenders and len(row[(leader := max(contenders, key=prospect)).label].runs) < len(SEEDS):
        run_until(leader, len(SEEDS) if row[leader.label].runs else 1)
    return row


def warm_up(worker: Worker, name: str, kept: int) -> int:
    """Makes the untimed first call, and returns the number of draws to keep: pymcx's own, or else `kept`.

    A failure is left for the timed call to meet again and report.
    """
    with suppress(NoResult):
        if worker.engine != PYMCX.engine:
            worker.build(name, math.ceil(kept / PEER_CHAINS))
            return kept
        worker.sample(name, Call(seed=0))
        chains, draws = next(iter(worker.outcome(name).draws.values())).shape[:2]
        return int(chains * draws)
    return kept
