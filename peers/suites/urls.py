"""200 NetCDF files behind HTTP at 30 ms a request: opening them, against `xr.open_mfdataset` over fsspec."""

import time
from contextlib import closing

from peers.harness import Target, script
from peers.inputs import small_files
from tests.web_server import WebServer


def run(harness, count=200):
    harness.install("dask", "fsspec[http]", "h5netcdf")
    folder, command = small_files(harness), script("open_urls.py")
    with closing(WebServer(folder)) as server:
        server.hook = lambda request: time.sleep(0.03)
        urls = [f"{server.url}/{it.name}" for it in sorted(folder.glob("*.nc"))[:count]]
        ways = ("gridtool", "xarray", "xarray parallel")
        timings = harness.race(f"{count} URLs: open", {way: [*command, way, *urls] for way in ways})
    speedup = min(timings[way].seconds for way in ways[1:]) / timings["gridtool"].seconds
    yield Target(f"{count} URLs: speed over open_mfdataset", speedup, "x", at_least=8)
