"""Text that nothing was tuned to, beside plain Python, wc, qsv and pandas, and at ten times the size."""

import json
import subprocess
import sys
from functools import partial

from peers.harness import GRIDTOOL, Target, script
from peers.suites.index_csv import _qsv

# Each input, and the values of `parse=` that suit it.
CASES = {
    "short": ("fields", "json", "numbers"),
    "long": ("fields", "json"),
    "quotes": ("fields",),
    "files": ("fields", "numbers"),
    "tables": ("fields", "numbers"),
    "tiny": ("fields", "numbers"),
}
PANDAS = """
import sys, pandas
table = pandas.concat(map(pandas.read_csv, sys.argv[2:]), ignore_index=True)
table.to_xarray().to_zarr(sys.argv[1])
"""


def run(harness):
    qsv = _qsv(harness)
    for kind, parses in CASES.items():
        folders = [harness.input(f"awkward-text-{kind}-{n}", partial(_write, kind, n)) for n in (1, 10)]
        small, large = (_commands(harness, it, qsv) | _reads(harness, it, parses) for it in folders)
        for name, (ours, theirs) in large.items():
            yield Target(f"{kind}, {name}: speed over its peer", theirs / ours, "x", at_least=1)
        growth = max(large[name][0] / small[name][0] for name in ("index", "rows"))
        yield Target(f"{kind}, ten times: growth in time", growth, "x", at_most=10)


def _commands(harness, folder, qsv):
    paths = sorted(it for it in folder.iterdir() if it.suffix != ".gidx")
    glob, is_table = folder / f"*{paths[0].suffix}", paths[0].suffix == ".csv"
    # The indexes are removed by the command itself, which counts against gridtool.
    afresh = ["sh", "-c", 'find "$0" -name "*.gidx" -delete && exec "$@"', folder]
    count = {"qsv": [qsv, "count", *paths]} if qsv and is_table and len(paths) == 1 else None
    store = harness.folder / "awkward-text.zarr"
    races = {
        "index": ([*afresh, GRIDTOOL, "index", glob], count or {"wc": ["wc", "-l", *paths]}),
        "rows": ([GRIDTOOL, "rows", glob], {"sed": ["sed", "", *paths]}),
    }
    if is_table:
        pandas = [sys.executable, "-c", PANDAS, store, *paths]
        races["convert"] = [GRIDTOOL, "convert", glob, store], {"pandas": pandas}
    seconds = {}
    for name, (ours, peer) in races.items():
        timings = harness.race(f"{name} {folder.name}", {"gridtool": ours} | peer, output=store)
        seconds[name] = [it.seconds for it in timings.values()]
    return seconds


def _reads(harness, folder, parses):
    command = [*script("time_text.py"), folder, str(harness.repeat), *parses]
    seconds = json.loads(subprocess.check_output(command))
    print(f"\n{folder.name + ', ms':<32}{'gridtool':>12}{'Python':>12}")
    for name, (ours, theirs) in seconds.items():
        print(f"  {name:<30}{ours * 1000:>12.2f}{theirs * 1000:>12.2f}")
    return seconds


def _write(kind, scale, path):
    subprocess.run([*script("write_awkward_text.py"), path, kind, str(scale)], check=True)
