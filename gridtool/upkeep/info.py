"""`info`: what a dataset holds, how it is laid out, and which reads that favours."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gridtool.errors import GridtoolError
from gridtool.formats.builtin import TextFormat
from gridtool.formats.contents import Contents, with_contents
from gridtool.formats.corpus import corpus_of
from gridtool.formats.detect import format_of
from gridtool.formats.format import Format, GridFormat
from gridtool.formats.schema import dtype_name, plain_json
from gridtool.io.paths import Paths, locate
from gridtool.io.places import size_on_disk
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.arrays import Array
from gridtool.model.boxes import Box, cells_in, whole, with_span
from gridtool.model.dataset import Dataset, base_name
from gridtool.options import check_least
from gridtool.recipe.recipe import Recipe
from gridtool.recipe.sources import open_sources
from gridtool.runtime.memory_cap import capped
from gridtool.runtime.threads import Progress
from gridtool.sizes import MiB, parse_size
from gridtool.store.typed import Json
from gridtool.upkeep import axes
from gridtool.upkeep.extents import grids
from gridtool.upkeep.value_stats import value_stats

_MOST_AXIS_BYTES = 32 * MiB


def info(
    path: Paths,
    *,
    ref: str | None = None,
    stats: bool = False,
    index_dir: str | Path | None = None,
    max_memory: int | str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    **recipe: Any,
) -> Json:
    """Describe a dataset of any format, as a dictionary that is ready for JSON.

    `stats` reads a grid's values too. `recipe` takes `convert`'s options for choosing values, such as `sel`.
    """
    check_least(1, workers=workers)
    given, cap_bytes = locate(path, ref), None if max_memory is None else parse_size(max_memory)
    measure = partial(value_stats, workers=workers, cap_bytes=cap_bytes, progress=progress) if stats else None
    steps = Recipe.parse(**recipe)
    if not (stats or steps.given) and (corpus := corpus_of(given)):
        return corpus.describe(workers, index_dir)
    with capped(cap_bytes):
        return with_contents(partial(_info, given, steps, workers, measure, index_dir), given)


def _info(
    given: list[Location],
    recipe: Recipe,
    workers: int | None,
    measure: Callable[[Dataset], list[Json]] | None,
    index_dir: str | Path | None,
    found: Contents,
) -> Json:
    paths = found.paths
    kind = Format if len(paths) == 1 else GridFormat
    format = TextFormat(index_dir) if index_dir and len(paths) == 1 else format_of(paths[0], kind)
    facts = {"kind": format.name, **format.describe(paths[0])}
    if not (isinstance(format, GridFormat) or measure or recipe.given):
        return facts
    with closing(open_sources(paths, recipe, workers)) as dataset:
        times, fields = roles.time_dims(dataset), roles.fields(dataset)
        variables = {name: _describe(dataset, name, times) for name in dataset.variables}
        largest = max(fields, key=lambda name: dataset.variables[name].nbytes, default="")
        readable = set(dataset.variables)
        if isinstance(format, GridFormat):
            facts |= format.describe_open(dataset)
            readable = readable if measure else format.at_hand(dataset)
        overview, doubts = _overview(dataset, readable)
        return {
            **facts,
            "path": dataset.name,
            "stored_bytes": size_on_disk(*given) or None,  # a web server does not tell that of a store
            "value_bytes": dataset.nbytes,
            "dims": dataset.dims,
            "time_dim": times[0] if times else None,
            **overview,
            **({"stats": measure(dataset)} if measure else {}),
            "favours": _favours(variables[largest]) if largest else None,
            "fields": fields,
            "variables": variables,
            "unreadable": dataset.unreadable,
            "groups": plain_json(dataset.groups),
            "notes": [*found.notes, *dataset.notes, *doubts],
        }


def _overview(dataset: Dataset, readable: set[str]) -> tuple[Json, list[str]]:
    """What the coordinates say, and notes on those that cannot be read."""
    variables = dataset.variables.items()
    # A field is there to be named, and is never read.
    named = set(roles.fields(dataset))
    kept = {
        name: it
        for name, it in variables
        if name in named or (name in readable and (len(it.dims) > 2 or it.nbytes <= _MOST_AXIS_BYTES))
    }
    small = replace(dataset, variables=kept)
    parts: dict[str, Callable[[], object]] = {
        "times": partial(axes.times, small),
        "leads": partial(axes.leads, small),
        "grids": partial(grids, dataset, readable),
        "levels": partial(axes.levels, small),
        "channels": partial(axes.channels, small),
    }
    facts, notes = Json(), []
    for key, find in parts.items():
        try:
            facts[key] = find()
        except (GridtoolError, ValueError, OverflowError) as error:
            facts[key] = []
            notes.append(f"the {key} are not shown: {error}")
    return facts, notes


def _describe(dataset: Dataset, name: str, times: list[str]) -> Json:
    variable = dataset.variables[name]
    array, axis = variable.data, roles.time_axis(variable, times)
    entry = {
        "dims": [base_name(dim) for dim in variable.dims],
        "shape": list(variable.shape),
        "dtype": dtype_name(variable.dtype),
        "chunks": list(array.tiling.largest) if array.is_chunked else None,
        **({"codec": array.codec_name} if array.codec_name else {}),
        "bytes": variable.nbytes,
        "attrs": plain_json(variable.attrs),
    }
    if axis is not None and len(array.shape) > 1 and all(array.shape):
        point = tuple(slice(0, 1) for _ in array.shape)
        entry["map_read"] = _read_cost(array, with_span(whole(array.shape), axis, 0, 1))
        entry["series_read"] = _read_cost(array, with_span(point, axis, 0, array.shape[axis]))
    return entry


def _read_cost(array: Array, box: Box) -> dict[str, int]:
    tiles, itemsize = array.tiling.touching(box), array.cell_bytes
    touched = math.prod(stop - starts[0] for starts, stop in zip(tiles.starts, tiles.stops, strict=True))
    return {"wanted_bytes": cells_in(box) * itemsize, "touched_bytes": touched * itemsize}


def _favours(entry: Json) -> str | None:
    """Which read wastes clearly less. There is no answer without a time axis, or for very little data."""
    if "map_read" not in entry or entry["bytes"] < MiB:
        return None
    reads = (entry["map_read"], entry["series_read"])
    on_maps, on_series = (read["touched_bytes"] - read["wanted_bytes"] for read in reads)
    if on_maps >= entry["bytes"] / 2 <= on_series:
        return "neither"
    if on_series > 4 * on_maps and reads[0]["touched_bytes"] < max(2 * reads[0]["wanted_bytes"], MiB):
        return "maps"
    return "series" if on_maps > 4 * on_series and on_series < MiB else "balanced"
