"""open_urls.py WAY URL...: open one-step files as one dataset, and check that it has every step."""

import sys

way, *urls = sys.argv[1:]
if way == "gridtool":
    import gridtool

    steps = gridtool.open_grid(urls)["t2m"].shape[0]
else:
    import fsspec
    import xarray as xr

    web = fsspec.filesystem("http")
    unchecked = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    files = [web.open(url) for url in urls]
    options = {"combine": "nested", "concat_dim": "time", "parallel": "parallel" in way, **unchecked}
    steps = xr.open_mfdataset(files, engine="h5netcdf", **options)["t2m"].shape[0]
if steps != len(urls):
    sys.exit(f"{way} found {steps} steps in {len(urls)} files")
