"""`Trace`: the named variables of one run of a model function."""

import contextlib
import functools
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from traceback import walk_tb
from typing import Any

import numpy as np

from pymcx import limits
from pymcx.backend import keras_layers
from pymcx.distributions.series.base import Series
from pymcx.distributions.variable import GAPS_SUFFIX, Stochastic, Variable
from pymcx.errors import Curable, Error, MismatchError, ModelError, SourceLine, raised_by_user, traceback_line
from pymcx.graph.node import Node, Substitution, unknowns
from pymcx.interceptors import CollectLogProb, CollectVariables
from pymcx.interceptors.stack import Interceptor, innermost, interceptable, interception, isolated
from pymcx.model.checks.names import check_name
from pymcx.model.config import gapped_columns, nested_entries
from pymcx.tensors.data import Data
from pymcx.tensors.dims import Dim
from pymcx.tensors.memory import Memory, remembering
from pymcx.tensors.recording import Recorder, Step, set_aside
from pymcx.tensors.scopes import prefixed
from pymcx.tensors.sparse import SparseData
from pymcx.tensors.watch import Watch, watching


class Trace:
    """The innermost interceptor of a run. It hands variables their observations, and keeps them in order.

    `links` maps each variable whose `observed=` is an entry of cfg to that entry's key.
    """

    def __init__(self, graph: Any, cfg: Mapping[str, Any], observations: Mapping[str, Any]) -> None:
        self.graph, self.cfg, self.observations = graph, cfg, observations
        self.variables: dict[str, Variable] = {}
        self.links: dict[str, str] = {}
        self.watch = Watch(gapped_columns(cfg), Trace.run.__code__)
        self.memory = Memory()
        self.steps: list[Step] = []  # These are the calls that the function made.

    def run(self, function: Callable[[Any], Any]) -> Any:
        """Calls the model function, and returns its result."""
        recorder = Recorder(self.steps)
        for path, entry in nested_entries(self.cfg):
            if isinstance(entry, Data | Dim | Mapping | SparseData):
                recorder.add(Step("cfg", path), entry)
        with (
            recorder.running(),
            prefixed(""),
            self.graph.as_default(),
            keras_layers.fixed_weights(),
            innermost(self),
            watching(self.watch),
            remembering(self.memory),
            self._noting_unmarked_time(),
            in_the_models_terms(),
        ):
            return function(self.cfg)

    @contextlib.contextmanager
    def _noting_unmarked_time(self) -> Iterator[None]:
        """A latent series with a parameter that lacks `pm.PerStep` is a valid batch, whose shape fails only later."""
        try:
            yield
        except (MismatchError, UnfitError) as error:
            dists = (x.dist for x in self.variables.values() if isinstance(x, Stochastic) and x.data is None)
            advice = [dist.unmarked_time() for dist in dists if isinstance(dist, Series) and dist.batch_shape]
            error.args = (" ".join([error.args[0], *filter(None, advice)]), *error.args[1:])
            raise

    def replay(self, interceptor: Interceptor) -> dict[str, Any]:
        """Sends the variables through `interceptor`, and returns the value that it chose for each.

        The function is not run again, since the globals and closures that it reads may have changed.
        """
        chosen = {}
        with isolated(), interception(interceptor):
            for name, variable in self.variables.items():
                with self.working_on(variable):
                    chosen[name] = interceptable(lambda name: self.variables[name], variable.kind)(name=name)
        return chosen

    def _collect(self, wanted: Callable[[Stochastic], bool]) -> dict[str, Stochastic]:
        collector = CollectVariables(filter=lambda variable, **_: wanted(variable))
        self.replay(collector)
        return collector.result

    def __call__(self, constructor: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        name, default = kwargs["name"], kwargs.get("observed")
        check_name(name)
        key = str(default.name) if isinstance(default, Data) else name  # a plain number does not know its key
        if default is not None and key in self.cfg and self.cfg[key] is default:
            self.links[name] = key
        if name in self.observations and getattr(constructor, "kind", None) == "random":
            kwargs["observed"] = self.observations[name]
        with watching(self.watch.aside()):
            variable = constructor(*args, **kwargs)
        if name in self.variables:
            raise ModelError(
                f'The name {name!r} is used twice. Give each variable its own, such as name=f"{name}_{{i}}" in a '
                f"loop.\n  {self.variables[name].source}",
                variable.source,
            )
        self.variables[name] = variable
        return variable

    @functools.cached_property
    def stochastics(self) -> dict[str, Stochastic]:
        """The random variables, observed or not."""
        return {name: x for name, x in self.variables.items() if isinstance(x, Stochastic)}

    @functools.cached_property
    def latents(self) -> dict[str, Stochastic]:
        """The random variables that have no value of their own."""
        return self._collect(lambda variable: variable.definition is None)

    @functools.cached_property
    def observed(self) -> dict[str, Stochastic]:
        """The random variables that have data."""
        return self._collect(lambda variable: variable.data is not None)

    @functools.cached_property
    def deterministics(self) -> dict[str, Variable]:
        """The derived quantities that a fit records."""
        return {name: x for name, x in self.variables.items() if x.kind == "deterministic"}

    @functools.cached_property
    def imputed(self) -> dict[str, Stochastic]:
        """The unknowns that stand for gaps."""
        return {name + GAPS_SUFFIX: self.stochastics[name + GAPS_SUFFIX] for name, x in self.observed.items() if x.gaps}

    @functools.cached_property
    def terms(self) -> dict[str, Node]:
        """For each random variable and potential, an array whose sum is its log density."""
        collector = CollectLogProb({})
        self.replay(collector)
        return {name: term.node for name, term in collector.terms.items()}

    @contextlib.contextmanager
    def working_on(self, variable: Variable) -> Iterator[None]:
        """For calls of a distribution's methods after the run, which may run the user's code or make ops."""
        with set_aside(), self.graph.as_default(), watching(self.watch.aside()), in_the_models_terms(variable.source):
            yield

    def resolver(self, given: Mapping[Node, Node] | None = None) -> Substitution:
        """Rewrites an expression in the latent variables alone, or in what `given` puts in their place."""
        resolve = Substitution(given)
        for variable in self.variables.values():
            if variable.definition is not None and variable.node not in resolve.done:
                resolve.define(variable.node, resolve(variable.definition))
        return resolve

    @functools.cached_property
    def resolve(self) -> Substitution:
        """The `resolver` that all callers share."""
        return self.resolver()

    def arguments_of(self, variable: Variable) -> list[Node]:
        """The parameters of a random variable, or the definition of any other."""
        if isinstance(variable, Stochastic):
            return [x.node for x, _ in variable.dist.parameters().values()]
        return [] if variable.definition is None else [variable.definition]

    def ancestors(self, names: Iterable[str], given: Container[str] = ()) -> set[str]:
        """The variables on which these depend, other than through those that are `given`."""
        found, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) in self.variables and name not in given:
                parents = set(self.sources_of(*self.arguments_of(self.variables[name]))) - found
                found |= parents
                pending += parents
        return found

    def made_of(self, variable: Variable) -> list[Node]:
        """Every expression on which a variable's value or density depends."""
        nodes = [] if variable.definition is None else [variable.definition]
        if isinstance(variable, Stochastic):
            nodes += [*(x.node for x, _ in variable.dist.parameters().values()), self.terms[variable.name]]
        return nodes

    @functools.cached_property
    def _places(self) -> dict[Node, tuple[int, str]]:
        return {variable.node: (place, name) for place, (name, variable) in enumerate(self.variables.items())}

    def sources_of(self, *nodes: Node) -> list[str]:
        """The names of the nearest variables on which `nodes` depend, in order of creation."""
        return [name for _, name in sorted(self._places[x] for x in unknowns(nodes) if x in self._places)]

    @functools.cached_property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels of each named axis."""
        labels: dict[str, np.ndarray] = {}
        first_use: dict[str, tuple[Variable, int]] = {}
        for variable in self.variables.values():
            for dim, length in zip(variable.dims, variable.shape, strict=False):
                name = dim if isinstance(dim, str) else dim.name
                check_name(name, variable.source)
                first, expected = first_use.setdefault(name, (variable, length))
                levels = labels.setdefault(name, np.asarray(dim.levels)) if isinstance(dim, Dim) else None
                if length != expected or (isinstance(dim, Dim) and not np.array_equal(levels, dim.levels)):  # type: ignore[arg-type]
                    raise MismatchError(
                        f"The dimension {name!r} has {expected} entries in {first.name!r}, and "
                        f"{length if length != expected else 'other labels'} in {variable.name!r}.",
                        variable.source,
                    )
        return {name: labels.get(name, np.arange(length)) for name, (_, length) in first_use.items()}


class UnfitError(ModelError, Curable):
    """NumPy refused an operation of the model function, most often for its shapes."""


_TAKE = "To index a plain array or a list by a random variable, use pm.math.take(array, index)."
_RAW = "The result of a tf.* function is a raw tensor, which NumPy cannot take: use NumPy or pm.math instead."
_SCIPY = (
    "This function of SciPy needs plain numbers, and was given a random value. Write it with NumPy's functions and "
    "pm.math, which has logsumexp and softmax; for a density, use one of pymcx's distributions or pm.CustomDist."
)
_SPARSE = "Use a sparse matrix as `A @ b`, or make it dense with .toarray()."
_LENGTHS = "Check that the data have one length, and that an effect per group is indexed, as in a[group]."
# By words of the message of NumPy, pandas or TensorFlow.
_HINTS = {
    "arrays used as indices must be": f"{_TAKE} For labels, use pm.Dim and its .codes.",
    "only integers, slices": f"{_TAKE} For a Dim, write dim.align(values)[dim].",
    "setting an array element with": "Build the array whole, with np.where, np.stack, np.concatenate or pm.scan.",
    "shape mismatch": _LENGTHS,
    "could not be broadcast": _LENGTHS,
    "is out of bounds for": "Positions count from 0, so the last is one less than the length.",
    "too many indices": "For an array of variables, give it sample_shape= or dims=.",
    "read-only": "The arrays of cfg cannot be changed: compute a new one, as in `x = cfg.x - 1`.",
    "as a Python `bool`": "Write np.where(condition, a, b) for a choice that depends on a random value.",
    **dict.fromkeys(("convert elements of", "but got <"), "For TensorFlow, join random values with np.stack."),
    "ymbolic": _RAW,
    "float32": "Random variables are float64, so give TensorFlow's constants dtype=tf.float64.",
    "unsupported data types in input": _SPARSE,
    "dot argument not supported": _SPARSE,
    "boolean index did not": "Truth values select rows. For an effect per value, index by a pm.Dim of them.",
    "object arrays are not supported": _SCIPY,
    "boolean subtract": "Make numbers of the truth values first, as in 1 * a - b.",
    "DateTime64DType": "Compare dates with dates, such as np.datetime64('2020-01-31').",
    "loop of ufunc does not support": "This function needs numbers, and some of the data is text.",
    "not supported for the input types": "This function does not take random values or text: see pm.math.",
}


@contextlib.contextmanager
def in_the_models_terms(source: SourceLine | None = None) -> Iterator[None]:
    """Gives an error the user's line, and turns the refusals of NumPy and TensorFlow into errors of the model."""
    try:
        yield
    except Error as error:
        if isinstance(error, ModelError) and _passed_through("scipy", error):
            raise ModelError(_SCIPY, traceback_line(error) or source) from None
        error.source = error.source or traceback_line(error) or source
        raise
    except MemoryError as error:
        message = f"The model function ran out of memory. {error}. {limits.BROADCAST_HINT}"
        raise ModelError(message, traceback_line(error) or source) from None
    except (ValueError, IndexError, TypeError, NotImplementedError) as error:
        if raised_by_user(error):
            raise
        line = traceback_line(error) or source
        if isinstance(error.__cause__, Error):  # NumPy wraps what a random value raised
            cause = error.__cause__
            raise type(cause)(_SCIPY if _passed_through("scipy", error) else cause.args[0], line) from None
        hint = next((hint for words, hint in _HINTS.items() if words in str(error)), "")
        if not hint and isinstance(error, TypeError) and not _passed_through("tensorflow", error):
            raise
        words = re.sub(r" for '\{\{node (.*?)\}\}.*?' with", r" for \1 with", str(error).strip().partition("\n")[0])
        if "symbolic" in words:  # TensorFlow goes on with advice for its own users
            words = words.partition(". ")[0]
        raise UnfitError(f"{words.rstrip('. ')}. {hint}".strip(), line) from None


def _passed_through(package: str, error: Exception) -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(package) for frame, _ in walk_tb(error.__traceback__))
