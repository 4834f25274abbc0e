"""The table of readers to fuzz. A `resealed` variant has its checksums made good after the damage."""

import gzip
import io
import tarfile
import zipfile
from functools import partial

import gridtool
from tests.support import write_weather

TARGETS = {}


def target(*variants):
    def register(make):
        for variant in variants or [None]:
            name = f"{make.__name__}-{variant}" if variant else make.__name__
            TARGETS[name] = partial(make, variant=variant) if variant else make
        return make

    return register


def written(path, data):
    path.write_bytes(data)
    return path


def cells(path, **options):
    with gridtool.open_grid(path, decode=False, **options) as grid:
        return {name: grid[name][...].tolist() for name in sorted(grid)}


def small_weather(folder, number, **options):
    return write_weather(folder / f"part{number}.nc", 2, 2 * number, 2, 3, number, **options)


def archive(kind, members):
    out = io.BytesIO()
    if kind.endswith("zip"):
        method = zipfile.ZIP_STORED if kind == "stored.zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(out, "w") as file:
            for name, data in members.items():
                file.writestr(zipfile.ZipInfo(name), data, method)
        return out.getvalue()
    with tarfile.open(fileobj=out, mode="w") as file:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            file.addfile(info, io.BytesIO(data))
        data = out.getvalue() + bytes(1024)
    return gzip.compress(data, mtime=0) if kind.endswith("gz") else data
