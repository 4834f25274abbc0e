"""`xarray.open_dataset(path, engine="gridtool")`. The rest of gridtool loads only once it is chosen."""

from typing import Any

import xarray

from gridtool.grid.xarray_view import GridEngine


class GridtoolBackend(GridEngine):
    description = "Open NetCDF (one file or a glob), Zarr or gridtool's raw layout, decoding on threads"

    def guess_can_open(self, filename_or_obj: object) -> bool:
        return False  # only when asked for by name

    def _grid(self, given: Any, group: str | None, options: dict[str, Any] | None) -> Any:
        from gridtool.grid.reader import Grid, open_grid

        if isinstance(given, Grid):
            return given
        return open_grid(given, group=group or "", **{"cache": 0, **(options or {})})

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xarray.Dataset]:
        root = self._grid(filename_or_obj, options.pop("group", None), options.pop("grid_options", None))
        grids = [("/", root)]
        for path, grid in grids:
            grids += [(f"{path.rstrip('/')}/{name}", group) for name, group in grid.groups.items()]
        return {path: self.open_dataset(grid, **options) for path, grid in grids}

    def open_datatree(self, filename_or_obj: object, **options: Any) -> "xarray.DataTree":
        return xarray.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))
