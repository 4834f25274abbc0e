"""`cache warm`: copy a selection's decoded chunks to the disk tier, ahead of the job that reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from gridtool.cache.disk_tier import CacheDir, assured_bytes, entry_bytes
from gridtool.errors import GridtoolError
from gridtool.grid.reader import open_grid
from gridtool.grid.reading.cached import Cached
from gridtool.grid.reading.fetcher import Key
from gridtool.io.paths import Paths
from gridtool.model.arrays import Values
from gridtool.model.boxes import Box, Tiling, cells_in
from gridtool.model.selected import tile_numbers
from gridtool.options import Names, Pairs
from gridtool.recipe import choose
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.subset import subset
from gridtool.runtime.threads import Progress, for_each
from gridtool.sizes import format_size


@dataclass(frozen=True)
class Warmed:
    source: str
    cache_dir: str
    entries: int
    fetched_entries: int  # the rest were there already
    nbytes: int
    notes: list[str]


def cache_warm(
    source: Paths,
    *,
    vars: Names = None,
    sel: Pairs = None,
    isel: Pairs = None,
    cache_dir: CacheDir = True,
    cache_dir_size: int | str = "10GB",
    decode: bool = True,
    workers: int | None = None,
    progress: Progress | None = None,
    **recipe: Any,
) -> Warmed:
    """Stage a selection for a later `open_grid(source)` with the same `cache_dir`, `decode` and `recipe`."""
    # The source is opened whole, so that the selection is no part of the entries' identity.
    selection = Recipe.parse(vars=vars, sel=sel, isel=isel)
    with open_grid(
        source, cache=0, cache_dir=cache_dir, cache_dir_size=cache_dir_size, workers=workers, **recipe
    ) as grid:
        session = grid.session
        fetcher, dataset, label = session.fetcher, session.dataset, session.settings.label()
        if (disk := fetcher.cache.disk) is None:
            raise GridtoolError("--cache-dir needs a folder")
        if selection.vars:
            choose.check_known("--vars", selection.vars, dataset.variables, label)
            dataset = choose.keep(dataset, selection.vars)
        _, positions = subset(dataset, selection.sel, selection.isel)
        arrays = {name: fetcher.array(Key(name, decode)) for name in dataset.variables}
        tiles = [
            (array, tile)
            for name, array in arrays.items()
            if isinstance(array, Cached) and all(array.shape)
            for tile in _tiles_at(array.tiling, [positions[it].read() for it in dataset.variables[name].dims])
        ]
        nbytes = sum(entry_bytes(cells_in(tile) * array.cell_bytes) for array, tile in tiles)
        if nbytes > (room := assured_bytes(disk.capacity_bytes)):
            raise GridtoolError(
                f"{label}: the selection takes {format_size(nbytes)}, and the tier is sure to keep only "
                f"{format_size(room)}; select less, or raise --cache-dir-size"
            )

        def stage(item: tuple[Cached, Box]) -> None:
            array, tile = item
            array.read(tuple(slice(span.start, span.start + 1) for span in tile))
            if disk.failure:
                raise GridtoolError(f"--cache-dir {disk.root} cannot be written: {disk.failure.strerror}")
            if progress:
                progress(fetcher.asked.hits + fetcher.asked.misses, len(tiles))

        for_each(stage, tiles, fetcher.workers)
        return Warmed(label, str(disk.root), len(tiles), grid.stats.misses, nbytes, list(grid.notes))


def _tiles_at(tiling: Tiling, positions: list[Values]) -> Iterator[Box]:
    spans = []
    for axis, own in enumerate(positions):
        edges = tiling.edges(axis)
        spans.append([slice(edges[n], edges[n + 1]) for n in np.unique(tile_numbers(tiling, axis, own))])
    return product(*spans)
