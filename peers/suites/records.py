"""Random records as `str` beside Hugging Face datasets, and opening a file of 100 M records."""

import json
import subprocess

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import text_file


def run(harness):
    many = text_file(harness, "many.txt", "short", 5.89e8)
    index = many.with_suffix(".txt.gidx")
    timing = harness.race("Index 100 M lines", {"gridtool": [GRIDTOOL, "index", many]}, output=index)
    yield Target(
        "Index 100 M lines: peak memory", timing["gridtool"].peak_rss_bytes / 1e6, " MB", at_most=150
    )
    opening = _measure(harness, "open", many)
    yield Target(f"Open {opening['records']:,} records", opening["seconds"] * 1000, " ms", at_most=5)

    if harness.install("datasets", optional=True):
        rates = _measure(harness, "random", text_file(harness, "corpus.jsonl", "jsonl", 4e8))
        print(f"\n{'Random records a second':<32}{'gridtool':>12}{'datasets':>12}")
        for name, (ours, theirs) in rates.items():
            print(f"  {name:<30}{ours:>12,.0f}{theirs:>12,.0f}")
            yield Target(f"Records {name}: speed over datasets", ours / theirs, "x", at_least=4)


def _measure(harness, workload, path):
    command = [*script("time_records.py"), workload, path, str(harness.repeat), harness.folder]
    return json.loads(subprocess.check_output(command))
