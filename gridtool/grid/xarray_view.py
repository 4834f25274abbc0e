"""A grid as an xarray dataset.

xarray imports this whenever it looks for engines, so the rest of gridtool loads only once it is chosen.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

if TYPE_CHECKING:
    from gridtool.grid.reading.fetcher import Key
    from gridtool.grid.reading.session import Session

# Dask's cost is by the task, so it is offered small chunks in groups of this many bytes.
_SMALLEST_TASK_BYTES = 4 << 20


class _SharedGrid:
    """What the variables of one dataset share."""

    def __init__(self, session: Session) -> None:
        self.session = session

    @cached_property
    def token(self) -> str:
        return self.session.state()


class GridtoolVariable(xarray.Variable):
    """xarray names a Dask array by the path as it was typed and its time, which says too little of a glob
    or a store. It gives an engine no say in that, so this adds the files and their stamps to the name.
    """

    __slots__ = ()

    def chunk(self, *args: Any, **options: Any) -> Any:
        data: Any = self._data
        while hasattr(data, "array"):  # xarray's lazy wrappers
            data = data.array
        given = options.get("from_array_kwargs") or {}
        if isinstance(data, _LazyArray) and given.get("name"):
            options["from_array_kwargs"] = given | {"name": f"{given['name']}{data.source.token}"}
        return xarray.Variable(self.dims, self._data, self.attrs, self.encoding).chunk(*args, **options)


class _LazyArray(BackendArray):
    def __init__(self, source: _SharedGrid, key: Key) -> None:
        self.source, self._key = source, key
        variable = source.session.fetcher.variable(key)
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> object:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, items: tuple[object, ...]) -> Any:
        from gridtool.grid.reading.indexing import outer_selection

        return self.source.session.read([self._key], [outer_selection(items, self.shape)], [None])[0]


class GridEngine(BackendEntrypoint):
    """The engine for a grid that is open."""

    def _grid(self, given: object, group: str | None, options: dict[str, Any] | None) -> Any:
        return given

    def open_dataset(
        self,
        filename_or_obj: object,
        *,
        drop_variables: str | Iterable[str] | None = None,
        mask_and_scale: bool = True,
        decode_times: bool = True,
        concat_characters: bool = True,
        decode_coords: bool | Literal["coordinates", "all"] = True,
        use_cftime: bool | None = None,
        decode_timedelta: bool | None = None,
        group: str | None = None,
        grid_options: dict[str, Any] | None = None,
    ) -> xarray.Dataset:
        """`grid_options` go to `open_grid`. There is no cache unless they ask for one."""
        from gridtool.grid.reading.fetcher import Key
        from gridtool.model.dataset import base_name, group_of

        grid = self._grid(filename_or_obj, group, grid_options)
        session, source = grid.session, _SharedGrid(grid.session)
        # Physical values are gridtool's own; a choice made variable by variable is left to xarray.
        paths = [path for path in session.dataset.variables if group_of(path) == grid.group]
        keys = [Key(path, mask_and_scale is True) for path in paths]
        variables: Any = {base_name(key.name): _variable(source, key, bool(decode_times)) for key in keys}
        variables, attrs, coordinates = xarray.conventions.decode_cf_variables(
            variables,
            grid.attrs,
            drop_variables=drop_variables,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )
        variables = {
            name: GridtoolVariable(it.dims, it._data, it.attrs, it.encoding) for name, it in variables.items()
        }
        labels = [name for name, it in variables.items() if name in coordinates or it.dims == (name,)]
        coords = {name: variables.pop(name) for name in labels}
        # xarray builds the indexes itself, unless it was told not to.
        dataset = xarray.Dataset(variables, xarray.Coordinates(coords, indexes={}), attrs)
        dataset.encoding["unlimited_dims"] = {*map(base_name, session.dataset.unlimited)} & {*dataset.dims}
        dataset.set_close(None if grid is filename_or_obj else grid.close)
        return dataset


def _variable(source: _SharedGrid, key: Key, decodes_times: bool) -> Any:
    from gridtool.formats.zarr.attrs import blocking_attrs
    from gridtool.model.boxes import grow
    from gridtool.model.dataset import base_name
    from gridtool.model.times import unambiguous_units

    session = source.session
    variable = session.fetcher.variable(key)
    dims, array = tuple(map(base_name, variable.dims)), variable.data
    attrs, encoding = dict(variable.attrs), dict[str, object]()
    if decodes_times:
        if " since " in variable.text("units"):
            attrs["units"] = unambiguous_units(attrs["units"])
        for name in blocking_attrs(session.dataset, key.name) & attrs.keys():
            attrs[f"original_{name}"] = attrs.pop(name)
    if key.decode and variable.dtype.kind == "f" and "_FillValue" in attrs:
        encoding["_FillValue"] = attrs.pop("_FillValue")  # NaN, so there is nothing left to mask
    if array.is_chunked:
        chunks = grow(array.tiling.largest, array.shape, _SMALLEST_TASK_BYTES // array.dtype.itemsize)
        encoding["preferred_chunks"] = dict(zip(dims, chunks, strict=True))
    return xarray.Variable(dims, indexing.LazilyIndexedArray(_LazyArray(source, key)), attrs, encoding)
