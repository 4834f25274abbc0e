"""Split a file of lines, in order, into a folder of shards."""

import gzip
import sys
from pathlib import Path

source, count, suffix, folder = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Path(sys.argv[4])
folder.mkdir()
with source.open("rb") as file:
    lines = file.readlines()
for shard in range(count):
    data = b"".join(lines[len(lines) * shard // count : len(lines) * (shard + 1) // count])
    (folder / f"{shard:04}.{suffix}").write_bytes(gzip.compress(data, 6) if suffix.endswith("gz") else data)
