"""Columns whose Dims index one variable, as those of home and away teams do. A new label in one is a level of all."""

import copy

import numpy as np
import pandas as pd

from pymcx.model import columns
from pymcx.model.columns import Columns
from pymcx.model.trace import Trace
from pymcx.tensors.axes import Levels, kind_of
from pymcx.tensors.data import Data
from pymcx.tensors.dims import Dim


def sharing_dims(trace: Trace) -> list[set[Dim]]:
    """The groups of Dims with equal levels, in which one indexes an axis that another has made."""
    groups: list[set[Dim]] = []
    for lookup in trace.watch.lookups:
        own = lookup.along.dim if isinstance(lookup.along, Levels) else lookup.dim
        if own is not lookup.dim and np.array_equal(np.asarray(own.levels), np.asarray(lookup.dim.levels)):
            joined = {own, lookup.dim}.union(*(x for x in groups if own in x or lookup.dim in x))
            groups = [x for x in groups if x.isdisjoint(joined)] + [joined]
    return groups


def with_shared_levels(trace: Trace, training: Columns, supplied: Columns) -> Columns:
    """`supplied`, in which the columns of each such group have all of its labels as their categories."""
    shared = dict(supplied)
    for dims in sharing_dims(trace):
        fitted = [columns.as_column(dim) for dim in dims]
        paths = [at for at, x in supplied.items() if isinstance(x, Data) and x.ndim == 1]
        paths = [at for at in paths if any(columns.is_same(training[at], x) for x in fitted)]
        if len({kind_of(supplied[at]) for at in paths}) != 1:  # Each Dim says itself if its labels are of a wrong kind.
            continue
        labels = [x for at in paths for x in (supplied[at].categories, supplied[at]) if x is not None]
        categories = np.asarray(pd.Index(np.concatenate([np.asarray(x) for x in labels])).dropna().unique())
        for path in paths:
            shared[path] = copy.copy(supplied[path])
            vars(shared[path]).update(vars(supplied[path]), categories=categories)
    return shared
