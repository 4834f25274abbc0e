import netCDF4
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gridtool
from tests.support import stored_by_zarr

# Names that differ only in case, or are prefixes of one another, upset a plain sort.
PATHS = st.lists(st.sampled_from(["a", "A", "a-b", "b"]), max_size=4).map("/".join)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("zarr_format", [3, 2])
@settings(max_examples=12)
@given(tree=st.dictionaries(PATHS, st.sets(st.sampled_from("uv")), min_size=2, max_size=5))
@example(tree={"a": "v", "a/b/a": "v", "a/b/b": "v", "b/a": "v", "A/a": "", "": "u"})
def test_xarray_opens_any_tree_of_groups(new_folder, zarr_format, tree):
    folder, expected = new_folder(), {}
    with netCDF4.Dataset(folder / "a.nc", "w") as root:
        root.createDimension("n", 2)
        for path, names in tree.items():
            group = root.createGroup(path) if path else root
            group.title = f"/{path}"
            for name in sorted(names):
                expected[f"{path}/{name}".lstrip("/")] = values = [len(expected), -1]
                group.createVariable(name, "i4", "n")[:] = values
    gridtool.convert(folder / "a.nc", store := folder / "a.zarr", zarr_format=zarr_format)
    assert {name: it.tolist() for name, it in stored_by_zarr(store).items()} == expected
    whole = xr.open_datatree(store, engine="zarr")
    for path, names in tree.items():
        wanted = {name: expected[f"{path}/{name}".lstrip("/")] for name in names}
        for found in (xr.open_zarr(store, group=path or None, chunks=None), whole[f"/{path}"].dataset):
            assert {name: it.values.tolist() for name, it in found.items()} == wanted
            assert found.attrs["title"] == f"/{path}"
