"""Open references as anyone's Zarr, and read their byte ranges through a chunk table."""

import math
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from gridtool.formats.chunked import ENTRY, LocatedArray
from gridtool.formats.codecs import Chain
from gridtool.formats.references.store import ReferenceTree
from gridtool.formats.strided import StridedArray, Strides, c_steps
from gridtool.formats.zarr.array import ZarrArray
from gridtool.formats.zarr.foreign import open_foreign
from gridtool.io.source import Location
from gridtool.model.arrays import Array
from gridtool.model.boxes import ceil_div
from gridtool.model.dataset import Dataset, path_in
from gridtool.model.joined import joined
from gridtool.runtime.threads import thread_map
from gridtool.sizes import MiB

_MOST_SURVEYED = 1000


def open_references(path: Location, in_full: bool = False) -> Dataset:
    tree = ReferenceTree(path)
    dataset, variables = open_foreign(tree), {}
    for name, variable in dataset.variables.items():
        if isinstance(array := variable.data, ZarrArray):
            if array.path in tree.grib:
                array.chain = Chain([tree.grib[array.path]])
            variables[name] = replace(variable, data=_located(tree, array) or array)
    if in_full:  # a rerun of a conversion goes by their versions
        remote = [it for it in tree.targets.values() if not isinstance(it.where, Path)]
        list(thread_map(lambda it: it.survey(len(remote) <= _MOST_SURVEYED), remote, tree.place.workers))
    return replace(dataset.with_variables(variables), files=(tree.file, *tree.targets.values()))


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
