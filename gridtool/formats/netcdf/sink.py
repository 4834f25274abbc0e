"""Write NetCDF-4.

HDF5 takes one writer, its bytes depend on the order of writing, and a killed file cannot be reopened. So
threads compress parts into files of their own, which survive an interruption, and `finish` moves those into
the NetCDF file in a fixed order.
"""

import errno
import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import deflate
import netCDF4
import numpy as np

from gridtool.errors import GridtoolError
from gridtool.formats.chunked import LocatedArray
from gridtool.formats.codecs import Chain, codec_of
from gridtool.formats.netcdf import can_hold
from gridtool.formats.netcdf.handles import LIBRARY_LOCK, NcObject, h5py
from gridtool.formats.netcdf.library import NetcdfFile, open_object
from gridtool.formats.netcdf.source import open_netcdf
from gridtool.formats.schema import describe, plain_json
from gridtool.formats.sink import RECORD_ATTR, Chunks, Sink, padded
from gridtool.io.source import Buffer, Location
from gridtool.model.arrays import TEXT, DType, Values
from gridtool.model.boxes import Box, Tiling, tile_index, whole
from gridtool.model.dataset import Attrs, Dataset, StringAttr, Variable, base_name, group_of
from gridtool.model.layout import Compression, Layout
from gridtool.model.packing import DEFAULT_FILLS, fill_value, numeric_attrs
from gridtool.sizes import MiB
from gridtool.store.checksums import Extent, ExtentWriter
from gridtool.store.typed import Json

# Attributes that NetCDF-4 keeps for itself, and that NetCDF-3 files and Zarr stores may have all the same.
_RESERVED = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties", "_ARRAY_DIMENSIONS"}
_RESERVED |= {"_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict", "_Format", "_IsNetcdf4", "_Codecs"}


class NetcdfSink(Sink):
    kind = "netcdf"
    product = "whole.nc"

    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json) -> None:
        variables = {name: replace(it, attrs=_variable_attrs(it)) for name, it in dataset.variables.items()}
        groups = {path: _netcdf_attrs(attrs) for path, attrs in dataset.groups.items()}
        super().__init__(replace(dataset, variables=variables, groups=groups), layouts, recipe)
        self._numbers = {name: number for number, name in enumerate(variables)}
        # Scalars and text have no chunks of ours, and are written by netCDF4.
        chunked = (name for name, it in variables.items() if it.dims and it.dtype != TEXT)
        self._storage = {name: _storage(layouts[name]) for name in chunked}
        wants_zstd = any(it.compression.name == "zstd" for it in layouts.values())
        if wants_zstd and not netCDF4.__has_zstandard_support__:
            raise GridtoolError("this netCDF4 was built without zstd; upgrade it, or pass --codec zlib")
        # Names that NetCDF refuses should stop the conversion now, not at its end.
        try:
            with LIBRARY_LOCK, netCDF4.Dataset("header.nc", "w", memory=1) as root:
                self._define(root)
        except (RuntimeError, AttributeError) as error:
            remedy = "--rename or --drop may help"
            raise GridtoolError(f"{dataset.name} cannot be NetCDF ({error}); {remedy}") from None

    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]:
        if name not in self._storage:
            return []
        with ExtentWriter(root, self._key(name, part)) as writer:
            for data in self._stored(name, part, chunks):
                writer.write(len(data).to_bytes(8))
                writer.write(data)
        return [writer.extent]

    def _key(self, name: str, part: Box) -> str:
        return "-".join(map(str, (self._numbers[name], *tile_index(part, self.layouts[name].part))))

    def _stored(self, name: str, part: Box, chunks: Chunks) -> Iterator[Buffer]:
        """Each chunk's bytes. They are the source's own, where it has the wanted chunks and codecs."""
        variable, layout = self.dataset.variables[name], self.layouts[name]
        dtype = _stored_dtype(variable)
        chain = _chain(layout.compression, dtype.itemsize)
        # A record that is added later finds this in the rest of the last chunk.
        fill = variable.attrs.get("_FillValue", DEFAULT_FILLS.get(dtype.str[1:], np.zeros((), dtype)))

        def encoded(values: Values) -> Buffer:
            (data,) = chain.encode(padded(values, layout.chunks, fill).astype(dtype, copy=False))
            return data

        def passed_through(source: LocatedArray, box: Box) -> Buffer:
            data, own = source.fetch(tile_index(box, layout.chunks)) or (b"", None)
            nbytes = source.chunk_bytes
            # Inflating proves the bytes sound. For a chunk that fails, reading it says what is wrong.
            with suppress(deflate.DeflateError):
                if own == chain and len(chain[-1].decode(data, nbytes, None) if chain else data) == nbytes:
                    return data
            return encoded(source.read(box))

        source = getattr(variable.data, "reader", None)  # of a NetCDF variable, or of one in an index
        wanted = (layout.chunks, chain, dtype) if layout.compression.name != "zstd" else None
        if isinstance(source, LocatedArray) and (source.chunks, source.chain, source.stored_dtype) == wanted:
            return (passed_through(source, box) for box in Tiling.regular(part, layout.chunks).tiles())
        return (encoded(values) for _, values in chunks)

    def finish(self, root: Path, extents: list[Extent]) -> None:
        open_file, path = h5py.File, root / self.product
        try:
            with LIBRARY_LOCK:
                with netCDF4.Dataset(path, "w") as file:
                    for name, target in self._define(file).items():
                        if name not in self._storage:
                            self._write_unchunked(name, target)
                with open_file(path, "r+") as file:
                    for name in self._storage:
                        self._move_parts(root, name, open_object(file, name))
        except (RuntimeError, OSError) as error:
            # The libraries call a full disk a lack of permission, or an HDF error, so ask the disk itself.
            with path.open("ab") as spoiled:
                spoiled.write(bytes(MiB))
            if isinstance(error, OSError):
                raise
            raise OSError(errno.EIO, f"writing failed, perhaps on a full disk ({error})") from None

    def _define(self, root: NcObject) -> dict[str, NcObject]:
        dataset = self.dataset
        groups = {path: root.createGroup(path) if path else root for path in dataset.groups}
        for path, attrs in dataset.groups.items():
            _set_attrs(groups[path], attrs)
        for dim, length in dataset.dims.items():
            size = None if dim in dataset.unlimited else length
            groups[group_of(dim)].createDimension(base_name(dim), size)
        enums, targets = {}, {}
        for name, variable in dataset.variables.items():
            attrs = dict(variable.attrs)
            kind = str if variable.dtype == TEXT else _stored_dtype(variable)
            if (enum := variable.enum) and enum.path not in enums:
                owner: NcObject = groups.get(group_of(enum.path), root)
                enums[enum.path] = owner.createEnumType(variable.dtype, base_name(enum.path), enum.labels)
            targets[name] = groups[group_of(name)].createVariable(
                base_name(name),
                enums[enum.path] if enum else kind,
                [groups[group_of(dim)].dimensions[base_name(dim)] for dim in variable.dims],
                endian="big" if variable.big_endian else "native",
                # Set as an attribute, an enum's would have the type of plain integers.
                fill_value=attrs.pop("_FillValue", None) if enum else None,
                **self._storage.get(name, {}),
            )
            _set_attrs(targets[name], attrs)
        return targets

    def _write_unchunked(self, name: str, target: NcObject) -> None:
        variable = self.dataset.variables[name]
        target.set_auto_maskandscale(False)
        target.set_auto_chartostring(False)
        for box in Tiling.regular(whole(variable.shape), self.layouts[name].chunks).tiles():
            target[box or ...] = variable.data.read(box)

    def _move_parts(self, root: Path, name: str, target: NcObject) -> None:
        shape, layout = self.dataset.variables[name].shape, self.layouts[name]
        if target.shape != shape:
            target.set_extent(shape)
        for part in Tiling.regular(whole(shape), layout.part).tiles():
            with (path := root / self._key(name, part)).open("rb") as file:
                for box in Tiling.regular(part, layout.chunks).tiles():
                    data = file.read(int.from_bytes(file.read(8)))
                    target.write_direct_chunk(tuple(span.start for span in box), data)
            path.unlink()

    def describes(self, dest: Location) -> bool:
        if not (isinstance(dest, Path) and dest.is_file()):
            return False
        try:
            found = open_netcdf(dest)
        except (GridtoolError, OSError):
            return False
        with closing(found), closing(NetcdfFile(dest)) as file, file.through_netcdf4() as root:
            ours = describe(self.dataset)
            if not any(RECORD_ATTR in it.attrs for it in found.variables.values()):  # as 0.1.0 wrote it
                ours = describe(_without_records(self.dataset))
            alike = (_storage_of(root[name]) == wanted for name, wanted in self._storage.items())
            return describe(found) == ours and all(alike)


def _without_records(dataset: Dataset) -> Dataset:
    variables = {
        name: replace(it, attrs={key: own for key, own in it.attrs.items() if key != RECORD_ATTR})
        for name, it in dataset.variables.items()
    }
    return replace(dataset, variables=variables)


def _storage(layout: Layout) -> dict[str, Any]:
    codec = None if layout.compression.name == "none" else layout.compression.name
    return {"chunksizes": layout.chunks, "compression": codec, "complevel": layout.compression.level}


def _storage_of(variable: NcObject) -> dict[str, object]:
    filters, chunks = variable.filters() or {}, tuple(variable.chunking() or ())
    codec = next((name for name in ("zlib", "zstd") if filters.get(name)), None)
    return {"chunksizes": chunks, "compression": codec, "complevel": filters.get("complevel")}


def _chain(compression: Compression, itemsize: int) -> Chain:
    """The filters that netCDF4 declares for `_storage`."""
    shuffle = [codec_of("shuffle", elementsize=itemsize)] if compression.name == "zlib" else []
    packing = [] if compression.name == "none" else [codec_of(compression.name, level=compression.level)]
    return Chain(shuffle + packing)


def _stored_dtype(variable: Variable) -> DType:
    return variable.dtype.newbyteorder(">") if variable.big_endian else variable.dtype


def _variable_attrs(variable: Variable) -> Attrs:
    """NetCDF-4 insists that `_FillValue` has the variable's own type."""
    attrs = _netcdf_attrs(numeric_attrs(variable))
    if "_FillValue" not in attrs:
        return attrs
    fill = fill_value(variable)
    if variable.dtype == TEXT and isinstance(attrs["_FillValue"], str):
        fill = StringAttr(attrs["_FillValue"])
    elif variable.dtype.kind == "S" and isinstance(attrs["_FillValue"], bytes):
        fill = attrs["_FillValue"][:1]
    if fill is None:
        return {"original__FillValue" if key == "_FillValue" else key: value for key, value in attrs.items()}
    return attrs | {"_FillValue": fill}


def _netcdf_attrs(attrs: Attrs) -> Attrs:
    return {_netcdf_name(key): _netcdf_value(value) for key, value in attrs.items()}


def _netcdf_name(name: str) -> str:
    """Zarr's attributes may have any name, such as `@context` or `a/b`."""
    plain = re.sub(r"[/\x00-\x1f\x7f]| $", "_", name)
    is_allowed = plain == name and name not in _RESERVED and re.match(r"\w|[^\x00-\x7f]", name)
    return name if is_allowed else f"original_{plain}"


def _netcdf_value(value: object) -> object:
    """Zarr's attributes are JSON, which has more kinds of value than NetCDF. Those become JSON text."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return value if len(value) > 1 else StringAttr(value[0])
    if isinstance(value, np.ndarray | np.generic) and value.ndim < 2 and can_hold(value.dtype):
        return np.ravel(value)[0] if value.size == 1 else value
    return value if isinstance(value, str | bytes) else json.dumps(plain_json(value))


def _set_attrs(owner: NcObject, attrs: Attrs) -> None:
    for name, value in attrs.items():
        if isinstance(value, StringAttr | list):
            owner.setncattr_string(name, value if isinstance(value, list) else str(value))
        else:
            # Given anything but bytes, netCDF4 would make text beyond ASCII a `string`.
            owner.setncatts({name: value.encode() if isinstance(value, str) else value})
