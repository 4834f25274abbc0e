"""Print, as JSON, random records a second from a gzipped file: gridtool's, then indexed_gzip's."""

import json
import sys
import time
from statistics import median

import indexed_gzip
import numpy as np

from gridtool import open_text

path, plain, repeat = sys.argv[1], sys.argv[2], int(sys.argv[3])
with open(plain, "rb") as file:
    offsets = np.cumsum([0, *map(len, file)]).tolist()

# Its best: close points, and no buffer that reads past the record.
theirs = indexed_gzip.IndexedGzipFile(path, spacing=256 * 1024, buffer_size=4096, drop_handles=False)
theirs.build_full_index()
ours = open_text(path)


def their_take(numbers):
    records = {}
    for number in sorted(numbers):
        theirs.seek(offsets[number])
        records[number] = theirs.read(offsets[number + 1] - offsets[number]).decode()[:-1]
    return [records[number] for number in numbers]


def rate(take, batches):
    start = time.perf_counter()
    return sum(len(take(batch)) for batch in batches) / (time.perf_counter() - start)


batches = np.random.default_rng(0).integers(len(ours), size=(200, 256)).tolist()
assert all(ours.take(batch) == their_take(batch) for batch in batches[:2])
turns = [(rate(ours.take, batches), rate(their_take, batches[:6])) for _ in range(repeat)]
print(json.dumps([median(each) for each in zip(*turns, strict=True)]))
