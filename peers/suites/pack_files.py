"""100,000 files of 2 to 20 kB, shuffled and cold. Inodes stay cached, which favours the loose files."""

from peers.harness import Target
from peers.packing import made, measure, packed


def run(harness):
    folder = made(harness, "loose-files", "files")
    seconds = measure(harness, "Small files, shuffled, cold", "files", folder, packed(folder))
    for name, least in (("loose, one thread", 5), ("loose, eight threads", 3)):
        yield Target(f"Pack: speed over {name}", seconds[name] / seconds["pack"], "x", at_least=least)
