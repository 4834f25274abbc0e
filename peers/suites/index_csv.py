"""Indexing 1 GB of CSV, numeric and quoted, beside `qsv index`."""

import shutil
import subprocess

from peers.harness import GRIDTOOL, Target
from peers.inputs import text_file


def run(harness):
    qsv = _qsv(harness)
    for kind, goal in (("numeric", 3), ("quoted", 2)):
        source = text_file(harness, f"{kind}.csv", kind, 1e9)
        commands = {"qsv index": [qsv, "index", source]} if qsv else {}
        commands["gridtool"] = [GRIDTOOL, "index", source]
        index = source.with_suffix(".csv.gidx")
        timings = harness.race(f"Index {kind} CSV", commands, inputs=[source], output=index)
        ours = timings["gridtool"]
        yield Target(f"Index {kind} CSV: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=150)
        if qsv:
            counts = ([qsv, "count", source], [GRIDTOOL, "rows", source, "--count"])
            assert len({subprocess.check_output(command) for command in counts}) == 1, "the counts differ"
            ratio = timings["qsv index"].seconds / ours.seconds
            yield Target(f"Index {kind} CSV: speed over qsv", ratio, "x", at_least=goal)


def _qsv(harness):
    folder = harness.folder / "qsv"
    if not folder.exists() and not shutil.which("qsv") and shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "qsv"], check=False)
    found = shutil.which("qsv") or shutil.which(folder / "bin" / "qsv")
    if not found:
        print("Left out, since it is not on PATH and micromamba could not install it: qsv")
    return found
