"""What no source of an update has replaces nothing."""

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool import GridtoolError
from tests.conversion.test_update import field, held, saved, update
from tests.formats.grib_messages import aloft, decoded, write
from tests.support import files_in


@pytest.mark.parametrize("options", [{}, {"accumulate": "a=2"}], ids=str)
def test_a_channel_that_a_step_lacks(tmp_path, options):
    options = {"stack": "a,b,c", "fill_gaps": True, **options}
    update(store := tmp_path / "s.raw", old := field(range(4), "abc"), **options)
    given = [field(range(4), "a", seed=1), field([0, 2], "b", seed=1), field([1, 2], "c", seed=1)]
    given[2].c[0] = np.nan
    update(store, *given, **options)
    expected = xr.merge(given, join="outer").combine_first(old)
    expected["a"] = expected.a.rolling(time=2 if "accumulate" in options else 1).sum()
    np.testing.assert_array_equal(held(store).data, expected.to_dataarray().transpose("time", ...))
    np.testing.assert_allclose(held(store).channel_mean, expected.mean().to_dataarray(), 1e-6)
    assert update(store, *given, **options).status == "up to date"


def test_a_channel_that_a_step_lacks_stays_preliminary(tmp_path):
    def era5(hours, name, expver):
        return field(hours, [name], seed=int(expver), expver=expver).rename(y="latitude", x="longitude")

    store, options = tmp_path / "s.raw", {"stack": "t2m,msl", "fill_gaps": True}
    update(store, era5([0, 1, 2], "t2m", "0005"), era5([0, 1, 2], "msl", "0005"), **options)
    update(store, era5([0, 1, 2], "t2m", "0001"), era5([0, 1], "msl", "0001"), **options)
    assert held(store).expver.values.tolist() == ["0001", "0001", "0005"]
    assert (held(store).data[1:, :, 0, 0] % 1000).values.tolist() == [[101, 101], [102, 502]]


@pytest.mark.parametrize(("held_steps", "hours"), [(2, [0, 1]), (2, [1, 2]), (3, [3, 4])])
def test_a_single_step_is_not_spread_over_a_channel_that_varies(tmp_path, held_steps, hours):
    store, a, b = tmp_path / "s.raw", field(hours, "a", seed=1), field([hours[1]], "b", seed=1)
    update(store, field(range(held_steps)), field([0], "c"), stack="a,b,c")
    with pytest.raises(GridtoolError, match=r"single step of b.*run of its own"):
        update(store, a, b, stack="a,b", fill_gaps=True)
    update(store, b, stack="b")
    update(store, a, field([0], "c", seed=1), stack="a,c")  # which is static
    first = 1000 + hours[0] if hours[0] < held_steps else np.nan
    np.testing.assert_array_equal(held(store).data[hours, 1:, 0, 0], [[first, 2100], [1100 + hours[1], 2100]])


@pytest.mark.parametrize("options", [{}, {"scale": "a=2", "coarsen": "x=2"}], ids=str)
def test_a_tile_that_a_step_lacks(tmp_path, options):
    old, new = (field([0, 1], "a", seed, (2, 4)) for seed in (0, 1))
    new.a[1, 0, 0] = np.nan  # which a file has
    update(store := tmp_path / "s.raw", old, **options)
    update(store, new.isel(x=[0, 1]), new.isel(x=[2, 3], time=[0]), fill_gaps=True, **options)
    new.a[1, :, 2:] = old.a[1, :, 2:]
    gridtool.convert(saved(tmp_path, new), once := tmp_path / "once.raw", **options)
    xr.testing.assert_equal(held(store), held(once))


@pytest.mark.parametrize("options", [{}, {"stack": "t,u"}, {"accumulate": "t=2"}], ids=str)
def test_grib_messages_that_are_absent(tmp_path, options):
    def give(*keys):
        own = {(name, level, hour): aloft(name, level, dataTime=100 * hour) for name, level, hour in keys}
        gridtool.convert(source := write(tmp_path / "a.grib", own.values()), store, update=True, **options)
        assert gridtool.convert(source, store, update=True, **options).status == "up to date"
        newest.update(own)
        values = np.reshape([decoded(newest[it]) for it in every], (2, 2, 3, 3, 4)).swapaxes(1, 2)
        if "accumulate" in options:
            values[0, 1:] += values[0, :-1].copy()
            values[0, 0] = np.nan
        found = held(store)
        found = (
            np.split(found.data.values, 2, 1) if "stack" in options else (found.t[:, ::-1], found.u[:, ::-1])
        )
        np.testing.assert_array_equal(found, values)

    store, newest = tmp_path / "s.raw", {}
    give(*(every := [(name, level, hour) for name in "tu" for level in (500, 850) for hour in range(3)]))
    lone = [("t", 500, hour) for hour in range(3)]
    if "stack" in options:
        with pytest.raises(GridtoolError, match="two levels at least"):
            give(*lone, ("u", 850, 1), ("u", 850, 2))
        give(*lone, ("t", 850, 0), ("u", 850, 1), ("u", 500, 2))
    else:
        give(*lone, ("u", 850, 1))
    if "accumulate" in options:
        before = files_in(store)
        with pytest.raises(GridtoolError, match="give the files for"):
            give(("t", 500, 0), ("t", 850, 0), *(("u", 850, hour) for hour in range(3)))
        with pytest.raises(GridtoolError, match="only some terms"):
            give(*lone, ("t", 850, 0))
        assert files_in(store) == before


def test_an_append_does_not_spread_a_single_step_either(tmp_path):
    def append(*datasets):
        gridtool.convert([saved(tmp_path, it) for it in datasets], store, append=True, stack="a,b,c")

    store, static = tmp_path / "s.raw", field([0], "c")
    append(field(range(3)), static)
    with pytest.raises(GridtoolError, match=r"--append: .*single step of b"):
        append(field([3, 4], "a"), field([4], "b"), static)
    append(field([3, 4]), static)
    assert held(store).data[:, 1:, 0, 0].values.tolist() == [[1000 + hour, 2000] for hour in range(5)]


@pytest.mark.parametrize("options", [{}, {"stack": "a"}], ids=str)
@pytest.mark.parametrize("labels", [{"level": (500, 850)}, {"number": (1, 2)}, {"site": ("A", "B")}], ids=str)
def test_another_level_or_member_replaces_nothing(tmp_path, labels, options):
    ((label, (ours, theirs)),) = labels.items()
    update(store := tmp_path / "s.raw", field([0, 1], "a").assign_coords({label: ours}), **options)
    before, other = files_in(store), field([1], "a", seed=1).assign_coords({label: theirs})
    with pytest.raises(GridtoolError, match=f"{label} differs.*--drop {label}"):
        update(store, other, **options)
    assert files_in(store) == before
    update(store, other, drop=label, **options)
    assert (held(store)[label], held(store)["data" if options else "a"][1].min()) == (ours, 101)


def test_another_level_of_a_field_without_time_replaces_nothing(tmp_path):
    old, new = (field([0], "a", it).squeeze("time", drop=True).assign_coords(level=it) for it in (5, 8))
    update(store := tmp_path / "s.raw", old)
    with pytest.raises(GridtoolError, match="level"):
        update(store, new)
    xr.testing.assert_equal(held(store), old)


def test_a_later_forecast_replaces_an_earlier_one(tmp_path):
    store, hour = tmp_path / "s.raw", np.timedelta64(1, "h")
    for lead in 6, 0:
        run = field([6], "a", seed=lead)
        update(store, run.assign_coords(step=lead * hour, reference=run.time.values[0] - lead * hour))
    assert held(store).a.min() == 6


def test_another_grib_level_replaces_nothing(tmp_path):
    gridtool.convert(write(tmp_path / "a.grib", [aloft("t", 500)]), store := tmp_path / "s.raw", update=True)
    with pytest.raises(GridtoolError, match="isobaricInhPa differs"):
        gridtool.convert(write(tmp_path / "b.grib", [aloft("t", 850)]), store, update=True)


def give_grib(store, *keys, **options):
    messages = [aloft(name, level, dataTime=100 * sum(hour)) for name, level, *hour in keys]
    gridtool.convert(write(store.with_suffix(".grib"), messages), store, **{"update": True} | options)
    return [decoded(it)[0] for it in messages]


@pytest.mark.parametrize(
    ("shared", "options"),
    [([], {}), ([300], {}), ([], {"stack": "t,u"}), ([], {"update": False, "append": True})],
    ids=str,
)
def test_another_grib_level_of_one_variable_is_not_stored_as_the_old_one(tmp_path, shared, options):
    store, hour = tmp_path / "s.raw", int("append" in options)
    give_grib(store, *((name, it) for name in "tu" for it in (*shared, 500)), **options)
    before, keys = files_in(store), [("t", 850), ("u", 500), *((name, it) for name in "tu" for it in shared)]
    with pytest.raises(GridtoolError, match="isobaricInhPa"):
        give_grib(store, *((*it, hour) for it in keys), **options)
    assert files_in(store) == before


def test_a_new_grib_variable_beside_some_levels_of_an_old_one(tmp_path):
    old = give_grib(store := tmp_path / "s.raw", ("t", 850), ("t", 700), ("t", 500))
    new = give_grib(store, ("t", 850), ("t", 500), ("q", 850), ("q", 500))
    found = held(store).sel(isobaricInhPa=[850, 700, 500])[["t", "q"]].to_dataarray()[:, 0, :, 0, 0]
    np.testing.assert_array_equal(found, [[new[0], old[1], new[1]], [new[2], np.nan, new[3]]])


@pytest.mark.parametrize("second", ["u", "tu"])
def test_each_channel_keeps_its_own_level(tmp_path, second):
    store, levels = tmp_path / "s.raw", {"t": 500, "u": 850}
    for names in "t", second:
        give_grib(store, *((it, levels[it]) for it in names), stack=list(names))
    newest = [give_grib(store, it, stack=it[0])[0] for it in levels.items()]
    for name, level in ("t", 850), ("u", 500):
        with pytest.raises(GridtoolError, match=r"isobaricInhPa.* differs"):
            give_grib(store, (name, level), stack=name)
    data = held(store).data
    assert (data[0, :, 0, 0].values.tolist(), data.isobaricInhPa, data.isobaricInhPa_u) == (newest, 500, 850)


@pytest.mark.parametrize("lack", ["step", "filled step", "tile"])
def test_a_mean_of_a_part_of_a_block_replaces_none(tmp_path, lack):
    old, new = (field(range(6), "a", seed, (2, 4)) for seed in (0, 1))
    options = {"coarsen": "x=2" if lack == "tile" else "time=3", "fill_gaps": lack != "step"}
    given = [new.isel(x=[0]), new.isel(x=[1, 2, 3], time=[0])] if lack == "tile" else [new.drop_isel(time=1)]
    update(store := tmp_path / "s.raw", *given, **options)
    assert update(store, *given, **options).status == "up to date"
    update(store, old, **options)
    before = files_in(store)
    with pytest.raises(GridtoolError, match="only some terms of sums or means of a"):
        update(store, *given, **options)
    assert files_in(store) == before


def test_levels_that_are_averaged_are_not_gaps_to_fill(tmp_path):
    for seed in 0, 2:
        levels = [field([0], "a", seed + it).expand_dims(level=[it * 100.0], axis=1) for it in (1, 2)]
        update(store := tmp_path / "s.raw", *levels, coarsen="level=2", fill_gaps=True)
    assert held(store).a.min() == 350


def test_a_lead_time_is_known_by_its_units(tmp_path):
    for lead in 6, 0:
        run = field([6], "a", seed=lead).assign_coords(leadtime=((), lead, {"units": "hours"}))
        update(store := tmp_path / "s.raw", run)
    assert held(store).a.min() == 6


def test_a_late_file_of_one_variable_labels_a_filled_step(tmp_path):
    keys = [(name, 500, hour) for name in "tu" for hour in (0, 1, 3)]
    give_grib(store := tmp_path / "s.raw", *keys, fill_gaps=True)
    assert give_grib(store, ("u", 500, 2)) == [held(store).u[2, 0, 0]]
    assert held(store).t[2].isnull().all()


def test_a_stack_that_grew_by_channels_verifies_against_its_files(tmp_path):
    levels, store = {"t": 500, "u": 850}, tmp_path / "s.raw"
    messages = {name: aloft(name, level) for name, level in levels.items()}
    files = [write(tmp_path / f"{name}.grib", [it]) for name, it in messages.items()]
    for name, file in zip(levels, files, strict=True):
        gridtool.convert(file, store, update=True, stack=name)
    assert gridtool.verify(store, against=files).problems == []
    assert gridtool.verify(store, against=files[1], stack="u").problems == []
    wrong = write(tmp_path / "wrong.grib", [aloft("t", 700), messages["u"]])
    assert "isobaricInhPa" in {it.variable for it in gridtool.verify(store, against=wrong).problems}


@pytest.mark.parametrize("mode", ["update", "append"])
@pytest.mark.parametrize(("steps", "steps_of_b"), [(1, 1), (2, 2), (6, 3)])
def test_a_single_step_is_not_spread_over_a_short_or_late_channel(tmp_path, steps, steps_of_b, mode):
    store, old = tmp_path / "s.raw", field(range(steps), "abc")
    old.b[steps_of_b:], old.c[:] = np.nan, old.c[0]
    update(store, old, stack="a,b,c")
    a, c = (saved(tmp_path, it) for it in (field([steps, steps + 1], "a"), field([0], "c")))
    with pytest.raises(GridtoolError, match="single step of b"):
        gridtool.convert([a, saved(tmp_path, field([steps], "b")), c], store, stack="a,b,c", **{mode: True})
    b = saved(tmp_path, field([steps, steps + 1], "b"))
    gridtool.convert([a, b, c], store, stack="a,b,c", **{mode: True})
    assert held(store).data[-1, :, 0, 0].values.tolist() == [steps + 1, steps + 1001, 2000]


@pytest.mark.parametrize("options", [{}, {"stack": "t"}], ids=str)
def test_the_sum_of_a_level_waits_for_all_its_terms_in_one_update(tmp_path, options):
    messages = {(level, h): aloft("t", level, dataTime=100 * h) for level in (500, 850) for h in range(4)}

    def give(*hours):
        own = [it for (level, hour), it in messages.items() if level == 500 or hour in hours]
        gridtool.convert(write(tmp_path / "a.grib", own), store, update=True, accumulate="t=3", **options)
        sums = held(store).data[:, 1] if options else held(store).t.sel(isobaricInhPa=850)
        return sums[:, 0, 0].values

    store = tmp_path / "s.raw"
    give(1, 2)
    assert np.isnan(give(3)).all()  # the store keeps no terms to add to
    total = sum(decoded(messages[850, hour])[0] for hour in (1, 2, 3))
    np.testing.assert_array_equal(give(1, 2, 3), [np.nan] * 3 + [total])


def test_a_dry_run_refuses_a_part_of_a_block_too(tmp_path):
    update(store := tmp_path / "s.raw", field(range(12), "a"), coarsen="time=3")
    source = field(range(12), "a", seed=1).assign(b=lambda it: it.a)
    update(store, source[["b"]] - 1, coarsen="time=3", overlap="last")
    with pytest.raises(GridtoolError, match=r"means of a.*--overwrite"):
        gaps = source.a.drop_isel(time=10).to_dataset(), source[["b"]]
        update(store, *gaps[::-1], coarsen="time=3", fill_gaps=True, dry_run=True)


def test_files_may_lack_levels_at_some_steps_only(tmp_path):
    old, new = (field([0, 1], "a", it).expand_dims(level=[850, 700, 500], axis=1).copy() for it in (0, 1))
    update(store := tmp_path / "s.raw", old)
    with pytest.raises(GridtoolError, match="level has 3 points"):
        update(store, new.sel(level=[500, 850]), fill_gaps=True)
    update(store, new.sel(level=[850]), new.sel(level=[700, 500]).isel(time=[0]), fill_gaps=True)
    xr.testing.assert_equal(held(store), new.where((new.time == new.time[0]) | (new.level == 850), old))


def test_an_append_names_the_channels_that_differ(tmp_path):
    update(store := tmp_path / "s.raw", field([0], "ab"), stack="a,b")
    for names, fault in ("a", "has b in its stack"), ("abc", "has c in its stack"):
        with pytest.raises(GridtoolError, match=f"{fault}.*--update"):
            gridtool.convert(saved(tmp_path, field([1], names)), store, append=True, stack=list(names))


def test_no_note_tells_how_the_sources_alone_count_their_times(tmp_path):
    update(store := tmp_path / "s.raw", field([0], "a"))
    notes = [it for it in update(store, field([1], "a"), field([2], "a")).notes if " since " in it]
    assert len(notes) == 1 and "since 2020-01-01 00:00" in notes[0]


@pytest.mark.parametrize("options", [{}, {"stack": "t"}], ids=str)
def test_a_step_does_not_turn_final_while_a_level_stays_preliminary(tmp_path, options):
    def give(expver, *lacking):
        keys = [(level, hour) for level in (500, 850) for hour in (0, 1, 2) if (level, hour) not in lacking]
        own = [aloft("t", it, 1, **{"class": "ea"}, expver=expver, dataTime=100 * hour) for it, hour in keys]
        gridtool.convert(write(tmp_path / "a.grib", own), store, update=True, **options)
        return held(store).expver.values.tolist()

    store = tmp_path / "s.raw"
    give("0005", (850, 0))
    if options:  # whose levels turn final one by one
        assert give("0001", (850, 2)) == ["0001", "0001", "0005"]
    else:
        before = files_in(store)
        with pytest.raises(GridtoolError, match=r"final values for only a part of t at 2024-01-01 02:00"):
            give("0001", (850, 0), (850, 2))
        assert files_in(store) == before
    assert give("0001", (850, 0)) == ["0001"] * 3
