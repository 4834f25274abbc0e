"""`--update`: a store holds what one conversion of the latest sources would."""

from itertools import count

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool.conversion.changes import Changes, Counts
from tests.formats import grib_messages

_NUMBERS = count()
LAYOUTS = {
    "zarr3": ("zarr", {"chunks": {"time": 2}}),
    "zarr2": ("zarr", {"zarr_format": 2, "access": "series", "chunks": {"time": 4, "x": 2}}),
    "maps": ("raw", {}),
    "series": ("raw", {"access": "series"}),
}


def field(hours, names=("a", "b"), seed=0, shape=(2, 3), expver=None):
    """A cell's value follows from its variable, its hour and `seed`."""
    cells = np.arange(np.prod(shape), dtype="f4").reshape(shape) / 1024
    steps = (np.array(hours, "f4")[:, None, None] + 100 * seed) + cells
    variables = {it: (("time", "y", "x"), steps + 1000 * (ord(it[0]) - 97)) for it in names}
    times = np.datetime64("2020-01-01", "ns") + np.array(hours) * np.timedelta64(1, "h")
    coords = {"time": times, "y": np.arange(shape[0]) * 1.0, "x": np.arange(shape[1]) * 1.0}
    dataset = xr.Dataset(variables, coords)
    return dataset.assign_coords(expver=("time", [expver] * len(hours))) if expver else dataset


def saved(folder, dataset):
    dataset.to_netcdf(path := folder / f"{next(_NUMBERS)}.nc")
    return path


def update(store, *datasets, **options):
    return gridtool.convert([saved(store.parent, it) for it in datasets], store, update=True, **options)


def held(store):
    engine = {"engine": "zarr"} if store.suffix == ".zarr" else {"engine": "gridtool"}
    with xr.open_dataset(store, **engine) as dataset:
        return dataset.load()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_order_of_updates_equals_one_conversion(tmp_path, layout):
    (suffix, options), random = LAYOUTS[layout], np.random.default_rng(list(LAYOUTS).index(layout))
    store, expected = tmp_path / f"s.{suffix}", None
    for _ in range(7):
        hours = random.choice(12, random.integers(1, 6), replace=False)
        source = field(hours, random.choice(list("abc"), random.integers(1, 4), False), random.integers(2))
        update(store, source, **options)
        expected = (source if expected is None else source.combine_first(expected)).sortby("time")
        xr.testing.assert_equal(held(store), expected)
    final = saved(tmp_path, expected)
    gridtool.convert(final, once := tmp_path / f"once.{suffix}", **options)
    xr.testing.assert_equal(held(store), held(once))
    assert gridtool.verify(store).ok


def test_counts_and_dry_run(tmp_path):
    store = tmp_path / "s.zarr"
    assert update(store, field([0, 1, 2, 4])).changes == Changes(Counts(4), Counts(2))
    source = field([1, 2, 3], "abc")
    source["a"][1, 1, 2] = -1
    wanted = Changes(Counts(1, 1, 1), Counts(1, 1, 1))
    planned = update(store, source, dry_run=True)
    assert (planned.status, planned.changes) == ("planned", wanted)
    xr.testing.assert_equal(held(store), field([0, 1, 2, 4]))
    done, again = update(store, source), update(store, source)
    assert (done.status, done.changes) == ("updated", wanted)
    assert (again.status, again.changes) == ("up to date", Changes(Counts(0, 0, 3), Counts(0, 0, 3)))


def files_of(store):
    return {str(it.relative_to(store)): it.stat().st_ino for it in store.rglob("*") if it.is_file()}


def test_only_the_objects_that_differ_are_rewritten(tmp_path):
    store = tmp_path / "s.zarr"
    update(store, field(range(8)), zarr_format=2, chunks={"time": 2})
    before, source = files_of(store), field(range(8))
    source["b"][5, 0, 0] = -1
    update(store, source)
    changed = {key for key, it in files_of(store).items() if it != before[key] and "/" in key}
    assert all(key.startswith("b/") or ".z" in key for key in changed)
    xr.testing.assert_equal(held(store), source)


@pytest.mark.parametrize(("suffix", "key"), [("zarr", "a/c/0/0/0"), ("raw", "a.npy")])
def test_damage_beside_a_replaced_step_stops_the_update(tmp_path, suffix, key):
    update(store := tmp_path / f"s.{suffix}", field(range(4)), codec="none")
    data = bytearray((store / key).read_bytes())
    data[4096 if suffix == "raw" else 0] ^= 1
    (store / key).write_bytes(data)
    with pytest.raises(gridtool.GridtoolError, match="damaged"):
        update(store, field([3], seed=1))


@pytest.mark.parametrize("suffix", ["zarr", "raw"])
def test_final_replaces_preliminary_variable_by_variable(tmp_path, suffix):
    def era5(hours, names, expver):
        own = field(hours, names, seed=int(expver), expver=expver)
        return own.rename(time="valid_time", y="latitude", x="longitude")

    store, both = tmp_path / f"s.{suffix}", ["t2m", "msl"]
    update(store, era5([0, 1, 2], both, "0005"))
    assert "stay preliminary" in update(store, era5([0, 1], ["t2m"], "0001")).notes[-1]
    assert held(store).expver.values.tolist() == ["0005"] * 3
    stale = update(store, era5([0, 1, 2], both, "0005"))
    assert stale.status == "up to date" and "kept the final values of 2 step(s)" in stale.notes[-1]
    update(store, era5([0, 1], ["msl"], "0001"))
    expected = xr.concat([era5([0, 1], both, "0001"), era5([2], both, "0005")], "valid_time")
    xr.testing.assert_equal(held(store), expected)
    assert not held(store).expver.attrs
    assert update(store, era5([0], both, "0005")).status == "up to date"
    # A variable that the store lacks is welcome, even if it is preliminary.
    update(store, era5([0], [*both, "sp"], "0005"))
    assert held(store).expver.values.tolist() == ["0005", "0001", "0005"]
    np.testing.assert_array_equal(held(store).t2m, expected.t2m)


def test_gaps_that_are_filled_erase_nothing(tmp_path):
    update(store := tmp_path / "s.zarr", field([0, 1, 2, 3]))
    update(store, field([0, 1], seed=1), field([3], "a", seed=1), fill_gaps=True)
    assert held(store).a[:, 0, 0].values.tolist() == [100, 101, 2, 103]
    assert held(store).b[:, 0, 0].values.tolist() == [1100, 1101, 1002, 1003]


@pytest.mark.parametrize("suffix", ["zarr", "raw"])
def test_integers_become_floats_only_to_be_missing(tmp_path, suffix):
    update(store := tmp_path / f"s.{suffix}", field([0, 1]).astype("i2"))
    update(store, field([1], "a", seed=1).astype("i2"))
    assert held(store).b.dtype == "i2"
    update(store, field([2], "a").astype("i2"))
    np.testing.assert_array_equal(held(store).b[:, 0, 0], [1000, 1001, np.nan])
    update(store, field([2], "b").astype("i2"))
    np.testing.assert_array_equal(held(store).b[:, 0, 0], [1000, 1001, 1002])


@pytest.mark.parametrize("is_first", [False, True])
def test_fields_without_time_are_added_and_replaced(tmp_path, is_first):
    store, mask = tmp_path / "s.zarr", field([0], "m").squeeze("time", drop=True)
    for source in [field([0, 1]), mask][:: -1 if is_first else 1]:
        update(store, source)
    assert update(store, mask).status == "up to date"
    assert update(store, mask + 1).changes.variables == Counts(0, 1)
    update(store, field([2]))
    xr.testing.assert_equal(held(store), field([0, 1, 2]).merge(mask + 1))


def test_an_attribute_that_differs_follows_its_steps(tmp_path):
    store = tmp_path / "s.zarr"
    for hours, names, gain in [([0, 2], "ab", 1.0), ([2], "a", 2.0), ([1], "b", 1.0)]:
        source = field(hours, names)
        source[names[0]].attrs["gain"] = gain
        update(store, source)
    np.testing.assert_array_equal(held(store).a_gain, [1, np.nan, 2])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (field([1], "c", shape=(2, 4)), "grids differ"),
        (field([1], "c").assign_coords(x=[5.0, 6, 7]), "grids differ"),
        (field([1], "c").squeeze("time", drop=True).assign_coords(x=[5.0, 6, 7]), "grids differ"),
        (field([1], "a").assign_coords(height=10.0), "height differs.*cannot replace"),
        (field([1], "a").assign_coords(run=np.datetime64("2019-12-31", "ns")), "also describes b"),
        (field([1]).drop_vars("time"), "by their times"),
    ],
)
def test_what_does_not_join_is_refused(tmp_path, source, cause):
    old = field([0, 1]).assign_coords(height=2.0, run=np.datetime64("2019-12-30", "ns"))
    update(store := tmp_path / "s.zarr", old)
    with pytest.raises(gridtool.GridtoolError, match=cause):
        update(store, source)
    xr.testing.assert_equal(held(store), old)


def test_a_variable_chosen_later_is_checked_against_its_sources(tmp_path):
    source, store = saved(tmp_path, field([0, 1], "abc")), tmp_path / "s.zarr"
    gridtool.convert(source, store, update=True, vars="a", scale="a=2")
    gridtool.convert(source, store, update=True, vars="b", scale="b=3")
    assert gridtool.verify(store, against=source).ok
    assert not gridtool.verify(
        store, against=saved(tmp_path, field([0, 1], "ac").merge(field([0, 1], "b", 1)))
    ).ok


def test_grib_fields_come_late_and_keep_their_own_heights(tmp_path):
    store, messages = tmp_path / "s.zarr", {}
    for name, hours in [("2t", [0, 2]), ("10u", [0, 2]), ("2t", [1]), ("10u", [1, 2])]:
        own = {(name, it): grib_messages.field(shortName=name, dataTime=100 * it) for it in hours}
        (source := tmp_path / f"{next(_NUMBERS)}.grib").write_bytes(b"".join(own.values()))
        gridtool.convert(source, store, update=True)
        messages |= own
    found = held(store)
    for (name, hour), message in messages.items():
        values = found[{"2t": "t2m", "10u": "u10"}[name]][hour].values
        np.testing.assert_array_equal(values.ravel(), grib_messages.decoded(message))
    assert (found.heightAboveGround, found.heightAboveGround_u10) == (2, 10)


def test_a_stack_turns_final_with_its_last_channel(tmp_path):
    def send(names, expver):
        own = field([0, 1], names, seed=int(expver), expver=expver).rename(y="latitude", x="longitude")
        update(store, own, stack=names)
        return held(store).expver.values.tolist(), (held(store).data[0, :, 0, 0] % 1000).values.tolist()

    store = tmp_path / "s.zarr"
    send(["t2m"], "0001")
    assert send(["msl"], "0005") == (["0005"] * 2, [100, 500])
    assert send(["t2m"], "0005") == send(["t2m"], "0001") == (["0005"] * 2, [100, 500])
    assert send(["msl"], "0001") == (["0001"] * 2, [100, 100])
