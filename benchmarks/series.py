"""Times the manual's forecasting and ODE recipes on one core, beside stanli and PyMC with nutpie."""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from benchmarks import environment, race, recipes, tables
from benchmarks.engines import Call
from benchmarks.first_answer import Answer
from benchmarks.posteriors import RECIPES, recipe_of
from benchmarks.results import FOLDER, PYMCX, TUNED, Figure, Results, Row
from benchmarks.worker import NoResult, Worker

PEERS = ("stanli", "nutpie")
USUAL_WARMUP = {"stanli": 1000, "nutpie": 400}
SLOW = ("shop", "oral_solved", "robertson")  # A full run of any peer would take minutes.
STANLI_ALONE = ("robertson",)  # PyMC's solver calls SciPy from Python, and no chain ends in the time allowed.
PATIENCE = 2  # PyMC's first answer is waited for so many times as long as pymcx's took.


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.series", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(RECIPES)} (default: all)")
    add("--peers", type=lambda text: text.split(","), default=PEERS, help=f"some of {','.join(PEERS)}")
    add("--cap", type=float, default=20, metavar="SECONDS", help="limit on a peer's first chain (default: 20)")
    add("--patience", type=float, default=PATIENCE, help="stop PyMC's first answer at this multiple of pymcx's time")
    add("--output", type=Path, default=FOLDER / "series.json", metavar="FILE", help="where to save the results")
    environment.add_argument(parser)
    arguments = parser.parse_args()
    arguments.cases = list(dict.fromkeys(arguments.cases or RECIPES))
    for given, known in ((arguments.cases, RECIPES), (arguments.peers, PEERS)):
        if unknown := set(given) - set(known):
            parser.error(f"unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(known)}")
    return arguments


def _time_pymcx(name: str, cores: Collection[int]) -> tuple[float, Figure]:
    """The seconds to the first answer, and the later fits. The first is the reference for all others of the recipe."""
    with tempfile.TemporaryDirectory() as caches, Worker(PYMCX.engine, cores, Path(caches)) as worker:
        start = time.perf_counter()
        worker.sample(name, Call(seed=0))
        seconds = time.perf_counter() - start
        recipes.write_reference(name, worker.outcome(name).draws)
        return seconds, race.time_pymcx(worker, name)


def _time_first_of_pymc(name: str, cores: Collection[int], draws: int, limit: float, answer: Answer) -> None:
    """Adds PyMC's first answer, or `limit` if it takes longer. The race reports any other failure."""
    with tempfile.TemporaryDirectory() as caches, Worker("nutpie", cores, Path(caches)) as worker:
        start = time.perf_counter()
        try:
            worker.build(name, cap=limit)
            left = max(0.0, limit - (time.perf_counter() - start))
            worker.sample(name, Call(race.SEEDS[0], chains=race.PEER_CHAINS, draws=draws, cap=left))
            answer.cold["nutpie"] = time.perf_counter() - start
        except NoResult as error:
            if error.reason == "capped":
                answer.cold["nutpie"] = limit
                answer.capped.append("nutpie")


def _half_chains(workers: Mapping[str, Worker], name: str, draws: int, cap: float) -> Row:
    """One chain of each setting, with half the warm-up and half the draws, so that warm-up keeps its share."""
    row: Row = {}
    for setting in (setting for setting in TUNED if setting.engine in workers):
        allowed, warmup = race.pilot_cap(row, draws // 2, cap), USUAL_WARMUP[setting.engine] // 2
        row[setting.label] = race.pilot(workers[setting.engine], name, setting, draws // 2, allowed, warmup)
    return row


def _first_answers(answers: Mapping[str, Answer]) -> str:
    lines = []
    for name, answer in answers.items():
        bound = ">" if answer.capped else ""
        peer, ratio = (bound + tables.number(x) for x in (answer.cold.get("nutpie"), answer.over("nutpie")))
        lines.append([name, tables.number(answer.cold["pymcx"]), peer, ratio])
    return "\n\n".join(
        [
            "Seconds from process start to the first fit, with empty caches. > marks a peer that was stopped.",
            tables.markdown(["model", "pymcx", "PyMC with nutpie", "pymcx over PyMC"], lines),
        ]
    )


def _run(arguments: argparse.Namespace, workers: Mapping[str, Worker], cores: Collection[int]) -> str:
    results, answers, start = Results(len(cores)), dict[str, Answer](), time.perf_counter()
    with Worker(PYMCX.engine, cores) as own:  # Starting each engine also reads its libraries from disk, untimed.
        for worker in (own, *workers.values()):
            results.versions |= worker.versions()
    own_figures: dict[str, Figure] = {}
    for name in arguments.cases:
        recipes.write_data(name)
        if (recipe := recipe_of(name)) not in own_figures:
            seconds, own_figures[recipe] = _time_pymcx(name, cores)
            answers[name] = Answer({PYMCX.engine: seconds})
        kept = next((run.chains * run.draws for run in own_figures[recipe].runs), race.USUAL_DRAWS)
        draws = math.ceil(kept / race.PEER_CHAINS)
        if name in answers and "nutpie" in workers:
            limit = arguments.patience * answers[name].cold[PYMCX.engine]
            _time_first_of_pymc(name, cores, draws, limit, answers[name])
        racing = {engine: x for engine, x in workers.items() if engine == "stanli" or name not in STANLI_ALONE}
        if name in SLOW:
            peers = _half_chains(racing, name, draws, arguments.cap)
        else:
            peers = race.race_peers(racing, name, kept, arguments.cap)
        row = results.rows[name] = {PYMCX.label: own_figures[recipe]} | peers

        results.save(arguments.output)
        stored = json.dumps({key: asdict(answer) for key, answer in answers.items()}, indent=1)
        arguments.output.with_stem(f"{arguments.output.stem}_first_answer").write_text(stored + "\n")
        summary = ", ".join(f"{label} {tables.cell(figure)}" for label, figure in row.items()).replace("\\", "")
        print(f"[{time.perf_counter() - start:4.0f} s] {name}: {summary}", file=sys.stderr)
    return f"{tables.speed_table(results)}\n\n{_first_answers(answers)}"


def main() -> None:
    """Runs the command."""
    arguments = _arguments()
    environment.install(arguments.peer_python)
    cores = sorted(os.sched_getaffinity(0))[-1:]
    with ExitStack() as stack:
        workers = {engine: stack.enter_context(Worker(engine, cores)) for engine in arguments.peers}
        print(_run(arguments, workers, cores))


if __name__ == "__main__":
    main()
