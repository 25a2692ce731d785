"""The cores, the vector registers and the memory that this process may use."""

import contextlib
import functools
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import threadpoolctl

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
TENSORFLOW_ADDRESS_SPACE = 3 * 10**9  # Its libraries and threads map about this much, which `ulimit -v` counts.


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _number(path: Path, after: str | None = None) -> float | None:
    """The number that begins a file, or follows the word `after`. None if there is none, or it is -1 for no limit."""
    words = _words(path)
    with contextlib.suppress(ValueError, IndexError):
        found = float(words[0 if after is None else words.index(after) + 1])
        return found if found >= 0 else None
    return None


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, of either version, and of their parents, whose limits also bind."""
    for line in _words(PROC / "self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers == "" or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / (controllers and controller) / folder for folder in (own, *own.parents))


def allowed_cores() -> int:
    """The cores that the process may run on, or fewer if its container gives it less processor time than that."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _groups("cpu"):
        quota = _number(folder / "cpu.max") or _number(folder / "cpu.cfs_quota_us")
        if quota:
            period = (_words(folder / "cpu.max") or _words(folder / "cpu.cfs_period_us"))[-1]
            cores = min(cores, math.ceil(quota / float(period)))
    return cores


@functools.cache
def has_512_bit_vectors() -> bool:
    """Whether the processor has AVX-512, which NumPy 2.4 and later call X86_V4."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return not {"AVX512F", "X86_V4"}.isdisjoint([*extensions.get("baseline", ()), *extensions.get("found", ())])


def free_memory(compiles: bool = False) -> float:
    """The bytes that the process could still fill, by the counts of the machine, of `ulimit` and of its container.

    If the work `compiles`, room is left for TensorFlow to load.
    """
    free, process = psutil.virtual_memory().available, psutil.Process()
    if psutil.LINUX:  # Other systems do not enforce these limits.
        mapped = process.memory_info()
        to_come = TENSORFLOW_ADDRESS_SPACE if compiles and "tensorflow" not in sys.modules else 0
        for kind, used in ((psutil.RLIMIT_AS, mapped.vms + to_come), (psutil.RLIMIT_DATA, mapped.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                free = min(free, limit - used)
    for folder in _groups("memory"):
        limit = _number(folder / "memory.max") or _number(folder / "memory.limit_in_bytes")
        if limit:  # The system drops cached files to make room, so only anonymous memory counts as used.
            used = _number(folder / "memory.stat", "anon") or _number(folder / "memory.stat", "total_rss") or 0
            free = min(free, limit - used)
    return max(free, 0)


class _OneBlasThread:
    """A context in which BLAS uses one thread, since its rounding depends on how many it has.

    The setting is the whole process's, so the first run to enter makes it and the last to leave undoes it.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limiter: Any = None

    @functools.cached_property
    def _libraries(self) -> Any:
        """The loaded BLAS libraries. The search for them takes milliseconds, so it is made once."""
        import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found.)

        return threadpoolctl.ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limiter = self._libraries.limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limiter.restore_original_limits()


one_blas_thread = _OneBlasThread()
