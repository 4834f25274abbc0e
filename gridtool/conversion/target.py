"""From the output options to a sink with a layout for every variable."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gridtool.conversion.chunking import ACCESS_PATTERNS, chunked_layout, raw_layout
from gridtool.errors import GridtoolError
from gridtool.formats.codecs import MAX_CHUNK_BYTES
from gridtool.formats.raw import RawSink
from gridtool.formats.sink import Sink
from gridtool.formats.zarr.sink import ZarrSink
from gridtool.grid.choose import refuse_unreadable
from gridtool.grid.physical import unpacked
from gridtool.model.arrays import cell_bytes
from gridtool.model.dataset import Dataset, listing, matching
from gridtool.model.layout import Compression, Layout
from gridtool.model.roles import coordinates, time_axis, time_dims
from gridtool.sizes import format_size

_KINDS = {".zarr": "zarr", ".raw": "raw"}
_DEFAULT_CODECS = {"zarr": "lz4", "raw": "none"}


def kind_of(dest: Path, to: str | None) -> str:
    kind = to or _KINDS.get(dest.suffix.lower())
    if kind not in _DEFAULT_CODECS:
        raise GridtoolError(f"{dest}: end DEST in .zarr or .raw, or pass --to zarr|raw")
    return kind


@dataclass(frozen=True)
class Target:
    kind: str
    access: str
    chunks: Mapping[str, int]
    codec: str | None
    zarr_format: int

    def __post_init__(self) -> None:
        if self.access not in ACCESS_PATTERNS:
            raise GridtoolError(f"--access {self.access}: choose {listing(ACCESS_PATTERNS)}")
        if self.kind == "raw" and (self.chunks or self.compression.name != "none"):
            raise GridtoolError("the raw layout has no chunks and no codec; leave out --chunks and --codec")
        for dim, length in self.chunks.items():
            if length < 1 and length != -1:
                raise GridtoolError(
                    f"--chunks {dim}={length}: give a length of 1 or more, or -1 for all of it"
                )

    @property
    def compression(self) -> Compression:
        return Compression.parse(self.codec or _DEFAULT_CODECS[self.kind])

    def sink(self, dataset: Dataset) -> Sink:
        refuse_unreadable(dataset, dataset.unreadable)
        if self.kind == "raw":
            dataset = unpacked(dataset)
            return RawSink(dataset, self.layouts(dataset))
        return ZarrSink(dataset, self.layouts(dataset), self.zarr_format)

    def layouts(self, dataset: Dataset) -> dict[str, Layout]:
        fixed: dict[str, int] = {}
        for dim, length in self.chunks.items():
            if not (paths := matching(dim, dataset.dims)):
                raise GridtoolError(
                    f"--chunks: {dataset.name} has no dimension {dim!r}; it has {listing(dataset.dims)}"
                )
            fixed |= dict.fromkeys(paths, length)
        times, described, layouts = time_dims(dataset), coordinates(dataset), {}
        for name, variable in dataset.variables.items():
            shape, itemsize, axis = variable.shape, cell_bytes(variable.dtype), time_axis(variable, times)
            if self.kind == "raw":
                layouts[name] = raw_layout(shape, itemsize, axis, self.access)
                continue
            # Readers load a coordinate whole as they open a dataset, so it is not cut up like the data.
            if name in described and len([length for length in shape if length > 2]) < 2:
                layouts[name] = chunked_layout(shape, itemsize, None, "maps", {}, self.compression)
                continue
            lengths = {axis: fixed[dim] for axis, dim in enumerate(variable.dims) if dim in fixed}
            layouts[name] = chunked_layout(shape, itemsize, axis, self.access, lengths, self.compression)
            if (nbytes := math.prod(layouts[name].chunks) * itemsize) > MAX_CHUNK_BYTES:
                raise GridtoolError(
                    f"--chunks: a chunk of {name} would hold {format_size(nbytes)}; the limit is 2.1 GB"
                )
        return layouts
