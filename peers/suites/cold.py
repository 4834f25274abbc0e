"""A cold window of a raw store, beside what the disk gives with nothing in between."""

from peers.harness import Target, script
from peers.reading import our_store, tabulate


def run(harness):
    command = [*script("time_cold.py"), our_store(harness, "maps.raw"), str(harness.repeat)]
    ms = tabulate("A cold window of raw arrays", command, "ms")
    yield Target(
        "Cold window: time over the disk's", ms["gridtool"] / ms["the disk alone"], "x", at_most=1.15
    )
