"""What a run measured, and its JSON form."""

import json
import platform
import re
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.posteriors import ROOT

FOLDER = ROOT / "benchmarks" / "results"


class Setting(NamedTuple):
    """An engine with one of its metrics."""

    label: str
    engine: str
    metric: str = "diagonal"


PYMCX = Setting("pymcx", "pymcx")
NUMPYRO = Setting("NumPyro", "numpyro")
DEFAULTS = (Setting("stanli diagonal", "stanli"), Setting("nutpie diagonal", "nutpie"))
TUNED = (*DEFAULTS, Setting("stanli dense", "stanli", "dense"), Setting("nutpie low-rank", "nutpie", "low-rank"))
SETTINGS = (PYMCX, *TUNED, NUMPYRO)


@dataclass
class Timing:
    """One sampling call. `gradients` and `divergences` count the kept draws only."""

    seconds: float
    ess: float = 0.0
    problems: list[str] = field(default_factory=list)
    chains: int = 0
    draws: int = 0
    gradients: int = 0
    divergences: int = 0
    peak_bytes: int = 0

    @property
    def speed(self) -> float:
        """Effective draws per second, right or wrong."""
        return self.ess / self.seconds

    @property
    def score(self) -> float:
        """Effective draws per second. A wrong fit scores nothing."""
        return 0.0 if self.problems else self.speed


@dataclass
class Figure:
    """One setting on one model: a pilot of one chain, full runs, or the reason that there is neither."""

    pilot: Timing | None = None
    runs: list[Timing] = field(default_factory=list)
    failure: str = ""  # "capped", "absent" or "failed"
    detail: str = ""

    @property
    def rate(self) -> float:
        """The median score of the full runs, or else the pilot's estimate of it."""
        if self.runs:
            return statistics.median(run.score for run in self.runs)
        return self.pilot.score if self.pilot and not self.failure else 0.0


Row = dict[str, Figure]  # by the setting's label


def best(row: Row, settings: tuple[Setting, ...]) -> tuple[str, float] | None:
    """The label and rate of the fastest of `settings` that scored at all."""
    scored = [(label, row[label].rate) for label, *_ in settings if label in row and row[label].rate > 0]
    return max(scored, key=lambda entry: entry[1], default=None)


def ratio(row: Row, settings: tuple[Setting, ...]) -> float | None:
    """pymcx's rate over that of the best of `settings`."""
    peer = best(row, settings)
    return row[PYMCX.label].rate / peer[1] if peer and PYMCX.label in row else None


def processor() -> str:
    """The processor's name."""
    names = re.findall(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text())
    return names[0] if names else platform.machine()


@dataclass
class Results:
    """A whole run."""

    cores: int
    processor: str = field(default_factory=processor)
    versions: dict[str, str] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    peers_from: str = ""

    def save(self, path: Path) -> None:
        """Writes the results as JSON."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads what `save` wrote."""
        stored = json.loads(path.read_text())
        for row in stored["rows"].values():
            for label, figure in row.items():
                figure["pilot"] = figure["pilot"] and Timing(**figure["pilot"])
                figure["runs"] = [Timing(**run) for run in figure["runs"]]
                row[label] = Figure(**figure)
        return cls(**stored)
