"""Open references as anyone's Zarr, and read their byte ranges through a chunk table."""

import math
import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.chunked import ENTRY, LocatedArray
from gridtool.formats.codecs import Chain
from gridtool.formats.references.store import ReferenceTree
from gridtool.formats.strided import StridedArray, Strides, c_steps
from gridtool.formats.zarr.array import ZarrArray
from gridtool.formats.zarr.foreign import open_foreign
from gridtool.io.source import Location
from gridtool.model.arrays import Array
from gridtool.model.boxes import ceil_div
from gridtool.model.dataset import Dataset, group_of, path_in
from gridtool.model.joined import joined
from gridtool.runtime.threads import thread_map
from gridtool.sizes import MiB

_MOST_SURVEYED = 1000


def open_references(path: Location, in_full: bool = False) -> Dataset:
    tree = ReferenceTree(path)
    dataset, variables = open_foreign(tree), {}
    arrays = {it.data.path: it.data for it in dataset.variables.values() if isinstance(it.data, ZarrArray)}
    for name, variable in dataset.variables.items():
        if isinstance(array := variable.data, ZarrArray):
            if array.path in tree.grib:
                array.chain = Chain([tree.grib[array.path]])
            variables[name] = replace(variable, data=_located(tree, array) or array)
    _check_keys(tree, arrays)
    if in_full:  # a rerun of a conversion goes by their versions
        remote = [it for it in tree.targets.values() if not isinstance(it.where, Path)]
        list(thread_map(lambda it: it.survey(len(remote) <= _MOST_SURVEYED), remote, tree.place.workers))
    return replace(dataset.with_variables(variables), files=(tree.file, *tree.targets.values()))


def _check_keys(tree: ReferenceTree, arrays: dict[str, ZarrArray]) -> None:
    """A chunk that no read would ask for leaves a hole, which would pass for missing values."""
    for key in tree.refs:
        path = group_of(key)
        while path and path not in arrays:
            path = group_of(path)
        array, own = arrays.get(path), key.removeprefix(path_in(path, ""))
        if array is None or not all(array.shape) or not re.fullmatch(r"(c[./])?\d{1,20}([./]\d{1,20})*", own):
            continue
        counts = [*map(ceil_div, array.shape, array.chunks)] or [1]
        index = [*map(int, re.findall(r"\d+", own))]
        is_inside = len(index) == len(counts) and all(a < b for a, b in zip(index, counts, strict=True))
        if not is_inside or array.encoding.key(path, index) != key:
            grid = " x ".join(map(str, counts))
            raise DamageError(f"{tree.name}: {key} is no chunk of {path}, which has {grid} of them")


def _located(tree: ReferenceTree, array: ZarrArray) -> Array | None:
    """None leaves it to be read key by key: it has inline chunks or whole files, or is nearly empty."""
    counts, encoding = tuple(map(ceil_div, array.shape, array.chunks)), array.encoding
    if not counts or encoding.shard or not 0 < math.prod(counts) <= 16 * len(tree.refs):
        return None
    numbers = product(*([it] for it in encoding.prefix), *(map(str, range(it)) for it in counts))
    folder = path_in(array.path, "")
    keys = [folder + encoding.separator.join(it) for it in numbers]
    files: dict[str, int] = {}
    rows = []
    for found in map(tree.refs.get, keys):
        if found is None:
            rows.append((0, 0, 0, 0))
        elif isinstance(found, bytes) or not found[2]:
            return None
        else:
            rows.append((files.setdefault(found[0], len(files)), 0, found[1], found[2]))
    if not files:
        return None
    for key in keys:  # the table takes a tenth of their memory
        tree.refs.pop(key, None)
    table, targets = np.array(rows, ENTRY).reshape(counts), [tree.targets[url] for url in files]
    located = LocatedArray(
        array.label, array.shape, array.chunks, array.stored_dtype, array.chain, array.fill, table, targets
    )
    located.place = tree.place
    return _in_place(located) or located


def _in_place(array: LocatedArray) -> Array | None:
    """A contiguous variable comes as one huge chunk a file, of which any part can be read alone."""
    is_plain = not array.chain and array.chunk_bytes >= MiB and array.chunks[1:] == array.shape[1:]
    if not is_plain or (array.table["length"] != array.chunk_bytes).any():
        return None
    pieces, rows, steps = [], array.chunks[0], c_steps(array.chunks, array.dtype.itemsize)
    for number, (file, _, offset, _) in enumerate(array.table.reshape(-1).tolist()):
        shape = (min(rows, array.shape[0] - number * rows), *array.shape[1:])
        pieces.append(StridedArray(array.files[file], shape, Strides(offset, steps, array.stored_dtype)))
    return joined(pieces, 0)
