"""time_cold.py RAW REPEAT: time a cold window of a raw store beside the disk alone, and print it as JSON."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gridtool
from gridtool.benchmark.pagecache import evict

STEPS, PAGE, PIECE = 24, 4096, 16 << 20
store, repeat = Path(sys.argv[1]), int(sys.argv[2])
with gridtool.open_grid(store) as grid:
    window = grid.read(time=slice(STEPS))


def aligned(nbytes):
    memory = np.ones(nbytes + PAGE, np.uint8)
    return memory[-memory.ctypes.data % PAGE :][: nbytes // PAGE * PAGE]


buffers = {name: aligned(values.nbytes) for name, values in window.items()}


def disk_alone():
    """The same bytes, past the page cache and into memory that has been used before."""
    files = {name: os.open(store / f"{name}.npy", os.O_RDONLY | os.O_DIRECT) for name in buffers}
    reads = [
        (files[name], [buffer[at : at + PIECE]], PAGE + at)
        for name, buffer in buffers.items()
        for at in range(0, len(buffer), PIECE)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda read: os.preadv(*read), reads))
    for file in files.values():
        os.close(file)
    return buffers


def with_gridtool():
    with gridtool.open_grid(store) as grid:
        return grid.read(time=slice(STEPS))


WAYS = {"gridtool": with_gridtool, "the disk alone": disk_alone}
figures = {name: [] for name in WAYS}
for _ in range(5 * repeat):
    for name, read in WAYS.items():
        if not evict(store):
            sys.exit(f"{store} stays in the page cache")
        start = time.perf_counter()
        found = read()
        figures[name].append(time.perf_counter() - start)
        for field, buffer in buffers.items():
            if not np.array_equal(
                *(it[field].reshape(-1).view("u8")[: len(buffer) // 8] for it in (found, window))
            ):
                sys.exit(f"{name} read other bytes of {field}")
        del found
print(json.dumps(figures))
