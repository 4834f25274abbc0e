"""Read one file's header, and put all that it says into blobs."""

import math
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64

from gridtool.errors import GridtoolError
from gridtool.formats.chunked import LocatedArray
from gridtool.formats.format import GridFormat
from gridtool.formats.index.records import Identity, Outline, Storage, blob_of, blob_of_values
from gridtool.formats.schema import describe_variable, encode_attrs
from gridtool.formats.strided import StridedArray
from gridtool.io.hashing import digest
from gridtool.io.places import SourceFile
from gridtool.io.source import Location
from gridtool.io.stamp import Stamp
from gridtool.model import roles
from gridtool.model.arrays import InMemory
from gridtool.model.dataset import Dataset, Variable
from gridtool.sizes import KiB, MiB

# The sample is part of the format. Up to this size it is the whole file, which costs less than its header.
WHOLLY_SAMPLED_BYTES = MiB
_RUNS, _RUN_BYTES = 8, 8 * KiB
_MOST_LABEL_BYTES = 16 * MiB
_MOST_DIGESTED_BYTES = 64 * MiB


class Recording(NamedTuple):
    identity: Identity
    blobs: list[bytes]


def identity_of(where: Location, stamp: Stamp, sample: int = 0) -> Identity:
    """Without what means nothing to another machine, or to another visit to a server."""
    if isinstance(where, Path):
        return Identity(stamp.size, stamp.modified_ns, stamp.changed_ns, 0, sample)
    return Identity(stamp.size, 0, 0, stamp.inode, sample)


def sample_of(file: SourceFile) -> int:
    source, found = file.open(), xxh3_64()
    if source.size <= WHOLLY_SAMPLED_BYTES:
        found.update(source.read(0, source.size))
    else:
        for run in range(_RUNS):
            found.update(source.read((source.size - _RUN_BYTES) * run // (_RUNS - 1), _RUN_BYTES))
    return found.intdigest() or 1


def record(format: GridFormat, where: Location, is_first: bool) -> Recording:
    """As when files are joined, only the first one's attributes are told apart by type."""
    if format.name == "grib":
        part = format.read_part(where)
        file, messages = part.file, [it.message for it in part.headers]
        blobs = [blob_of(Outline("grib")), part.table.tobytes(), *messages]
    else:
        with closing(format.open(where, attr_types=is_first, locate=True)) as dataset:
            if len(dataset.files) > 1:
                raise GridtoolError(
                    f"{where} takes values from other files, which an index would not watch; index those"
                )
            file, blobs = dataset.files[0], _netcdf_blobs(dataset)
    with closing(file):
        # Far away it would cost requests, and an ETag says more.
        sample = sample_of(file) if isinstance(where, Path) else 0
    return Recording(identity_of(where, file.stamp, sample), blobs)


def _netcdf_blobs(dataset: Dataset) -> list[bytes]:
    groups = {path: encode_attrs(attrs) for path, attrs in dataset.groups.items()}
    outline = Outline(
        "netcdf", dataset.dims, sorted(dataset.unlimited), groups, dataset.unreadable, list(dataset.notes)
    )
    labels, times = roles.coordinates(dataset), set(roles.time_dims(dataset))
    stored = {}
    for name, it in dataset.variables.items():
        is_static = bool(times or name in labels) and not times.intersection(it.dims)
        stored[name] = _stored(it, name in labels or roles.has_dates(it), is_static)
    form = {name: storage for name, (storage, _) in stored.items()}
    return [blob_of(outline), blob_of(form), *(blob for _, blob in stored.values())]


def _stored(variable: Variable, is_label: bool, is_static: bool) -> tuple[Storage, bytes]:
    from gridtool.formats.netcdf.hdf5 import Hdf5Array

    array, entry = variable.data, describe_variable(variable)
    nbytes = math.prod(array.shape) * array.dtype.itemsize
    if isinstance(array, InMemory):
        return Storage(entry, "label" if is_label else "values"), blob_of_values(array.values)
    # With these at hand, joining and selecting need open no file.
    content = ""
    with suppress(GridtoolError):  # it matters only if the variable is wanted
        if is_label and (len(array.shape) < 2 or array.shape[1:] == (2,)) and nbytes <= _MOST_LABEL_BYTES:
            return Storage(entry, "label"), blob_of_values(array.read())
        if is_static and nbytes <= _MOST_DIGESTED_BYTES:
            content = digest(blob_of_values(array.read()))
    is_hdf5, chunks, reader = False, None, array
    if isinstance(array, Hdf5Array):
        is_hdf5, chunks, reader = True, array.chunks, array.reader
    if isinstance(reader, LocatedArray):
        dtype, codecs = reader.stored_dtype, [it.config for it in reader.chain]
        fill = np.array(0 if reader.fill is None else reader.fill, reader.dtype)
        storage = Storage(entry, "chunks", is_hdf5, reader.chunks, not dtype.isnative, codecs, content)
        return storage, reader.table.tobytes() + fill.tobytes()
    if isinstance(reader, StridedArray):
        strides = reader.strides
        storage = Storage(entry, "strides", is_hdf5, None, not strides.dtype.isnative, [], content)
        return storage, np.array([strides.offset, *strides.steps], "<i8").tobytes()
    return Storage(entry, "library", is_hdf5, chunks, digest=content), b""
