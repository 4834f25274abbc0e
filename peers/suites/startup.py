"""How long the command line takes to start and to end: `--help`, and real commands on tiny files."""

import subprocess
import sys

import numpy as np
import xarray as xr

from peers.harness import GRIDTOOL, Target


def run(harness):
    commands = {"gridtool --help": [GRIDTOOL, "--help"], "Python alone": [sys.executable, "-c", ""]}
    timings = harness.race("Start", commands)
    yield Target("gridtool --help", timings["gridtool --help"].seconds * 1000, " ms", at_most=100)

    grid, store, text = (harness.folder / f"tiny.{it}" for it in ("nc", "zarr", "jsonl"))
    xr.Dataset({"t": (("y", "x"), np.eye(10))}).to_netcdf(grid)
    text.write_text('{"a": 1}\n' * 50)

    def timed(most_ms, *words, output=None):
        name, command = f"gridtool {words[0]}", [GRIDTOOL, *words]
        seconds = harness.race("Tiny input", {name: command}, output=output)[name].seconds
        subprocess.run(command, check=True, capture_output=True)  # the next command reads its output
        return Target(f"{name}, tiny input", seconds * 1000, " ms", at_most=most_ms)

    yield timed(350, "convert", grid, store, output=store)
    yield timed(250, "info", store)
    yield timed(200, "index", text, output=text.with_suffix(".jsonl.gidx"))
    yield timed(200, "rows", text, "3")
