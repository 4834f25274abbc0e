"""`info`: what a dataset holds, how it is laid out, and which reads that favours."""

import math
from collections import Counter
from contextlib import closing
from functools import partial

from gridtool.formats.contents import Contents, with_contents
from gridtool.formats.detect import format_of
from gridtool.formats.format import Format, GridFormat
from gridtool.formats.references.targets import targets_of
from gridtool.formats.schema import dtype_name, plain_json
from gridtool.io.paths import Paths, locate
from gridtool.io.places import size_on_disk
from gridtool.io.source import Location
from gridtool.model import roles
from gridtool.model.arrays import Array
from gridtool.model.boxes import Box, cells_in, whole, with_span
from gridtool.model.dataset import Dataset, base_name
from gridtool.recipe.sources import open_sources
from gridtool.sizes import MiB
from gridtool.store.typed import Json


def info(path: Paths, *, ref: str | None = None) -> Json:
    """Describe a dataset of any format, as a dictionary that is ready for JSON."""
    given = locate(path, ref)
    return with_contents(partial(_info, given), given)


def _info(given: list[Location], found: Contents) -> Json:
    paths = found.paths
    format = format_of(paths[0], Format if len(paths) == 1 else GridFormat)
    facts = {"kind": format.name, **format.describe(paths[0])}
    if not isinstance(format, GridFormat):
        return facts
    with closing(open_sources(paths)) as dataset:
        times, fields = roles.time_dims(dataset), roles.fields(dataset)
        variables = {name: _describe(dataset, name, times) for name in dataset.variables}
        largest = max(fields, key=lambda name: dataset.variables[name].nbytes, default="")
        if targets := targets_of(dataset):
            facts["points_at"] = dict(
                Counter((it.path or it.name).rpartition("/")[0] or "." for it in targets)
            )
        return {
            **facts,
            "path": dataset.name,
            "stored_bytes": size_on_disk(*given) or None,  # a web server does not tell that of a store
            "value_bytes": dataset.nbytes,
            "dims": dataset.dims,
            "time_dim": times[0] if times else None,
            "favours": _favours(variables[largest]) if largest else None,
            "fields": fields,
            "variables": variables,
            "unreadable": dataset.unreadable,
            "groups": plain_json(dataset.groups),
            "notes": [*found.notes, *dataset.notes],
        }


def _describe(dataset: Dataset, name: str, times: list[str]) -> Json:
    variable = dataset.variables[name]
    array, axis = variable.data, roles.time_axis(variable, times)
    entry = {
        "dims": [base_name(dim) for dim in variable.dims],
        "shape": list(variable.shape),
        "dtype": dtype_name(variable.dtype),
        "chunks": list(array.tiling.largest) if array.is_chunked else None,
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
