"""Cold, shuffled reads of a scattered twentieth of 100,000 small files, before and after regrouping."""

from peers.harness import Target
from peers.packing import made, measure, packed


def run(harness):
    folder = made(harness, "loose-files", "files")
    seconds = measure(harness, "A twentieth of a pack, cold", "regroup", folder, packed(folder))
    yield Target("Pack: speed after regrouping", seconds["as packed"] / seconds["regrouped"], "x", at_least=3)
