"""A small sound file for each reader of text, tables, packs and saved state."""

import bz2
import gzip
import json
import lzma
import shutil
import struct
import tarfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numcodecs import Zstd
from xxhash import xxh3_64_intdigest

import gridtool
from gridtool.cache.folder import CATALOGUES, READ_COUNTS
from gridtool.recipe.stations.listed import stations_of
from gridtool.store.journal import Journal
from gridtool.store.manifest import write_document
from tests.fuzzing.damage import Target, damaged, edited, overwritten
from tests.fuzzing.targets import archive, cells, small_weather, target, written

RELEASED = Path(__file__).parents[1] / "released"
RECORDS = [{"n": n, "text": 'é"\\,]' * (n % 3), "list": [n / 2, None, {"a": []}]} for n in range(6)]
LINES = "".join(json.dumps(it) + "\n" for it in RECORDS).encode()


def records(path, **options):
    with gridtool.open_text(path, **options) as text:
        return list(text.take(range(len(text)))), list(text)


def samples(path, **options):
    with gridtool.open_pack(path, **options) as pack:
        return list(pack)


@target("gz", "bz2", "xz", "zst")
def compressed_text(folder, variant):
    compress = {
        "gz": partial(gzip.compress, mtime=0),
        "bz2": bz2.compress,
        "xz": lzma.compress,
        "zst": Zstd(checksum=True).encode,
    }[variant]
    return Target(written(folder / f"in.jsonl.{variant}", compress(LINES)), records, is_checksummed=True)


@target("damaged", "resealed")
def text_frames(folder, variant):
    records(source := written(folder / "in.jsonl.gz", gzip.compress(LINES)))

    def resealed(data, rng):
        data = bytearray(overwritten(data, rng, rng.choice([*range(88), *range(len(data) - 20, len(data))])))
        struct.pack_into("<Q", data, 88, xxh3_64_intdigest(data[:88]))
        return data

    is_sealed = variant == "damaged"
    damage, path = damaged if is_sealed else resealed, folder / "in.jsonl.gz.frames.gidx"
    return Target(path, lambda _: records(source), damage, is_sealed, in_place=True, names=(source.name,))


@target("damaged", "resealed")
def text_index(folder, variant):
    source = written(folder / "in.csv", b'# note\na,b\nm,s\n1,"x\\"y"\n# inner\n2,"p\nq"\n3,z\n')
    gridtool.index(source, format="csv", comment="#", escape="\\", header=True, units=True)

    def resealed(data, rng):
        end = 24 + int.from_bytes(data[12:16], "little")
        header = edited(data[24:end], rng)
        header += b" " * (-len(header) % 8)
        return data[:12] + struct.pack("<IQ", len(header), xxh3_64_intdigest(header)) + header + data[end:]

    def read(_):
        return records(
            source, format="csv", comment="#", escape="\\", header=True, units=True, parse="fields"
        )

    is_sealed = variant == "damaged"
    damage = damaged if is_sealed else resealed
    return Target(folder / "in.csv.gidx", read, damage, is_sealed, in_place=True, names=(source.name,))


@target()
def catalogue(folder):
    paths = [written(folder / f"{n}.jsonl", LINES * (1 + n % 2)) for n in range(8)]
    others = set(CATALOGUES.folder.glob("*"))
    records(paths)
    (path,) = set(CATALOGUES.folder.glob("*")) - others
    return Target(path, lambda _: records(paths), is_checksummed=True, in_place=True)


@target("compact", "indented")
def json_array(folder, variant):
    text = json.dumps([*RECORDS, 1, "a", [], None], indent=1 if variant == "indented" else None)

    def damage(data, rng):
        at = rng.randrange(1, len(data))
        token = bytes([rng.choice(b',[]{}"\\ \n1')])
        return rng.choice([data[:at] + token + data[at:], data[:1] + damaged(data[1:], rng)])

    def reference(path):
        return json.loads(path.read_bytes())

    return Target(
        written(folder / "in.json", text.encode()),
        lambda path: records(path, parse="json")[1],
        damage,
        reference=reference,
        is_strict=True,
    )


@target("rows", "table", "stations")
def parquet(folder, variant):
    import polars as pl

    columns = {"name": ["a", "bé", "c"], "lat": [1.5, 2.5, -3.0], "lon": [4, 5, 6]}
    more = {} if variant == "stations" else {"when": np.arange(3).astype("M8[ms]"), "is": [True, None, False]}
    pl.DataFrame(columns | more).write_parquet(folder / "in.parquet", compression="uncompressed")
    return Target(folder / "in.parquet", {"rows": records, "table": cells, "stations": stations_of}[variant])


@target()
def parquet_pages(folder):
    """The checksums cover neither the pages' headers nor the footer."""
    data = (RELEASED.parent / "formats/parquet/checksums.parquet").read_bytes()
    return Target(written(folder / "in.parquet", data), cells)


@target()
def station_list(folder):
    text = 'name;lat;lon\n;deg;deg\n"Oslo; N";59,9;10,7\nLimá;-12.0;-77.0\n007;0;359.5\n'
    return Target(written(folder / "in.csv", text.encode()), stations_of)


@target("index.bin", "shard-00000.bin", "gridtool.json", "resealed")
def grouped_pack(folder, variant):
    pack = shutil.copytree(RELEASED / "pack-2/samples.pack", folder / "samples.pack")

    def resealed(data, rng):
        write_document(pack, json.loads(edited(data, rng)))
        return (pack / "gridtool.json").read_bytes()

    is_sealed = variant != "resealed"
    path, damage = (pack / variant, damaged) if is_sealed else (pack / "gridtool.json", resealed)
    return Target(path, lambda _: samples(pack), damage, is_sealed, in_place=True, names=(pack.name,))


@target()
def read_counts(folder):
    shard, pack = (
        written(folder / "in.tar", archive("tar", {f"{n}.txt": b"x" * n for n in range(4)})),
        "a.pack",
    )
    gridtool.pack(shard, folder / pack)
    others = set(READ_COUNTS.folder.glob("*"))
    samples(folder / pack, track=True)
    (path,) = set(READ_COUNTS.folder.glob("*")) - others

    def read(_):
        samples(folder / pack, track=True)
        gridtool.pack(folder / pack, regroup=True)
        return samples(folder / pack)

    return Target(path, read, overwritten, is_checksummed=True, in_place=True, names=(pack,))


@target("tar", "tar.gz", "zip")
def shards(folder, variant):
    members = {f"{n}.{suffix}": b"%d" % n * 9 for n in range(2) for suffix in ("txt", "bin")}

    def read(path):
        gridtool.pack(path, path.with_name("a.pack"))
        return sorted(it["data"] for it in samples(path.with_name("a.pack")))

    def reference(path):
        with tarfile.open(path) as file:
            return sorted(file.extractfile(it).read() for it in file if it.isfile())

    path, is_plain = written(folder / f"in.{variant}", archive(variant, members)), variant == "tar"
    return Target(path, read, is_checksummed=not is_plain, reference=reference if is_plain else None)


@target("jpeg", "lossless.dcm", "ls.dcm")
def picture(folder, variant):
    import imagecodecs
    import pydicom

    pixels, path = np.random.default_rng(0).integers(0, 256, (16, 16, 3), "u1"), folder / f"in.{variant}"
    if variant == "jpeg":
        path.write_bytes(imagecodecs.jpeg8_encode(pixels))
    else:
        scan, grey = pydicom.Dataset(), pixels[..., 0].copy()
        scan.SOPClassUID, scan.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2"
        scan.set_pixel_data(grey, "MONOCHROME2", 8, generate_instance_uid=False)
        if variant == "ls.dcm":
            frame, syntax = imagecodecs.jpegls_encode(grey), pydicom.uid.JPEGLSLossless
        else:
            frame, syntax = imagecodecs.jpeg8_encode(grey, lossless=True), pydicom.uid.JPEGLosslessSV1
        scan.file_meta.TransferSyntaxUID = syntax
        scan.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
        scan.save_as(path, enforce_file_format=True)
    options = {"decode": "image", "resize": "4x4"} if variant == "jpeg" else {"decode": "dicom"}

    def read(path):
        gridtool.pack(path.parent, pack := path.parent.with_suffix(".pack"))
        return samples(pack, **options)[0]["data"].shape

    return Target(path, read)


@target("raw", "zarr")
def edit_journal(folder, variant):
    """An append that stopped as its objects were about to move in, and whose staged files then change."""
    work, kept = folder / "work", folder / "kept"
    work.mkdir()
    append = partial(gridtool.convert, dest=work / f"out.{variant}", append=True)
    append(small_weather(folder, 0))
    later = small_weather(folder, 1)

    def stop(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Journal, "carry_out", stop)
        append(later)
    shutil.copytree(work, kept)
    files = sorted(it for it in work.rglob("*") if it.is_file() and it.stat().st_size)
    staged = [it for it in files if work / f"out.{variant}" not in it.parents]

    def damage(_, rng):
        shutil.rmtree(work)
        shutil.copytree(kept, work)
        path = rng.choice(staged)
        path.write_bytes(damaged(path.read_bytes(), rng))
        return b""

    def read(_):
        append(later)
        return cells(work / f"out.{variant}")

    path = written(folder / "unused", b"")
    return Target(path, read, damage, is_checksummed=True, in_place=True, names=(f"out.{variant}",))


@target("indexed", "stream")
def loader_state(folder, variant):
    class Stream:
        def __iter__(self):
            return iter(range(12))

    def loader():
        if variant == "stream":
            return gridtool.Loader(Stream(), 2, shuffle=True, buffer=4)
        return gridtool.Loader(np.arange(12), 2, shuffle=True)

    def read(path):
        (resumed := loader()).load_state_dict(json.loads(path.read_text()))
        return [batch for batch, _ in zip(resumed, range(99), strict=False)]

    next(batches := iter(first := loader()))
    path = written(folder / "state.json", json.dumps(first.state_dict()).encode())
    del batches
    return Target(path, read, edited, names=("state",))
