"""Times pymcx beside NumPyro on a GPU: `python -m benchmarks.gpu [MODEL ...]`.

It needs `tensorflow[and-cuda]` here, and `numpyro` with `jax[cuda12]` in `--peer-python`. Each engine has the GPU to
itself, in a process of its own. With `--on-cpu`, a CPU runs the same programs, which checks the command and shows
pymcx's work on the host and its traffic, but says nothing of a GPU's speed.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import posteriors, scoring

MODELS = ("radon", "irt", "crossed", "logistic_1000000")
CHAINS, DRAWS = 32, 1000  # NumPyro is given pymcx's defaults for a small model on a GPU.

Fit = Callable[[int], tuple[dict[str, np.ndarray], str]]  # From a seed to the reported draws, and a remark.


@contextlib.contextmanager
def cpu_as_gpu() -> Iterator[None]:
    """Within the block, `device="gpu"` builds the GPU's program and runs it on the CPU.

    Its calls are as long as a page allows, as a GPU's would be, so their number does not depend on this CPU's speed.
    """
    from pymcx.backend.program import Device

    class StandIn(Device):
        is_gpu = True

    with (
        mock.patch("pymcx.sampling.options.parse_device", lambda _: StandIn()),
        mock.patch("pymcx.sampling.run.blocks.CHUNK_SECONDS", 1e6),
    ):
        yield


def _pymcx(name: str, on_cpu: bool) -> Fit:
    import pymcx as pm
    from benchmarks.engines.pymcx import Program
    from pymcx.backend import resident

    model, call, inside = Program(name).model, resident.Executable.__call__, [0.0]

    def timed(executable: Any, *tensors: Any) -> Any:
        began = time.thread_time()
        try:
            return call(executable, *tensors)
        finally:
            inside[0] += time.thread_time() - began

    def fit(seed: int) -> tuple[dict[str, np.ndarray], str]:
        resident.traffic.clear()
        inside[0], began = 0.0, time.thread_time()
        with (
            cpu_as_gpu() if on_cpu else contextlib.nullcontext(),
            mock.patch.object(resident.Executable, "__call__", timed),
            warnings.catch_warnings(action="ignore", category=pm.ConvergenceWarning),
        ):
            result = pm.sample(model, device="gpu", seed=seed, progress=False)
        host, kept = (
            time.thread_time() - began - inside[0],
            sum(x.nbytes for x in result["posterior"].data_vars.values()),
        )
        remark = f"{host:.2f} s outside compiled calls; {resident.traffic.total() / kept:.2f}x the kept bytes moved"
        return scoring.draws_of(result, posteriors.reported(name)), remark

    return fit


def _numpyro(name: str, on_cpu: bool) -> Fit:
    import jax

    from benchmarks.engines.numpyro import Program

    program, device = Program(name), jax.devices("cpu" if on_cpu else "gpu")[0]
    chains = jax.jit(jax.vmap(program.chain(DRAWS)))

    def fit(seed: int) -> tuple[dict[str, np.ndarray], str]:
        with jax.default_device(device):
            outcome = program.read(
                jax.device_get(chains(jax.random.split(jax.random.PRNGKey(seed), CHAINS))), posteriors.reported(name)
            )
        return dict(outcome.draws), device.device_kind

    return fit


ENGINES = {"pymcx": _pymcx, "numpyro": _numpyro}


def measure(engine: str, name: str, on_cpu: bool) -> dict[str, Any]:
    """A first call, which compiles, and a second."""
    fit, seconds = ENGINES[engine](name, on_cpu), []
    for seed in (0, 1):
        began = time.perf_counter()
        draws, remark = fit(seed)
        seconds.append(time.perf_counter() - began)
    problems = scoring.convergence_problems(draws)
    return {"seconds": seconds, "ess": scoring.min_ess(draws), "remarks": [remark, *problems[:1]]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--on-cpu", action="store_true")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    given, has_failed = parser.parse_args(), False
    if given.child:
        print(json.dumps(measure(given.child, given.models[0], given.on_cpu)))
        return 0
    for name in given.models:
        for engine in given.engines.split(","):
            command = [sys.executable if engine == "pymcx" else given.peer_python, "-m", "benchmarks.gpu", name]
            command += ["--child", engine, *(["--on-cpu"] if given.on_cpu else [])]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                print(f"{name}, {engine}: failed: {done.stderr.strip().rpartition(chr(10))[2]}")
                has_failed = True
                continue
            found = json.loads(done.stdout.splitlines()[-1])
            (first, second), ess = found["seconds"], found["ess"]
            figures = (
                f"first call {first:.1f} s, then {second:.1f} s; least ESS {ess:,.0f}, {ess / second:,.0f} a second"
            )
            print(f"{name}, {engine}: {'; '.join([figures, *found['remarks']])}", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
