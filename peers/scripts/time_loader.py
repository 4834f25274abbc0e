"""Rows a second over shuffled batches of a memmap, for each loader in turn. Prints JSON.

Usage: time_loader.py ROWS.npy REPEAT
"""

import json
import multiprocessing
import sys
import time

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

import gridtool
from gridtool.runtime.machine import usable_cores

BATCH = 256


def rate(make, rows):
    """A whole epoch, from making the loader on. The first column numbers the rows."""
    start = time.perf_counter()
    firsts = [batch[0, 0].item() for batch in make()]
    seconds = time.perf_counter() - start
    assert len(set(firsts)) == -(-len(rows) // BATCH) and firsts != sorted(firsts)
    return len(rows) / seconds


def main(path, repeat):
    # Copy-on-write, since PyTorch warns of arrays that are read-only.
    rows = np.load(path, mmap_mode="c")
    tensor = TensorDataset(torch.from_numpy(np.array(rows)))
    sampler = BatchSampler(RandomSampler(tensor), BATCH, drop_last=False)
    fork = multiprocessing.get_context("fork")
    loaders = {
        "gridtool": lambda: gridtool.Loader(rows, BATCH, shuffle=True),
        "BatchSampler": lambda: (it for (it,) in DataLoader(tensor, sampler=sampler, batch_size=None)),
        "DataLoader, no workers": lambda: DataLoader(rows, BATCH, shuffle=True),
        "DataLoader, a worker a core": lambda: DataLoader(
            rows, BATCH, shuffle=True, num_workers=usable_cores(), multiprocessing_context=fork
        ),
    }
    epoch = np.concatenate(list(loaders["gridtool"]()))
    assert np.array_equal(epoch[epoch[:, 0].argsort()], rows)
    del epoch
    rates = {name: [] for name in loaders}
    for _ in range(repeat):
        for name, make in loaders.items():
            rates[name].append(rate(make, rows))
    start = time.perf_counter()
    next(iter(gridtool.Loader(np.broadcast_to(rows[0], (10**9, rows.shape[1])), BATCH, shuffle=True)))
    print(json.dumps({"rates": rates, "first_batch_s": time.perf_counter() - start}))


main(sys.argv[1], int(sys.argv[2]))
