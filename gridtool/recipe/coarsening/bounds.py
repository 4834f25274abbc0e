"""The bounds of blocks, which are the outer vertices of their cells."""

import re
from collections.abc import Mapping

import numpy as np

from gridtool.model import roles
from gridtool.model.arrays import Array, Values
from gridtool.model.dataset import Dataset
from gridtool.model.joined import joined
from gridtool.model.physical import physical
from gridtool.model.selected import take_along
from gridtool.recipe.coarsening.blocks import Blocks


def bounds_names(dataset: Dataset) -> list[str]:
    named = {it for name in dataset.variables for it in roles.bounds_of(dataset, name)}
    return [
        name
        for name, it in dataset.variables.items()
        if len(it.dims) > 1
        and it.dtype.kind in "iuf"
        and (name in named or (re.search(r"_(bnds|bounds)$", name) and it.shape[-1] == 2))
    ]


def outer_bounds(dataset: Dataset, name: str, blocks: Mapping[str, Blocks]) -> Array | None:
    """None where the cells are not intervals or the quadrilaterals of a grid."""
    variable = dataset.variables[name]
    *dims, vertex_dim = variable.dims
    count = variable.shape[-1]
    if vertex_dim in blocks or not (count == 2 or (count == 4 and len(dims) > 1)):
        return None
    # Latitudes alone may not tell the corners apart.
    alike = [it for it in bounds_names(dataset) if count == 4 and dataset.variables[it].dims == variable.dims]
    arrays = [physical(it, dataset.variables[it]).data for it in alike or [name]]
    vertices = [take_along(variable.data, len(dims), range(it, it + 1)) for it in range(count)]
    for axis, dim in enumerate(dims):
        if dim in blocks:
            edges, is_far = blocks[dim].edges, _far_vertices(arrays, axis)
            vertices = [
                take_along(it, axis, edges[1:] - 1 if far else edges[:-1])
                for it, far in zip(vertices, is_far, strict=True)
            ]
    return joined(vertices, len(dims))


def _far_vertices(arrays: list[Array], axis: int) -> Values:
    """Which vertices lie towards the next cell along `axis`. Files order them in every way."""
    *shape, count = arrays[0].shape
    if shape[axis] < 2:
        return np.zeros(count, bool)
    line = [slice(0, min(n, 4096)) if at == axis else slice(n // 2, n // 2 + 1) for at, n in enumerate(shape)]
    cells = np.stack([it.read((*line, slice(0, count))).reshape(-1, count) for it in arrays]).astype("f8")
    if count == 2:
        onward = np.nansum(np.sign(np.diff(cells[0].sum(axis=1)))) >= 0
        rising = np.nansum(np.sign(np.diff(cells[0]))) >= 0
        return np.array([onward != rising, onward == rising])
    apart = abs(cells[:, :-1, :, None] - cells[:, 1:, None, :]).sum(axis=0).min(axis=-1)
    return np.asarray(np.nansum(apart.argsort(axis=1).argsort(axis=1), axis=0).argsort().argsort() < 2)
