"""Say which cells a damaged object of a store holds."""

import math
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.detect import open_own
from gridtool.formats.raw import HEADER_BYTES
from gridtool.formats.schema import stored_layouts
from gridtool.formats.sink import variable_of
from gridtool.formats.zarr.array import ZarrArray
from gridtool.model.arrays import View
from gridtool.model.boxes import Box, Order, Shape, whole
from gridtool.model.dataset import Dataset, Variable, base_name
from gridtool.packs.checks import damage_reports
from gridtool.store.integrity import Fault
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem


def describe(manifest: Manifest, found: list[Fault]) -> Iterator[Problem]:
    if manifest.kind == "pack":
        yield from (Problem(*report) for report in damage_reports(manifest, found))
        return
    with closing(open_own(manifest)) as dataset:
        for (key, kind), own in groupby(found, lambda fault: (fault.key, fault.kind)):
            runs = list(own)
            # One look at a Zarr object finds all its damaged chunks.
            places = [
                place_of(fault, manifest, dataset) for fault in (runs if manifest.kind == "raw" else runs[:1])
            ]
            name, boxes = places[0][0], [box for _, box in places if box is not None]
            if name is None or not boxes:
                cause = "has been changed or damaged" if kind != "missing" else "is missing"
                yield Problem(f"{key} {cause}", key, name)
            else:
                box = bounding_box(boxes)
                where, region = where_in(name, dataset.variables[name], box)
                yield Problem(f"{where}: {key} is {kind}", key, name, region)


def where_in(name: str, variable: Variable, box: Box) -> tuple[str, dict[str, list[int]]]:
    region = {base_name(dim): [span.start, span.stop] for dim, span in zip(variable.dims, box, strict=True)}
    return f"{name}[{', '.join(f'{dim}={start}:{stop}' for dim, (start, stop) in region.items())}]", region


def place_of(fault: Fault, manifest: Manifest, dataset: Dataset) -> tuple[str | None, Box | None]:
    """The variable that a fault is in, and a box that holds every cell it affects."""
    name = variable_of(fault.key, dataset.variables)
    if name is None or fault.key in manifest.metadata:
        return name, None
    array = dataset.variables[name].data
    array = array.base if isinstance(array, View) else array
    if isinstance(array, ZarrArray):
        return name, _unreadable_chunks(array, fault.key)
    size, cells = manifest.objects[fault.key][-1].stop - HEADER_BYTES, math.prod(array.shape)
    if not cells or fault.span.start < HEADER_BYTES or fault.kind == "too long":
        return name, whole(array.shape)
    first, last = ((at - HEADER_BYTES) * cells // size for at in (fault.span[0], fault.span[-1]))
    return name, _box_of_run(first, last, array.shape, stored_layouts(manifest)[name].order)


def _unreadable_chunks(array: ZarrArray, key: str) -> Box | None:
    index = [int(it) for it in re.findall(r"\d{1,18}", key.removeprefix(array.path))]
    if len(index) < len(array.shape):
        return None
    spans = zip(index, array.encoding.shard or array.chunks, array.shape, strict=False)
    stored = tuple(slice(n * length, min((n + 1) * length, total)) for n, length, total in spans)
    failing = []
    for chunk in array.tiling.cropped(stored).tiles():
        try:
            array.read(chunk)
        except DamageError:
            failing.append(chunk)
    return bounding_box(failing or [stored])


def _box_of_run(first: int, last: int, shape: Shape, order: Order) -> Box:
    """Past the first axis on which a run's ends differ, it may cover everything."""
    flip = slice(None, None, 1 if order == "C" else -1)
    low, high = (np.unravel_index(at, shape[flip]) for at in (first, last))
    box = [
        slice(int(low[n]), int(high[n]) + 1) if low[:n] == high[:n] else slice(0, length)
        for n, length in enumerate(shape[flip])
    ]
    return tuple(box[flip])


def bounding_box(boxes: list[Box]) -> Box:
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(span.start for span in spans), max(span.stop for span in spans)) for spans in axes)
