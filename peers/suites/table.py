"""A CSV of 1 M x 50 to a float32 matrix on disk, in rows. Only gridtool is held to a memory cap."""

import subprocess

from peers.harness import GRIDTOOL, Target, script


def run(harness):
    harness.install("pandas", "polars")
    write = [*script("write_matrix_csv.py")]
    source = harness.input("matrix.csv", lambda path: subprocess.run([*write, path, "1000000"], check=True))
    dest, cache = harness.folder / "matrix" / "matrix.raw", harness.folder / "matrix" / "cache"
    peer = [*script("table_to_matrix.py"), source, dest]
    # The cache folder goes with the output, so that no run finds the index of the one before.
    convert = ["env", f"XDG_CACHE_HOME={cache}", GRIDTOOL, "convert", source, dest]
    timings = harness.race(
        "CSV to a float32 matrix",
        {
            "gridtool": [*convert, "--stack=c*", "--max-memory=400MB"],
            "pandas, told the types": [*peer, "told"],
            "pandas, inferring them": [*peer, "inferred"],
            "polars, told the types": [*peer, "polars"],
        },
        inputs=[source],
        output=dest.parent,
        check=[*peer, "check"],
    )
    ours = timings["gridtool"]
    pandas = min(timing.seconds for name, timing in timings.items() if name.startswith("pandas"))
    yield Target("CSV to a matrix: speed over pandas", pandas / ours.seconds, "x", at_least=1.6)
    yield Target("CSV to a matrix: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=400)
