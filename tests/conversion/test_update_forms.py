"""`--update` with sources that are packed, dated or described otherwise than the store."""

import pytest
import xarray as xr

import gridtool
from tests.conversion.test_update import field, files_of, held, saved, update


def packed(hours, offset):
    dataset = field(hours, "a")
    dataset["a"].encoding = {"dtype": "i2", "scale_factor": 0.001, "add_offset": offset, "_FillValue": -32767}
    return dataset


def filled(hours, fill):
    dataset = field(hours, "a").where(lambda it: it.x > 0)
    dataset["a"].encoding = {"_FillValue": fill - 100}
    return dataset


@pytest.mark.parametrize("form", [packed, filled])
def test_another_packing_unpacks_the_store_once(tmp_path, form):
    store, files = tmp_path / "s.zarr", [saved(tmp_path, form([2 * n, 2 * n + 1], n / 3)) for n in range(3)]
    for file in files[:2]:
        gridtool.convert(file, store, update=True, zarr_format=2, chunks={"time": 2})
    before = files_of(store)["a/0.0.0"]
    gridtool.convert(files[2], store, update=True)
    assert files_of(store)["a/0.0.0"] == before
    xr.testing.assert_allclose(held(store), xr.concat(map(xr.load_dataset, files), "time"), rtol=1e-6)
    gridtool.convert(files, once := tmp_path / "once.zarr")
    xr.testing.assert_identical(held(store), held(once))
    assert gridtool.verify(store, against=files).ok


def test_a_store_that_is_too_packed_to_round_is_refused(tmp_path):
    update(store := tmp_path / "s.zarr", packed([0], 0.0), keepbits=3)
    with pytest.raises(gridtool.GridtoolError, match="--unpack"):
        update(store, packed([1], 1.0), keepbits=3)


def test_an_earlier_file_brings_its_attributes_and_may_have_another_epoch(tmp_path):
    store, files = tmp_path / "s.zarr", []
    for hour in (5, 2):
        files.append(saved(tmp_path, field([hour, hour + 1]).assign_attrs(start=f"hour {hour}")))
        gridtool.convert(files[-1], store, update=True)
    assert held(store).attrs["start"] == "hour 2"
    assert gridtool.verify(store, against=files).ok
    assert not gridtool.verify(store, against=[files[0], saved(tmp_path, field([2, 3], seed=1))]).ok


def test_a_new_group_keeps_its_attributes(tmp_path):
    update(store := tmp_path / "s.zarr", field([0]))
    field([0]).to_netcdf(source := tmp_path / "groups.nc")
    xr.Dataset({"c": ("z", [1.0, 2.0])}, attrs={"title": "more"}).to_netcdf(source, "a", group="g")
    gridtool.convert(source, store, update=True)
    assert xr.open_zarr(store, group="g").attrs["title"] == "more"


@pytest.mark.parametrize("suffix", ["zarr", "raw"])
def test_the_gap_between_a_store_and_its_sources_is_filled(tmp_path, suffix):
    store, files = tmp_path / f"s.{suffix}", []
    for hours in ([4, 5, 6], [9, 10], [1], [8]):
        files.append(saved(tmp_path, field(hours)))
        gridtool.convert(files[-1], store, update=True, fill_gaps=True)
        assert gridtool.verify(store, against=files).ok
    expected = field([1, 4, 5, 6, 8, 9, 10]).reindex(time=field(range(1, 11))["time"])
    xr.testing.assert_equal(held(store), expected)
