"""What opening a file would give, from its blobs alone."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gridtool.formats.chunked import ENTRY, HUGE_BYTES, LocatedArray
from gridtool.formats.codecs import MAX_CHUNK_BYTES, Chain, codec_of, is_hdf5_codec
from gridtool.formats.format import GridFormat
from gridtool.formats.index.catalog import Catalog
from gridtool.formats.index.files import IndexedFile
from gridtool.formats.index.pages import Span, damaged
from gridtool.formats.index.records import Outline, Storage, values_of
from gridtool.formats.schema import decode_attrs, parse_dtype, restored_variable
from gridtool.formats.strided import StridedArray, Strides
from gridtool.io.stamp import changed_error
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, InMemory, Values
from gridtool.model.boxes import Box, Shape, Tiling, ceil_div, shared_tiling, whole
from gridtool.model.dataset import Attrs, Dataset
from gridtool.sizes import MiB
from gridtool.store.typed import from_json


class _Form(NamedTuple):
    """A variable, as the files of a series share it."""

    number: int
    storage: Storage
    dtype: DType
    attrs: Attrs
    chain: Chain


class _Forms:
    """The variables of a file. Each is made sense of when asked for, since a read needs only one."""

    def __init__(self, blob: bytes) -> None:
        self._stored = from_json(blob, dict[str, Storage])
        self.numbers = {name: number for number, name in enumerate(self._stored)}
        self._made: dict[str, _Form] = {}

    def of(self, name: str) -> _Form:
        return self._made.get(name) or self._made.setdefault(name, self._parse(name))

    def _parse(self, name: str) -> _Form:
        it = self._stored[name]
        dtype, chunks = parse_dtype(it.variable.dtype), it.chunks
        if not all(map(is_hdf5_codec, it.codecs)) or len(it.codecs) > 32:
            raise ValueError("it names a codec that no file has")
        if chunks is not None and (
            len(chunks) != len(it.variable.dims) or math.prod(chunks) * dtype.itemsize > 2 * MAX_CHUNK_BYTES
        ):
            raise ValueError("no file has such chunks")
        chain = Chain(codec_of(own["id"], **own) for own in it.codecs)
        return _Form(self.numbers[name], it, dtype, decode_attrs(it.variable.attrs), chain)

    @cached_property
    def all(self) -> dict[str, _Form]:
        return {name: self.of(name) for name in self._stored}


class IndexedArray(Array):
    """A variable of one file. Where its values lie is looked up when it is first read."""

    def __init__(self, file: IndexedFile, name: str, shape: Shape, form: _Form) -> None:
        self.file, self.name, self.shape, self.dtype, self.form = file, name, shape, form.dtype, form
        self.chunks, self.content = form.storage.chunks, form.storage.digest
        self.is_chunked = self.chunks is not None or (form.storage.is_hdf5 and file.place.latency_s > 0)

    @cached_property
    def tiling(self) -> Tiling:
        return shared_tiling(self.shape, self.chunks) if self.chunks else super().tiling

    @property
    def _is_huge(self) -> bool:
        return math.prod(self.chunks or ()) * self.dtype.itemsize >= HUGE_BYTES

    @property
    def tiling_key(self) -> Hashable:
        return self if self.dtype == TEXT or self._is_huge else (self.shape, self.chunks, self.dtype)

    def working_bytes(self, cells: int) -> int:
        if self._is_huge or self.form.storage.kind != "library":
            return self.reader.working_bytes(cells)
        return max(3 * self.tile_bytes, 4 * MiB) + (self.dtype == TEXT) * 2 * cells * self.cell_bytes

    def read_into(self, box: Box, out: Values) -> None:
        self.file.open()  # which checks it, even if the values need none of its bytes
        self.reader.read_into(box, out)

    def read_planes(self, box: Box) -> Values | None:
        return self.reader.read_planes(box)

    @cached_property
    def reader(self) -> Array:
        catalog = self.file.catalog
        if self.form.storage.kind == "library":
            return self._from_library()
        with catalog.parsing():
            return self._from_blob(catalog.blob(self.file.row.spans[2 + self.form.number]))

    def _from_blob(self, blob: bytes) -> Array:
        storage, shape = self.form.storage, self.shape
        stored = self.dtype.newbyteorder(">") if storage.is_swapped else self.dtype
        if storage.kind == "values":
            return InMemory(values_of(blob, shape, self.dtype))
        if self.dtype == TEXT:
            raise ValueError("text is not read by byte range")
        if storage.kind == "strides":
            offset, *steps = np.frombuffer(blob, "<i8").tolist()
            strides = Strides(offset, tuple(steps), stored)
            if all(shape) and (
                min([stored.itemsize, *steps]) < stored.itemsize
                or any(a < b * n for a, b, n in zip(steps, steps[1:], shape[1:], strict=False))
                or strides.byte_range(whole(shape)).stop > self.file.row.identity.size
            ):
                raise ValueError("the cells overlap, or lie outside the file")
            return StridedArray(self.file, shape, strides)
        chunks, size = self.chunks or (), self.dtype.itemsize
        counts = [ceil_div(*pair) for pair in zip(shape, chunks, strict=True)]
        table, (fill,) = (
            np.frombuffer(blob[:-size], ENTRY).reshape(counts),
            np.frombuffer(blob[-size:], self.dtype),
        )
        if table["file"].any() or (table["length"] < 0).any():
            raise ValueError("a chunk is not in the file")
        label = f"{self.file.name}: {self.name}"
        return LocatedArray(label, shape, chunks, stored, self.form.chain, fill, table, [self.file])

    def _from_library(self) -> Array:
        self.file.check()
        dataset = self.file.formats["netcdf"].open(self.file.where, attr_types=False)
        if dataset.files[0].version != self.file.version:
            raise changed_error(self.file.name)
        own = dataset.variables.get(self.name)
        if not own or (own.shape, own.dtype) != (self.shape, self.dtype):
            raise damaged(self.file.catalog.name)
        return own.data


class Headers:
    """Files that share a blob share what is made of it, which a join then need not compare."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, kept = catalog, lru_cache(256)
        self._outline: Callable[..., tuple[Outline, dict[str, Attrs]]] = kept(self._parse_outline)
        self._forms: Callable[..., _Forms] = kept(self._parse_forms)
        self._held: Callable[..., InMemory] = kept(self._parse_held)

    def __reduce__(self) -> tuple[object, ...]:
        return Headers, (self.catalog,)

    def of(self, file: IndexedFile) -> tuple[GridFormat, Any]:
        """Its format, and what that format's `open` or `read_part` would give."""
        with self.catalog.parsing():
            outline, groups = self._outline(file.row.spans[0])
            if outline.format == "grib":
                return file.formats["grib"], self._part(file)
            variables = {
                name: restored_variable(it.storage.variable, self._array(file, name, outline, it), it.attrs)
                for name, it in self._forms(file.row.spans[1]).all.items()
            }
            unlimited, notes = frozenset(outline.unlimited), tuple(outline.notes)
            dataset = Dataset(
                file.name, outline.dims, variables, groups, unlimited, outline.unreadable, notes, (file,)
            )
            return file.formats["netcdf"], dataset

    def array(self, file: IndexedFile, name: str) -> Array:
        outline, form = self._outline(file.row.spans[0])[0], self._forms(file.row.spans[1]).of(name)
        return self._array(file, name, outline, form)

    def _array(self, file: IndexedFile, name: str, outline: Outline, form: _Form) -> Array:
        shape, kind = tuple([outline.dims[dim] for dim in form.storage.variable.dims]), form.storage.kind
        if kind == "label" or (kind == "values" and not shape):
            return self._held(file.row.spans[2 + form.number], shape, form.dtype)
        check_shape(shape, form.dtype)
        return IndexedArray(file, name, shape, form)

    def _parse_held(self, span: Span, shape: Shape, dtype: DType) -> InMemory:
        return InMemory(values_of(self.catalog.blob(span), shape, dtype))

    def _parse_outline(self, span: Span) -> tuple[Outline, dict[str, Attrs]]:
        outline = from_json(self.catalog.blob(span), Outline)
        return outline, {"": {}} | {path: decode_attrs(attrs) for path, attrs in outline.groups.items()}

    def _parse_forms(self, span: Span) -> _Forms:
        return _Forms(self.catalog.blob(span))

    def _part(self, file: IndexedFile) -> Any:
        from gridtool.formats.grib.fields import part_of
        from gridtool.formats.grib.headers import header_of
        from gridtool.formats.grib.scan import FIELD, Scan
        from gridtool.formats.grib.sections import CorruptError

        _, table, *messages = self.catalog.blobs(file.row)
        fields = np.frombuffer(table, FIELD)
        if set(fields["header"].tolist()) != set(range(len(messages))) or (fields["length"] <= 0).any():
            raise ValueError("its fields and headers do not agree")
        try:
            return part_of(file, Scan(fields, list(map(header_of, messages))))
        except CorruptError:
            raise damaged(self.catalog.name) from None


def check_shape(shape: Shape, dtype: DType) -> None:
    if len(shape) > 32 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError("no array has this shape")
