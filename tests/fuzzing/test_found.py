"""What longer runs of the fuzzer have found."""

import json

import numpy as np
import pytest

import gridtool
from gridtool.errors import DamageError, GridtoolError
from gridtool.io.files import OpenFile
from tests.formats.grib_messages import decoded, field
from tests.fuzzing.grids import hdf5_header
from tests.fuzzing.targets import cells, small_weather, written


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


@pytest.mark.parametrize("seed", [17, 365, 691])
def test_an_hdf5_header_that_contradicts_itself_is_refused(tmp_path, seed):
    hdf5_header(tmp_path, "resealed").try_case(seed)


def test_the_padding_of_a_grib_1_bitmap_is_never_points(tmp_path):
    """If the count of unused bits is zero, ecCodes gives 16 values for these 12 points."""
    sound = field(1, bitmapPresent=1)
    assert sound[95] == 4
    with gridtool.open_grid(written(tmp_path / "in.grib", sound[:95] + b"\0" + sound[96:])) as grid:
        (name,) = (it for it in grid if grid[it].dtype == "f4")
        assert grid[name][...].ravel().tolist() == decoded(sound).tolist()


def test_a_garbled_global_heap_is_refused(tmp_path):
    data = small_weather(tmp_path, 0).read_bytes()
    at = data.index(b"GCOL") + 16
    with pytest.raises(DamageError, match=r"in\.nc .* heap"):
        cells(written(tmp_path / "in.nc", data[:at] + bytes(16) + data[at + 16 :]))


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
