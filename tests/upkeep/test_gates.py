import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import gridtool
from gridtool.errors import GridtoolError
from gridtool.recipe.sources import open_sources
from gridtool.upkeep import summaries
from tests.formats import grib_messages
from tests.support import HOURS, flip_bit, write_netcdf

VALUES = np.random.default_rng(0).uniform(200, 300, (24, 4, 5)).astype("f4")


def write(path, steps, names=("t2m", "tp"), values=VALUES, epoch=0):
    steps = np.array(steps)
    variables = {"time": ("time", steps - epoch, {"units": f"hours since 2000-01-01 {epoch:02}:00"})}
    variables |= {name: ("time y x", values[steps] + len(name)) for name in names}
    return write_netcdf(path, variables)


@pytest.fixture
def verify(quick_cli):
    return lambda line, **options: quick_cli("verify", *line.split(), **options)


def unmet(path, *require, **options):
    return [it.message for it in gridtool.verify(path, require=require, **options).problems]


def changed(value, *cell):
    values = VALUES.copy()
    values[cell] = value
    return values


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 8 / 48),
        ({"vars": "t2m,tp", "scale": "t2m=2"}, 8 / 48),
        ({"stack": "t2m,tp"}, 8 / 48),
        ({"accumulate": "tp=3"}, 6 / 48),
        ({"accumulate": "tp=3", "stack": "t2m,tp"}, 6 / 48),
        ({"isel": "time=::2"}, 4 / 24),
    ],
)
def test_against_compares_the_part_that_sources_cover(tmp_path, options, share):
    store = tmp_path / "a.zarr"
    gridtool.convert(write(tmp_path / "all.nc", range(24)), store, **options)
    result = gridtool.verify(store, against=write(tmp_path / "a.nc", range(9, 17), ["tp"], epoch=9))
    assert not result.problems and result.coverage.share == pytest.approx(share)
    wrong = write(tmp_path / "b.nc", range(9, 17), ["tp"], changed(0, 16, 1, 2))
    (problem,) = gridtool.verify(store, against=wrong).problems
    assert problem.region["time"][0] == (8 if "isel" in options else 16)
    assert gridtool.verify(store, against=tmp_path / "all.nc").coverage.share == 1


def test_against_one_file_of_a_forecast(tmp_path):
    files = [tmp_path / f"{n}.grib2" for n in range(4)]
    for n, file in enumerate(files):
        when = {"dataTime": 600 * (n // 2), "step": 6 * (n % 2)}
        grib_messages.write(file, [grib_messages.aloft("t", level, **when) for level in (500, 850)])
    gridtool.convert(files, tmp_path / "a.zarr")
    for part, share in ((files[3], 0.25), (files[2:], 0.5), (files[1::2], 0.5)):
        result = gridtool.verify(tmp_path / "a.zarr", against=part)
        assert not result.problems and result.coverage.share == share


def test_against_a_part_on_the_command_line(verify, tmp_path):
    gridtool.convert(write(tmp_path / "all.nc", range(12)), tmp_path / "a.zarr", fill_gaps=True)
    write(tmp_path / "part.nc", [2, 3, 6])
    assert "25% of it: 3 of 12 steps, 2 of 2 fields" in verify("a.zarr --against part.nc").stdout
    assert json.loads(verify("a.zarr --against part.nc --json").stdout)["coverage"]["share"] == 0.25
    verify("a.zarr --against part.nc --require compared>=100%", status=1)
    verify("a.zarr --against all.nc --require compared>=100%")
    for steps in (range(10, 14), range(12, 14)):
        write(tmp_path / "late.nc", steps)
        assert "lacks 2 step(s)" in verify("a.zarr --against late.nc", status=1).stdout


@pytest.mark.parametrize("options", [None, {"chunks": "time=5,y=2"}, {"stack": "tp,t2m"}])
def test_value_gates_name_the_variable_and_time(tmp_path, options):
    values = changed(np.nan, 7, slice(1, 3), 0)
    values[20, 3, 3] = 397
    path = write(tmp_path / "a.nc", range(24), values=values)
    if options:
        gridtool.convert(path, path := tmp_path / "a.zarr", **options)
    assert not unmet(path, "missing<=10%", "t2m:missing<=2", "t2m:range=200..400", "no-gaps")
    assert len(unmet(path, "missing<=9.9%")) == 2
    assert unmet(path, "t2m:missing<=0", "t2m:range=180..340") == [
        "t2m lacks 2 of 20 values (10%) at 2000-01-01 07:00 (t2m:missing<=0)",
        "t2m is 400.0 at 2000-01-01 20:00 (t2m:range=180..340)",
    ]


def test_gates_take_physical_values_of_several_files(verify, tmp_path):
    packing = {"scale_factor": 0.5, "add_offset": 250.0, "_FillValue": np.int16(-999)}
    for n, cells in enumerate([[0, 20], [-999, 4]]):
        variables = {"time": ("time", [n], HOURS), "t": ("time x", np.array([cells], "i2"), packing)}
        write_netcdf(tmp_path / f"{n}.nc", variables)
    assert "meets" in verify("0.nc 1.nc --require t:range=250..260 --require no-gaps").stdout
    assert "01:00" in verify("*.nc --require missing<=0", status=1).stdout


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_gaps_and_age_in_any_calendar(tmp_path, calendar):
    def at(days, since="2001-01-01"):
        time = ("time", days, {"units": f"days since {since}", "calendar": calendar})
        return write_netcdf(tmp_path / "a.nc", {"time": time, "v": ("time", np.ones(len(days)))})

    months = [0, 30, 60, 90, 120] if calendar == "360_day" else [0, 31, 59, 90, 120]
    assert not unmet(at(months), "no-gaps")
    (gap,) = unmet(at(months[:2] + months[3:]), "no-gaps")
    assert "2001-02-01 00:00 is followed by 2001-04-01" in gap
    assert unmet(at([0, 1, 1, 2]), "no-gaps") and unmet(at([0, 2, 4, 5]), "no-gaps")
    recent = at([0], f"{datetime.now(UTC) - timedelta(40):%Y-%m}-15")
    assert not unmet(recent, "age<=10w") and unmet(recent, "age<=2d")


def test_each_lead_time_of_a_forecast_is_a_step(tmp_path):
    runs = [(0, 0), (0, 6), (0, 12), (0, 24), (6, 0), (6, 6), (6, 24)]
    messages = [grib_messages.field(dataTime=100 * run, step=step, shortName="2t") for run, step in runs]
    grib_messages.write(tmp_path / "a.grib2", messages)
    (problem,) = unmet(tmp_path / "a.grib2", "missing<=50%", "no-gaps")
    assert "06:00, step 12 hours" in problem
    grib_messages.write(tmp_path / "b.grib2", messages[:4])
    assert "has a gap" in unmet(tmp_path / "b.grib2", "no-gaps")[0]


@pytest.mark.parametrize(
    "rule",
    [
        "",
        "age<=2",
        "missing<=0.5",
        "v:range=2..1",
        "w:missing<=0",
        "no-gaps",
        "age<=2d",
        "v:range=0..1",
        "compared>=1%",
    ],
)
def test_a_gate_that_cannot_be_judged_is_refused(tmp_path, rule):
    path = write_netcdf(tmp_path / "a.nc", {"v": ("time x", np.full((2, 2), np.nan))})
    with pytest.raises(GridtoolError, match="--require"):
        gridtool.verify(path, require=rule)


def test_gates_take_a_table_and_still_find_damage(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3,\n5,6\n")
    assert not unmet(tmp_path / "a.csv", "a:range=1..5") and unmet(tmp_path / "a.csv", "b:missing<=0")
    gridtool.convert(write(tmp_path / "a.nc", range(24)), tmp_path / "a.raw")
    flip_bit(tmp_path / "a.raw/tp.npy")
    assert unmet(tmp_path / "a.raw", "no-gaps")


def test_summaries_equal_numpy(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "_PIECE_CELLS", 1)
    values = changed(np.nan, 3, 1)
    gridtool.convert(
        write(tmp_path / "a.nc", range(24), values=values), tmp_path / "a.zarr", chunks="time=5,y=3"
    )
    parts = list(summaries.summarize(open_sources([tmp_path / "a.zarr"]), {"tp": ("time",)}))
    values = (values + 2).reshape(24, -1).astype("f8")
    wanted = {"minimum": np.nanmin, "maximum": np.nanmax, "sum": np.nansum}
    for name, reduce in (wanted | {"missing": lambda it, axis: np.isnan(it).sum(axis)}).items():
        np.testing.assert_allclose(np.concatenate([getattr(it, name) for it in parts]), reduce(values, 1))


@pytest.mark.parametrize("options", [{}, {"stack": "t2m,tp"}])
def test_against_names_the_variable_and_time(tmp_path, options):
    store = tmp_path / "a.zarr"
    gridtool.convert(write(tmp_path / "all.nc", range(24)), store, **options)
    wrong = write(tmp_path / "b.nc", range(9, 17), ["tp"], changed(0, 16, 1, 2))
    (message,) = unmet(store, against=wrong)
    assert "tp" in message and "at 2000-01-01 16:00" in message


def test_against_names_the_steps_that_a_store_lacks(tmp_path):
    gridtool.convert(write(tmp_path / "a.nc", [0, 1, 4]), tmp_path / "a.zarr")
    (message,) = unmet(tmp_path / "a.zarr", against=write(tmp_path / "b.nc", range(6)))
    assert "lacks 3 step(s)" in message and "from 2000-01-01 02:00" in message


def test_against_no_files_does_not_pass(tmp_path):
    with pytest.raises(GridtoolError, match="no sources"):
        gridtool.verify(write(tmp_path / "a.nc", range(2)), against=[])


@pytest.mark.parametrize(("value", "rule"), [(np.inf, "tp:range=0.."), (-np.inf, "tp:range=..1e300")])
def test_an_infinity_is_in_no_range(tmp_path, value, rule):
    (message,) = unmet(write(tmp_path / "a.nc", range(4), values=changed(value, 2, 0, 0)), rule)
    assert message.startswith(f"tp is {value} at 2000-01-01 02:00")


def test_a_choice_of_positions_does_not_excuse_a_missing_day(tmp_path):
    early, late, last = (write(tmp_path / f"{n}.nc", range(n, n + 4)) for n in (0, 4, 8))
    gridtool.convert([early, last], tmp_path / "a.zarr", isel="time=::2")
    assert not unmet(tmp_path / "a.zarr", against=last)
    for sources in ([early, late], [early, late, last]):
        (message,) = unmet(tmp_path / "a.zarr", against=sources)
        assert "lacks" in message and "from 2000-01-01 04:00" in message
