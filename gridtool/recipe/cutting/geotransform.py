"""GDAL's `GeoTransform`, which places a raster by the corner of its first cell and the size of a cell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.model import roles
from gridtool.model.arrays import Values
from gridtool.model.dataset import Attrs, Dataset, base_name, group_of
from gridtool.model.physical import physical
from gridtool.model.selected import Positions

_ATTR = "GeoTransform"
# Coordinates in float32 are even only to about this share of a cell.
_SLACK_CELLS = 0.01


def with_transforms(
    source: Dataset,
    result: Dataset,
    moved: Mapping[str, Positions | None],
    widths: Mapping[str, int] | None = None,
) -> Dataset:
    """`result` with transforms that are true of it, or none where no transform could be.

    `moved` has the positions in `source` along each dimension that changed, or None where they reach past it.
    Where cells were merged evenly instead, `widths` says how many make one.
    """
    variables, groups, notes = dict(result.variables), dict(result.groups), []
    for owner, attrs, axes in _transforms(source):
        if not moved.keys() & axes or (owner not in variables and owner not in groups):
            continue
        own = dict(variables[owner].attrs if owner in variables else groups[owner])
        matrix = _matrix(attrs[_ATTR])
        for column, dim in enumerate(axes, 1):
            if widths and dim in widths and matrix is not None:
                matrix[:, column] *= widths[dim]
            elif dim in moved and matrix is not None:
                matrix = _moved(matrix, column, source, result, dim, moved[dim])
        if matrix is None:
            own.pop(_ATTR, None)
            notes.append(f"left out {owner}:{_ATTR}, which cannot describe the grid as it is now")
        else:
            text = " ".join(map(repr, matrix.ravel().tolist()))
            own[_ATTR] = type(attrs[_ATTR])(text) if isinstance(attrs[_ATTR], str) else matrix.ravel()
        if owner in variables:
            variables[owner] = replace(variables[owner], attrs=own)
        else:
            groups[owner] = own
    return replace(result, variables=variables, groups=groups, notes=(*result.notes, *notes))


def check_same_transforms(datasets: Sequence[Dataset], along: str | None) -> None:
    """Rasters without coordinates tell only by their transforms that they lie in different places."""
    first = datasets[0]
    for owner, attrs, axes in _transforms(first):
        if along in axes or set(axes) <= first.variables.keys() or (ours := _matrix(attrs[_ATTR])) is None:
            continue
        for other in datasets[1:]:
            own = other.variables[owner].attrs if owner in other.variables else other.groups.get(owner, {})
            theirs = _matrix(own.get(_ATTR))
            if theirs is not None and not np.allclose(ours, theirs, rtol=1e-9, atol=0):
                raise GridtoolError(
                    f"the grids differ: {owner}:{_ATTR} is not the same in {first.name} and {other.name}"
                )


def _transforms(dataset: Dataset) -> Iterator[tuple[str, Attrs, tuple[str, ...]]]:
    """Each variable or group that has a transform, its attributes, and the dimensions x and y."""
    variables = dataset.variables
    for owner, attrs in (dataset.groups | {name: it.attrs for name, it in variables.items()}).items():
        if _ATTR not in attrs:
            continue
        group = group_of(owner) if owner in variables else owner
        rasters = [name for name in roles.fields(dataset) if len(variables[name].dims) > 1]
        users = [name for name in rasters if name == owner or owner in roles.referenced_by(dataset, name)]
        if raster := next(iter(users or [name for name in rasters if name.startswith(group)]), None):
            dims = variables[raster].dims
            x, y = ([dim for dim in dims if _axis(dataset, dim) == axis] for axis in "XY")
            yield owner, attrs, (x[0], y[0]) if x and y else (dims[-1], dims[-2])


def _axis(dataset: Dataset, dim: str) -> str:
    own = dataset.variables.get(dim)
    words = {base_name(dim).lower(), *(own.text(it).lower() for it in ("axis", "standard_name") if own)}
    if words & {"x", "lon", "longitude", "projection_x_coordinate"}:
        return "X"
    return "Y" if words & {"y", "lat", "latitude", "projection_y_coordinate"} else ""


def _matrix(value: object) -> Values | None:
    """The rows are x and y. The columns are the corner, a step along x, and a step along y."""
    numbers = value.replace(",", " ").split() if isinstance(value, str) else value
    try:
        return np.array(numbers, "f8").reshape(2, 3)
    except (ValueError, TypeError):
        return None


def _moved(
    matrix: Values, column: int, source: Dataset, result: Dataset, dim: str, positions: Positions | None
) -> Values | None:
    before, after = _labels(source, dim), _labels(result, dim)
    places = None if positions is None else np.asarray(positions, "f8")
    if before is not None and after is not None and len(before) > 1 and before[0] != before[-1]:
        spacing = (before[-1] - before[0]) / (len(before) - 1)
        # Longitudes that were turned by 360 degrees, and those of later files, lie past the source's cells.
        if places is not None:
            places = places + np.rint((after - before[places.astype(int)]) / spacing)
        else:
            places = np.rint((after - before[0]) / spacing)
            if abs(before[0] + places * spacing - after).max() > _SLACK_CELLS * abs(spacing):
                return None
        # GDAL writes rows from south to north, under the transform of the picture with north up.
        if spacing * matrix[column - 1, column] < 0:
            places = len(before) - 1 - (places[::-1] if places[0] < places[-1] else places)
    if places is None or len(steps := np.unique(np.diff(places))) > 1 or (steps == 0).any():
        return None
    step, matrix = steps[0] if len(steps) else 1.0, matrix.copy()
    # Each cell keeps its centre.
    matrix[:, 0] += (places[0] + 0.5 - step / 2) * matrix[:, column]
    matrix[:, column] = matrix[:, column] * step + 0.0
    return matrix


def _labels(dataset: Dataset, dim: str) -> Values | None:
    own = dataset.coordinate(dim)
    return physical(dim, own).data.read().astype("f8") if own and own.dtype.kind in "iuf" else None
