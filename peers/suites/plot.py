"""Drawing a map in the terminal, against only describing the file."""

from peers.harness import GRIDTOOL, Target
from peers.inputs import era5_like


def run(harness):
    source = era5_like(harness)
    commands = {
        "gridtool plot": [GRIDTOOL, "plot", source, "--color", "--width", "200", "--height", "60"],
        "gridtool info": [GRIDTOOL, "info", source],
    }
    timings = harness.race("A map in the terminal", commands, inputs=[source])
    ratio = timings["gridtool plot"].seconds / timings["gridtool info"].seconds
    yield Target("plot: time over that of info", ratio, "x", at_most=3)
