"""Mutated stores, with their checksums made good again, give values or a short GridtoolError."""

import copy
import json
import os
import random
import shutil
import struct
import zlib
from functools import reduce
from operator import getitem

import pytest
import xxhash

import gridtool
from gridtool import DamageError, GridtoolError
from gridtool.formats.codecs import Crc32c
from gridtool.io.hashing import digest
from gridtool.store.manifest import write_document
from tests.support import files_in, flip_bit, write_weather

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "25"))
DEEP = reduce(lambda inner, _: [inner], range(200), [])
ODD = [
    None,
    True,
    -1,
    0,
    1,
    7,
    2**31,
    2**40,
    2**70,
    1.5,
    "",
    "x",
    "../x",
    "object",
    [],
    [0],
    {},
    {"a": 1},
    DEEP,
]
WORDS = [0, 1, 2**31, 2**32 - 1, 2**62, 2**63, 2**64 - 1]


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def mutated(document, rng):
    document = copy.deepcopy(document)
    *path, key = rng.choice(list(places(document)))
    parent, way = reduce(getitem, path, document), rng.random()
    if way < 0.1:
        del parent[key]
    elif way < 0.2 and isinstance(parent, dict):
        parent[rng.choice(["../x", "/x", "x", "x/y"])] = parent.pop(key)
    else:
        parent[key] = rng.choice(ODD)
    return document, (path, key, str(parent[key] if way >= 0.2 else way)[:30])


def garbled(data, rng):
    at = rng.randrange(len(data) - 7)
    word = rng.choice([rng.randbytes(1), struct.pack("<Q", rng.choice(WORDS))])
    return data[:at] + word + data[at + len(word) :]


def fuzz(mutate, *uses):
    rng, crashes, refusals = random.Random(0), {}, 0
    for _ in range(ROUNDS):
        change = mutate(rng)
        for use in uses:
            try:
                refusals += getattr(use(), "ok", True) is False
            except GridtoolError as error:
                refusals += 1
                assert len(str(error)) < 600
            except Exception as error:
                crashes[repr(error)[:90]] = change
    assert not crashes, "\n".join(map(str, crashes.items()))
    assert refusals


def read_grid(path):
    with gridtool.open_grid(path) as grid:
        return [grid[name][...] for name in grid]


def read_pack(path):
    with gridtool.open_pack(path) as pack:
        return list(pack), pack.get("a/1", None), pack.labels, pack.classes


def build(folder, name, **options):
    if name.endswith(".pack"):
        (folder / "files/a").mkdir(parents=True, exist_ok=True)
        for number in range(4):
            (folder / f"files/a/{number}").write_bytes(b"x" * 99 * number)
        gridtool.pack(folder / "files", folder / name, **options)
    else:
        gridtool.convert(write_weather(folder / "in.nc"), folder / name, **options)
    return folder / name


def document_of(store):
    return json.loads((store / "gridtool.json").read_text())


def uses_of(store):
    read = read_pack if store.suffix == ".pack" else read_grid
    source = store.parent / ("files" if store.suffix == ".pack" else "in.nc")
    return lambda: read(store), lambda: gridtool.info(store), lambda: gridtool.verify(store, against=source)


@pytest.fixture(params=["out.zarr", "out.raw", "out.pack"])
def store(tmp_path, request):
    return build(tmp_path, request.param)


def test_manifest(store):
    document = document_of(store)
    if store.suffix != ".pack":
        document["content"]["recipe"] |= {"vars": ["t2m", "msl"], "isel": {"time": "0:12"}}

    def mutate(rng):
        changed, change = mutated(document, rng)
        write_document(store, changed)
        return change

    fuzz(mutate, *uses_of(store))


@pytest.mark.parametrize("name", ["out.zarr", "out.raw"])
def test_manifest_under_an_append(tmp_path, name):
    store, later = build(tmp_path, name, append=True), write_weather(tmp_path / "next.nc", start=12)
    document, copy = document_of(store), tmp_path / "work" / name

    def mutate(rng):
        shutil.rmtree(copy.parent, ignore_errors=True)
        shutil.copytree(store, copy)
        changed, change = mutated(document, rng)
        write_document(copy, changed)
        return change

    fuzz(mutate, lambda: gridtool.convert(later, copy, append=True))


def test_sums(store):
    document, sums = document_of(store), (store / "gridtool.sums").read_bytes()

    def mutate(rng):
        (store / "gridtool.sums").write_bytes(data := garbled(sums, rng))
        write_document(store, document | {"sums": digest(data)})

    fuzz(mutate, *uses_of(store)[::2])


def test_pack_index(tmp_path):
    store = build(tmp_path, "out.pack")
    index = (store / "index.bin").read_bytes()

    def mutate(rng):
        data, entries_at = bytearray(garbled(index, rng)), 4 * 48 + 24
        for number in range(4):
            fields = data[48 * number : 48 * number + 40]
            length, start = struct.unpack_from("<12xI8xQ", fields)
            key = data[entries_at + 64 :][start : start + length]
            struct.pack_into("<Q", data, 48 * number + 40, xxhash.xxh3_64_intdigest(fields + key, number))
        struct.pack_into("<Q", data, entries_at - 8, xxhash.xxh3_64_intdigest(data[entries_at:][:64]))
        (store / "index.bin").write_bytes(data)

    fuzz(mutate, *uses_of(store))


def test_shard_index(tmp_path):
    store = build(tmp_path, "out.zarr", chunks={"time": 3})
    shard = store / "t2m/c/0/0/0"
    data = shard.read_bytes()

    def mutate(rng):
        index = garbled(data[-68:-4], rng)
        shard.write_bytes(data[:-68] + index + Crc32c.of(index))

    fuzz(mutate, *uses_of(store))


@pytest.mark.parametrize("part", ["header", "offsets"])
def test_text_index(tmp_path, part):
    path, index = tmp_path / "in.csv", tmp_path / "in.csv.gidx"
    path.write_text("a,b\n" + "1,2\n" * 9)
    gridtool.index(path, skip_rows=0, delimiter=",")
    data = index.read_bytes()
    end = 24 + int.from_bytes(data[12:16], "little")

    def mutate(rng):
        header, change = mutated(json.loads(data[24:end]), rng)
        text, offsets = json.dumps(header).encode(), data[end:-8]
        if part == "offsets":
            text, offsets = data[24:end], garbled(offsets, rng)
        prefix = data[:12] + struct.pack("<IQ", len(text), xxhash.xxh3_64_intdigest(text))
        index.write_bytes(prefix + text + offsets + struct.pack("<Q", xxhash.xxh3_64_intdigest(offsets)))
        return change

    def read():
        with gridtool.open_text(path) as text:
            return text[0], text.take([-1, 1, 5]), list(text)

    fuzz(mutate, lambda: gridtool.verify(path), lambda: gridtool.info(path), read)


def test_parity(tmp_path):
    pytest.importorskip("pyeclib")
    store, parity = build(tmp_path, "out.raw"), tmp_path / "out.raw.parity"
    gridtool.protect(store)
    data, values = parity.read_bytes(), (store / "t2m.npy").read_bytes()
    described, summed = struct.unpack_from("<QQ", data, 20)
    description, end = json.loads(zlib.decompress(data[52 : 52 + described])), 52 + described + summed

    def mutate(rng):
        changed, change = mutated(description, rng)
        text = zlib.compress(json.dumps(changed).encode())
        label, index = data[:20] + struct.pack("<QQ", len(text), summed), text + data[end - summed : end]
        seal = label + xxhash.xxh3_128_digest(label + index)
        parity.write_bytes(seal + index + data[end:-end] + index + seal)
        (store / "t2m.npy").write_bytes(values[:-1])
        return change

    fuzz(mutate, lambda: gridtool.verify(store, repair=True))
    assert (store / "t2m.npy").read_bytes() in (values, values[:-1])


@pytest.mark.parametrize("name", ["out.zarr", "out.raw"])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"time": 12', f'"time": {2**40}', "cannot hold the shape"),
        ('"float32"', '"object"', "not a type"),
        ('"chunks": [', '"chunks": [0, ', "out of range"),
        ('"groups": {', '"groups": {"../x": {}, ', "outside the store"),
        ('"K"', json.dumps({"json": DEEP}), "nested past the limit"),
    ],
    ids=["shape", "type", "chunks", "group", "nesting"],
)
def test_an_impossible_dataset_is_refused_on_opening(tmp_path, name, old, new, cause):
    store = build(tmp_path, name)
    write_document(store, json.loads((store / "gridtool.json").read_text().replace(old, new)))
    with pytest.raises(DamageError, match=cause):
        gridtool.open_grid(store)


def test_a_huge_manifest_is_refused_unread(store):
    os.truncate(store / "gridtool.json", 2**36)
    with pytest.raises(DamageError, match="past the limit"):
        gridtool.info(store)


def test_a_rerun_names_the_damage(store):
    key = {".zarr": "t2m/c/0/0/0", ".raw": "t2m.npy", ".pack": "shard-00000.bin"}[store.suffix]
    flip_bit(store / key)
    with pytest.raises(DamageError, match=f"{key} is corrupt; pass --overwrite"):
        build(store.parent, store.name)
    build(store.parent, store.name, overwrite=True)
    assert gridtool.verify(store).ok


@pytest.mark.parametrize(("name", "key"), [("out.zarr", "t2m"), ("out.raw", "t2m.npy")])
def test_an_append_does_not_write_through_a_link(tmp_path, name, key):
    store = build(tmp_path, name, append=True)
    outside = tmp_path / "outside"
    shutil.move(store / key, outside)
    (store / key).symlink_to(outside)
    before = files_in(outside), files_in(store)
    with pytest.raises(GridtoolError, match="outside the dataset"):
        gridtool.convert(write_weather(tmp_path / "next.nc", start=12), store, append=True)
    assert (files_in(outside), files_in(store)) == before
