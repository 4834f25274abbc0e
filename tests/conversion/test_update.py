"""`--update`: a store holds what one conversion of the latest sources would."""

from itertools import count

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool.conversion.changes import Changes, Counts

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
