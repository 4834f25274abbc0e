"""Short runs, shifted blocks, huge values and other inputs that are seldom met."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import gridtool
from gridtool import GridtoolError
from tests.support import HOURS, write_netcdf


def hours(folder, start, stop):
    times = np.arange(start, stop)
    values = ("time x", times[:, None] + np.array([1.0, 2.0]))
    return write_netcdf(
        folder / f"{start}-{stop}.nc", {"time": ("time", times, HOURS), "tp": values, "t": values}
    )


@pytest.mark.parametrize("span", [(14, 20), (7, 12)])
def test_a_run_shorter_than_a_sum_is_no_filled_gap(tmp_path, span):
    store, options = tmp_path / "a.zarr", {"accumulate": "tp=4", "fill_gaps": True}
    files, new = [hours(tmp_path, *it) for it in [(0, 6), (12, 14), (30, 36)]], hours(tmp_path, *span)
    gridtool.convert(files, store, **options)
    with pytest.raises(GridtoolError, match="give the files for"):
        gridtool.convert(new, store, update=True, **options)
    gridtool.convert([files[1], new], store, update=True, **options)
    with gridtool.open_grid(store) as found, gridtool.open_grid([*files, new], **options) as wanted:
        np.testing.assert_array_equal(found["tp"][:], wanted["tp"][:])


def test_joined_means_must_line_up(tmp_path):
    for start in 0, 12, 14:
        gridtool.convert(hours(tmp_path, start, start + 12), tmp_path / f"{start}.zarr", coarsen="time=4")
    gridtool.convert([tmp_path / "12.zarr", tmp_path / "0.zarr"], tmp_path / "a.zarr")
    with pytest.raises(GridtoolError, match="do not line up"):
        gridtool.convert([tmp_path / "0.zarr", tmp_path / "14.zarr"], tmp_path / "b.zarr")


def test_values_whose_range_and_sum_overflow(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", {"v": ("y x", [[1.6e308, 1.6e308], [1.6e308, -1.6e308]])})
    assert "1.6e+08 x 1e300" in gridtool.plot(path, color=False).text
    if np.finfo(np.longdouble).maxexp > 1024:
        assert gridtool.info(path, stats=True)["stats"][0]["mean"] == pytest.approx(0.8e308)


@pytest.mark.parametrize("out", ["a.gidx", "a.json"])
def test_indexing_a_dangling_link(tmp_path, out):
    (tmp_path / "link.nc").symlink_to("gone.nc")
    with pytest.raises(GridtoolError, match=r"link\.nc is a link to nothing"):
        gridtool.index(tmp_path / "*.nc", out=tmp_path / out)


@pytest.mark.parametrize("command", [gridtool.info, gridtool.verify, gridtool.open_grid, gridtool.open_text])
@pytest.mark.parametrize("name", ["*.nc", "link.nc"])
def test_every_command_names_a_dangling_link(tmp_path, command, name):
    (tmp_path / "link.nc").symlink_to("gone.nc")
    with pytest.raises(GridtoolError, match=r"link\.nc is a link to nothing"):
        command(tmp_path / name)


def test_the_size_of_a_commit_leaves_out_history(tmp_path):
    source, dest = hours(tmp_path, 0, 4), tmp_path / "a.icechunk"
    gridtool.convert(hours(tmp_path, 0, 900), dest)
    fresh = gridtool.convert(source, tmp_path / "b.icechunk").stored_bytes
    assert fresh
    assert gridtool.convert(source, dest, overwrite=True).stored_bytes == fresh


def test_a_parquet_decimal_that_is_too_wide():
    with pytest.raises(GridtoolError, match="more than 38 digits"):
        gridtool.info(Path(__file__).parents[1] / "formats/parquet/wide_decimal.parquet")


def test_a_parquet_interval_is_refused_by_name(tmp_path, capfd):
    source = Path(__file__).parents[1] / "formats/parquet/interval.parquet"  # by DuckDB: 1, and 3 days
    with pytest.raises(GridtoolError, match="'wait' is an INTERVAL"):
        gridtool.convert(source, tmp_path / "a.zarr")
    assert not capfd.readouterr().err


def test_a_parquet_file_without_columns(tmp_path):
    pl.DataFrame().write_parquet(tmp_path / "a.parquet")
    with pytest.raises(GridtoolError, match="has no columns"):
        gridtool.convert(tmp_path / "a.parquet", tmp_path / "a.zarr")


def test_a_variable_that_joins_the_stack_leaves_no_folder(tmp_path):
    source, store = hours(tmp_path, 0, 4), tmp_path / "a.zarr"
    gridtool.convert(source, store, stack="t")
    assert (store / "tp").is_dir()
    gridtool.convert(source, store, stack="t,tp", update=True)
    assert not (store / "tp").exists()
