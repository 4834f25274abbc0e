"""Opening an index of 100,000 files and reading one map, against the same for 1,000 such files."""

from peers.harness import Target
from peers.indexing import measure, our_build, run_quietly
from peers.inputs import tiny_files


def run(harness):
    figures = []
    print("\nOpen an index and read one map")
    for count in (1000, 100_000):
        folder, index = tiny_files(harness, count), harness.folder / f"tiny-{count}.gidx"
        run_quietly(our_build(folder / "*" / "*.nc", index))
        figures.append(measure(f"{count:,} files", "map", "gridtool", index, folder, 5 * harness.repeat))
    (few_s, _), (many_s, peak_bytes) = figures
    yield Target("Index of 100,000 files: time over 1,000", many_s / few_s, "x", at_most=3)
    yield Target("The same: peak memory", peak_bytes / 1e6, " MB", at_most=100)
