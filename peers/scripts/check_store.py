"""check_store.py SOURCE STORE [STRIDE]: fail unless xarray reads the source's values from the store.

SOURCE is a file, or a folder with a file for each step. STRIDE thins the rows read from a large store.
"""

import sys
from pathlib import Path

import xarray as xr

source, store, stride = Path(sys.argv[1]), Path(sys.argv[2]), int(*sys.argv[3:] or [1])


def sample(steps):
    """Steps that cross every chunk of a series layout, and the ends and middle of a maps layout."""
    return [0, steps // 2, steps - 1]


if source.is_dir():
    files = sorted(source.glob("*.nc"))
    steps = len(files)
    expected = xr.concat([xr.load_dataset(files[step]) for step in sample(steps)], "time")
else:
    whole = xr.open_dataset(source)
    steps = whole.sizes["time"]
    expected = whole.isel(time=sample(steps)).load()

if store.suffix == ".icechunk":
    import icechunk

    repository = icechunk.Repository.open(icechunk.local_filesystem_storage(str(store)))
    actual = xr.open_dataset(repository.readonly_session("main").store, engine="zarr", consolidated=False)
else:
    actual = xr.open_dataset(store, engine="zarr")
assert actual.sizes["time"] == steps
rows = {"latitude": slice(None, None, stride)}
xr.testing.assert_equal(actual.isel(rows | {"time": sample(steps)}), expected.isel(rows))
