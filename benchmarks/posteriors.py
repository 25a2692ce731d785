"""The benchmark posteriors: their names, data and reference summaries."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks import further, large

Data = dict[str, np.ndarray]
Reference = dict[str, dict[str, np.ndarray]]

ROOT = Path(__file__).resolve().parent.parent
REFERENCES = ROOT / "benchmarks" / "references"

POSTERIORS = (
    "eight_schools",
    "kidiq",
    "diamonds",
    "ar5",
    "wells",
    "radon",
    "radon_slopes",
    "irt",
    "mixture",
    "garch",
    "hmm",
    "gp_poisson",
    "lotka_volterra",
)
HARD = ("pilots", "prophet", "motorcycle", "drivers", "ovarian", "bym2")
FURTHER = tuple(further.SIMULATORS)

# The manual's recipes, with the variables that they are scored on. The peers draw no hidden states.
RECIPES = {
    "airline": ("scale", "ma", "seasonal_ma"),
    "shop": ("level_scale", "slope_scale", "season_scale", "per_price", "noise"),
    "advertising": ("drift", "noise"),
    "recapture": ("survival", "detection"),
    "oral": ("ka", "volume", "usual", "spread", "ke", "noise"),
    "oral_solved": ("ka", "volume", "usual", "spread", "ke", "noise"),
    "robertson": ("k",),
}


def folder(name: str = "") -> Path:
    """Where the 13 real posteriors are: `PYMCX_POSTERIORS`, or `shared/posteriors` beside the repository.

    For the `name` of a hard one, it is the folder `hard` beside that. For a recipe, it is where
    `benchmarks.series` writes them.
    """
    if name in RECIPES:
        return ROOT / "benchmarks" / "results" / "recipes"
    quick = Path(os.environ.get("PYMCX_POSTERIORS") or ROOT.parent / "shared" / "posteriors")
    return quick.parent / "hard" if name in HARD else quick


def absent(names: Iterable[str]) -> list[str]:
    """Those of the real posteriors among `names` whose data cannot be read."""
    return [name for name in names if name in POSTERIORS + HARD and not (folder(name) / name / "data.json").is_file()]


def available() -> bool:
    """Whether the 13 real posteriors can be read. The further ones always can."""
    return not absent(POSTERIORS)


def load(name: str) -> Data:
    """The data of a posterior. Integers stay integers, and indices count from 0."""
    if name in further.SIMULATORS:
        return further.simulate(name)
    if name in large.CASES:
        return large.simulate(name)
    return {key: np.asarray(value) for key, value in json.loads(_file(name, "data.json").read_text()).items()}


def reference(name: str) -> Reference:
    """The `mean`, `sd` and `mcse_mean` of each reported variable."""
    path = REFERENCES / f"{name}.json" if name in FURTHER else _file(name, "reference.json")
    return {
        variable: {key: np.asarray(value, dtype=float) for key, value in summary.items()}
        for variable, summary in json.loads(path.read_text()).items()
    }


def reported(name: str) -> tuple[str, ...]:
    """The variables that a fit is scored on."""
    if name in further.REPORTED:
        return further.REPORTED[name]
    if name in large.CASES:
        return large.REPORTED[program(name)]
    return RECIPES.get(name) or tuple(reference(name))


def program(name: str) -> str:
    """The name of the model that fits this data. The large cases share theirs."""
    return large.CASES[name].program if name in large.CASES else name


def recipe_of(name: str) -> str:
    """The name of a case's data and pymcx model. `oral_solved` differs from `oral` only in the peers' programs."""
    return name.removesuffix("_solved")


def _file(name: str, filename: str) -> Path:
    if name not in (*POSTERIORS, *HARD, *RECIPES):
        raise ValueError(f"Unknown posterior {name!r}. Choose from {', '.join(POSTERIORS + FURTHER + HARD)}.")
    path = folder(name) / recipe_of(name) / filename
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Set PYMCX_POSTERIORS to the folder that holds the posteriors.")
    return path
