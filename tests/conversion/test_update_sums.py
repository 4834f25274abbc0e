"""Whatever edits a store accepts, its sums are those of the newest version of every step."""

import json
import os
import re

import numpy as np
import pytest

import gridtool
from gridtool import GridtoolError
from gridtool.conversion.editing import terms
from gridtool.store.manifest import write_document
from tests.support import HOURS, files_in, write_netcdf

DAYS, STEPS = 5, 6
# SUMS=300 tries that many seeds.
SEEDS = range(int(os.environ.get("SUMS", 0))) or [3]


class Archive:
    """The newest terms, by hour, and a store that is to follow them."""

    def __init__(self, folder, number, stride=1, name="a.zarr", **options):
        self.folder, self.store, self.terms, self.stride = folder, folder / name, number, stride
        self.options = {"accumulate": {"tp": number}, **options}
        self.options |= {"isel": f"time=::{stride}"} if stride > 1 else {}
        self.rain = {}

    def of(self, *days):
        return {it: own for it, own in self.rain.items() if it // STEPS in days}

    def give(self, rain, **how):
        files = []
        for day in sorted({it // STEPS for it in rain}):
            hours = sorted(it for it in rain if it // STEPS == day)
            values = np.array([rain[it] for it in hours], "f4")
            variables = {"time": ("time", hours, HOURS), "tp": ("time x", values)}
            variables |= {"t": ("time x", np.ones_like(values))} if "stack" in self.options else {}
            files.append(write_netcdf(self.folder / f"{len(list(self.folder.iterdir()))}.nc", variables))
        result = gridtool.convert(files, self.store, **self.options | how)
        self.rain |= rain
        return result

    def check(self):
        with gridtool.open_grid(self.store) as grid:
            hours, found = grid["time"][:], grid["data"][:, 1] if "stack" in self.options else grid["tp"][:]
            if "stack" in self.options:
                assert (grid["data"][:, 0][np.isin(hours, list(self.rain))] == 1).all()
        assert {it for it in self.rain if it % self.stride == 0} <= set(hours.tolist())
        parts = [[self.rain.get(it - n, [np.nan] * 2) for n in range(self.terms)] for it in hours.tolist()]
        np.testing.assert_array_equal(found, np.sum(parts, axis=1))

    def update(self, rain):
        """With the days that each refusal names. Returns how many refusals there were."""
        for refusals in range(DAYS + 1):
            before = files_in(self.store)
            try:
                self.give(rain, update=True)
            except GridtoolError as error:
                assert files_in(self.store) == before
                ends = re.findall(r"-(\d\d)[T ](\d\d):\S*(?: to \S*-(\d\d)[T ](\d\d))?", str(error))
                assert ends and "give the files for" in str(error), error
                for day, hour, last_day, last_hour in ends:
                    first = 24 * int(day) - 24 + int(hour)
                    last = 24 * int(last_day) - 24 + int(last_hour) if last_day else first
                    rain = self.of(*range(first // STEPS, last // STEPS + 1)) | rain
            else:
                self.check()
                return refusals
        raise AssertionError("the files that were named are not enough")


def hours_of(*days):
    return [STEPS * day + it for day in days for it in range(STEPS)]


def drawn(random, hours):
    return {it: random.integers(1, 9, 2).astype(float) for it in hours}


def revised(random, archive, hours):
    """Mostly in ways that the sums of these hours hide."""
    rain = drawn(random, hours) | {it: archive.rain[it].copy() for it in hours if it in archive.rain}
    kind, end = random.integers(5), hours[random.choice([0, 1, -2, -1]) % len(hours)]
    if kind == 0:
        for hour in hours:
            rain[hour] += [1, -1, 0, 0][hour % archive.terms]
    elif kind == 1:
        rain[end] = random.integers(10, 20, 2).astype(float)
    elif kind == 2 and "fill_gaps" not in archive.options:  # where that would replace nothing
        rain[end][:] = np.nan
    elif kind == 3:
        rain |= drawn(random, hours[STEPS:-STEPS] or hours)
    return rain


def with_record(store, record):
    document = json.loads((store / "gridtool.json").read_text())
    document["content"]["terms"] = record
    write_document(store, document)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("record", "options"),
    [
        ("whole", {}),
        ("whole", {"stride": 3}),
        ("whole", {"fill_gaps": True, "stack": "t,tp"}),
        ("sparse", {"fill_gaps": True}),
        ("sparse", {"stride": 2}),
        ("none", {"stride": 3}),
    ],
    ids=lambda it: it if isinstance(it, str) else "-".join(it),
)
def test_any_edits_leave_the_sums_of_the_newest_terms(tmp_path, monkeypatch, record, options, seed):
    if record == "sparse":  # as in a large store
        for name, value in {"_CHEAP_BYTES": 0, "_RECENT_TERMS": 2, "_SHARE": 0.5}.items():
            monkeypatch.setattr(terms, name, value)
    random = np.random.default_rng([seed, len(options)])
    archive = Archive(tmp_path, int(random.integers(2, 5)), **options)
    rain = drawn(random, hours_of(0, *np.flatnonzero(random.random(DAYS) < 0.7).tolist()))
    for hour in random.choice(list(rain), 3):
        rain[hour][random.integers(2) :] = np.nan
    if "fill_gaps" in options:  # runs that are shorter than a sum
        rain = {it: own for it, own in rain.items() if it < STEPS or random.random() < 0.8}
    archive.give(rain, update=bool(seed % 2))
    if record == "none":
        with_record(archive.store, None)
    if not options.get("fill_gaps") and (last := max(rain) // STEPS) < DAYS - 1:
        archive.give(drawn(random, hours_of(last + 1)) | archive.of(last), append=True)
        archive.check()
    for _ in range(3):
        first = int(random.integers(DAYS))
        hours = hours_of(*range(first, min(DAYS, first + int(random.integers(1, 4)))))
        archive.update(revised(random, archive, hours))


@pytest.mark.parametrize("seed", SEEDS)
def test_variables_in_short_runs_of_their_own(tmp_path, seed):
    random, store = np.random.default_rng(seed), tmp_path / "a.zarr"
    numbers, newest = {"tp": 3, "sf": 4}, {"tp": {}, "sf": {}}

    def give(given):
        files = []
        for name, rain in given.items():
            for run in np.split(hours := np.array(sorted(rain)), np.flatnonzero(np.diff(hours) > 1) + 1):
                variables = {
                    "time": ("time", run, HOURS),
                    name: ("time x", np.array([rain[it] for it in run])),
                }
                files.append(write_netcdf(tmp_path / f"{name}{run[0]}.nc", variables))
        gridtool.convert(files, store, update=True, fill_gaps=True, accumulate=numbers)

    for _ in range(4):
        runs = {name: random.integers([0, 2], [24, 6], (2, 2)) for name in newest}
        given = {
            name: drawn(random, {a + it for a, n in own for it in range(n)}) for name, own in runs.items()
        }
        newest = {name: it | given[name] for name, it in newest.items()}
        try:
            give(given)
        except GridtoolError as error:
            assert "give the files for" in str(error)
            give(newest)
        with gridtool.open_grid(store) as grid:
            for name, rain in newest.items():
                hours = grid["time"][:][:, None] - np.arange(numbers[name])
                parts = [[rain.get(it, [np.nan] * 2) for it in own] for own in hours]
                np.testing.assert_array_equal(grid[name][:], np.sum(parts, axis=1))


def archive_of(folder, number, days=range(3), **options):
    archive = Archive(folder, number, **options)
    archive.give(drawn(np.random.default_rng(0), hours_of(*days)))
    return archive


def test_a_change_that_cancels_in_every_sum(tmp_path):
    archive = archive_of(tmp_path, 2)
    assert archive.update({it: own + (-1) ** it for it, own in archive.of(1).items()}) == 1


@pytest.mark.parametrize("name", ["a.raw", "a.icechunk"])
def test_a_term_that_no_sum_has_yet_is_remembered(tmp_path, name):
    archive = archive_of(tmp_path, 3, range(2), stride=3, name=name)
    old = archive.of(1)
    assert archive.give(archive.of(0, 1) | {11: old[11] + 1}, update=True).status == "updated"
    archive.give(archive.of(1) | drawn(np.random.default_rng(1), hours_of(2)), append=True)
    assert archive.update(old) == 1


def test_an_append_is_refused_terms_that_changed_unseen(tmp_path):
    archive = archive_of(tmp_path, 2, range(2))
    rain = {it: own + (-1) ** it for it, own in archive.of(1).items()} | {12: np.ones(2)}
    with pytest.raises(GridtoolError, match=r"other values of tp for .*06:00.* to .*11:00"):
        archive.give(rain, append=True)


def test_an_append_may_change_terms_that_no_sum_has_yet(tmp_path):
    archive, random = Archive(tmp_path, 4), np.random.default_rng(0)
    archive.give(first := drawn(random, [0, 1]))
    archive.give(drawn(random, range(6)), append=True)
    assert archive.update(first) == 1


def test_a_missing_step_replaces_no_term_when_gaps_are_filled(tmp_path):
    archive = archive_of(tmp_path, 2, fill_gaps=True)
    assert archive.give(archive.of(1) | {8: np.full(2, np.nan)}, update=True).status == "up to date"


def test_a_short_run_of_one_variable_amid_another_in_the_sources(tmp_path):
    def file(name, hours):
        variables = {"time": ("time", hours, HOURS), name: ("time x", np.ones((len(hours), 1), "f4"))}
        return write_netcdf(tmp_path / f"{name}{hours[0]}.nc", variables)

    store, options = tmp_path / "a.zarr", {"accumulate": "tp=4", "fill_gaps": True, "update": True}
    t, short, late = file("t", np.arange(16)), file("tp", [7, 8]), file("tp", [9, 10])
    gridtool.convert([t, file("tp", [0, 1, 2, 3]), short], store, **options)
    with pytest.raises(GridtoolError, match=r"give the files for \S*.07:00.* to \S*.08:00"):
        gridtool.convert([t, late], store, **options)
    gridtool.convert([t, short, late], store, **options)
    assert np.flatnonzero(gridtool.open_grid(store)["tp"][:, 0] == 4).tolist() == [3, 10]


def test_preliminary_terms_go_into_no_sum_once_they_are_final(tmp_path):
    def era5(name, hours, rain, expver):
        variables = {"valid_time": ("valid_time", hours, HOURS)}
        variables["expver"] = "valid_time", np.array([expver] * len(hours), object)
        variables["tp"] = "valid_time latitude longitude", np.full((len(hours), 1, 1), rain, "f4")
        return write_netcdf(tmp_path / name, variables)

    store, options = tmp_path / "a.zarr", {"accumulate": "tp=2", "update": True}
    gridtool.convert(era5("final.nc", [0, 1, 2], 1, "0001"), store, **options)
    later = era5("later.nc", [3, 4], 5, "0005")
    with pytest.raises(GridtoolError, match="give the final files for"):
        gridtool.convert([era5("other.nc", [0, 1, 2], 2, "0005"), later], store, **options)
    gridtool.convert([era5("same.nc", [0, 1, 2], 1, "0005"), later], store, **options)
    np.testing.assert_array_equal(gridtool.open_grid(store)["tp"][:, 0, 0], [np.nan, 2, 2, 6, 10])


def test_the_record_is_the_same_however_it_is_made(tmp_path):
    archive = archive_of(tmp_path, 3, stride=2)
    files, other = sorted(tmp_path.glob("*.nc")), tmp_path / "b.zarr"
    gridtool.convert(files, other, workers=1, max_memory="8GB", **archive.options)
    assert files_in(other) == files_in(archive.store)
    with_record(other, {"tp": {"times": "AAAA", "hashes": ""}})
    with pytest.raises(GridtoolError, match="damaged: the terms of tp"):
        gridtool.convert(files, other, update=True, **archive.options)


def test_terms_are_known_whatever_the_order_of_their_labels(tmp_path):
    rain, files = np.random.default_rng(0).integers(9, size=(9, 3)).astype("f4"), []
    for day, order in enumerate([[0, 1, 2], [2, 0, 1], [0, 1, 2]]):
        hours = np.arange(3 * day, 3 * day + 3)
        variables = {
            "time": ("time", hours, HOURS),
            "x": ("x", order),
            "tp": ("time x", rain[hours][:, order]),
        }
        files.append(write_netcdf(tmp_path / f"{day}.nc", variables))
    for given in files[:2], files[1:]:
        gridtool.convert(given, store := tmp_path / "a.raw", append=True, accumulate="tp=2")
    assert gridtool.convert(files[1], store, update=True, accumulate="tp=2").status == "up to date"
    np.testing.assert_array_equal(gridtool.open_grid(store)["tp"][1:], rain[1:] + rain[:-1])


@pytest.mark.parametrize("day", [2, 3])
def test_a_refusal_names_all_the_files_though_few_terms_have_hashes(tmp_path, monkeypatch, day):
    monkeypatch.setattr(terms, "_CHEAP_BYTES", 0)
    monkeypatch.setattr(terms, "_SHARE", 0.2)  # where every third file begins
    archive = archive_of(tmp_path, 3, range(6))
    assert archive.update({it: own + 1 for it, own in archive.of(day).items()}) == 1
