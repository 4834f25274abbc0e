"""What `info` and `verify` say of a pack."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest as xxh3

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.places import size_on_disk
from gridtool.packs.index import PackIndex
from gridtool.packs.layout import INDEX, NO_LABEL, decode_key, shard_name
from gridtool.packs.listing import Listing, loaded
from gridtool.packs.reader import open_pack
from gridtool.packs.shards import Shards
from gridtool.packs.sources import list_sources
from gridtool.store.integrity import Fault
from gridtool.store.manifest import Manifest
from gridtool.store.problems import Problem
from gridtool.store.typed import Json

_NAMED = 3


def describe_pack(path: Path) -> Json:
    with open_pack(path) as pack:
        return {
            "path": pack.name,
            "records": len(pack),
            "stored_bytes": size_on_disk(path),
            "value_bytes": pack.manifest.pack.bytes,
            "shards": pack.manifest.pack.shards,
            "resize": "x".join(map(str, pack.stored_size)) if pack.stored_size else None,
            **({"parts": ", ".join(pack.parts)} if pack.parts else {}),
            "classes": len(pack.classes),
            "class_names": _some(pack.classes) or None,
            "unlabelled": int((pack.labels == NO_LABEL).sum()),
        }


def damage_reports(manifest: Manifest, faults: list[Fault]) -> Iterator[Problem]:
    """One for each damaged object. While the index is sound, it names the files lost."""
    kinds = {fault.key: fault.kind for fault in faults}
    lost: dict[str, list[str]] = {key: [] for key in kinds}
    if INDEX not in kinds:
        index, shards = PackIndex(manifest), Shards(manifest)
        for number in range(manifest.pack.records):
            row = index.row(number)
            if (name := shard_name(row.shard)) in lost:
                try:
                    shards.read(row)
                except DamageError:
                    lost[name].append(decode_key(row.key))
    for key, kind in kinds.items():
        yield Problem(f"{key} is {kind}" + (f", which affects {_some(lost[key])}" if lost[key] else ""), key)


def differences_from(manifest: Manifest, sources: list[Path], workers: int | None) -> Iterator[str]:
    if len(sources) > 1 and any(it.is_dir() for it in sources):
        raise GridtoolError(
            f"--against {sources[1]}: a pack is compared with the one folder it was made from"
        )
    choices = manifest.pack.choices
    source = list_sources(sources, manifest.pack.resize, choices, manifest.folder.path.parent, workers)
    if choices.skip_bad:
        source.drop_bad(workers)
    if choices.classes_from:
        with suppress(GridtoolError):  # a class that the pack lacks is reported as a difference
            source.use_classes(PackIndex(manifest).classes())
    return differences(Path(manifest.folder.name), source, workers)


def differences(path: Path, source: Listing[Any], workers: int | None) -> Iterator[str]:
    """How the pack at `path` differs from what `source` would give."""
    contents = source.contents
    with open_pack(path) as pack:
        if pack.classes != contents.classes:
            yield "the classes are not the folder's subfolders"
        if pack.manifest.pack.parts != contents.parts:
            yield "the samples' parts are not the source's"
        sums = {row.key: row.checksum for row in pack.rows()}
    if missing := [decode_key(key) for key in contents.keys if key not in sums]:
        yield f"the pack lacks {_some(missing)}"
    if extra := sorted(sums.keys() - set(contents.keys)):
        yield f"the folder lacks {_some(list(map(decode_key, extra)))}"

    def load(number: int) -> bytes:
        data = source.load(number)
        if pack.stored_size and sums.get(contents.keys[number]) != xxh3(data):
            return source.load(number, quick=False)  # Pillow alone may have resized it
        return data

    files = chain.from_iterable(loaded(contents, range(len(contents.keys)), load, workers))
    pairs = zip(contents.keys, map(xxh3, files), strict=True)
    if changed := [decode_key(key) for key, found in pairs if sums.get(key, found) != found]:
        yield f"the pack and the folder differ in {_some(changed)}"


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:_NAMED]) + (f" and {len(keys) - _NAMED:,} more" if len(keys) > _NAMED else "")
