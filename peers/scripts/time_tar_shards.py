"""python time_tar_shards.py write FOLDER [SAMPLES], or time FOLDER PACK REPEAT: prints seconds as JSON."""

import io
import json
import os
import random
import sys
import tarfile
import time
import zlib
from pathlib import Path
from statistics import median

import gridtool

SHARDS, BATCH = 20, 256


def write(folder, samples=100_000):
    Path(folder).mkdir(parents=True, exist_ok=True)
    draw, each = random.Random(0), int(samples) // SHARDS
    for shard in range(SHARDS):
        # Plain headers, which tarfile reads fastest.
        with tarfile.open(f"{folder}/{shard:03}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number in range(shard * each, (shard + 1) * each):
                files = {"bin": draw.randbytes(draw.randrange(1000, 5000)), "cls": b"%d" % (number % 10)}
                for suffix, data in files.items():
                    (info := tarfile.TarInfo(f"{number:07}.{suffix}")).size = len(data)
                    tar.addfile(info, io.BytesIO(data))


def as_columns(samples):
    return [it["bin"] for it in samples], [int(it["cls"]) for it in samples]


def measure(folder, dest, repeat):
    import torch
    import webdataset

    shards = sorted(map(str, Path(folder).glob("*.tar")))

    def theirs(workers):
        samples = webdataset.WebDataset(shards, shardshuffle=SHARDS, empty_check=False).shuffle(1000)
        batches = samples.batched(BATCH, collation_fn=as_columns)
        return torch.utils.data.DataLoader(batches, None, num_workers=workers) if workers else batches

    def ours():
        for batch in gridtool.Loader(gridtool.open_pack(dest), BATCH, shuffle=True):
            yield batch["data"]["bin"], batch["label"].tolist()

    readers = {
        "WebDataset, no workers": lambda: theirs(0),
        "WebDataset, a worker a core": lambda: theirs(len(os.sched_getaffinity(0))),
        "pack": ours,
    }

    def seconds(read):
        start = time.perf_counter()
        for _ in read():
            pass
        return time.perf_counter() - start

    def fingerprint(read):
        return sorted(zlib.crc32(*pair) for batch in read() for pair in zip(*batch, strict=True))

    assert fingerprint(ours) == fingerprint(lambda: theirs(0))
    turns = [{name: seconds(read) for name, read in readers.items()} for _ in range(int(repeat))]
    print(json.dumps({name: median(turn[name] for turn in turns) for name in readers}))


if __name__ == "__main__":
    {"write": write, "time": measure}[sys.argv[1]](*sys.argv[2:])
