"""Write one tiny example of every stored format: `python -m tests.released.write FOLDER`.

Run it once with each release that changes a format, check the folder in, and never touch that again.
The inputs are kept beside the outputs, so the tests need nothing from this file.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import gridtool
from tests.support import field, write_netcdf, write_weather

TEXTS = {
    "corpus.jsonl": (b'{"n": 0}\n\n{"n": 1}\r\n{"n": "\xc3\xa9"}', {}),
    "notes.txt": (b"caf\xe9\n\nlast\n", {"encoding": "cp1252"}),
    "wide.txt": ("één\ntwee\n".encode("utf-16"), {}),
    "table.csv": (b'id,kind,x\n1,"a,\nb",0.5\n2,c,\n3,c,2.5\n', {}),
    "bare.csv": (b"a;b\nc;d\nsum;e\n", {"header": False, "skip_footer": 1, "delimiter": ";"}),
}
STACK = {"stack": "t2m,msl", "accumulate": "t2m=2", "scale": "msl=0.01", "keepbits": 12, "overlap": "first"}


def write_grids():
    for day in range(3):
        write_weather(f"inputs/day{day}.nc", steps=4, start=4 * day, lats=3, lons=4, seed=day)
    groups = ("a/v", "a/b/c/v", "a/b/d/v", "e/f/v")
    write_netcdf("inputs/groups.nc", {name: ("x", field(3, seed=n)) for n, name in enumerate(groups)})
    for name, options in {"v3.zarr": {}, "v2.zarr": {"zarr_format": 2}, "maps.raw": {}}.items():
        gridtool.convert("inputs/day0.nc", name, **options)
        for day in range(2):
            gridtool.convert(f"inputs/day{day}.nc", f"appended-{name}", append=True, **options)
    gridtool.convert("inputs/day0.nc", "series.raw", access="series")
    gridtool.convert("inputs/day0.nc", "stack.zarr", append=True, **STACK)
    gridtool.convert("inputs/groups.nc", "groups.zarr")


def write_records():
    for name, (data, options) in TEXTS.items():
        Path(name).write_bytes(data)
        gridtool.index(name, **options)
    gridtool.convert("table.csv", "table.zarr")
    for n, name in enumerate(["cat/1.png", "cat/2.png", "dog/1.png", "loose.png"]):
        (path := Path("inputs/photos", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 4), (n, 10 * n, 200)).save(path)
    gridtool.pack("inputs/photos", "files.pack")
    gridtool.pack("inputs/photos", "pixels.pack", resize="3x2")


def write_loader():
    saved = []
    for options in ({"shuffle": True}, {"shuffle": "blocks", "block_length": 4}, {"shuffle": False}):
        loader = gridtool.Loader(np.arange(30), 4, seed=7, **options)
        loader.set_epoch(2)
        batches = iter(loader)
        next(batches), next(batches)
        state = loader.state_dict()
        saved.append({"options": options, "state": state, "rest": np.concatenate(list(batches)).tolist()})
    Path("loader.json").write_text(json.dumps(saved))
    list(gridtool.Loader(np.arange(2), transform=np.negative, cache_dir="cache", cache_key="pinned"))


if __name__ == "__main__":
    Path(sys.argv[1], "inputs").mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_grids()
    write_records()
    write_loader()
    gridtool.protect("v3.zarr", code="rs")
    gridtool.protect("maps.raw", code="lrc")
    gridtool.protect("files.pack")
    gridtool.bench("corpus.jsonl", workload="batched", repeat=1, workers=1, export="bench.json")
