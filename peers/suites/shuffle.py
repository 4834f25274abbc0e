"""Shuffling 2 GB of long records, and of short ones, beside `shuf`, which holds them all in memory."""

import subprocess

from peers.harness import GRIDTOOL, Target, script
from peers.inputs import corpus

SIZE = 2_000_000_000


def run(harness):
    for kind, source in _sources(harness).items():
        output = harness.folder / "shuffled"
        into = ["sh", "-c", 'exec "$@" > "$0"', output]
        commands = {
            "gridtool": [*into, GRIDTOOL, "rows", source, "--shuffle", "--seed=1"],
            "shuf": [*into, "shuf", source],
        }
        subprocess.run([GRIDTOOL, "index", source], check=True, capture_output=True)
        check = [*script("check_shuffled.py"), source, output]
        title = f"Shuffle {kind} records"
        ours, shuf = harness.race(title, commands, inputs=[source], output=output, check=check).values()
        yield Target(f"{title}: time over shuf", ours.seconds / shuf.seconds, "x", at_most=1)
        yield Target(
            f"{title}: memory over shuf", ours.peak_rss_bytes / shuf.peak_rss_bytes, "x", at_most=0.1
        )


def _sources(harness):
    def repeated(kind):
        write = [*script("write_repeated.py"), corpus(harness), kind, str(SIZE)]
        return harness.input(f"shuffle-{kind}.txt", lambda path: subprocess.run([*write, path], check=True))

    return {kind: repeated(kind) for kind in ("long", "short")}
