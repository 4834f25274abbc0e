"""Describe a NetCDF-4 file after another of the same form, which is several times faster than the libraries.

The files of a series mostly differ only in their cells, in where those lie, and in the values of a few
attributes. What a header means is still for the libraries to say: they read the file that is the pattern.
"""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.formats.netcdf.chunk_tree import maker_like
from gridtool.formats.netcdf.hdf5 import Hdf5Array
from gridtool.formats.netcdf.library import NetcdfFile, stored_name
from gridtool.formats.netcdf.outline import SURPRISES, Outline, UnusualError, expect
from gridtool.io.files import OpenFile
from gridtool.model.arrays import TEXT, Array, InMemory
from gridtool.model.boxes import whole
from gridtool.model.dataset import Attrs, Dataset, Variable, same_attr

# Makes an array of another file, given the address of its cells or of its tree of chunks.
_Maker = Callable[[NetcdfFile, Outline, int], Array]
_NO_CELLS = InMemory(np.empty(0))


@dataclass
class _Form:
    """What is known of the files of one form. A pattern costs an opening, so the first file makes none."""

    sightings: int = 0
    pattern: "_Pattern | None" = None


@lru_cache(8)  # months have four lengths, and a series may be split by variable
def _form(key: Hashable) -> _Form:
    return _Form()


def described(
    file: NetcdfFile, options: Hashable, by_libraries: Callable[[Outline | None], Dataset]
) -> Dataset:
    """What `by_libraries` would return, which must depend on nothing but the file and `options`."""
    outline = None
    with suppress(*SURPRISES):
        outer, start = (opened := file.open()).underlying()
        if isinstance(outer, OpenFile):
            outline = Outline(outer.fd, opened.size, start)
    if outline is None:
        return by_libraries(None)
    form = _form((options, outline.form))
    if form.pattern:
        with suppress(GridtoolError, *SURPRISES):
            dataset = form.pattern.applied(file, outline)
            file.check()
            return dataset
    dataset = by_libraries(outline)
    form.sightings += 1
    if form.sightings == 2:
        with suppress(GridtoolError, *SURPRISES):
            form.pattern = _Pattern(file, outline, dataset)
    return dataset


class _Pattern:
    """It holds nothing that leads to its own file, and shares nothing that a caller could change."""

    def __init__(self, file: NetcdfFile, outline: Outline, dataset: Dataset) -> None:
        expect(not dataset.notes and not dataset.unreadable)
        self._stored_attrs = outline.attrs
        self._names = {path: stored_name(path, outline.addresses) for path in dataset.variables}
        self._makers = {
            path: _maker(file, outline, path, self._names[path], it) for path, it in dataset.variables.items()
        }
        variables = dataset.variables.items()
        self._dataset = replace(
            dataset,
            dims=dict(dataset.dims),
            variables={path: replace(it, data=_NO_CELLS, attrs=_copied(it.attrs)) for path, it in variables},
            groups={path: _copied(attrs) for path, attrs in dataset.groups.items()},
            files=(),
        )
        file.check()

    def applied(self, file: NetcdfFile, outline: Outline) -> Dataset:
        own, variables = self._dataset, {}
        groups = {path: _copied(attrs) for path, attrs in own.groups.items()}
        owners = dict(groups)
        for path, it in own.variables.items():
            name = self._names[path]
            data = self._makers[path](file, outline, outline.addresses[name] or 0)
            owners[name] = _copied(it.attrs)
            variables[path] = Variable(it.dims, data, owners[name], big_endian=it.big_endian)
        if outline.attrs != self._stored_attrs:
            for (owner, name), stored in outline.attrs.items():
                if stored != (before := self._stored_attrs[owner, name]):
                    # The libraries act on their own attributes, which they hide or name with an underscore.
                    old = owners[owner][name]
                    expect(not name.startswith("_") and same_attr(_value_like(old, before), old))
                    owners[owner][name] = _value_like(old, stored)
        return Dataset(file.name, dict(own.dims), variables, groups, own.unlimited, files=(file,))


def _copied(attrs: Attrs) -> Attrs:
    return {name: copy(it) if isinstance(it, (np.ndarray, list)) else it for name, it in attrs.items()}


def _value_like(old: object, stored: bytes) -> object:
    if isinstance(old, str):
        text = stored.rstrip(b"\0").decode()
        expect(text and "\0" not in text)
        return type(old)(text)
    if isinstance(old, np.ndarray | np.number):
        expect(old.byteswap().tobytes() != old.tobytes() or old.itemsize == 1)  # shows the byte order
        values = np.frombuffer(stored, old.dtype).copy()
        return values if old.shape else values[0]
    raise UnusualError


def _maker(file: NetcdfFile, outline: Outline, path: str, name: str, variable: Variable) -> _Maker:
    data, is_written = variable.data, outline.addresses[name] is not None
    if isinstance(data, Hdf5Array):
        return _on_demand(data)
    shape, dtype = data.shape, data.dtype
    if dtype == TEXT:
        expect(is_written and name not in outline.chunked and "_Encoding" not in variable.attrs)
        count = math.prod(shape)
        return lambda _, outline, at: InMemory(np.array(outline.strings(at, count), dtype).reshape(shape))
    if not is_written:  # such as a grid mapping
        fills = cast(InMemory, data).values.copy()
        return lambda *_: InMemory(fills.copy())
    make = maker_like(Hdf5Array(file, path, shape, dtype, None).reader)

    def read(file: NetcdfFile, outline: Outline, address: int) -> Array:
        make(file, path, address).read_into(whole(shape), values := np.empty(shape, dtype))
        return InMemory(values)

    return read


def _on_demand(model: Hdf5Array) -> _Maker:
    description, make_reader = (model.name, model.shape, model.dtype, model.chunks), None
    with suppress(UnusualError):
        make_reader = maker_like(model.known_reader)

    def make(file: NetcdfFile, outline: Outline, address: int) -> Array:
        array = Hdf5Array(file, *description)
        if not (make_reader and array.locate_by(make_reader, address)):  # then it is left to the first read
            array.note_storage(outline)
        return array

    return make
