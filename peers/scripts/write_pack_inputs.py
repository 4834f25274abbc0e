"""python write_pack_inputs.py files|photos|keys PATH"""

import sys
from pathlib import Path

import numpy as np


def files(folder):
    """100,000 files of 2 to 20 kB, in 100 subfolders."""
    random = np.random.default_rng(0)
    for number, length in enumerate(random.integers(2000, 20_001, 100_000)):
        path = folder / f"{number // 1000:03}" / f"{number:06}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.bytes(length))


def photos(folder):
    """2,048 JPEGs of 500 x 375."""
    from PIL import Image

    from gridtool.benchmark.pictures import picture, picture_path

    for number in range(2048):
        Image.fromarray(picture(number, (500, 375), 0)).save(picture_path(folder, number, ".jpg"), quality=90)


def keys(dest):
    """A pack of 5 M tiny records, from the builder's own writer, which spares the disk as many files."""
    from gridtool.packs.build import write_pack
    from gridtool.packs.layout import Contents
    from gridtool.store.staging import staging_for

    names = [b"%03d/%07d.jpg" % (number // 5000, number) for number in range(5_000_000)]
    contents = Contents(names, [len(name) for name in names], [f"{number:03}" for number in range(1000)])
    with staging_for(dest) as staging:
        staging.begin("keys")
        write_pack(staging, contents, names.__getitem__, None)
        staging.publish()


{"files": files, "photos": photos, "keys": keys}[sys.argv[1]](Path(sys.argv[2]))
