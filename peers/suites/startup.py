"""How long the command line takes to start."""

import sys

from peers.harness import GRIDTOOL, Target


def run(harness):
    commands = {"gridtool --help": [GRIDTOOL, "--help"], "Python alone": [sys.executable, "-c", ""]}
    timings = harness.race("Start", commands)
    yield Target("gridtool --help", timings["gridtool --help"].seconds * 1000, " ms", at_most=100)
