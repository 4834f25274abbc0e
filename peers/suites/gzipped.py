"""Indexing a .jsonl.gz of real text beside `gzip -t`, and its random records beside indexed_gzip."""

import json
import shutil
import subprocess

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import corpus, gzipped_corpus


def run(harness):
    source, indexes = gzipped_corpus(harness), harness.folder / "gzipped-indexes"
    commands = {
        "gridtool": [GRIDTOOL, "index", source, "--index-dir", indexes],
        "gzip -t": [shutil.which("gzip"), "-t", source],
    }
    timings = harness.race("Index a .jsonl.gz", commands, inputs=[source], output=indexes)
    ours = timings["gridtool"]
    yield Target("Index gzip: time over gzip -t", ours.seconds / timings["gzip -t"].seconds, "x", at_most=1)
    yield Target("Index gzip: peak memory", ours.peak_rss_bytes / 1e6, " MB", at_most=200)
    yield Target(
        "Index gzip: disk over the file", ours.output_bytes / source.stat().st_size, "x", at_most=1.25
    )

    harness.install("indexed_gzip")
    command = [*script("time_gzipped.py"), source, corpus(harness), str(harness.repeat)]
    ours, theirs = json.loads(subprocess.check_output(command))
    print(f"\nRandom records a second: gridtool {ours:,.0f}, indexed_gzip {theirs:,.0f}")
    yield Target("Gzipped records: speed over indexed_gzip", ours / theirs, "x", at_least=30)
