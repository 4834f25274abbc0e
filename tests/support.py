"""Small files for tests, and independent readings to hold gridtool's against."""

import warnings
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
import zarr

HOURS = {"units": "hours since 2000-01-01"}


def write_netcdf(path, variables, *, unlimited=(), attrs=None, format="NETCDF4"):
    """`variables` maps a name to (dims, values), then optionally attributes and createVariable's options."""
    with netCDF4.Dataset(path, "w", format=format) as root:
        root.setncatts(attrs or {})
        for name, (dims, values, *rest) in variables.items():
            own, options = (dict(it) for it in [*rest, {}, {}][:2])
            dims, values = dims.split(), np.asarray(values)
            for dim, length in zip(dims, values.shape, strict=True):
                if dim not in root.dimensions:
                    root.createDimension(dim, None if dim in unlimited else length)
            is_text = values.dtype.kind in "UO"
            options["fill_value"] = own.pop("_FillValue", None)
            variable = root.createVariable(name, str if is_text else values.dtype, dims, **options)
            variable.set_auto_maskandscale(False)
            variable.setncatts(own)
            if values.size:
                variable[...] = values.astype(object) if is_text else values
    return Path(path)


def field(*shape, seed=0, dtype="f4"):
    """Values that all differ and still compress."""
    steps = np.random.default_rng(seed).integers(1, 9, shape)
    return steps.cumsum().reshape(shape).astype(dtype)


def write_weather(path, steps=12, start=0, lats=9, lons=16, seed=0, **options):
    """A float field in zlib chunks of one step, and a packed one with a gap."""
    packed = (field(steps, lats, lons, seed=seed + 1, dtype="i8") % 30000).astype("i2")
    packed[0, 0, 0] = -32767
    packing = {"scale_factor": 0.25, "add_offset": 1e5, "_FillValue": np.int16(-32767), "units": "Pa"}
    zlib = {"zlib": True, "complevel": 1, "chunksizes": (1, lats, lons)}
    variables = {
        "time": ("time", np.arange(start, start + steps, dtype="i4"), HOURS),
        "lat": ("lat", np.linspace(80, -80, lats), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(lons) * 360 / lons, {"units": "degrees_east"}),
        "t2m": ("time lat lon", field(steps, lats, lons, seed=seed), {"units": "K"}, zlib),
        "msl": ("time lat lon", packed, packing),
    }
    return write_netcdf(path, variables, **options)


def walk_groups(group):
    yield group
    for child in group.groups.values():
        yield from walk_groups(child)


def stored_by_netcdf4(path):
    """Every variable's unmasked, unscaled values."""
    with netCDF4.Dataset(path) as root:
        root.set_auto_maskandscale(False)
        root.set_auto_chartostring(False)
        return {
            f"{group.path}/{name}".lstrip("/"): np.asarray(
                variable[...], object if variable.dtype is str else None
            )
            for group in walk_groups(root)
            for name, variable in group.variables.items()
        }


def stored_by_zarr(path):
    root = zarr.open_group(path, mode="r")
    return {
        name: np.asarray(it[...]) for name, it in root.members(max_depth=None) if isinstance(it, zarr.Array)
    }


def stored_by_tensorstore(path):
    import tensorstore

    driver = "zarr3" if (path / "zarr.json").exists() else "zarr"
    return tensorstore.open({"driver": driver, "kvstore": f"file://{path}/"}).result().read().result()


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        if values.dtype.kind in "OUT":
            assert found[name].tolist() == values.tolist(), name
        else:
            native = values.dtype.newbyteorder("=")
            assert found[name].dtype.newbyteorder("=") == native, name
            assert found[name].astype(native).tobytes() == values.astype(native).tobytes(), name


def physical_by_xarray(path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain = {"decode_times": False, "decode_timedelta": False, "concat_characters": False}
        with xr.open_dataset(path, **plain, **options) as dataset:
            return {name: variable.values for name, variable in dataset.variables.items()}


def assert_close(found, expected):
    """Equal to float32 rounding, with NaN in the same places."""
    assert np.shape(found) == np.shape(expected)
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=2e-7, atol=0)
    else:
        assert np.asarray(found).tolist() == np.asarray(expected).tolist()


def files_in(path):
    """Every file's bytes, by relative path."""
    files = [path] if path.is_file() else sorted(it for it in path.rglob("*") if it.is_file())
    return {str(file.relative_to(path)): file.read_bytes() for file in files}


def flip_bit(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 4
    path.write_bytes(data)
