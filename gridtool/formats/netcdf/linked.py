"""A variable whose values lie in other files."""

import os
from contextlib import ExitStack
from typing import Any

import numpy as np

from gridtool.errors import DamageError
from gridtool.formats.netcdf.handles import H5Object
from gridtool.formats.netcdf.library import NetcdfFile, PlainHdf5Array, check_filters, open_object
from gridtool.formats.netcdf.links import LinkedFile, Sources, with_absolute_names
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, DType, Values
from gridtool.model.boxes import Box, Shape, intersection, shape_of, whole, within
from gridtool.model.packing import DEFAULT_FILLS
from gridtool.sizes import MiB

# HDF5 keeps every file of a read open, and gives fill values once it runs out of descriptors.
_FILES_AT_ONCE = 32


class LinkedArray(PlainHdf5Array):
    is_chunked = True

    def __init__(self, file: NetcdfFile, name: str, shape: Shape, dtype: DType, sources: Sources) -> None:
        # The files mostly lie side by side, or are stacked along new leading axes.
        chunks = sources.chunks and ((1,) * len(shape) + sources.chunks)[len(sources.chunks) :]
        super().__init__(file, name, shape, dtype, chunks or None)
        self.sources = sources

    def working_bytes(self, cells: int) -> int:
        self._check()  # so that a conversion stops before any work
        return cells * self.cell_bytes + 3 * self.tile_bytes + _FILES_AT_ONCE * MiB

    def _check(self) -> None:
        if self.sources.fault:
            raise DamageError(self.sources.fault)
        check_filters(f"{self.file.name}: {self.name}", self.sources.filters)

    @cached_property
    def _corners(self) -> Values:
        boxes = [box or whole(self.shape) for box, _ in self.sources.needs]
        return np.array([[(it.start, it.stop) for it in box] for box in boxes]).reshape(
            len(boxes), len(self.shape), 2
        )

    def _files_under(self, box: Box) -> list[LinkedFile]:
        starts, stops = [it.start for it in box], [it.stop for it in box]
        touched = ((self._corners[..., 0] < stops) & (self._corners[..., 1] > starts)).all(axis=1)
        return list(dict.fromkeys(it for n in np.flatnonzero(touched) for it in self.sources.needs[n][1]))

    def _read(self, box: Box) -> Any:
        from h5py import Dataset, h5f

        self._check()
        files = self._files_under(box)
        if len(files) > _FILES_AT_ONCE:
            for axis, span in enumerate(box):
                middle = (span.start + span.stop) // 2
                spans = slice(span.start, middle), slice(middle, span.stop)
                halves = [(*box[:axis], it, *box[axis + 1 :]) for it in spans]
                if middle > span.start and any(self._files_under(it) != files for it in halves):
                    return np.concatenate([self._read(it) for it in halves], axis)
        with self.file.through_h5py() as root, ExitStack() as held:
            for file in files:
                file.check()
                held.callback(file.check)
                if file.is_hdf5:  # HDF5 would pass over one that it cannot open, such as a locked one
                    held.callback(h5f.open(os.fsencode(file.path), h5f.ACC_RDONLY).close)
            stored = Dataset(open_object(root, self.name))
            fill = stored.attrs.get("_FillValue", DEFAULT_FILLS.get(self.dtype.str[1:], 0))
            if self.sources.has_storage:
                stored = held.enter_context(with_absolute_names(stored.id, f"{self.file.name}: {self.name}"))
            return self._padded(stored, box, fill)

    def _padded(self, stored: H5Object, box: Box, fill: object) -> Any:
        """A record variable may be shorter than its dimension."""
        values, written = stored.asstr() if self.dtype == TEXT else stored, whole(stored.shape)
        if (inside := intersection(box, written)) == box:
            return values[box]
        out = np.full(shape_of(box), "" if self.dtype == TEXT else fill, self.dtype)
        if min(shape_of(inside)) > 0:
            out[within(inside, box)] = values[inside]
        return out
