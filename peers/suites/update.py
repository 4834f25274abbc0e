"""Replace 24 steps of a Zarr store, as whole processes. Each side edits a store that it wrote itself."""

import shutil
import subprocess
from functools import partial

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import STEPS, era5_like

_run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)


def _day(harness, shift):
    def write(path):
        _run([*script("write_revision.py"), era5_like(harness), path, "48", "24", str(shift)])

    return harness.input(f"day-plus-{shift}.nc", write)


def _later_steps(harness):
    """They are missing, so the long store has all its shards and steps, but takes little time and room."""

    def write(path):
        _run([*script("write_empty_steps.py"), era5_like(harness), path, str(9 * STEPS)])

    return harness.input("empty-steps.nc", write)


def _seconds(harness, title, store, create, command):
    """`command` gives the one that writes a file into the store. The old day is put back off the clock."""
    old, new = _day(harness, 0), _day(harness, 1)
    _run(create)
    (timing,) = harness.race(
        "Replace 24 steps",
        {title: command(new)},
        inputs=[new],
        check=[*script("check_region.py"), new, store],
        before=partial(_run, command(old)),
    ).values()
    shutil.rmtree(store)
    return timing.seconds


def run(harness):
    harness.install("dask")
    pipelines = ["default", *(["zarrs"] if harness.install("zarrs", optional=True) else [])]
    source, store = era5_like(harness), harness.folder / "updated.zarr"
    shutil.rmtree(store, ignore_errors=True)

    def update(*paths):
        return [GRIDTOOL, "convert", *paths, store, "--update"]

    def region(pipeline, path):
        return [*script("xarray_region.py"), path, store, pipeline]

    ours = _seconds(harness, "gridtool", store, update(source), update)
    create = [*script("xarray_convert.py"), source, store, "maps", "tuned", "netcdf4"]
    theirs = min(_seconds(harness, f"xarray, {it}", store, create, partial(region, it)) for it in pipelines)
    yield Target("Replace 24 steps: speed over xarray's region write", theirs / ours, "x", at_least=2.5)
    create = update(source, _later_steps(harness))
    long = _seconds(harness, "gridtool, ten times as long", store, create, update)
    yield Target("Replace 24 steps: time in a store ten times as long", long / ours, "x", at_most=1.5)
