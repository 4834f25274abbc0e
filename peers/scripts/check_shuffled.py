"""Exit 1 unless SHUFFLED has the lines of SOURCE, in another order."""

import filecmp
import sys


def digest(path):
    with open(path, "rb") as lines:
        return sum(map(hash, lines))


source, shuffled = sys.argv[1:]
sys.exit(digest(source) != digest(shuffled) or filecmp.cmp(source, shuffled, shallow=False))
