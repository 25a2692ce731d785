"""Results as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.posteriors import FURTHER, HARD, POSTERIORS, RECIPES
from benchmarks.race import SEEDS
from benchmarks.results import DEFAULTS, NUMPYRO, PYMCX, SETTINGS, TUNED, Figure, Results, Row, best, ratio

GROUPS = {"real posteriors": POSTERIORS, "further models": FURTHER, "hard posteriors": HARD, "recipes": tuple(RECIPES)}
RATIOS = {"over best tuned peer": TUNED, "over peers' defaults": DEFAULTS, "over NumPyro": (NUMPYRO,)}
LEGEND = (
    "Plain figures are the median of three seeds, and the best tuned peer is in bold. Settings that were behind got "
    "less time: * is one seed, ~ is estimated from one chain (of which only a recipe's means are checked), and "
    "'capped' gives the time at which that chain was stopped. A wrong fit scores nothing. The peers' defaults are the "
    "better of the two diagonal settings."
)


def number(value: float | None) -> str:
    """Three significant figures, without an exponent."""
    if value is None:
        return "-"
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 99.95 else f"{value:.3g}"


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """The geometric mean of the values that exist. One zero makes it zero."""
    present = [value for value in values if value is not None]
    if not present:
        return None
    return statistics.geometric_mean(present) if all(present) else 0.0


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns after the first are aligned right."""
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def cell(figure: Figure | None) -> str:
    """A figure, marked with how it was measured."""
    if figure is None or figure.failure == "absent":
        return "not run"
    if figure.failure == "capped" and figure.pilot:
        return f"capped {figure.pilot.seconds:.0f} s"
    if figure.failure:
        return figure.failure
    if not figure.runs:
        return "~" + number(figure.rate)
    text = number(figure.rate) if figure.rate else "wrong"
    return text if len(figure.runs) == len(SEEDS) else text + "\\*"


def setup(results: Results) -> str:
    """The hardware and versions, as a sentence."""
    cores = "One core" if results.cores == 1 else f"{results.cores} cores"
    versions = ", ".join(f"{package} {version}" for package, version in results.versions.items())
    return f"{cores} of {results.processor}; {versions}."


def faults(results: Results) -> str:
    """A list of every wrong fit and every error."""
    lines = []
    for name, row in results.rows.items():
        for label, figure in row.items():
            if figure.detail:
                lines.append(f"- {name}, {label}: {figure.detail.strip().splitlines()[-1]}")
            if figure.pilot and figure.pilot.problems:
                lines.append(f"- {name}, {label}, first chain: {'; '.join(figure.pilot.problems[:2])}")
            for seed, run in zip(SEEDS, figure.runs, strict=False):
                if run.problems:
                    more = f" (and {len(run.problems) - 2} more)" if len(run.problems) > 2 else ""
                    lines.append(f"- {name}, {label}, seed {seed}: {'; '.join(run.problems[:2])}{more}")
    return "\n".join(["Wrong fits and errors:", *lines]) if lines else "Every fit that was checked is right."


def _cells(row: Row, labels: Sequence[str]) -> list[str]:
    leader = best(row, TUNED)
    return [f"**{cell(row[label])}**" if leader and label == leader[0] else cell(row.get(label)) for label in labels]


def speed_table(results: Results) -> str:
    """Effective draws per second for each model and setting, with pymcx's ratios and their geometric means."""
    rows = results.rows
    labels = [label for label, *_ in SETTINGS if any(label in row for row in rows.values())]
    ratios = {
        title: peers
        for title, peers in RATIOS.items()
        if PYMCX.label in labels and any(peer.label in labels for peer in peers)
    }
    lines = []
    for group, members in GROUPS.items():
        names = [name for name in members if name in rows]
        for name in names:
            lines.append([name, *_cells(rows[name], labels), *(number(ratio(rows[name], p)) for p in ratios.values())])
        if names and ratios:
            means = [_mean_cell([ratio(rows[name], peers) for name in names]) for peers in ratios.values()]
            lines.append([f"geometric mean, {group} ({len(names)})", *[""] * len(labels), *means])

    kept = sorted({run.chains * run.draws for row in rows.values() for figure in row.values() for run in figure.runs})
    counts = " or ".join(f"{count:,}" for count in kept if count)
    parts = [f"Effective draws per second, from {counts or 'no'} kept draws. {setup(results)}"]
    if results.peers_from:
        parts.append(f"**Not side by side:** the peers' figures are from an earlier run, {results.peers_from}.")
    return "\n\n".join([*parts, markdown(["model", *labels, *ratios], lines), LEGEND, faults(results)])


def _mean_cell(ratios: Sequence[float | None]) -> str:
    count = sum(value is not None for value in ratios)
    return f"**{number(geometric_mean(ratios))}**" + (f" (of {count})" if 0 < count < len(ratios) else "")
