"""Opening a pack of 5 M records, and getting one by its key."""

from peers.harness import Target
from peers.packing import made, measure


def run(harness):
    pack = made(harness, "keys.pack", "keys")
    seconds = measure(harness, "Keys among 5 M records", "keys", pack, pack)
    yield Target("Pack of 5 M records: opening", seconds["open"] * 1e3, " ms", at_most=10)
    for name in ("present key", "absent key"):
        yield Target(f"Pack of 5 M records: {name}", seconds[name] * 1e6, " µs", at_most=20)
