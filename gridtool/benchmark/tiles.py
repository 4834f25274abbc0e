"""Where each file of a mosaic lies, worked out apart from gridtool's join so that each checks the other."""

from pathlib import Path

import numpy as np

from gridtool.benchmark.file_steps import dates
from gridtool.benchmark.methods import Tile
from gridtool.benchmark.workloads import Subject
from gridtool.errors import GridtoolError
from gridtool.grid.reader import Grid, open_grid
from gridtool.model.arrays import Values

_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60}


def locate_tiles(files: list[Path], subject: Subject) -> dict[str, list[Tile]]:
    tiles: dict[str, list[Tile]] = {field.name: [] for field in subject.fields}
    with open_grid(files, cache=0) as whole:
        axes = {dim: _labels(whole, dim) for it in subject.fields for dim in it.dims if dim in whole}
    for path in files:
        with open_grid(path, cache=0) as grid:
            spans = {dim: _span(path, dim, _labels(grid, dim), it) for dim, it in axes.items() if dim in grid}
            for field in (it for it in subject.fields if it.name in grid):
                whole_spans = dict(zip(field.dims, map(range, field.shape), strict=True))
                tiles[field.name].append(Tile(path, whole_spans | spans, grid[field.name].dims))
    return tiles


def _labels(grid: Grid, dim: str) -> Values:
    if found := dates(grid, dim):
        return np.array(list(map(str, found)))
    labels = np.ravel(grid[dim][...])
    unit = _SECONDS.get(grid[dim].attrs.get("units", ""), 1)
    return labels.astype(float) * unit if labels.dtype.kind in "iuf" else labels


def _span(path: Path, dim: str, own: Values, axis: Values) -> range:
    places = [int((abs(axis - it) if axis.dtype.kind == "f" else axis != it).argmin()) for it in own]
    if places != list(span := range(places[0], places[-1] + 1)):
        raise GridtoolError(
            f"{path}: is not one stretch of {dim} in the order of the other files; "
            "`gridtool convert` them and bench the result"
        )
    return span
