"""The harness's handle on an engine that runs in a process of its own."""

import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks import environment
from benchmarks.engines import Call, Outcome
from benchmarks.posteriors import ROOT

ENGINES = ("pymcx", "stanli", "nutpie", "numpyro")

# nutpie stops itself at a cap, which saves compiling its models again. The others are ended from outside.
GRACE_SECONDS = {"nutpie": 10.0}

# The child pins itself before it imports anything, since libraries size their thread pools on import.
BOOT = "import os; os.sched_setaffinity(0, {cores}); from benchmarks.serve import main; main({engine!r})"


class NoResult(Exception):
    """A request had no result: it was `capped`, the model is `absent` from the engine, or it `failed`."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(detail or reason)
        self.reason, self.detail = reason, detail


class Worker:
    """An engine pinned to `cores`. After a cap or a crash, it starts and builds again when next used."""

    def __init__(self, engine: str, cores: Collection[int], caches: Path | None = None) -> None:
        """`caches` holds every compilation cache. By default the peers' persist, and pymcx uses its usual one."""
        self.engine, self.cores, self.caches = engine, set(cores), caches
        self._process: subprocess.Popen[str] | None = None
        self._built: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends the process."""
        if self._process is not None:
            self._process.kill()
        self.finish()

    def finish(self) -> None:
        """Lets the process exit by itself, so that it completes any writes to its caches."""
        if self._process is not None:
            with suppress(BrokenPipeError):
                self._process.communicate()
        self._process = None
        self._built.clear()

    def pin(self, cores: Collection[int]) -> None:
        """Moves every thread of the process to `cores`."""
        self.cores = set(cores)
        if self._process is not None:
            for thread in Path(f"/proc/{self._process.pid}/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), self.cores)

    def versions(self) -> dict[str, str]:
        """The versions of the engine's packages."""
        return self._request("versions")

    def build(self, name: str, draws: int | None = None, cap: float | None = None) -> float:
        """Builds a model unless it is built, within `cap` seconds, and returns its time. Given `draws`, it compiles."""
        if name in self._built:
            return 0.0
        seconds: float = self._request("build", cap, name=name, draws=draws)["seconds"]
        self._built.add(name)
        return seconds

    def sample(self, name: str, call: Call) -> tuple[float, int]:
        """The seconds that a call took, and the process's peak memory so far in bytes."""
        self.build(name, call.draws)
        timeout = None if call.cap is None else call.cap + GRACE_SECONDS.get(self.engine, 0.0)
        reply = self._request("sample", timeout, name=name, call=asdict(call))
        return reply["seconds"], reply["peak_bytes"]

    def outcome(self, name: str) -> Outcome:
        """The draws and counts of the latest call."""
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "draws.npz")
            reply = self._request("save", name=name, path=path)
            with np.load(path) as draws:
                return Outcome(dict(draws), **reply)

    def _request(self, action: str, timeout: float | None = None, **arguments: Any) -> dict[str, Any]:
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # A dead process shows as an empty reply.
            print(json.dumps({"action": action, **arguments}), file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], timeout)[0]:
            self.stop()
            raise NoResult("capped")
        line = process.stdout.readline()
        if not line:
            status = process.wait()
            self.stop()
            raise NoResult("failed", f"The {self.engine} process ended with status {status}.")
        reply = json.loads(line)
        if "failure" in reply:
            raise NoResult(reply["failure"], reply.get("detail", ""))
        result: dict[str, Any] = reply["result"]
        return result

    def _start(self) -> "subprocess.Popen[str]":
        caches = self.caches or environment.CACHES
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        variables |= {
            "PYTENSOR_FLAGS": f"base_compiledir={caches / 'pytensor'}",
            "NUMBA_CACHE_DIR": str(caches / "numba"),
            "JAX_COMPILATION_CACHE_DIR": str(caches / "jax"),
        }
        if self.caches:
            variables["PYMCX_CACHE_DIR"] = str(caches / "pymcx")
        python = sys.executable if self.engine == "pymcx" else str(environment.PYTHON)
        command = [python, "-c", BOOT.format(cores=self.cores, engine=self.engine)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=variables)
