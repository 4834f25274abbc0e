"""How much disk a conversion needs."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path

from gridtool.conversion.budget import Plan
from gridtool.conversion.engine import Task
from gridtool.errors import GridtoolError
from gridtool.formats.registry import is_flat
from gridtool.formats.sink import Sink
from gridtool.formats.zarr.sink import compressed_size
from gridtool.model.arrays import TEXT, Array
from gridtool.model.boxes import Tiling, grow, shape_of, whole
from gridtool.model.layout import Compression
from gridtool.sizes import MiB, format_size

_SAMPLES = 3


def estimated_bytes(sink: Sink) -> int:
    """The output's size, judged by compressing a few tiles of each variable."""
    variables = sink.dataset.variables.items()
    return sum(
        round(it.nbytes * _stored_share(it.data, sink.layouts[name].compression)) for name, it in variables
    )


def check_disk(dest: Path, sink: Sink, plan: Plan, needs: Callable[[Task], bool], written_bytes: int) -> None:
    """Refuse a conversion that cannot fit. It writes the parts that it `needs`, and has `written_bytes`."""
    free = shutil.disk_usage(next(folder for folder in dest.resolve().parents if folder.exists())).free
    if free > 2 * sink.dataset.nbytes + plan.spill_bytes:
        return
    needed = plan.spill_bytes - written_bytes
    for name, route in plan.routes.items():
        nbytes = sink.dataset.variables[name].nbytes
        if dest.exists():
            parts = route.parts(whole(route.source.shape)).tiles()
            staged = sum(route.nbytes(shape_of(part)) for part in parts if needs(Task(name, part)))
            # The new end of a raw file is staged, and then copied onto the old one.
            nbytes = staged * (2 if is_flat(sink.kind) and staged < nbytes else 1)
        needed += round(nbytes * _stored_share(route.source, route.layout.compression))
    if needed > free:
        spill = f", {format_size(plan.spill_bytes)} of it for a spill that a larger --max-memory avoids"
        raise GridtoolError(
            f"{dest} needs about {format_size(needed)} of disk{spill if plan.spill_bytes else ''}, "
            f"and {format_size(free)} is free"
        )


def _stored_share(array: Array, compression: Compression) -> float:
    if compression.name == "none" or array.dtype == TEXT or math.prod(array.shape) < 10_000:
        return 1.0
    cells = grow((1,) * len(array.shape), array.shape, 4 * MiB // array.dtype.itemsize)
    tiles = array.tiling if array.is_chunked else Tiling.regular(whole(array.shape), cells)
    stored = total = 0
    for sample in range(_SAMPLES):
        middle = [length * (2 * sample + 1) // (2 * _SAMPLES) for length in array.shape]
        (tile,) = tiles.touching(tuple(slice(at, at + 1) for at in middle)).tiles()
        values = array.read(next(Tiling.regular(tile, cells).tiles()))
        stored, total = stored + compressed_size(values, compression), total + values.nbytes
    return stored / total
