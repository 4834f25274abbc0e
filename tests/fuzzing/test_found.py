"""What longer runs of the fuzzer have found."""

import itertools
import json
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool.errors import DamageError, GridtoolError
from gridtool.io.files import OpenFile
from tests.formats.grib_messages import decoded, field
from tests.fuzzing.grids import hdf5_header
from tests.fuzzing.records import records, stations_of
from tests.fuzzing.targets import archive, cells, small_weather, written
from tests.web_server import WebServer


def with_lead(*octets):
    """The unit of time, P1, P2 and the time range indicator."""
    message = field(1)
    return message[:25] + bytes(octets) + message[29:]


@pytest.mark.parametrize(
    ("octets", "seconds"),
    [
        ((0, 1, 0, 0), 60),
        ((0, 1, 44, 10), 300 * 60),
        ((0, 15, 45, 4), 45 * 60),
        ((13, 1, 0, 0), 900),
        ((14, 3, 0, 0), 5400),
        ((254, 30, 0, 0), 30),
        ((255, 0, 0, 0), 0),
    ],
)
def test_grib_1_leads_in_parts_of_an_hour(tmp_path, octets, seconds):
    with gridtool.open_grid(written(tmp_path / "in.grib", with_lead(*octets))) as grid:
        assert grid["time"][0] == np.datetime64("2024-01-01T00:00:00").astype(int) + seconds


@pytest.mark.parametrize("unit", [8, 17, 100])
def test_an_unknown_unit_of_time_is_refused(tmp_path, unit):
    with pytest.raises(DamageError, match=f"in.grib .* offset 132: its unit of time, {unit},"):
        cells(written(tmp_path / "in.grib", field(1) + with_lead(unit, 1, 0, 0)))


@pytest.mark.parametrize(("edition", "points"), [(1, 1), (2, 0)])
def test_a_gaussian_row_of_under_two_points_is_refused(tmp_path, edition, points):
    message = field(sample=f"reduced_gg_pl_32_grib{edition}")
    rows = decoded(message, "pl").astype(">u2").tobytes()
    with pytest.raises(DamageError, match="Gaussian"):
        cells(written(tmp_path / "in.grib", message.replace(rows, points.to_bytes(2) + rows[2:])))


def test_a_local_section_that_overruns_the_grid_is_refused(tmp_path):
    message = field(1, paramId=130)
    with pytest.raises(DamageError, match="offset 132"):
        cells(written(tmp_path / "in.grib", field(1) + message[:48] + b"\x09" + message[49:]))


@pytest.mark.parametrize("seed", [17, 147, 280, 365, 691])
def test_an_hdf5_header_that_contradicts_itself_is_refused(tmp_path, seed):
    hdf5_header(tmp_path, "resealed").try_case(seed)


def test_the_padding_of_a_grib_1_bitmap_is_never_points(tmp_path):
    """If the count of unused bits is zero, ecCodes gives 16 values for these 12 points."""
    sound = field(1, bitmapPresent=1)
    assert sound[95] == 4
    with gridtool.open_grid(written(tmp_path / "in.grib", sound[:95] + b"\0" + sound[96:])) as grid:
        (name,) = (it for it in grid if grid[it].dtype == "f4")
        assert grid[name][...].ravel().tolist() == decoded(sound).tolist()


def with_an_enum(path):
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("sky", file.createEnumType("u1", "kind", {"clear": 0}), "time", fill_value=0)


def with_strings(path, count):
    with netCDF4.Dataset(path, "a") as file:
        file.createDimension("station", count)
        file.createVariable("name", str, "station")[:] = np.full(count, "Oslo" * 9, object)


def with_a_string_as_fill(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("name", (9000,), h5py.string_dtype(), fillvalue=b"none")


def with_an_empty_fill_in_its_own_heap(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createVariable("name", str)


def behind_a_link(path):
    with h5py.File(path.with_name("top.nc"), "w") as file:
        file["t2m"] = h5py.ExternalLink(path.name, "t2m")
    return path.with_name("top.nc")


def with_strings_behind(path, is_virtual):
    with h5py.File(path, "w") as file:
        file["name"] = np.full(9000, "Oslo" * 9, h5py.string_dtype())
    with h5py.File(path.with_name("top.nc"), "w") as file:
        if is_virtual:
            layout = h5py.VirtualLayout((9000,), h5py.string_dtype())
            layout[:] = h5py.VirtualSource(path.name, "name", (9000,), h5py.string_dtype())
            file.create_virtual_dataset("name", layout)
        else:
            file["name"] = h5py.ExternalLink(path.name, "name")
    return path.with_name("top.nc")


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (Path.touch, "disk"),
        (Path.touch, "tar"),
        (Path.touch, "web"),
        (with_an_enum, "disk"),
        (partial(with_strings, count=300), "disk"),
        (partial(with_strings, count=9000), "disk"),
        (with_a_string_as_fill, "disk"),
        (with_an_empty_fill_in_its_own_heap, "disk"),
        (behind_a_link, "disk"),
        (partial(with_strings_behind, is_virtual=False), "disk"),
        (partial(with_strings_behind, is_virtual=True), "disk"),
    ],
)
def test_a_garbled_global_heap_is_refused(tmp_path, change, place):
    """HDF5 would never return."""
    top = change(path := small_weather(tmp_path, 0))
    at = (data := path.read_bytes()).rindex(b"GCOL") + 16
    written(path, data := data[:at] + bytes(16) + data[at + 16 :])
    with ExitStack() as stack, pytest.raises(DamageError, match=r"part0\.nc .* heap"):
        if place == "tar":
            top = written(tmp_path / "in.tar", archive("tar", {path.name: data}))
        if place == "web":
            top = f"{stack.enter_context(closing(WebServer(tmp_path))).url}/{path.name}"
        cells(top or path)


def test_a_range_from_a_damaged_index_cannot_be_negative(tmp_path):
    file = OpenFile(written(tmp_path / "in.bin", bytes(9)), "in.bin")
    with pytest.raises(DamageError):
        file.read(4, -1)
    with pytest.raises(DamageError):
        file.read_into(-4, bytearray(2))


@pytest.mark.parametrize("change", [{"fill_value": 2**40}, {"chunks": [2**31, 2**9]}])
def test_zarr_metadata_out_of_range_is_refused(tmp_path, change):
    array = {"shape": [2, 2], "chunks": [2, 2], "dtype": "|u1", "zarr_format": 2, "order": "C"}
    array |= {"compressor": {"id": "zlib", "level": 1}, "filters": None, "fill_value": None}
    (store := tmp_path / "in.zarr").mkdir()
    written(store / ".zarray", json.dumps(array | change).encode())
    written(store / "0.0", bytes(4))
    with pytest.raises(GridtoolError, match=r"in\.zarr"):
        cells(store)


def test_counts_that_would_make_polars_end_the_process_are_refused(tmp_path):
    import polars as pl

    pl.DataFrame({"a": [0, 1, 2] * 9}).write_parquet(path := tmp_path / "in.parquet")
    sound, vast = path.read_bytes(), b"\xfe\xff\xff\xff\x07"
    changes = {
        b"\x2c\x15\x36": b"\x2c\x15\x7f",  # a page's values
        b"\x4c\x15\x06": b"\x4c\x15" + vast,  # a dictionary's
        b"\x16\x36\x19\x1c": b"\x16\x36\x19\xfc" + vast,  # the row groups
        b"\x16\x36\x19": b"\x16\x34\x19",  # the file's rows
    }
    for (old, new), read in itertools.product(changes.items(), (cells, records, stations_of)):
        at = sound.index(old)
        path.unlink()
        with pytest.raises(DamageError, match=r"in\.parquet is damaged"):
            read(written(path, sound[:at] + new + sound[at + len(new) :]))
