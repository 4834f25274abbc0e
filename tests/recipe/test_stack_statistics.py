"""Single levels in a stack, its range and changes, and `--stats-period`, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from gridtool.conversion import budget, chunking, engine, plan
from gridtool.model.joined import Joined
from gridtool.recipe.computing import statistics
from tests.support import files_in, flip_bit, write_netcdf

HOURS = np.r_[0:30:6, 42:96:6]  # 2018 starts at 48
VALUES = np.random.default_rng(0).normal(1e4, 1, (len(HOURS), 3, 4, 5)).astype("f4")
VALUES[2, 0, 0, :3], VALUES[-1, 1] = (np.nan, np.inf, -np.inf), 3e4
BEFORE_2018 = HOURS < 48


def source(folder, steps=slice(None), values=VALUES, levels=(500, 700, 850), units="hPa", **more):
    variables = {
        "time": ("time", HOURS[steps], {"units": "hours since 2017-12-30"}),
        "level": ("level", list(levels), {"units": units}),
        "z": ("time level y x", values[steps]),
        **{name: ("time y x", it[steps]) for name, it in more.items()},
    }
    return write_netcdf(folder / f"{len(list(folder.glob('*.nc')))}.nc", variables)


def assert_statistics(path, holds=HOURS >= 0, values=VALUES, **options):
    data = np.where(np.isfinite(values), values, np.nan).astype("f8")[holds]
    changes, axes = np.diff(data, axis=0)[np.diff(HOURS[holds]) == 6], (0, 2, 3)
    wanted = {it: getattr(np, f"nan{it}")(data, axes) for it in ("mean", "std", "min", "max")}
    wanted |= {"diff_std": np.nanstd(changes, axes), "missing": np.isnan(data).sum(axes)}
    with gridtool.open_grid(path, **options) as grid:
        for name, it in wanted.items():
            np.testing.assert_allclose(grid[f"channel_{name}"][:], it, rtol=1e-10, err_msg=name)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(chunking, "_PART_BYTES", 4 * 4 * 60)
    monkeypatch.setattr(chunking, "_RAW_CHUNK_BYTES", 4 * 40)
    monkeypatch.setattr(statistics, "_LEAST_BAND_CELLS", 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.zarr", {"chunks": "time=2,y=2"}), ("a.raw", {}), ("a.raw", {"access": "series"})],
)
def test_changes_cross_every_edge_but_no_gap_by_any_route(tmp_path, small_parts, monkeypatch, name, options):
    file, plan_route = source(tmp_path), budget.plan_route
    gridtool.convert(file, tmp_path / name, stack="z", workers=1, **options)
    assert_statistics(tmp_path / name)
    for stage in "none", "memory", "spill":

        def route(array, layout, *rest, stage=stage):
            region = tuple(2 * it for it in layout.part)
            return replace(plan_route(array, layout, *rest), stage=stage, slab=layout.chunks, region=region)

        monkeypatch.setattr(
            budget, "plan_route", lambda *it: (route if len(it[0].shape) > 1 else plan_route)(*it)
        )
        gridtool.convert(file, other := tmp_path / f"{stage}{name}", stack="z", workers=3, **options)
        assert files_in(other) == files_in(tmp_path / name)


def test_the_period_lasts_through_edits(tmp_path, small_parts):
    store, files = tmp_path / "a.zarr", [source(tmp_path, slice(*it)) for it in ((0, 4), (4, 8), (8, None))]
    gridtool.convert(files[0], store, stack="z", stats_period="..2017", chunks="time=2")
    gridtool.convert(files[1], store, stack="z", append=True)
    gridtool.convert(files[2], store, stack="z", stats_period="..2017", append=True)
    assert_statistics(store, BEFORE_2018)
    assert_statistics(store, BEFORE_2018 & (HOURS > 0), isel="time=1:")
    assert gridtool.verify(store, against=files).ok
    (revised := VALUES.copy())[3] += 5
    gridtool.convert(source(tmp_path, slice(3, 4), revised), store, stack="z", update=True)
    assert_statistics(store, BEFORE_2018, revised)
    gridtool.convert(files[2], store, stack="z", stats_period="2018", update=True)
    assert_statistics(store, ~BEFORE_2018, revised)


def test_a_period_is_checked_and_time_may_run_backwards(tmp_path):
    file = source(tmp_path)
    assert_statistics(file, BEFORE_2018, stack="z", stats_period=slice(None, 2017), isel="time=::-1")
    for stack, period, message in (
        ("z", "..2016", "no step"),
        ("z", "soon", "soon"),
        (None, "2017", "--stack"),
    ):
        with pytest.raises(GridtoolError, match=message):
            gridtool.open_grid(file, stack=stack, stats_period=period)


@pytest.mark.parametrize(("levels", "units"), [((500, 700, 850), "hPa"), ((50000, 500, 85000), "Pa")])
def test_single_levels_come_in_the_order_given(tmp_path, levels, units):
    file = source(tmp_path, levels=levels, units=units, z700=VALUES[:, 0] + 1)
    gridtool.convert(file, store := tmp_path / "a.zarr", stack="z850,z700,z500", stack_dtype="float64")
    with gridtool.open_grid(store) as grid:
        assert grid["channel"][:].tolist() == ["z850", "z700", "z500"] and "z" not in grid.variables
        np.testing.assert_array_equal(
            grid["data"][:], np.stack([VALUES[:, 2], VALUES[:, 0] + 1, VALUES[:, 0]], 1)
        )
    assert gridtool.verify(store, against=file).ok
    with pytest.raises(GridtoolError, match="no level for z925; z has 500"):
        gridtool.open_grid(file, stack="z925")


@pytest.mark.parametrize(
    ("name", "key", "at"), [("a.raw", "channel_mean.npy", 4102), ("a.zarr", "channel_std/0", 3)]
)
def test_an_append_does_not_build_on_damaged_statistics(tmp_path, name, key, at):
    store, options = tmp_path / name, {"zarr_format": 2, "codec": "none"} if name == "a.zarr" else {}
    gridtool.convert(source(tmp_path, slice(4)), store, stack="z", **options)
    flip_bit(store / key, at)
    gridtool.convert(source(tmp_path, slice(4, None)), store, stack="z", append=True)
    assert_statistics(store)
    assert gridtool.verify(store).ok


@pytest.mark.parametrize(("had", "given"), [("z850,z500", "z850,z700,z500"), ("z500", "z700")])
def test_an_update_takes_single_levels(tmp_path, had, given):
    file, store = source(tmp_path), tmp_path / "a.zarr"
    gridtool.convert(file, store, stack=had)
    gridtool.convert(file, store, stack=given, update=True)
    levels = [0, 1] if had == "z500" else [2, 1, 0]
    assert_statistics(store, values=VALUES[:, levels])
    assert gridtool.verify(store, against=file).ok


def test_one_level_of_a_variable_that_was_stacked_whole(tmp_path):
    gridtool.convert(source(tmp_path, slice(4)), store := tmp_path / "a.zarr", stack="z")
    with pytest.raises(GridtoolError, match="choose its levels with --sel"):
        gridtool.convert(source(tmp_path), store, stack="z700", update=True)
    gridtool.convert(source(tmp_path), store, stack="z", sel={"level": "700..700"}, update=True)
    np.testing.assert_array_equal(xr.open_zarr(store).data.sel(channel="z700"), VALUES[:, 1])


@pytest.mark.parametrize("edit", ["append", "update"])
def test_a_level_does_not_continue_a_variable_of_its_name(tmp_path, edit):
    gridtool.convert(
        source(tmp_path, slice(4), z700=VALUES[:, 0]), tmp_path / "a.zarr", stack="z700", drop="z"
    )
    with pytest.raises(GridtoolError, match="z700 as a level"):
        gridtool.convert(source(tmp_path, slice(4, None)), tmp_path / "a.zarr", stack="z700", **{edit: True})


def test_single_levels_grow_and_keep_their_factors(tmp_path):
    files, options = [source(tmp_path, it) for it in (slice(4), slice(4, None))], {"stack": "z850,z_500"}
    for file in files:
        gridtool.convert(file, tmp_path / "a.zarr", append=True, scale="z=2", **options)
    assert_statistics(tmp_path / "a.zarr", values=2 * VALUES[:, [2, 0]])
    assert gridtool.verify(tmp_path / "a.zarr", against=files).ok
    assert gridtool.verify(tmp_path / "a.zarr", against=files[1]).ok


def test_a_variable_is_not_replaced_by_a_statistic(tmp_path):
    with pytest.raises(GridtoolError, match="needs the name channel_min"):
        gridtool.open_grid(source(tmp_path, channel_min=VALUES[:, 0]), stack="z")


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_step_between_two_parts_is_read_once(tmp_path, monkeypatch, steps):
    gridtool.convert(source(tmp_path), file := tmp_path / "maps.zarr", chunks="time=1,level=1")
    cells, read_into = [], Joined.read_into
    monkeypatch.setattr(Joined, "read_into", lambda *it: cells.append(it[2].size) or read_into(*it))
    monkeypatch.setattr(chunking, "_PART_BYTES", steps * VALUES[0].nbytes)
    monkeypatch.setattr(plan, "_SLAB_BYTES", VALUES[0, 0].nbytes)
    monkeypatch.delattr(engine.StagePool, "lend")  # a stage would cost the memory of many steps
    for workers in 3, 1:
        cells.clear()
        store = tmp_path / f"{workers}.zarr"
        gridtool.convert(file, store, stack="z", chunks="time=1,channel=1", workers=workers)
        assert workers > 1 or sum(cells) == VALUES.size
        assert_statistics(store)
    assert files_in(tmp_path / "3.zarr") == files_in(store)
