"""What a pack holds, and where each record goes. docs/formats.md has the bytes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gridtool.errors import GridtoolError
from gridtool.sizes import GiB, MiB
from gridtool.store.content import Part
from gridtool.store.manifest import Manifest

KIND = "pack"
INDEX = "index.bin"
# Few descriptors for a large pack, and little work lost when a build is interrupted.
SHARD_BYTES = 256 * MiB
LARGEST_RECORD_BYTES = GiB
NO_LABEL = -1

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Contents:
    """The records of a pack, in order."""

    keys: list[bytes]
    lengths: list[int]
    classes: list[str]
    class_of: list[str | None] | None = None  # each record's, unless it is the key's top folder
    parts: tuple[Part, ...] = ()

    def labels(self) -> list[int]:
        if self.class_of is not None:
            by_name: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
            return [by_name.get(name, NO_LABEL) for name in self.class_of]
        numbers = {encode_key(f"{name}/"): number for number, name in enumerate(self.classes)}
        return [numbers.get(key[: key.find(b"/") + 1], NO_LABEL) for key in self.keys]


def folder_at(key: bytes, depth: int) -> str | None:
    folders = key.split(b"/")[:-1]
    return decode_key(folders[depth]) if depth < len(folders) else None


def encode_key(key: str) -> bytes:
    return key.encode("utf-8", "surrogateescape")


def decode_key(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")


@cache
def shard_name(shard: int) -> str:
    return f"shard-{shard:05}.bin"


def runs(lengths: Sequence[int], numbers: range, most_bytes: int, most_records: int) -> Iterator[range]:
    """Cut `numbers` into runs within both limits. A longer record gets a run of its own."""
    first, total = numbers.start, 0
    for number in numbers:
        total += lengths[number]
        if number > first and (total > most_bytes or number - first == most_records):
            yield range(first, number)
            first, total = number, lengths[number]
    if numbers:
        yield range(first, numbers.stop)


def parse_resize(resize: int | str | Size | None) -> Size | None:
    if resize is None:
        return None
    text = "x".join(map(str, resize)) if isinstance(resize, tuple | list) else str(resize)
    match = re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text.lower())
    if not match:
        raise GridtoolError(
            f"--resize {text}: write it as WIDTHxHEIGHT, like 224x224 or just 224, each from 1 to 9999"
        )
    return int(match[1]), int(match[2] or match[1])


def pack_manifest(path: Path) -> Manifest | None:
    """The manifest of `path`, if that is a pack."""
    manifest = Manifest.at(path)
    return manifest if manifest and manifest.kind == KIND else None


def version_of(manifest: Manifest) -> str:
    """Changes with any record, key or label, but not with where the records lie."""
    return manifest.pack.regrouped.origin if manifest.pack.regrouped else manifest.checksum
