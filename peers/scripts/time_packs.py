"""python time_packs.py files|photos|keys SOURCE PACK REPEAT: prints each reader's figure as JSON."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

import gridtool
from gridtool.benchmark.pagecache import evict


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def files(folder, dest):
    """Seconds for a cold, shuffled epoch."""
    paths = sorted(map(str, folder.rglob("*.bin")))
    order = np.random.default_rng(0).permutation(len(paths)).tolist()
    batches = [order[at : at + 256] for at in range(0, len(order), 256)]
    expected = sum(map(os.path.getsize, paths))

    def load(batch):
        total = 0
        for number in batch:
            with open(paths[number], "rb", buffering=0) as file:
                total += len(file.read())
        return total

    def threads():
        with ThreadPoolExecutor(8) as pool:
            return sum(pool.map(load, batches))

    def packed():
        with gridtool.open_pack(dest) as pack:
            return sum(len(sample["data"]) for batch in batches for sample in pack.take(batch))

    def cold(read, path):
        os.sync()
        if path == dest:
            assert evict(dest)
        else:
            for each in paths:
                descriptor = os.open(each, os.O_RDONLY)
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                os.close(descriptor)
        start = time.perf_counter()
        assert read() == expected
        return time.perf_counter() - start

    return {
        "loose, one thread": lambda: cold(lambda: load(order), folder),
        "loose, eight threads": lambda: cold(threads, folder),
        "pack": lambda: cold(packed, dest),
    }


def photos(folder, dest):
    """Seconds for a warm, shuffled epoch of uint8 batches of 64 x 224 x 224 x 3."""
    import torch
    from PIL import Image

    paths = sorted(folder.rglob("*.jpg"))

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return len(paths)

        def __getitem__(self, number):
            with Image.open(paths[number]) as image:
                return np.array(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)), 0

    def theirs(workers):
        loader = torch.utils.data.DataLoader(Photos(), 64, shuffle=True, num_workers=workers)
        assert sum(len(images) for images, _ in loader) == len(paths)

    def ours(path, **options):
        batches = np.random.default_rng(0).permutation(len(paths)).reshape(-1, 64)
        with gridtool.open_pack(path, **options) as pack:
            assert sum(len(pack.take(batch)["data"]) for batch in batches) == len(paths)

    resized = dest.with_name("photos-224.pack")
    gridtool.pack(folder, resized, resize="224x224", overwrite=True)
    ours(resized)
    assert np.abs(gridtool.open_pack(resized)[5]["data"].astype(int) - Photos()[5][0]).mean() < 1
    cores = len(os.sched_getaffinity(0))
    return {
        "DataLoader, no workers": lambda: seconds(lambda: theirs(0)),
        "DataLoader, a worker a core": lambda: seconds(lambda: theirs(cores)),
        "pack of JPEGs": lambda: seconds(lambda: ours(dest, decode="image", resize="224x224")),
        "resized pack": lambda: seconds(lambda: ours(resized)),
    }


def keys(_, dest):
    """Seconds to open, and to look one key up, with the pack in the page cache."""
    random = np.random.default_rng(0)
    open_pack = gridtool.open_pack
    for file in dest.iterdir():
        file.read_bytes()

    def look_up(suffix):
        wanted = [f"{n // 5000:03}/{n:07}{suffix}" for n in random.integers(5_000_000, size=20_000).tolist()]
        with open_pack(dest) as pack:
            start = time.perf_counter()
            found = [pack.get(key, None) for key in wanted]
            spent = time.perf_counter() - start
        assert [it and it["data"].decode() for it in found] == [it if suffix else None for it in wanted]
        return spent / len(wanted)

    return {
        "open": lambda: seconds(lambda: open_pack(dest)),
        "present key": lambda: look_up(".jpg"),
        "absent key": lambda: look_up(""),
    }


case, source, pack, repeat = sys.argv[1:]
readers = {"files": files, "photos": photos, "keys": keys}[case](Path(source), Path(pack))
turns = [{name: read() for name, read in readers.items()} for _ in range(int(repeat))]
print(json.dumps({name: median(turn[name] for turn in turns) for name in readers}))
