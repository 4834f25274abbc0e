"""The raw layout: one `.npy` file of physical values a variable, which `np.load` can map."""

import io
import math
from functools import partial
from operator import mul
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from gridtool.errors import DamageError
from gridtool.formats.schema import stored_dataset
from gridtool.formats.sink import Chunks, StoreSink
from gridtool.formats.strided import SCRATCH_BYTES, Strides, c_steps
from gridtool.io.source import ByteSource
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, InMemory, Values, cheap_tiling
from gridtool.model.boxes import Box, Order, Shape, Tiling, whole
from gridtool.model.dataset import Dataset
from gridtool.model.layout import Layout
from gridtool.store.checksums import Extent, ExtentWriter, write_extent
from gridtool.store.manifest import MANIFEST, Manifest

# Values start on a page boundary, which suits mapping and direct I/O.
HEADER_BYTES = 4096


def open_raw(manifest: Manifest, checked: bool = False) -> Dataset:
    """With `checked`, what is read is held to its checksums, as Zarr always is."""
    return stored_dataset(manifest, partial(RawArray, checked=checked), is_raw=True)


class RawArray(Array):
    def __init__(
        self, manifest: Manifest, name: str, shape: Shape, dtype: DType, layout: Layout, checked: bool
    ) -> None:
        self.folder, self.key = manifest.folder, key_of(name)
        is_checked = checked and self.key not in manifest.unsettled
        self._unchecked = set(manifest.objects[self.key] if is_checked else ())
        self.shape, self.dtype, self.order = shape, dtype, layout.order
        self.is_mappable = dtype != TEXT and all(shape)

    @cached_property
    def tiling(self) -> Tiling:
        return cheap_tiling(self.shape, self.dtype, self.order)

    def working_bytes(self, cells: int) -> int:
        return 2 * SCRATCH_BYTES

    def read_into(self, box: Box, out: Values) -> None:
        file, strides = self._open()
        box, out = (box, out) if self.order == "C" else (box[::-1], out.T)
        if self._unchecked:
            self._check(file, strides.byte_range(box))
        strides.read_into(file, box, out)

    def mapped(self) -> InMemory:
        file, strides = self._open()
        # Touching a mapping past the end of a file that has been cut would kill the process.
        file.read(file.size - 1, 1)
        steps = _in_order(strides.steps, self.order)
        return InMemory(np.ndarray(self.shape, self.dtype, file.mapping, strides.offset, steps))

    def _open(self) -> tuple[ByteSource, Strides]:
        if (file := self.folder.open(self.key)) is None:
            raise DamageError(f"{self.folder.name}/{self.key} is missing")
        file.header = file.header or self._read_header(file)
        return file, file.header

    def _check(self, file: ByteSource, span: range) -> None:
        for extent in [it for it in list(self._unchecked) if it.offset < span.stop and span.start < it.stop]:
            if any(extent.damaged_blocks(file)):
                cause = "it fails its checksum; gridtool verify says where"
                raise DamageError(f"{file.name} is damaged: {cause}")
            self._unchecked.discard(extent)

    def _read_header(self, file: ByteSource) -> Strides:
        """The file's own shape sets the strides: an append may have made it longer than the manifest says."""
        try:
            header = io.BytesIO(file.read(0, HEADER_BYTES))
            npy.read_magic(header)
            shape, fortran, dtype = npy.read_array_header_1_0(header)
            fits = all(own >= listed for own, listed in zip(shape, self.shape, strict=True))
        except (ValueError, SyntaxError, TokenError):
            fits = False
        if not fits or fortran != (self.order == "F") or (TEXT if dtype.kind == "U" else dtype) != self.dtype:
            raise DamageError(f"{file.name} is damaged: its header does not match {MANIFEST}")
        file.read(HEADER_BYTES + math.prod(shape) * dtype.itemsize, 0)
        return Strides(HEADER_BYTES, c_steps(_in_order(shape, self.order), dtype.itemsize), dtype)


class RawSink(StoreSink):
    kind = "raw"

    @cached_property
    def dtypes(self) -> dict[str, DType]:
        """The types in the files. Text is as wide as its longest value, since objects cannot be mapped."""
        variables = self.dataset.variables.items()
        return {name: _text_dtype(it.data) if it.dtype == TEXT else it.dtype for name, it in variables}

    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]:
        order, dtype = self.layouts[name].order, self.dtypes[name]
        steps = c_steps(_in_order(self.dataset.variables[name].shape, order), dtype.itemsize)
        first = _in_order(tuple(span.start for span in part), order)
        with ExtentWriter(root, key_of(name), HEADER_BYTES + sum(map(mul, first, steps))) as writer:
            for _, values in chunks:
                # Gathering first keeps the transposition inside the processor's cache.
                cells = np.ascontiguousarray(values, dtype).ravel(order)
                writer.write(cells.view(np.uint8))
        return [writer.extent]

    def write_metadata(self, root: Path) -> list[Extent]:
        return [write_extent(root, key_of(name), self._header(name), offset=0) for name in self.layouts]

    def _header(self, name: str) -> bytes:
        fields = {
            "descr": self.dtypes[name].str,
            "fortran_order": self.layouts[name].order == "F",
            "shape": self.dataset.variables[name].shape,
        }
        start = npy.magic(1, 0) + (HEADER_BYTES - 10).to_bytes(2, "little")
        return (start + repr(fields).encode()).ljust(HEADER_BYTES - 1) + b"\n"


def key_of(name: str) -> str:
    return f"{name}.npy"


def _in_order(shape: Shape, order: Order) -> Shape:
    """The axes from the slowest to the fastest."""
    return shape if order == "C" else shape[::-1]


def _text_dtype(array: Array) -> DType:
    boxes = array.tiling.cropped(whole(array.shape)).tiles()
    return np.dtype(("U", max((len(text) for box in boxes for text in array.read(box).flat), default=1) or 1))
