"""Which part of a grid is timed."""

import math
import posixpath
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from gridtool.benchmark.kind import counted, spread
from gridtool.benchmark.workloads import Field, Request, Subject
from gridtool.errors import GridtoolError
from gridtool.grid.reader import open_grid
from gridtool.sizes import format_size

_BRIEF_FIELDS = 8
# A brief run keeps this many steps, which is enough for every workload, before it keeps whole maps.
_BRIEF_STEPS = 4
# zarr-python takes about a millisecond for a chunk, however small.
_MOST_STORE_CHUNKS = 1000
# A run decodes the timed part about fifty times, so this is what one decoding may take.
_DECODING_S = 0.4
_PROBED_SHARE = 16
# A brief run times a chunk of up to this many times its limit.
_LARGEST_CHUNK = 4


def inspect(files: list[Path], overlap: str = "error") -> Subject:
    """The fields in the largest one's group, as xarray opens one. If it has time, only those that do."""
    with open_grid(files, cache=0, overlap=overlap) as grid:
        time_dim = grid.time_dim
        variables = {name: grid[name] for name in grid.fields}
        fields = [Field(name, it.dims, it.shape, it.dtype, it.chunks) for name, it in variables.items()]
    fields = [field for field in fields if field.shape and all(field.shape)]
    if not fields:
        raise GridtoolError(f"{files[0]}: has no numeric data variable to read")
    largest = max(fields, key=lambda field: field.size)
    fields = [field for field in fields if posixpath.dirname(field.name) == posixpath.dirname(largest.name)]
    if time_dim is None or largest.dims.count(time_dim) != 1:
        return Subject(tuple(fields), None, 1)
    timed = tuple(field for field in fields if field.dims.count(time_dim) == 1)
    return Subject(timed, time_dim, largest.shape[largest.dims.index(time_dim)])


def leading_steps(whole: Subject, limit_bytes: int) -> Subject:
    return whole.with_steps(max(1, min(whole.steps, limit_bytes // whole.step_bytes)))


def brief_part(whole: Subject, limit_bytes: int, is_store: bool) -> Subject:
    """A corner of whole chunks, so that reading it decodes no more than the limit, or one chunk.

    It gives up steps first, then the sides of the maps, and variables last, since those differ most.
    """
    if is_store and whole.largest.chunks:
        limit_bytes = min(limit_bytes, _MOST_STORE_CHUNKS * whole.largest.chunk_bytes)
    chunk_steps = whole.chunk_steps
    fewest = min(whole.steps, chunk_steps * math.ceil(_BRIEF_STEPS / chunk_steps))
    for count in range(_BRIEF_FIELDS, 0, -1):
        part = _cropped(some_fields(whole, count).with_steps(fewest), limit_bytes)
        if part.nbytes <= limit_bytes:
            break
    chunks = max(1, limit_bytes // (part.step_bytes * chunk_steps))
    return part.with_steps(min(whole.steps, chunks * chunk_steps))


def some_fields(whole: Subject, count: int) -> Subject:
    """The largest, and others from all along the list."""
    largest = whole.largest
    kept = {largest, *spread([it for it in whole.fields if it != largest], count - 1)}
    return replace(whole, fields=tuple(it for it in whole.fields if it in kept))


def _cropped(subject: Subject, limit_bytes: int) -> Subject:
    largest = subject.largest
    for dim, length, unit in zip(largest.dims, largest.shape, largest.units, strict=True):
        kept = unit * max(1, length * limit_bytes // (subject.nbytes * unit))
        if dim != subject.time_dim and kept < length:
            subject = subject.cropped(dim, kept)
    return subject


def affordable_bytes(files: list[Path], overlap: str, whole: Subject, limit_bytes: int) -> int:
    """The limit, halved until that much decodes quickly. JPEG 2000 is ten times as slow as zlib."""
    if (chunk_bytes := whole.largest.chunk_bytes) > _LARGEST_CHUNK * limit_bytes:
        raise GridtoolError(
            f"{files[0]}: a read of {format_size(chunk_bytes)} is the least that its chunks allow,"
            " so `gridtool convert` it; to time that, which is slow, pass --limit"
        )
    part = brief_part(some_fields(whole, 1), limit_bytes // _PROBED_SHARE, is_store=False)
    request = Request(part.fields, {dim: slice(0, length) for dim, length in part.lengths.items()})

    def decoding_s() -> float:
        start = perf_counter()
        grid.read([part.largest.name], request.selection)
        return perf_counter() - start

    with open_grid(files, cache=0, overlap=overlap) as grid:
        if (seconds := decoding_s()) < _DECODING_S:  # much of which may have gone into loading the codec
            seconds = decoding_s()
    while seconds * min(limit_bytes, whole.nbytes) / part.nbytes > _DECODING_S:
        limit_bytes //= 2
    return limit_bytes


def in_words(part: Subject, opened: Subject, has_all_steps: bool) -> str:
    words = f"the first {counted(part.steps, 'step')}" + f" of {opened.steps}" * has_all_steps
    if len(part.fields) < len(opened.fields):
        words += f", {len(part.fields)} of {len(opened.fields)} variables"
    return words + "".join(f", {length} of {opened.lengths[dim]} along {dim}" for dim, length in part.crops)
