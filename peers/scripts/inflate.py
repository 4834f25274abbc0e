"""inflate.py SOURCE: read and inflate every chunk on all cores, which no converter can avoid."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import deflate
import h5py
import numpy as np

chunks = []
with h5py.File(sys.argv[1]) as root:
    for stored in (it for it in root.values() if it.compression == "gzip"):
        nbytes = int(np.prod(stored.chunks)) * stored.dtype.itemsize
        stored.id.chunk_iter(lambda it, nbytes=nbytes: chunks.append((it.size, it.byte_offset, nbytes)))

descriptor = os.open(sys.argv[1], os.O_RDONLY)
with ThreadPoolExecutor(os.cpu_count()) as pool:
    print(
        sum(pool.map(lambda it: len(deflate.zlib_decompress(os.pread(descriptor, *it[:2]), it[2])), chunks))
    )
