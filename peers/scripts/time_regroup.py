"""python time_regroup.py FOLDER PACK REPEAT: prints the seconds of a cold run over a twentieth, as JSON."""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import gridtool
from gridtool.benchmark.pagecache import evict

folder, packed, repeat = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
paths = sorted(folder.rglob("*.bin"))
hot = np.random.default_rng(0).permutation(len(paths))[: len(paths) // 20].tolist()
expected = [paths[number].read_bytes() for number in hot]


def run(path, **options):
    with gridtool.open_pack(path, **options) as pack:
        return [it["data"] for at in range(0, len(hot), 256) for it in pack.take(hot[at : at + 256])]


def cold(path):
    os.sync()
    assert evict(path)
    start = time.perf_counter()
    found = run(path)
    spent = time.perf_counter() - start
    assert found == expected
    return spent


with tempfile.TemporaryDirectory(dir=packed.parent) as scratch:
    os.environ["XDG_CACHE_HOME"] = scratch
    regrouped = shutil.copytree(packed, Path(scratch, "regrouped.pack"))
    run(regrouped, track=True)
    gridtool.pack(regrouped, regroup=True)
    packs = {"as packed": packed, "regrouped": regrouped}
    turns = [{name: cold(path) for name, path in packs.items()} for _ in range(repeat)]
print(json.dumps({name: median(turn[name] for turn in turns) for name in packs}))
