"""Takes turns on the workers of a Dask cluster. A turn is a pure function, so Dask may repeat one that it lost."""

import concurrent.futures
import functools
import itertools
import operator
import pickle
import secrets
import time
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from pymcx.errors import ModelError, SamplingError
from pymcx.model import identity
from pymcx.model.model import Model
from pymcx.model.target.enumeration import Finite
from pymcx.model.target.posterior import target_of
from pymcx.resources import one_blas_thread
from pymcx.sampling.options import Options
from pymcx.sampling.run.blocks import Settings
from pymcx.sampling.run.devices import require
from pymcx.sampling.run.executors import WAKING_SECONDS
from pymcx.sampling.run.tasks import Task, Turn, take_turn
from pymcx.sampling.steps import plan_for
from pymcx.sampling.tempering.runner import runner_for
from pymcx.target import Target
from pymcx.versions import versions

REMOTE_TURN_SECONDS = 0.5  # A turn must be long beside its round trip through the scheduler.
STOPPING_SECONDS = 60.0  # A task stops at the end of a chunk or of a compilation, unless its worker hangs.


def pack(*parts: Any) -> bytes:
    """A model, and whatever goes with it, for the workers."""
    import cloudpickle  # It comes with Dask, which is optional.

    try:
        return cloudpickle.dumps(parts)
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise ModelError(
            f"The model cannot be sent to the workers: {error}. Pass its data through cfg, and keep open files, "
            "locks and the like out of its function."
        ) from None


class Remote:
    """Calls `work(*arguments)` on the workers of a cluster.

    The scheduler unpickles every task, and may not have pymcx. So it sees only bytes and Python's own functions.
    """

    def __init__(self, client: Any, work: Callable[..., Any]) -> None:
        self._client, self._name, self._numbers = client, f"pymcx-{secrets.token_hex(8)}", itertools.count()
        self._entry = pickle.dumps(functools.partial(_on_worker, versions()["pymcx"], pack(work)))
        self._shared: Any = None
        self._futures: set[Any] = set()
        self._other_versions: set[str] = set()

    def _submit(self, *call: Any, **place: Any) -> Any:
        """Dask would advise us to scatter large data. That is lost with its worker, whereas arguments are not."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(*call, key=f"{self._name}-{next(self._numbers)}", **place)

    def submit(self, *arguments: Any, worker: str | None = None) -> Any:
        """A future for `result`. The work travels once to each `worker`, and otherwise with each task.

        Without a preferred worker, Dask would crowd all tasks that share an input on the one that holds it.
        """
        if worker is None:
            future = self._submit(pickle.loads, pickle.dumps(_Call(self._entry, pack(*arguments))))
        else:
            self._shared = self._shared or self._submit(pickle.loads, self._entry)
            place = {"workers": [worker], "allow_other_workers": True}
            future = self._submit(operator.call, self._shared, pack(*arguments), **place)
        self._futures.add(future)
        return future

    def result(self, future: Any) -> Any:
        """What the work returned. Says what it means for a run when Dask gives a task up."""
        import distributed

        try:
            theirs, result = future.result()
        except distributed.KilledWorker as error:
            raise SamplingError(
                f"Every worker that took on one piece of this run died, most likely for lack of memory: {error}"
            ) from None
        except concurrent.futures.CancelledError as error:
            raise SamplingError(f"The cluster cancelled this run, or was closed: {error}") from None
        except ImportError as error:
            raise SamplingError(
                f"A worker lacks a module that this run needs: {error}. Workers need pymcx {versions()['pymcx']}, and "
                "every module that the model function uses."
            ) from None
        self._futures.remove(future)
        future.release()
        self._other_versions |= {
            f"{name} {theirs[name]} (here {x})" for name, x in versions().items() if theirs[name] != x
        }
        return pickle.loads(result)[0]

    @property
    def notices(self) -> list[str]:
        """What the user is to be told of the workers."""
        if not self._other_versions:
            return []
        return [
            f"A worker has {', '.join(sorted(self._other_versions))}. Its draws are valid, but are not those that the "
            "seed gives here. Install the same versions on every machine to make a run repeatable."
        ]

    def close(self, wait: bool = False) -> None:
        """Gives up every task. With `wait`, returns once those in hand have stopped and let go of their files."""
        wait = wait and any(not future.done() for future in self._futures)
        for future in filter(None, [*self._futures, self._shared]):
            future.release()
        deadline = time.monotonic() + STOPPING_SECONDS
        while wait and time.monotonic() < deadline and self._client.status == "running":
            if not any(self._client.run(_has_tasks, self._name, on_error="ignore").values()):
                return
            time.sleep(WAKING_SECONDS)


class _Call(NamedTuple):
    """Unpickling this calls the pickled `function` on `argument`."""

    function: bytes
    argument: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _call_pickled, (self.function, self.argument)


def _call_pickled(function: bytes, argument: bytes) -> Any:
    return pickle.loads(function)(argument)


@functools.lru_cache(maxsize=4)
def _unpacked(work: bytes) -> Callable[..., Any]:
    """A worker keeps the work between tasks, with the model that it has built."""
    return pickle.loads(work)[0]


def _on_worker(release: str, work: bytes, arguments: bytes) -> tuple[dict[str, str], bytes]:
    """Nothing else is unpickled before the release of pymcx is known to be the client's."""
    if release != versions()["pymcx"]:
        raise SamplingError(
            f"A worker has pymcx {versions()['pymcx']}, and the client {release}. They must be the same."
        )
    return versions(), pack(_unpacked(work)(*pickle.loads(arguments)))


def _has_tasks(name: str, dask_worker: Any) -> bool:
    return any(str(key).startswith(name) for key in list(dask_worker.state.tasks))


def is_given_up() -> bool:
    """In a task: whether its client no longer wants it. Dask cannot stop a task, so a long one must ask."""
    import distributed

    worker = distributed.get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


def as_completed(client: Any, futures: Collection[Any] = ()) -> Any:
    """An iterator over futures as they end, to which more can be added. The client need not be Dask's default."""
    import distributed

    return distributed.as_completed(list(futures), loop=client.loop)


class _Turns:
    """Takes turns on a worker, where it builds the model again, once, and checks that it is the client's."""

    def __init__(self, model: Model, options: Options, settings: Settings, windows: Mapping[str, Finite]) -> None:
        self._model, self._method, self._step, self._settings = model, options.method, options.step, settings
        self._expected, self._windows, self._cores = identity.describe(model.record.trace), windows, options.cores

    @functools.cached_property
    def _target(self) -> Target:
        if differences := identity.differences(self._model.record.trace, self._expected):
            raise ModelError(
                f"On a worker the model function made another model: {differences[0].text}. It must not draw random "
                "numbers of its own, or read files or globals that differ between machines. Pass such values through "
                "cfg."
            )
        return target_of(self._model.record, plan_for(self._model, self._method, self._step, self._windows))

    def __call__(self, task: Task) -> Turn:
        require(self._settings.device)
        with one_blas_thread:
            return take_turn(runner_for(self._target, self._settings, self._cores), task, REMOTE_TURN_SECONDS)


class Cluster:
    """An `Executor`. The client holds every block between turns, so the workers hold nothing that matters."""

    def __init__(
        self, client: Any, model: Model, options: Options, settings: Settings, windows: Mapping[str, Finite]
    ) -> None:
        self._client, self.capacity = client, settings.blocks
        self.remote = Remote(client, _Turns(model, options, settings, windows))
        self._ended = as_completed(client)

    def submit(self, task: Task) -> None:
        """See `Executor`. The blocks are dealt to the workers' threads in turn."""
        threads = self._client.nthreads()
        seats = sorted((seat, worker) for worker, count in threads.items() for seat in range(count))
        self._ended.add(self.remote.submit(task, worker=seats[task.number % len(seats)][1] if seats else None))

    def receive(self) -> Turn:
        """See `Executor`."""
        turn: Turn = self.remote.result(next(self._ended))
        return turn

    def close(self) -> list[Turn]:
        """Does not wait: the workers finish the turns in hand, and their results are dropped."""
        self.remote.close()
        return []
