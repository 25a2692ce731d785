"""The manual's forecasting and ODE recipes, read from its pages, so that what is timed is what users copy."""

import ast
import json
import re
from typing import Any

import numpy as np

import pymcx as pm
from benchmarks import posteriors, scoring

PAGES = [posteriors.ROOT / "docs" / name for name in ("forecasting.md", "odes.md")]


def model(name: str) -> pm.Model:
    """The model of a case. Each block of its page is run as far as its model, so nothing is fitted."""
    recipe, names = posteriors.recipe_of(name), dict[str, Any]()
    page = next(text for path in PAGES if f"def {recipe}(cfg)" in (text := path.read_text(encoding="utf-8")))
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        for statement in ast.parse(block).body:
            if not isinstance(statement, ast.Assert):
                exec(ast.unparse(statement), names)
            if isinstance(statement, ast.FunctionDef) and statement.decorator_list:
                break
        if recipe in names:
            break
    found: pm.Model = names[recipe]
    return found


def write_data(name: str) -> None:
    """Saves the numbers in a case's configuration for the peers, whose environment has no pymcx."""
    columns = {key: np.asarray(value) for key, value in model(name).cfg.items()}
    _write(name, "data.json", {key: x for key, x in columns.items() if x.dtype.kind in "bif"})


def write_reference(name: str, draws: scoring.Draws) -> None:
    """Saves the summary of a fit, against which the other fits of the case are then checked."""
    _write(name, "reference.json", scoring.summarise(draws))


def _write(name: str, filename: str, content: object) -> None:
    path = posteriors.folder(name) / posteriors.recipe_of(name) / filename
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, default=lambda x: x.tolist()) + "\n")
