"""`Record`: what a model is made of. It never changes, so whatever is derived from it can be kept on it."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from pymcx.backend.runtime import LazyGraph
from pymcx.backend.session import new_session
from pymcx.errors import Curable, Error, IncompleteModelError, ModelError, nearest
from pymcx.interceptors.stack import Interceptor, interception, isolated
from pymcx.model.checks import data, order, structure, unseen_gaps
from pymcx.model.config import Config, take_in
from pymcx.model.trace import Trace
from pymcx.tensors.data import as_data
from pymcx.tensors.memory import Memory

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """`interceptor`, if there is one, is part of the model: every run of the function goes through it."""

    function: Callable[[Any], Any] | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    observations: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    interceptor: Interceptor | None = None
    links: dict[str, str] = dataclasses.field(default_factory=dict)  # see `Trace`; found by running the function
    fitted: Memory | None = None  # in prediction: the levels and Constants of the training data
    _derived: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)
    _lock: threading.RLock = dataclasses.field(default_factory=threading.RLock, init=False)

    def derive(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What `make` gives, worked out once."""
        with self._lock:
            if key not in self._derived:
                with isolated():
                    self._derived[key] = make()
            found: _T = self._derived[key]
            return found

    def replace(self, **changes: Any) -> "Record":
        """A record with these fields changed, and nothing derived yet."""
        return dataclasses.replace(self, **{"links": dict(self.links), **changes})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self) if field.init)

    def __deepcopy__(self, _: Any) -> "Record":
        return self.replace()  # its data is read-only, and so can be shared

    def configured(self, entries: Mapping[str, Any]) -> "Record":
        """With these entries of cfg, which also replace any observation that is linked to one."""
        kept = {name: x for name, x in self.observations.items() if self.links.get(name) not in entries}
        taken = {key: take_in(key, value) for key, value in entries.items()}
        return self.replace(settings={**self.settings, **taken}, observations=kept)

    def observing(self, values: Mapping[str, Any]) -> "Record":
        """With these observations."""
        taken = {name: as_data(value, name) for name, value in values.items()}
        return self.replace(observations={**self.observations, **taken})

    @property
    def cfg(self) -> Config:
        """The settings, with each linked observation in the place of its entry."""
        linked = {
            key: take_in(key, self.observations[name]) for name, key in self.links.items() if name in self.observations
        }
        return Config({**self.settings, **linked})

    def run(self, graph: Any, cfg: Any) -> tuple[Trace, Any]:
        """Runs the function under the caller's interceptors. Returns its variables and its result."""
        trace = Trace(graph, cfg, self.observations)
        return trace, self._run(trace)

    def run_unchecked(self) -> Trace:
        """A run of its own, without the checks of a capture."""
        return self.run(LazyGraph(), self.cfg)[0]

    def _run(self, trace: Trace) -> Any:
        if self.function is None:
            raise IncompleteModelError("This model has no function yet. Give it one with @model.define.")
        trace.memory.fitted = self.fitted
        if self.interceptor is None:
            return trace.run(self.function)
        with interception(self.interceptor):
            return trace.run(self.function)

    @property
    def trace(self) -> Trace:
        """The capture of the function, checked."""
        return self.derive("trace", self._capture)

    @property
    def session(self) -> Any:
        """The Session of the trace's graph."""
        return self.derive("session", lambda: new_session(self.trace.graph.graph))

    def _capture(self) -> Trace:
        trace = Trace(LazyGraph(), self.cfg, self.observations)
        try:
            self._run(trace)
        except Error:
            if not self._learn_links(trace):
                raise
            return self._capture()
        if self._learn_links(trace):
            return self._capture()
        self.check_names(trace)
        data.check_decisions(trace, lambda: self._run_watched(flipped=True))
        structure.check_model(trace)
        order.check_order(trace)
        order.check_ends(trace, self._run_watched)
        unseen_gaps.check(trace, self._run_on)
        return trace

    def _run_on(self, cfg: Config, observations: Mapping[str, Any]) -> Trace:
        return self.replace(observations={**self.observations, **observations}).run(LazyGraph(), cfg)[0]

    def _run_watched(self, **settings: Any) -> Trace:
        trace = Trace(LazyGraph(), self.cfg, self.observations)
        trace.watch = dataclasses.replace(trace.watch, **settings)
        self._run(trace)
        return trace

    def _learn_links(self, trace: Trace) -> bool:
        """Whether the run found that an observation also replaces an entry of cfg, and so must be repeated."""
        new = trace.links.keys() - self.links.keys()
        self.links.update(trace.links)
        return not new.isdisjoint(self.observations)

    def check_names(self, trace: Trace) -> None:
        """Refuses an observation for anything but a random variable of `trace`."""
        for name in self.observations:
            if name in trace.variables and name not in trace.stochastics:
                raise ModelError(f"{name!r} is a {trace.variables[name].kind}: only a random variable can be observed.")
            if name not in trace.variables:
                hint = f"It is an entry of cfg: use model.configure({name}=...)." if name in self.settings else ""
                hint = hint or f"{nearest(name, trace.stochastics)} Only a distribution with name= is a variable."
                raise ModelError(f"The model has no variable {name!r}. {hint}")

    def tried(self) -> "Record":
        """Itself, after a capture. An error that a later call may cure waits until the model is used."""
        try:
            self.trace  # noqa: B018
        except Error as error:
            if not isinstance(error, Curable):
                raise
            if self.observations and (unobserved := self._run_unobserved()) is not None:
                self.check_names(unobserved)
        except NameError:  # the function may use a global that is defined further down
            pass
        return self

    def _run_unobserved(self) -> Trace | None:
        """No later call can cure a wrong name, so the names are looked for in a run without the data."""
        with isolated(), contextlib.suppress(Error, NameError):
            return self.replace(observations={}).run(LazyGraph(), Config(self.settings))[0]
        return None
