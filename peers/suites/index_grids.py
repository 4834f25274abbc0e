"""Building an index of 1,000 NetCDF files, against VirtualiZarr to Icechunk, and adding one file to it."""

import shutil

from peers.harness import Target
from peers.indexing import PEERS, our_build, reading, run_quietly, their_build
from peers.inputs import small_files


def run(harness):
    harness.install(*PEERS)
    folder, index, store = (
        small_files(harness),
        harness.folder / "built.gidx",
        harness.folder / "built.icechunk",
    )
    files, build = sorted(folder.glob("*.nc")), our_build(folder / "*.nc", index)
    check = reading("all", "gridtool", index, folder)
    ours = harness.race("Index 1,000 files", {"gridtool": build}, inputs=files, output=index, check=check)
    theirs = harness.race(
        "The same to Icechunk",
        {f"VirtualiZarr, {way}": their_build(folder, store, way) for way in ("serial", "processes")},
        inputs=files,
        output=store,
        check=reading("all", "Icechunk, zarr", store, folder),
    )
    first_s = ours["gridtool"].seconds
    speedup = min(it.seconds for it in theirs.values()) / first_s
    yield Target("Index of grids: speed over VirtualiZarr", speedup, "x", at_least=12)

    run_quietly([*build[:2], *files[:-1], *build[3:]])
    shorter = index.rename(harness.folder / "shorter.gidx")
    grown = harness.race(
        "One more file",
        {"gridtool": build},
        inputs=files,
        output=index,
        check=check,
        before=lambda: shutil.copy(shorter, index),
    )
    shorter.unlink()
    yield Target(
        "One more file: share of the first build", grown["gridtool"].seconds / first_s, "x", at_most=0.33
    )
