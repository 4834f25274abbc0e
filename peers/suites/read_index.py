"""Reading through an index of 1,000 NetCDF files, against Icechunk's virtual store and `open_mfdataset`."""

from peers.harness import Target
from peers.indexing import PEERS, measure, our_build, run_quietly, their_build
from peers.inputs import small_files


def run(harness):
    harness.install(*PEERS, "dask")
    folder, index = small_files(harness), harness.folder / "small-files.gidx"
    run_quietly(our_build(folder / "*.nc", index))
    store = harness.input("small-files.icechunk", lambda path: run_quietly(their_build(folder, path)))

    def seconds(workload, reader, path, turns):
        return measure(reader, workload, reader, path, folder, turns * harness.repeat)[0]

    def icechunk(workload, turns):
        return min(seconds(workload, f"Icechunk, {it}", store, turns) for it in ("xarray", "zarr"))

    print("\nOpen 1,000 files and read one map")
    ours, theirs = seconds("map", "gridtool", index, 5), icechunk("map", 5)
    unindexed = seconds("map", "open_mfdataset", folder, 1)
    yield Target("One map by index: speed over Icechunk", theirs / ours, "x", at_least=5)
    yield Target("One map by index: speed over open_mfdataset", unindexed / ours, "x", at_least=200)

    print("\nOpen 1,000 files and read all of one variable")
    ours, theirs = seconds("all", "gridtool", index, 1), icechunk("all", 1)
    yield Target("A variable by index: speed over Icechunk", theirs / ours, "x", at_least=4)
