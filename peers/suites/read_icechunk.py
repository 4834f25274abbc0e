"""24 steps of four variables from a repository that xarray wrote, with gridtool and with xarray."""

import subprocess

from peers.harness import Target, script
from peers.inputs import era5_like
from peers.reading import measure

OURS = ("gridtool", "gridtool, cache=0")
THEIRS = {"xarray": "icechunk", "xarray, chunks=None": "icechunk, chunks=None"}


def run(harness):
    harness.install("dask")
    harness.install("icechunk")
    write = [*script("write_repository.py"), era5_like(harness)]
    path = harness.input("usual.icechunk", lambda path: subprocess.run([*write, path], check=True))
    readers = {it: (it, path) for it in OURS} | {name: (it, path) for name, it in THEIRS.items()}
    ms = measure(harness, "A window from Icechunk", "window", readers)
    best = min(ms[name] for name in THEIRS)
    for name in OURS:
        yield Target(f"Icechunk window over xarray: {name}", best / ms[name], "x", at_least=2)
