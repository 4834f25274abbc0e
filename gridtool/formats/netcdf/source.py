"""One NetCDF file as a dataset."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import netCDF4
import numpy as np

from gridtool.formats.netcdf.classic import classic_arrays
from gridtool.formats.netcdf.handles import NcObject, h5py, load_h5py
from gridtool.formats.netcdf.hdf5 import Hdf5Array, LinkedArray
from gridtool.formats.netcdf.library import (
    FEW_CHUNKS,
    NO_FILTER,
    NetcdfFile,
    is_read_with_header,
    open_object,
    stored_values,
)
from gridtool.formats.netcdf.outline import Outline
from gridtool.formats.netcdf.patterns import described
from gridtool.formats.schema import plain_json
from gridtool.io.source import Location
from gridtool.model.arrays import TEXT, Array, InMemory
from gridtool.model.boxes import Shape, whole
from gridtool.model.dataset import Attrs, Dataset, EnumType, StringAttr, Variable, group_of, look_up, path_in

_SKIPPED = re.compile(r"variable '(.+)' has unsupported (compound|VLEN|Enum|)")
_KINDS = {"compound": "compound", "VLEN": "ragged", "Enum": "enum", "": "opaque"}


def open_netcdf(path: Location, attr_types: bool = True, locate: bool = False) -> Dataset:
    """Read the header. Without `attr_types`, `string` attributes pass for `char`, which is faster.

    With `locate`, a file of a few chunks has them looked up now, which saves opening it for each variable.
    """
    with closing(NetcdfFile(path)) as file, file.header_at_hand(with_chunks=locate):
        return described(file, (attr_types, locate), partial(by_libraries, file, attr_types, locate))


def by_libraries(file: NetcdfFile, attr_types: bool, locate: bool, outline: Outline | None = None) -> Dataset:
    classic = None
    if file.is_classic:
        classic, file.header_bytes = classic_arrays(file)
    else:
        load_h5py()  # now, since a child that is forked in the middle of a later import would hang
        if not outline:  # which has found sound heaps, and no links
            file.check_heaps()
            file.find_links()
    with file.through_netcdf4() as root:
        dataset = _Header(file, root, classic).dataset()
    arrays = [it.data for it in dataset.variables.values() if isinstance(it.data, Hdf5Array)]
    if outline:
        for array in arrays:
            array.note_storage(outline)
    if not locate or sum(math.prod(it.tiling.counts) if it.chunks else 1 for it in arrays) > FEW_CHUNKS:
        arrays = []
    if classic is None and (attr_types or arrays):
        with file.through_h5py() as root:
            if attr_types:
                _mark_string_attrs(dataset, root)
            for array in arrays:
                array.locate(root)
    return dataset


class _Header:
    def __init__(self, file: NetcdfFile, root: NcObject, classic: Any) -> None:
        self.file = file
        self.groups = dict(_groups(root))
        self.classic = dict(zip(root.variables, classic, strict=True)) if classic else {}
        self.dims = self._members("dimensions")
        self.lengths = {path: len(dim) for path, dim in self.dims.items()}
        # Such a file may have types that crash netCDF4, so h5py must look at each variable first.
        self.is_plain_hdf5 = not self.dims or any("phony_dim_" in path for path in self.dims)
        self.enums = self._members("enumtypes")
        self.notes: list[str] = []

    def _members(self, kind: str) -> dict[str, NcObject]:
        owned = {path: getattr(group, kind) for path, group in self.groups.items()}
        return {path_in(path, name): item for path, own in owned.items() for name, item in own.items()}

    def dataset(self) -> Dataset:
        # netCDF4 leaves out variables of the types that it cannot read, with only a warning.
        skipped = filter(None, map(_SKIPPED.search, self.file.warnings))
        unreadable = {match[1]: _KINDS[match[2]] for match in skipped}
        variables = {}
        for path, variable in self._members("variables").items():
            if isinstance(variable.datatype, netCDF4.CompoundType):
                unreadable[path] = "compound"
            elif isinstance(variable.datatype, netCDF4.VLType) and variable.dtype is not str:
                unreadable[path] = "ragged"
            else:
                variables[path] = self._variable(path, variable)
        return Dataset(
            name=self.file.name,
            dims=self.lengths,
            variables=variables,
            groups={path: self._attrs(path, group) for path, group in self.groups.items()},
            unlimited=frozenset(path for path, dim in self.dims.items() if dim.isunlimited()),
            unreadable=unreadable,
            notes=tuple(self.notes),
            files=(self.file, *self.file.links.files.values()),
        )

    def _variable(self, path: str, variable: NcObject) -> Variable:
        group = group_of(path)
        dims = tuple(str(look_up(name, group, self.dims)) for name in variable.dimensions)
        attrs = self._attrs(path, variable)
        if path in self.classic:
            return Variable(dims, self.classic[path], attrs)
        enum = None
        if isinstance(kind := variable.datatype, netCDF4.EnumType):
            labels = {label: int(number) for label, number in kind.enum_dict.items()}
            enum = EnumType(look_up(kind.name, group, self.enums) or kind.name, labels)
        data = self._data(path, variable, tuple(self.lengths[dim] for dim in dims))
        return Variable(dims, data, attrs, enum, big_endian=variable.endian() == "big")

    def _data(self, path: str, variable: NcObject, shape: Shape) -> Array:
        dtype = TEXT if variable.dtype is str else np.dtype(variable.dtype.str).newbyteorder("=")
        if dtype == TEXT and self.is_plain_hdf5:
            # netCDF takes types that it does not know, such as float16, for strings.
            with self.file.through_h5py() as root:
                own = open_object(root, path).dtype
            dtype = own.newbyteorder("=") if own.kind in "iuf" else dtype
        if sources := self.file.links.sources.get(path):
            return LinkedArray(self.file, path, shape, dtype, sources)
        may_be_narrow = len(shape) > 1 and variable.get_dims()[1].isunlimited()  # see ShortArray
        if is_read_with_header(shape) and not (self.is_plain_hdf5 or may_be_narrow):
            values = np.empty(shape, dtype)
            try:
                if values.size:
                    if dtype == TEXT:
                        self.file.fetch(path, whole(shape))
                    values[...] = stored_values(variable, ())
                return InMemory(values)
            except RuntimeError as error:
                # A filter matters only if the variable is wanted. Older netCDF fails on unwritten strings.
                if NO_FILTER not in str(error) and dtype != TEXT:
                    raise
        chunks = variable.chunking()
        return Hdf5Array(self.file, path, shape, dtype, tuple(chunks) if isinstance(chunks, list) else None)

    def _attrs(self, path: str, owner: NcObject) -> Attrs:
        attrs = {}
        for name in owner.ncattrs():
            try:
                # Latin-1 hands over the bytes unchanged; netCDF4's UTF-8 would replace those it cannot read.
                attrs[name] = _attr_value(owner.getncattr(name, encoding="latin-1"))
            except (KeyError, TypeError):
                with self.file.through_h5py() as root:
                    attrs[name] = _attr_as_json(_owner(root, path, isinstance(owner, netCDF4.Variable)), name)
                self.notes.append(
                    f"the attribute {path}:{name} has a type of its own, and is kept as JSON text"
                )
        return attrs


def _groups(group: NcObject) -> Iterator[tuple[str, NcObject]]:
    yield group.path[1:], group
    for child in group.groups.values():
        yield from _groups(child)


def _attr_value(value: object) -> object:
    if isinstance(value, list):
        return [text.encode("latin-1").decode(errors="replace") for text in value]
    if isinstance(value, str):
        try:
            return value.encode("latin-1").decode()
        except UnicodeDecodeError:
            return value.encode("latin-1")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "V":
        raise TypeError("compound attribute")
    return value


def _attr_as_json(owner: NcObject, name: str) -> str:
    """A compound, ragged or opaque attribute, which netCDF4 cannot read or no layout can hold."""

    def plain(value: object) -> object:
        if isinstance(value, np.void):
            fields = value.dtype.names
            return {field: plain(value[field]) for field in fields} if fields else value.tobytes().hex()
        return list(map(plain, value)) if isinstance(value, np.ndarray) else plain_json(value)

    return json.dumps(plain(h5py.HLObject(owner).attrs[name]), default=str)


def _owner(root: NcObject, path: str, is_variable: bool) -> NcObject:
    return open_object(root, path) if is_variable else root[f"/{path}"].id


def _mark_string_attrs(dataset: Dataset, root: NcObject) -> None:
    """netCDF4 gives `char` and `string` attributes alike; HDF5 tells them apart."""
    owners = [(_owner(root, path, False), attrs) for path, attrs in dataset.groups.items()]
    owners += [(_owner(root, path, True), variable.attrs) for path, variable in dataset.variables.items()]
    for owner, attrs in owners:
        for name, value in attrs.items():
            kind = h5py.h5a.open(owner, name.encode()).get_type() if isinstance(value, str) else None
            if isinstance(kind, h5py.h5t.TypeStringID) and kind.is_variable_str():
                attrs[name] = StringAttr(value)
