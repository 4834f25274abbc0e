"""Which steps of a variable hold a missing value."""

from collections.abc import Sequence

import numpy as np

from gridtool.grid.reading.fetcher import Key
from gridtool.grid.reading.session import Session
from gridtool.model.arrays import Values
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import STACK
from gridtool.model.packing import missing_values
from gridtool.model.parallel import pieces_of
from gridtool.recipe.computing.statistics import has_statistics, period_of, tally_of
from gridtool.runtime.threads import thread_map
from gridtool.store.manifest import Manifest


def steps_with_missing(session: Session, name: str, dims: Sequence[str]) -> Values:
    """A flag for each position along `dims`, with an axis of length 1 for one that the variable lacks."""
    variable = session.fetcher.variable(Key(name, True))
    axes = [variable.dims.index(dim) if dim in variable.dims else None for dim in dims]
    flags = np.zeros([n if axis in axes else 1 for axis, n in enumerate(variable.shape)], bool)
    others = tuple(axis for axis in range(flags.ndim) if axis not in axes)
    fills = missing_values(variable, variable.dtype) if variable.dtype.kind in "iu" else ()

    def look(box: Box) -> Values:
        values = variable.data.read(box)  # past the cache, which would only churn
        is_valid = np.isin(values, [*fills], invert=True) if fills else np.isfinite(values)
        return np.asarray(~is_valid.all(axis=others, keepdims=True))

    can_lack = (fills or variable.dtype.kind in "fc") and all(variable.shape)
    if can_lack and not (name == STACK and _is_stack_complete(session)):
        boxes = list(pieces_of(variable.data, whole(variable.shape)))
        for box, found in zip(boxes, thread_map(look, boxes, session.fetcher.workers), strict=True):
            flags[tuple(span if axis in axes else slice(None) for axis, span in enumerate(box))] |= found
    ordered = flags.transpose([*(axis for axis in axes if axis is not None), *others])
    return ordered.reshape([1 if axis is None else variable.shape[axis] for axis in axes])


def _is_stack_complete(session: Session) -> bool:
    """Whether stored statistics say so of every step. Another tool's copy may carry stale ones."""
    dataset, (path, *others) = session.dataset, session.settings.paths
    counts = dataset.variables.get("channel_missing")
    if others or not counts or not has_statistics(dataset) or period_of(dataset) or tally_of(dataset):
        return False
    manifest = Manifest.at(path)
    return bool(manifest and not manifest.unsettled and not counts.data.read().any())
