"""Statistics, sums and channels under `--update`, against NumPy and one conversion of the final sources."""

import json
import re

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.recipe.computing import moments, statistics
from gridtool.store.manifest import write_document
from tests.support import HOURS, files_in, write_netcdf

STEPS = 6


def day(folder, number, version=0, edit=None, levels=(500, 700, 850)):
    rng = np.random.default_rng([number, version])
    tp, t, q = rng.random((3, STEPS, 2, 3), "f4")
    u = rng.random((STEPS, 3, 2, 3), "f4")[:, [(500, 700, 850).index(it) for it in levels]]
    t[0, 0, 0] = np.nan
    if edit:
        edit(tp, t)
    variables = {
        "time": ("time", STEPS * number + np.arange(STEPS), HOURS),
        "level": ("level", list(levels), {"units": "hPa"}),
        "u": ("time level y x", u, {"units": "m/s"}),
        **{name: ("time y x", it, {"units": name}) for name, it in {"tp": tp, "t": t, "q": q}.items()},
    }
    return write_netcdf(folder / f"{number}-{version}-{bool(edit)}-{len(levels)}.nc", variables)


def assert_like_one_conversion(store, files, **options):
    with gridtool.open_grid(store) as found, gridtool.open_grid(files, **options) as wanted:
        assert set(found.variables) == set(wanted.variables)
        for name in wanted.variables:
            if name in ("channel_mean", "channel_std", "channel_diff_std"):
                np.testing.assert_allclose(found[name][...], wanted[name][...], rtol=1e-12)
            else:
                np.testing.assert_array_equal(found[name][...], wanted[name][...])
    assert_true_statistics(store)
    assert gridtool.verify(store, against=files).ok


def assert_true_statistics(store):
    with gridtool.open_grid(store) as found:
        if "data" in found.variables:
            data = found["data"][:].astype("f8")
            np.testing.assert_allclose(found["channel_mean"], np.nanmean(data, axis=(0, 2, 3)), rtol=1e-12)
            np.testing.assert_allclose(found["channel_std"], np.nanstd(data, axis=(0, 2, 3)), rtol=1e-12)
            np.testing.assert_array_equal(found["channel_missing"], np.isnan(data).sum(axis=(0, 2, 3)))


@pytest.fixture
def measured(monkeypatch):
    """How many cells went into statistics, in stores whose every part is a band."""
    cells, observe = [], moments.Moments.observe

    def counting(self, box, values, *rest):
        cells.append(values.size)
        observe(self, box, values, *rest)

    monkeypatch.setattr(statistics, "_LEAST_BAND_CELLS", 1)
    monkeypatch.setattr(moments.Moments, "observe", counting)
    return cells


@pytest.mark.parametrize(("name", "has_record"), [("a.zarr", False), ("a.raw", True)])
def test_a_replaced_outlier_leaves_no_trace_and_costs_its_band_and_the_next(
    tmp_path, measured, name, has_record
):
    store, files = tmp_path / name, [day(tmp_path, it) for it in range(4)]
    wild = day(tmp_path, 1, edit=lambda tp, t: t.fill(1e30))
    for file in files[0], wild, *files[2:]:  # a store's parts are as long as what it is created from
        gridtool.convert(file, store, stack="u,t", update=True)
    document = json.loads((store / "gridtool.json").read_text())
    if not has_record:
        del document["content"]["moments"]
        write_document(store, document)
    for number, file in (1, files[1]), (2, day(tmp_path, 2, 1)):
        measured.clear()
        gridtool.convert(file, store, stack="u,t", update=True)
        assert sum(measured) == STEPS * 4 * 6 * (2 if has_record or number == 2 else 4)
        files[number] = file
        assert_like_one_conversion(store, files, stack="u,t")


@pytest.mark.parametrize(
    ("options", "terms", "is_late"),
    [({}, 3, True), ({}, STEPS, False), ({"stack": "t,tp"}, STEPS, True), ({"isel": "time=::2"}, 3, False)],
)
def test_sums_around_a_day_are_redone_or_refused(tmp_path, options, terms, is_late):
    options = {"accumulate": f"tp={terms}", **options}
    store, files = tmp_path / "a.zarr", [day(tmp_path, it) for it in range(5)]
    gridtool.convert(files[:2] + files[2 + is_late :], store, update=True, **options)
    files[2], before = day(tmp_path, 2, 1), files_in(store)
    for given, hours in (files[2:3], ["11", "1[78]"]), (files[1:3], ["1[78]"]), (files[2:4], ["11"]):
        with pytest.raises(GridtoolError, match=r"sums of tp .* give the files for") as error:
            gridtool.convert(given, store, update=True, **options)
        assert all(re.search(f"[T ]{it}:00", str(error.value)) for it in hours)
    assert files_in(store) == before
    # One whole sum of a neighbour cannot show its terms unchanged, unless a revision links it to the other's.
    enough = files if is_late and terms == STEPS else files[1:4]
    gridtool.convert(enough, store, update=True, **options)
    assert_like_one_conversion(store, files, **options)
    shows_its_terms = terms < STEPS and "isel" not in options
    for given in files[2:3] if shows_its_terms else files, files[1:4]:
        assert gridtool.convert(given, store, update=True, **options).status == "up to date"


@pytest.mark.parametrize("options", [{}, {"stack": "t,tp"}], ids=str)
def test_a_day_whose_terms_are_the_same_needs_no_neighbours(tmp_path, options):
    store, files = tmp_path / "a.zarr", [day(tmp_path, it) for it in range(3)]
    gridtool.convert(files, store, accumulate="tp=3", **options)
    files[1] = day(tmp_path, 1, edit=lambda tp, t: t.fill(7))
    gridtool.convert(files[1], store, accumulate="tp=3", update=True, **options)
    assert_like_one_conversion(store, files, accumulate="tp=3", **options)


def test_rain_that_moves_within_the_last_sum_still_changes_the_next(tmp_path):
    def swap(tp, t):
        tp[[3, 4]] = tp[[4, 3]]

    store, files = tmp_path / "a.zarr", [day(tmp_path, it) for it in range(3)]
    gridtool.convert(files, store, accumulate="tp=3")
    files[1] = day(tmp_path, 1, edit=swap)
    with pytest.raises(GridtoolError, match="give the files for"):
        gridtool.convert(files[:2], store, accumulate="tp=3", update=True)


@pytest.mark.parametrize("options", [{}, {"fill_gaps": True}, {"fill_gaps": True, "stack": "t,tp"}], ids=str)
def test_sums_of_days_in_any_order(tmp_path, options):
    store, files = tmp_path / "a.zarr", [day(tmp_path, it) for it in range(5)]
    options = {"accumulate": "tp=3", **options}
    gridtool.convert([files[1], files[4]], store, update=True, **options)
    with pytest.raises(GridtoolError, match="give the files for"):
        gridtool.convert(files[0], store, update=True, **options)
    for given in files[:2], files[1:3], files[2:], [files[0], files[3]]:
        gridtool.convert(given, store, update=True, **options)
    assert_like_one_conversion(store, files, **options)


@pytest.mark.parametrize(
    ("name", "given", "final"),
    [("a.zarr", "tp", "u,t,tp"), ("a.icechunk", "u,tp,t", "u,tp,t"), ("a.raw", "u,t,tp", "u,t,tp")],
)
def test_new_channels_are_added(tmp_path, measured, name, given, final):
    store, files = tmp_path / name, [day(tmp_path, it) for it in range(2)]
    gridtool.convert(files, store, stack="u,t")
    with pytest.raises(GridtoolError, match="in its stack"):
        gridtool.convert(files, store, update=True)
    measured.clear()
    before, chosen = files_in(store), {"vars": "tp"} if given == "tp" else {}
    done = gridtool.convert(files, store, stack=given, accumulate="tp=2", update=True, **chosen)
    assert (done.changes.variables.added, done.changes.steps.replaced) == (1, 0)
    if given == "tp":
        assert all(files_in(store)[key] == it for key, it in before.items() if "data/c" in str(key))
    assert sum(measured) == 2 * STEPS * 6
    assert_like_one_conversion(store, files, stack=final, accumulate="tp=2")
    assert gridtool.convert(files, store, stack=final, accumulate="tp=2", update=True).status == "up to date"
    with pytest.raises(GridtoolError, match="tp=2"):
        gridtool.convert(files, store, stack=final, update=True)


def test_a_new_level_joins_its_variable(tmp_path):
    store = tmp_path / "a.zarr"
    gridtool.convert(day(tmp_path, 0, levels=(500, 850)), store, stack="u,t")
    gridtool.convert(day(tmp_path, 0, levels=(700,)), store, stack="u", vars="u", update=True)
    assert_like_one_conversion(store, [day(tmp_path, 0)], stack="u,t")


def test_channels_are_missing_where_their_sources_do_not_reach(tmp_path):
    store, files = tmp_path / "a.zarr", [day(tmp_path, it) for it in range(3)]
    gridtool.convert(files[:2], store, stack="t")
    gridtool.convert(files[1:], store, stack="q", drop="t", update=True)
    with gridtool.open_grid(files, stack="t,q") as whole, gridtool.open_grid(store) as found:
        wanted = whole["data"][:].copy()
        wanted[2 * STEPS :, 0] = wanted[:STEPS, 1] = np.nan
        np.testing.assert_array_equal(found["data"][:], wanted)
        assert list(found["channel_units"][:]) == ["t", "q"]
    assert_true_statistics(store)


def test_a_channel_of_the_same_name_must_be_the_same_thing(tmp_path):
    variables = {"time": ("time", [0], HOURS), "level": ("level", [10], {"units": "hPa"})}
    variables |= {"u": ("time level x", [[[1.0]]]), "u10": ("time x", [[2.0]])}
    source = write_netcdf(tmp_path / "in.nc", variables)
    for number, (had, has) in enumerate([("u", "u10"), ("u", "u,u10"), ("u,u10", "u")]):
        gridtool.convert(source, tmp_path / f"{number}.zarr", stack=had, vars=had)
        with pytest.raises(GridtoolError, match="u10 may not be the same"):
            gridtool.convert(source, tmp_path / f"{number}.zarr", stack=has, vars=has, update=True)


def test_sources_shorter_than_a_sum_cannot_show_it_unchanged(tmp_path):
    store, files = tmp_path / "a.zarr", [day(tmp_path, it) for it in range(3)]
    options = {"accumulate": f"tp={STEPS + 2}", "stack": "t,tp", "fill_gaps": True}
    gridtool.convert(files, store, **options)
    with pytest.raises(GridtoolError, match="give the files for"):
        gridtool.convert(day(tmp_path, 2, 1), store, update=True, **options)


def rain(folder, name, hours, values, variable="tp"):
    values = np.array(values, "f4").reshape(-1, 1)
    return write_netcdf(folder / name, {"time": ("time", hours, HOURS), variable: ("time x", values)})


@pytest.mark.parametrize(
    ("options", "changed", "given", "change"),
    [
        ({"accumulate": "tp=6"}, 2, [2], [0, 1, 0, 0, -1, 0]),  # within the only whole sum
        ({"accumulate": "tp=3"}, 4, [4], [1, -1, 0, 0, 0, 0]),  # within the first
        ({"accumulate": "tp=6"}, 3, [3, 4], [0, 1, 0, 0, -1, 0]),
        ({"accumulate": "tp=3", "isel": "time=::3"}, 2, [2], [0, 0, 0, 0, 0, 1]),  # past the last sum taken
        ({"accumulate": "tp=3", "isel": "time=::3"}, 2, [1, 2], [0, 0, 0, 0, 0, 1]),
        ({"accumulate": "tp=3", "isel": "time=::3"}, 2, [2, 3], [1, 0, 0, 0, 0, 0]),
    ],
)
def test_a_change_that_no_sum_of_the_sources_shows(tmp_path, options, changed, given, change):
    hours, values = np.arange(30).reshape(5, 6), np.random.default_rng(0).integers(1, 9, (5, 6))
    store, files = tmp_path / "a.zarr", [rain(tmp_path, f"{n}.nc", hours[n], values[n]) for n in range(5)]
    gridtool.convert(files, store, **options)
    files[changed] = rain(tmp_path, "new.nc", hours[changed], values[changed] + change)
    with pytest.raises(GridtoolError, match="give the files for"):
        gridtool.convert([files[it] for it in given], store, update=True, **options)
    gridtool.convert(files[1:] if changed > 2 else files[1:4], store, update=True, **options)
    assert_like_one_conversion(store, files, **options)


def test_sums_beside_a_short_run_of_one_variable(tmp_path):
    store, options = tmp_path / "a.zarr", {"accumulate": "tp=3", "fill_gaps": True}
    files = [rain(tmp_path, "t.nc", np.arange(16), np.arange(16), "t")]
    files += [rain(tmp_path, f"{it[0]}.nc", it, it) for it in ([0, 1, 2, 3], [7, 8])]
    gridtool.convert(files, store, **options)
    files.append(rain(tmp_path, "late.nc", [9, 10, 11, 12], [9, 10, 11, 12]))
    with pytest.raises(GridtoolError, match="give the files for"):
        gridtool.convert(files[-1], store, update=True, **options)
    gridtool.convert(files[2:], store, update=True, **options)
    assert_like_one_conversion(store, files, **options)
