"""Where the fields of GRIB files land, held to ecCodes for values and to cfgrib for names."""

import pickle
from itertools import product

import numpy as np
import pytest
import xarray as xr

import gridtool
from gridtool.errors import GridtoolError
from tests.formats.grib_messages import aloft, decoded, field, write

editions = pytest.mark.parametrize("edition", [1, 2])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(name="out.zarr", group=None):
    return xr.open_zarr(name, group=group, chunks=None, decode_timedelta=True).load()


def converted(messages, **options):
    """The dataset as xarray sees it, once every field is found in exactly one place."""
    gridtool.convert(write("in.grib", messages), "out.zarr", overwrite=True, **options)
    dataset = stored()
    size = decoded(messages[0]).size
    rows = np.concatenate([it.values.reshape(-1, size) for it in dataset.data_vars.values()])
    found = sorted(row.tobytes() for row in rows if not np.isnan(row).all())
    assert found == sorted(decoded(it).tobytes() for it in messages)
    return dataset


def holds(array, message):
    return np.array_equal(array.values.ravel(), decoded(message))


def hours(times):
    return ((times.values - np.datetime64("2024-01-01")) / np.timedelta64(1, "h")).tolist()


def member(number, **keys):
    return {"productDefinitionTemplateNumber": 1, "number": number, **keys}


@editions
def test_names_coordinates_and_attributes_are_cfgribs(edition):
    pytest.importorskip("cfgrib")
    messages = [
        aloft(
            name, level, edition, **(member(n) if edition == 2 else {"number": n}), dataTime=time, step=step
        )
        for name, level, n, time, step in product("tu", (500, 850), (0, 1), (0, 600), (0, 6))
    ]
    ours = converted(messages)
    theirs = xr.open_dataset("in.grib", engine="cfgrib", indexpath="", decode_timedelta=True)
    xr.testing.assert_equal(ours, theirs)
    for name, variable in theirs.variables.items():
        assert ours[name].dims == variable.dims
        assert variable.attrs.items() <= ours[name].attrs.items()
    assert theirs.attrs.keys() - ours.attrs.keys() == {"history"}


@pytest.mark.parametrize(
    "sample",
    [
        "regular_gg_sfc_grib1",
        "reduced_gg_pl_32_grib2",
        "rotated_ll_sfc_grib1",
        "polar_stereographic_sfc_grib2",
    ],
)
def test_every_point_has_the_place_that_eccodes_gives_it(sample):
    dataset = converted([message := field(sample=sample)])
    (data,) = dataset.data_vars.values()
    for name in ("latitude", "longitude"):
        places = dataset[name].broadcast_like(data).transpose(*data.dims)
        np.testing.assert_array_equal(places.values.ravel(), decoded(message, f"{name}s"))


def test_points_may_run_west_or_by_columns():
    west = {"longitudeOfFirstGridPointInDegrees": 30, "longitudeOfLastGridPointInDegrees": 0}
    assert converted([field(iScansNegatively=1, **west)]).longitude.values.tolist() == [30, 20, 10, 0]
    by_columns = converted([message := field(jPointsAreConsecutive=1)]).t.squeeze()
    assert by_columns.sel(latitude=10, longitude=20) == decoded(message)[2 * 3 + 1]


def test_icons_grid_has_no_coordinates():
    dataset = converted([field(gridDefinitionTemplateNumber=101, numberOfDataPoints=12, numberOfGridUsed=26)])
    assert dataset.t.dims == ("time", "values")
    assert "latitude" not in dataset.coords


def test_era5s_analyses_and_sums_share_the_valid_time():
    analyses = [field(1, shortName="2t", dataTime=100 * hour) for hour in (5, 6, 7)]
    runs = [(20231231, 1800, "10-11"), (20231231, 1800, "11-12"), (20240101, 600, "0-1")]
    sums = [
        field(1, shortName="tp", dataDate=day, dataTime=time, stepType="accum", stepRange=steps)
        for day, time, steps in runs
    ]
    dataset = converted(analyses + sums)
    assert hours(dataset.time) == [5, 6, 7]
    assert holds(dataset.tp[1], sums[1])
    assert holds(dataset.t2m[1], analyses[1])


def test_one_run_goes_by_valid_time_unless_steps_are_asked_for():
    messages = [field(dataTime=600, step=step) for step in (3, 0)]
    assert hours(converted(messages).time) == [6, 9]
    by_run = converted(messages, concat_dim="time,step")
    assert (hours(by_run.time), hours(by_run.valid_time)) == ([6], [[6, 9]])
    with gridtool.open_grid("in.grib", sel={"step": "3"}) as grid:
        assert grid["t"][...].ravel().tolist() == decoded(messages[0]).tolist()


def test_steps_in_minutes_and_months():
    minutes = [field(indicatorOfUnitOfTimeRange=0, forecastTime=it) for it in (15, 60)]
    assert hours(converted(minutes).time) == [0.25, 1]
    monthly = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 0}
    monthly |= {"indicatorOfUnitOfTimeRange": 3, "indicatorOfUnitForTimeRange": 3, "lengthOfTimeRange": 1}
    means = converted([field(**monthly, forecastTime=it) for it in (0, 1)])
    assert hours(means.time) == [31 * 24, 60 * 24]


def test_seasonal_means_of_several_starts():
    seasonal = {"localDefinitionNumber": 16, "timeRangeIndicator": 10}
    starts = [(20240101, 744), (20240101, 1440), (20240201, 696)]
    messages = [field(1, **seasonal, number=n, dataDate=day, step=it) for day, it in starts for n in (0, 1)]
    assert converted(messages).t2m.shape == (2, 2, 3, 3, 4)


def summed(steps, **keys):
    return field(**keys, shortName="tp", stepType="accum", stepRange=steps)


def layer(kind, top, bottom, factor=2, **keys):
    surfaces = {"FirstFixedSurface": top, "SecondFixedSurface": bottom}
    for name, value in surfaces.items():
        keys |= {f"typeOf{name}": kind, f"scaleFactorOf{name}": factor, f"scaledValueOf{name}": value}
    return field(**keys)


def chance(limit):
    limits = {"scaleFactorOfUpperLimit": 1, "scaledValueOfUpperLimit": limit}
    return field(productDefinitionTemplateNumber=5, probabilityType=1, **limits)


def unknown(**keys):
    return field(**keys, parameterCategory=20, parameterNumber=190)


GFS = {"centre": "kwbc", "generatingProcessIdentifier": 96}
NAMESAKES = {
    "t t_surface t_tropopause": lambda: [aloft("t", 500), field(), field(typeOfLevel="tropopause")],
    "param_0_20_190 param_0_20_190_max": lambda: [unknown(), unknown(stepType="max")],
    "t t_p10 t_p90 t_prob_gt_0p5 t_prob_gt_m2": lambda: [
        *(field(productDefinitionTemplateNumber=6, percentileValue=it) for it in (10, 90)),
        *(chance(5), chance(-20), field()),
    ],
    "t_mean t_std": lambda: [field(productDefinitionTemplateNumber=2, derivedForecast=it) for it in (0, 2)],
    "t t_ens": lambda: [field(), field(**member(1)), field(**member(2))],
    "t2m_an t2m_fc": lambda: [field(1, dataType=it) for it in ("an", "fc")],
    "param_0_20_190_constituent0 param_0_20_190_constituent4": lambda: [
        unknown(productDefinitionTemplateNumber=40, constituentType=it) for it in (0, 4)
    ],
    "tp_interval tp_total": lambda: [summed(it, **GFS) for it in ("0-3", "0-3", "6-9", "0-9")],
    "tp_1h tp_6h": lambda: [summed(it) for it in ("11-12", "6-12", "12-13")],
    "t_0p33to1 t_0p44to0p72 t_0p44to1": lambda: [layer(104, *it) for it in ((33, 100), (44, 100), (44, 72))],
    "t_backgroundProcess1 t_backgroundProcess2": lambda: [field(backgroundProcess=it) for it in (1, 2)],
}


@pytest.mark.parametrize("names", NAMESAKES)
def test_namesakes_get_telling_suffixes(names):
    assert sorted(converted(NAMESAKES[names]()).data_vars) == names.split()


def test_the_control_is_a_member():
    messages = [field(1, dataType="pf" if n else "cf", number=n) for n in (2, 0, 1)]
    assert holds(converted(messages).t2m.sel(number=0), messages[1])


def test_soil_layers_are_levels():
    messages = [layer(106, top, bottom) for top, bottom in ((10, 40), (0, 10))]
    assert holds(converted(messages).t.sel(depthBelowLandLayer=0.1), messages[0])


def test_wave_spectra_have_directions_and_frequencies():
    spectra = {
        "localDefinitionNumber": 13,
        "paramId": 140251,
        "numberOfDirections": 2,
        "numberOfFrequencies": 3,
        "scaledDirections": [1, 2],
        "scaledFrequencies": [1, 2, 3],
    }
    messages = [field(1, **spectra, directionNumber=d, frequencyNumber=f) for d in (1, 2) for f in (1, 2, 3)]
    assert holds(converted(messages).d2fd.sel(directionNumber=2, frequencyNumber=1), messages[3])


def test_other_levels_are_another_dimension():
    messages = [aloft(name, it) for name, levels in {"u": (1, 2, 3), "v": (2, 3)}.items() for it in levels]
    dataset = converted([*messages, field(shortName="2t"), field(shortName="10u")])
    assert (dataset.u.dims[1], dataset.v.dims[1]) == ("isobaricInhPa", "isobaricInhPa_v")
    assert (dataset.heightAboveGround_t2m, dataset.heightAboveGround_u10) == (2, 10)


def test_both_editions_share_a_grid_and_other_grids_are_groups():
    assert list(converted([aloft("t", 5, 1), aloft("u", 5, 2)]).data_vars) == ["t", "u"]
    moved = {"latitudeOfFirstGridPointInDegrees": 21, "latitudeOfLastGridPointInDegrees": 1}
    messages = [field(), field(**moved), field(sample="reduced_gg_pl_32_grib2")]
    gridtool.convert(write("grids.grib", messages), "grids.zarr")
    for group, message in zip(
        ("regular_ll_3x4", "regular_ll_3x4_2", "reduced_gg_6114"), messages, strict=True
    ):
        assert holds(stored("grids.zarr", group).t, message)


def test_an_absent_message_is_nan_with_a_note():
    messages = [aloft("t", level, dataTime=time) for level in (5, 7) for time in (0, 600)][:-1]
    (note,) = gridtool.convert(write("a.grib", messages), "out.zarr").notes
    assert "t at time=2024-01-01T06:00:00, isobaricInhPa=7" in note
    assert stored().t.isnull().all(["latitude", "longitude"]).values.tolist() == [
        [False, False],
        [True, False],
    ]


def test_an_overlap_is_an_error_unless_a_rule_is_given():
    first, second, other = field(), field(), field(shortName="2t")
    source = write("a.grib", [first, second, other])
    with pytest.raises(
        GridtoolError, match=rf"t at 2024.* \(offset 0\) .* \(offset {len(first)}\); --overlap"
    ):
        gridtool.convert(source, "out.zarr")
    gridtool.convert(source, "out.zarr", vars="t2m")
    for rule, kept in {"first": [first], "last": [second], "keep": [first, second]}.items():
        gridtool.convert(source, "out.zarr", overlap=rule, overwrite=True)
        assert all(holds(*pair) for pair in zip(stored().t, kept, strict=True))


def test_final_values_beat_preliminary_ones():
    steps = [("0005", 0), ("0005", 100), ("0001", 0)]
    messages = [field(1, **{"class": "ea"}, expver=version, dataTime=time) for version, time in steps]
    gridtool.convert(write("a.grib", messages), "out.zarr")
    assert holds(stored().t2m[0], messages[2])
    assert holds(stored().t2m[1], messages[1])
    assert stored().expver.values.tolist() == ["0001", "0005"]


@editions
def test_spectral_fields_are_refused_with_the_drop_that_skips_them(edition):
    source = write("a.grib", [field(sample=f"sh_pl_grib{edition}", shortName="t"), plain := aloft("t", 5)])
    with pytest.raises(GridtoolError, match=r"t_spectral \(spectral\).*--drop t_spectral"):
        gridtool.convert(source, "out.zarr")
    gridtool.convert(source, "out.zarr", drop="t_spectral")
    assert holds(stored().t, plain)


def test_a_bulletins_heading_may_come_first():
    source = write("a.txt", [b"****0000012345****\nYEUZ98 KWBN 060030\r\r\n", message := field()])
    with gridtool.open_grid(source) as grid:
        assert np.array_equal(pickle.loads(pickle.dumps(grid))["t"][...].ravel(), decoded(message))


def test_many_files_are_the_same_as_one():
    cases = list(product((0, 600), (0, 6), (0, 1, 2)))
    messages = [aloft("t", it, **member(n), dataTime=t, step=s) for t, s, n in cases for it in (500, 850)]
    messages += [field(**member(n), dataTime=t, step=s) for t, s, n in cases]
    whole = converted(messages)
    order = np.random.default_rng(0).permutation(len(messages))
    sources = [write(f"{n:02}.grb", [messages[it]]) for n, it in enumerate(order)]
    gridtool.convert(sources, "many.zarr")
    xr.testing.assert_identical(stored("many.zarr"), whole)
    assert gridtool.convert(sources, "many.zarr").status == "up to date"


@pytest.mark.parametrize("options", [{}, {"rename": {"t": "air"}}])
def test_an_append_keeps_names_and_axes(options):
    def run(day, steps, levels):
        messages = [aloft("t", it, dataDate=day, step=step) for step in steps for it in levels]
        return write(f"{day}.grib", messages + [aloft("u", it, dataDate=day) for it in (1, 2)])

    days = [run(20240101, (0, 24), (1, 2, 3)), run(20240102, (0, 24), (1, 2, 3)), run(20240103, (0,), (3,))]
    gridtool.convert(days[:2], "out.zarr", append=True, **options)
    gridtool.convert(days[2], "out.zarr", append=True, **options)
    gridtool.convert(days, "whole.zarr", **options)
    xr.testing.assert_identical(stored(), stored("whole.zarr"))
    assert not gridtool.verify("out.zarr", against=days).problems


def test_an_append_takes_no_namesake_for_the_stores_variable():
    gridtool.convert(write("1.grib", [first := field()]), "out.zarr", append=True)
    with pytest.raises(GridtoolError, match="t_isobaricInhPa"):
        gridtool.convert(write("2.grib", [aloft("t", 5, dataTime=600)]), "out.zarr", append=True)
    source = write("3.grib", [aloft("t", 5, dataTime=600), second := field(dataTime=600)])
    gridtool.convert(source, "out.zarr", append=True, vars="t")
    assert all(holds(*pair) for pair in zip(stored().t, (first, second), strict=True))


def test_a_stack_takes_a_single_step_as_static():
    messages = [aloft("z", it, 1, dataTime=time) for it in (500, 850) for time in (0, 600)]
    source = write("a.grib", [*messages, ground := field(1, shortName="z", dataDate=19790101)])
    gridtool.convert(source, "out.zarr", stack="z,z_surface")
    assert stored().channel.values.tolist() == ["z500", "z850", "z_surface"]
    assert holds(stored().data[1, 2], ground)


def test_bench_reads_grib_with_eccodes_too():
    messages = [aloft("t", level, dataTime=100 * hour) for hour in range(4) for level in (5, 7)][:-1]
    source = write("a.grib", messages)
    report = gridtool.bench(source, workload="window", method="cfgrib,direct", repeat=1)
    assert not report.skipped
    assert {it.method for it in report.results} == {"traditional", "cfgrib", "direct"}
    assert not report.failures


def test_mercator_is_a_row_of_values_as_in_cfgrib():
    keys = {"gridType": "mercator", "Ni": 4, "Nj": 3, "Di": 10**6, "Dj": 10**6, "LaD": 0}
    dataset = converted([field(**keys)])
    theirs = xr.load_dataset("in.grib", engine="cfgrib", indexpath="", decode_timedelta=True)
    assert dataset.t.dims == ("time", *theirs.t.dims)
    np.testing.assert_array_equal(dataset.longitude, theirs.longitude)


@pytest.mark.parametrize("sample", [None, "reduced_gg_pl_32_grib2"])
def test_rows_are_turned_in_just_the_fields_that_alternate(sample):
    messages = [field(sample=sample, dataTime=100 * it, alternativeRowScanning=it % 2) for it in range(4)]
    gridtool.convert(write("a.grib", messages), "out.zarr")
    ends = np.cumsum(decoded(messages[0], "pl") if sample else [4, 4, 4])
    for number, (message, found) in enumerate(zip(messages, stored().t.values, strict=True)):
        rows = [
            it[::-1] if at % 2 and number % 2 else it
            for at, it in enumerate(np.split(decoded(message), ends))
        ]
        np.testing.assert_array_equal(found.ravel(), np.concatenate(rows))


@editions
@pytest.mark.parametrize("has_bitmap", [0, 1])
def test_a_corrupt_count_of_points_is_named_by_its_offset(edition, has_bitmap):
    good, bad = field(edition), bytearray(field(edition, dataTime=600, bitmapPresent=has_bitmap))
    at = decoded(good, "offsetSection3" if edition == 2 else "offsetSection2")[0] + 6
    bad[at : at + 4] = b"\xf0\0\xf0\0"
    with pytest.raises(GridtoolError, match=f"offset {len(good)}: .* points"):
        gridtool.open_grid(write("a.grib", [good, bad]))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"sel": {"isobaricInhPa": "5"}}, None),
        ({"isel": {"time": "0"}}, None),
        ({"rename": {"isobaricInhPa": "level"}, "sel": {"level": "5"}}, None),
        ({"isel": {"time": "2", "latitude": "0"}}, "1 field(s) of t, such as t at time=2024-01-01T12:00:00"),
    ],
)
def test_only_the_chosen_fields_count_as_absent(options, told):
    messages = [aloft("t", level, dataTime=time) for level in (5, 7) for time in (0, 600, 1200)][:-2]
    notes = gridtool.convert(write("a.grib", messages), "out.zarr", **options).notes
    assert [told in it for it in notes] == [True] if told else not notes


@pytest.mark.parametrize("options", [{}, {"concat_dim": "time,step"}])
def test_several_grids_grow_together(options):
    def run(day, other_day=None):
        reduced = field(sample="reduced_gg_pl_32_grib2", dataDate=other_day or day)
        return write(f"{day}.grib", [field(dataDate=day), reduced])

    days = [run(20240101 + it) for it in range(3)]
    for sources in (days[0], days[1], days):
        gridtool.convert(sources, "out.zarr", append=True, **options)
    gridtool.convert(days, "whole.zarr", **options)
    for group in ("regular_ll_3x4", "reduced_gg_6114"):
        xr.testing.assert_identical(stored(group=group), stored("whole.zarr", group))
        assert set(stored(group=group).dims) <= set(stored(group=group).t.dims)
    assert not gridtool.verify("out.zarr", against=days).problems
    with pytest.raises(GridtoolError, match="extends one dimension"):
        gridtool.convert(run(20240104, 20240105), "out.zarr", append=True, **options)


@pytest.mark.parametrize(("edition", "section", "at"), [(2, 3, 38), (1, 2, 25)])
def test_a_wild_gaussian_grid_is_named_by_its_offset(edition, section, at):
    bad = bytearray(good := field(sample=f"reduced_gg_pl_32_grib{edition}"))
    bad[decoded(good, f"offsetSection{section}")[0] + at] ^= 0xF0
    with pytest.raises(GridtoolError, match=f"offset {len(good)}: its Gaussian grid"):
        gridtool.open_grid(write("a.grib", [good, bad]))
