"""One corpus in many files: shuffled reads, indexing, reopening, and the way to a first batch."""

import json
import subprocess
import sys

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import corpus

ONE_BY_ONE = "import glob, sys, gridtool\nfor it in glob.glob(sys.argv[1] + '/*.jsonl'): gridtool.index(it)"


def run(harness):
    one, hundred, many = (_split(harness, count, "jsonl") for count in (1, 100, 2000))
    commands = {"gridtool": [GRIDTOOL, "index", many], "one by one": [sys.executable, "-c", ONE_BY_ONE, many]}
    timing = harness.race("Index 2,000 shards", commands, inputs=[many], before=lambda: _unindex(many))
    ratio = timing["one by one"].seconds / timing["gridtool"].seconds
    yield Target("Index 2,000 shards: over one by one", ratio, "x", at_least=3)

    command = [*script("time_shards.py"), str(harness.repeat), one, hundred, many]
    found = json.loads(subprocess.check_output(command))
    rates = found["rates"]
    print("\nShuffled records a second from 1, 100 and 2,000 files:", *(f"{it:,.0f}" for it in rates))
    yield Target("Reopen 2,000 shards", found["reopen_s"] * 1000, " ms", at_most=100)
    yield Target("Shuffled from 100 files: against one", rates[1] / rates[0], "x", at_least=0.5)
    yield Target("Shuffled from 2,000 files: against one", rates[2] / rates[0], "x", at_least=0.1)

    if harness.install("datasets", optional=True):
        packed, kept = _split(harness, 64, "jsonl.gz"), harness.folder / "first-batch"
        commands = {it: [*script("first_batch.py"), it, packed, kept] for it in ("gridtool", "datasets")}
        timing = harness.race("64 .jsonl.gz to a first batch", commands, inputs=[packed], output=kept)
        ours, theirs = timing.values()
        yield Target("First batch: speed over datasets", theirs.seconds / ours.seconds, "x", at_least=4)
        yield Target(
            "First batch: disk against datasets", ours.output_bytes / theirs.output_bytes, "x", at_most=0.5
        )


def _split(harness, count, suffix):
    command = [*script("write_shards.py"), corpus(harness), str(count), suffix]
    return harness.input(
        f"shards-{count}-{suffix}", lambda path: subprocess.run([*command, path], check=True)
    )


def _unindex(folder):
    for index in folder.glob("*.gidx"):
        index.unlink()
