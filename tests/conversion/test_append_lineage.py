"""Appends, copies and checks keep the meaning of derived and selected values."""

import json
import shutil
import tracemalloc
from itertools import pairwise

import netCDF4
import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.store.manifest import write_document
from tests.conversion.test_append import Killed, killed_at, values_in
from tests.support import HOURS, files_in, write_netcdf


def hours(folder, times, name=None, offset=0):
    times = np.array(times)
    values = (times[:, None, None] + offset + np.arange(6).reshape(2, 3) / 7).astype("f4")
    variables = {
        "time": ("time", times.astype("i4"), HOURS),
        "tp": ("time y x", values),
        "t": ("time y x", values + 273),
    }
    return write_netcdf(folder / (name or f"{times[0]:03}.nc"), variables)


def forget(store):
    """As 0.1.0 wrote it."""
    document = json.loads((store / "gridtool.json").read_text())
    for record in ("lineage", "fingerprints"):
        document["content"].pop(record, None)
    write_document(store, document)


def assert_same(found, expected):
    found, expected = values_in(found), values_in(expected)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if name in ("channel_mean", "channel_std", "channel_diff_std"):
            np.testing.assert_allclose(found[name], values, rtol=1e-9)
        else:
            np.testing.assert_array_equal(found[name], values)


@pytest.fixture
def days(tmp_path):
    return [hours(tmp_path, range(6 * n, 6 * n + 6)) for n in range(3)]


@pytest.mark.parametrize("seed", range(6))
def test_any_split_of_files_into_appends_equals_one_conversion(tmp_path, seed):
    random = np.random.default_rng(seed)
    steps, suffix = int(random.integers(2, 5)), (".zarr", ".raw")[seed % 2]
    times = np.cumsum([*[1] * 12, *random.choice([1, 1, 1, 6, 6], 12)])
    cuts = [12, *sorted(random.choice(range(13, 24), 6, replace=False))]
    parts = np.split(times, cuts)
    files = [hours(tmp_path, it) for it in parts]
    options = {"accumulate": {"tp": steps}, "scale": "tp=3", "stack": "t,tp" if seed % 3 == 0 else None}
    whole, grown = tmp_path / f"whole{suffix}", tmp_path / f"grown{suffix}"
    gridtool.convert(files, whole, **options)
    start = 0
    for stop in [*sorted(random.choice(range(1, 8), 3, replace=False)), 8]:
        lead = next(n for n in range(start, -1, -1) if not n or sum(map(len, parts[n:start])) >= steps - 1)
        notes = gridtool.convert(files[lead:stop], grown, append=True, **options).notes
        assert not any("first new sums" in note for note in notes)
        start = stop
    assert_same(grown, whole)
    assert gridtool.verify(grown, against=files).ok
    found = values_in(grown)
    expected = [
        3 * times[n - steps + 1 : n + 1].sum()
        if n >= steps - 1 and times[n] - times[n - steps + 1] < steps
        else np.nan
        for n in range(len(times))
    ]
    np.testing.assert_array_equal(
        (found["data"][:, 1] if "data" in found else found["tp"])[:, 0, 0], expected
    )


@pytest.mark.parametrize("is_released", [False, True])
def test_a_gap_is_judged_by_the_step_of_the_store(tmp_path, is_released):
    dest = tmp_path / "a.zarr"
    gridtool.convert(hours(tmp_path, range(4)), dest, accumulate="tp=2")
    if is_released:
        forget(dest)
    notes = gridtool.convert(hours(tmp_path, [3, 9]), dest, append=True, accumulate="tp=2").notes
    np.testing.assert_array_equal(values_in(dest)["tp"][:, 0, 0], [np.nan, 1, 3, 5, np.nan])
    assert "1 of the 1 sums of tp are missing: they lack evenly spaced steps" in notes


def test_sums_over_another_step_are_refused(tmp_path):
    gridtool.convert(hours(tmp_path, [0, 9]), tmp_path / "a.zarr", accumulate="tp=2")
    with pytest.raises(GridtoolError, match=r"steps of 9:00:00.*steps of 1:00:00"):
        gridtool.convert(hours(tmp_path, range(9, 14)), tmp_path / "a.zarr", append=True, accumulate="tp=2")


def test_notes_tell_of_missing_sums_only_where_there_are_some(days, tmp_path):
    dest, options = tmp_path / "a.zarr", {"append": True, "accumulate": "tp=3"}
    gridtool.convert(days[0], dest, isel="time=2::3", **options)
    assert not any("sums" in it for it in gridtool.convert(days[1], dest, isel="time=2::3", **options).notes)
    assert np.isfinite(values_in(dest)["tp"]).all()
    assert any("give the last old file" in it for it in gridtool.convert(days[2], dest, **options).notes)
    (note,) = [
        it for it in gridtool.convert(hours(tmp_path, range(50, 56)), dest, **options).notes if "sums" in it
    ]
    assert "old file" not in note


@pytest.mark.parametrize("stack", [None, "t,tp"])
def test_what_is_not_summed_is_compared_at_the_first_repeated_steps(tmp_path, stack):
    options = {"append": True, "accumulate": "tp=2", "stack": stack}
    gridtool.convert(hours(tmp_path, range(4)), tmp_path / "a.zarr", **options)
    with pytest.raises(GridtoolError, match="other values"):
        gridtool.convert(hours(tmp_path, [3, 4], offset=1), tmp_path / "a.zarr", **options)


@pytest.mark.parametrize(
    ("option", "stack", "is_released"),
    [
        ({"accumulate": "tp=3"}, "t,tp", False),
        ({"accumulate": "tp=3"}, "t,tp", True),
        ({"accumulate": "tp=3"}, None, True),
        ({"scale": "tp=1000"}, None, True),
        ({"keepbits": 4}, None, False),
    ],
)
def test_a_copy_of_a_copy_takes_the_same_append_and_no_other(days, tmp_path, option, stack, is_released):
    first, second, third, whole = (tmp_path / it for it in ("a.zarr", "b.raw", "c.zarr", "whole.zarr"))
    gridtool.convert(days[:2], first, stack=stack, **option)
    if is_released:
        forget(first)
        assert gridtool.convert(days[:2], first, stack=stack, **option).status == "up to date"
    gridtool.convert(first, second, isel="time=3:")
    gridtool.convert(second, third)
    assert gridtool.verify(second, against=first).ok and gridtool.verify(third, against=second).ok
    with pytest.raises(GridtoolError, match=f"converted with --{next(iter(option))}"):
        gridtool.convert(days[2], third, append=True, stack=stack, unpack=True)
    for dest in (third, first):
        gridtool.convert(days[1:], dest, append=True, stack=stack, unpack=True, **option)
    gridtool.convert(days, whole, stack=stack, isel="time=3:", **option)
    assert_same(third, whole)
    assert gridtool.verify(third, against=first).ok and gridtool.verify(third, against=days).ok


def test_what_was_derived_follows_renames_drops_and_channels(days, tmp_path):
    store, stacked = tmp_path / "a.zarr", tmp_path / "s.zarr"
    gridtool.convert(days[:2], store, scale="tp=2")
    gridtool.convert(days[:2], stacked, scale="tp=2", stack="t,tp")
    for n, (source, copying, wrong, right) in enumerate(
        [
            (store, {"rename": "tp=rain"}, {"rename": "tp=rain"}, {"rename": "tp=rain", "scale": "rain=2"}),
            (store, {"drop": "tp"}, {"vars": "t", "scale": "t=2"}, {"vars": "t"}),
            (store, {"scale": "tp=5"}, {"scale": "tp=5"}, {"scale": "tp=10"}),
            (store, {"stack": "tp"}, {"stack": "tp"}, {"stack": "tp", "scale": "tp=2"}),
            (
                stacked,
                {"sel": "channel=t"},
                {"vars": "t", "stack": "t", "scale": "t=2"},
                {"vars": "t", "stack": "t"},
            ),
        ]
    ):
        gridtool.convert(source, dest := tmp_path / f"{n}.zarr", **copying)
        with pytest.raises(GridtoolError, match="need the same"):
            gridtool.convert(days[2], dest, append=True, **wrong)
        assert gridtool.convert(days[2], dest, append=True, **right).status == "appended"


def test_stores_are_joined_and_appended_only_to_their_like(days, tmp_path):
    a, b, plain, both = (tmp_path / f"{it}.zarr" for it in ("a", "b", "plain", "both"))
    gridtool.convert(days[0], a, scale="tp=2")
    gridtool.convert(days[1], b, scale="tp=2")
    gridtool.convert(days[1], plain)
    for other in (plain, days[1]):
        with pytest.raises(GridtoolError, match=r"--scale tp=2 .* no --scale"):
            gridtool.open_grid([a, other])
    for source, dest in ((plain, a), (a, plain)):
        with pytest.raises(GridtoolError, match="need the same"):
            gridtool.convert(source, dest, append=True)
    gridtool.convert([a, b], both)
    gridtool.convert(b, a, append=True)
    assert gridtool.verify(a, against=both).ok
    for dest in (a, both):
        gridtool.convert(days[2], dest, append=True, scale="tp=2")
        assert values_in(dest)["tp"][:, 0, 0].tolist() == list(range(0, 36, 2))


def test_a_stack_keeps_its_type(days, tmp_path):
    options = {"append": True, "stack": "t,tp"}
    gridtool.convert(days[0], tmp_path / "a.zarr", stack_dtype="float64", **options)
    with pytest.raises(GridtoolError, match="pass --stack-dtype float64"):
        gridtool.convert(days[1], tmp_path / "a.zarr", **options)
    gridtool.convert(days[1], tmp_path / "a.zarr", stack_dtype="float64", **options)
    assert values_in(tmp_path / "a.zarr")["data"].dtype == "f8"
    assert gridtool.verify(tmp_path / "a.zarr", against=days[:2]).ok


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("stack", [None, "t,tp"])
def test_verify_finds_the_steps_that_appends_selected(days, tmp_path, stack, is_released):
    dest, holed = tmp_path / "a.zarr", tmp_path / "b.zarr"
    selections = [{"isel": "time=::2"}, {"sel": "time=2000-01-01T07..2000-01-01T09"}, {"isel": "time=1::3"}]
    for store, numbers in ((dest, (0, 1, 2)), (holed, (0, 2))):
        for n in numbers:
            gridtool.convert(days[n], store, append=True, stack=stack, **selections[n])
        if is_released:
            forget(store)
    assert gridtool.verify(dest, against=days).ok
    for store, sources in ((holed, days), (dest, [*days, hours(tmp_path, range(18, 24))])):
        (problem,) = gridtool.verify(store, against=sources).problems
        assert "lacks 6 step(s)" in problem.message
    hours(tmp_path, range(6, 12), offset=1)
    assert "differ" in gridtool.verify(dest, against=days).problems[-1].message


def untimed(path, numbers, size=64):
    values = np.zeros((len(numbers), size, size), "f4")
    for step, number in zip(values, numbers, strict=True):
        step[size // 2 :] = np.random.default_rng(number).random((size // 2, size))
    return write_netcdf(path, {"v": ("Time y x", values)})


def test_verify_finds_selected_steps_without_times(tmp_path):
    files = [untimed(tmp_path / f"{n}.nc", range(4 * n, 4 * n + 4)) for n in range(2)]
    for file in files:
        gridtool.convert(file, tmp_path / "a.zarr", append=True, isel="Time=::2")
    assert gridtool.verify(tmp_path / "a.zarr", against=files).ok
    untimed(files[1], [4, 5, 9, 7])
    assert not gridtool.verify(tmp_path / "a.zarr", against=files).ok


@pytest.mark.parametrize("is_released", [False, True])
def test_an_append_without_times_reads_no_old_steps_and_knows_them_all(tmp_path, is_released):
    dest = tmp_path / "a.zarr"
    gridtool.convert(untimed(tmp_path / "0.nc", range(6)), dest, append=True, chunks="Time=1", zarr_format=2)
    if is_released:
        forget(dest)
        assert gridtool.convert(tmp_path / "0.nc", dest, append=True).status == "up to date"
        gridtool.convert(untimed(tmp_path / "1.nc", [6]), dest, append=True)
    kept = shutil.move(dest / "v/1.0.0", tmp_path)
    assert gridtool.convert(untimed(tmp_path / "2.nc", [7]), dest, append=True).status == "appended"
    shutil.move(kept, dest / "v")
    for numbers in ([7], [1, 2], [0]):
        assert gridtool.convert(untimed(tmp_path / "3.nc", numbers), dest, append=True).status == "up to date"
    assert len(values_in(dest)["v"]) == 7 + is_released


@pytest.mark.parametrize(
    ("name", "options", "key", "byte"),
    [
        ("a.raw", {}, "tp.npy", -1),
        ("a.raw", {}, "time.npy", -4),
        ("a.raw", {}, "tp.npy", 200),
        ("a.raw", {"access": "series"}, "tp.npy", 4099),
        ("a.zarr", {"zarr_format": 2, "codec": "none", "chunks": "time=4"}, "tp/1.0.0", 3),
        ("a.zarr", {"codec": "none", "chunks": "time=4"}, "tp/c/0/0/0", 3),
    ],
)
def test_an_append_does_not_give_damage_fresh_checksums(days, tmp_path, name, options, key, byte):
    dest = tmp_path / name
    gridtool.convert(days[0], dest, append=True, **options)
    gridtool.convert(hours(tmp_path, [6], "one.nc"), dest, append=True, stack=options.get("stack"))
    damaged = bytearray((dest / key).read_bytes())
    damaged[byte] ^= 1
    (dest / key).write_bytes(damaged)
    before = files_in(dest)
    with pytest.raises(GridtoolError, match="damaged"):
        gridtool.convert(days[1], dest, append=True, stack=options.get("stack"))
    assert files_in(dest) == before


@pytest.mark.parametrize("options", [{}, {"access": "series"}])
def test_nor_does_one_that_was_interrupted(days, tmp_path, options):
    dest = tmp_path / "a.raw"
    gridtool.convert(days[0], dest, append=True, **options)
    gridtool.convert(hours(tmp_path, [6], "one.nc"), dest, append=True)
    new = hours(tmp_path, [7, 8])
    for step in range(100):
        with pytest.raises(Killed), killed_at(step):
            gridtool.convert(new, dest, append=True)
        shutil.rmtree(tmp_path / ".a.raw.partial", ignore_errors=True)
        if "appending" in json.loads((dest / "gridtool.json").read_text()):
            break
    with (dest / "tp.npy").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x11")
    with pytest.raises(GridtoolError, match="damaged"):
        gridtool.convert(new, dest, append=True)


def test_one_cached_sum_does_not_hold_every_term(tmp_path):

    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for dim, length in {"time": 48, "y": 1000, "x": 1000}.items():
            file.createDimension(dim, length)
        file.createVariable("v", "f4", ("time", "y", "x"), chunksizes=(1, 1000, 1000), zlib=True)
    grid = gridtool.open_grid(tmp_path / "a.nc", accumulate="v=24", cache_dir=tmp_path / "cache")
    tracemalloc.start()
    try:
        assert np.isnan(grid["v"][40, 5, 5])
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.zarr", "a.raw"])
@pytest.mark.parametrize("cuts", [(1, 2, 3, 4), (2, 4), (1, 3, 4), (3, 4)])
def test_an_attribute_that_differs_is_never_reported_as_the_stores(tmp_path, name, cuts):
    slopes, dest, whole = [0.5, 0.5, 0.25, 2.0], tmp_path / name, tmp_path / f"whole{name}"
    files = [
        write_netcdf(
            tmp_path / f"{n}.nc",
            {"time": ("time", [n], HOURS), "v": ("time x", [[7.0, 8]], {"Slope": it, "data_max": 8.0 + n})},
        )
        for n, it in enumerate(slopes)
    ]
    for start, stop in pairwise((0, *cuts)):
        gridtool.convert(files[start:stop], dest, append=True)
    assert gridtool.convert(files, dest, append=True).status == "up to date"
    assert values_in(dest)["v_Slope"].tolist() == slopes
    gridtool.convert(files, whole)
    assert gridtool.open_grid(dest)["v"].attrs == gridtool.open_grid(whole)["v"].attrs
    assert gridtool.verify(dest, against=files).ok


def test_text_times_order_appends_and_sums(tmp_path):
    def wrf(times):
        texts = np.array([list(f"2020-01-01_{it:02}:00:00") for it in times], "S1")
        variables = {"Times": ("Time DateStrLen", texts), "RAIN": ("Time x", np.ones((len(times), 2)))}
        return write_netcdf(tmp_path / f"{times[0]}.nc", variables)

    dest, files = tmp_path / "a.zarr", [wrf(it) for it in ([1, 2, 3], [3, 4], [4, 12])]
    for file in (*files, files[1]):
        gridtool.convert(file, dest, append=True, accumulate="RAIN=2")
    np.testing.assert_array_equal(values_in(dest)["RAIN"][:, 0], [np.nan, 2, 2, 2, np.nan])
    with pytest.raises(GridtoolError, match="does not come after"):
        gridtool.convert(wrf([7, 8]), dest, append=True, accumulate="RAIN=2")
