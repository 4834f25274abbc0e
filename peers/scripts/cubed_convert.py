"""cubed_convert.py SOURCE DEST: NetCDF to Zarr series with cubed, aiming at 300 MB."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cubed
import xarray as xr
import zarr

source, dest = sys.argv[1:]
lz4 = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
with TemporaryDirectory(dir=Path(dest).parent) as spill:
    spec = cubed.Spec(work_dir=spill, allowed_mem="200MB", zarr_compressor=None)
    dataset = xr.open_dataset(
        source,
        decode_cf=False,
        chunks={"time": 4},
        chunked_array_type="cubed",
        from_array_kwargs={"spec": spec},
    ).drop_encoding()
    chunks = (dataset.sizes["time"], 48, 48)
    encoding = {name: {"compressors": [lz4], "chunks": chunks} for name in dataset.data_vars}
    # A task for each band of rows, not for each chunk.
    bands = dataset.chunk({"time": -1, "latitude": 48, "longitude": -1}, chunked_array_type="cubed")
    bands.to_zarr(dest, encoding=encoding)
