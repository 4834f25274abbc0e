"""`gridtool.json` and `gridtool.sums`: what a folder that gridtool wrote holds, and its checksums."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from gridtool.errors import DamageError, GridtoolError
from gridtool.storage.atomic import replacing
from gridtool.storage.checksums import Extent, block_sums, digest, pack_extents, unpack_extents
from gridtool.storage.files import Buffer, Folder

MANIFEST = "gridtool.json"
SUMS = "gridtool.sums"
VERSION = 1


@dataclass(frozen=True)
class Manifest:
    folder: Folder
    document: dict[str, Any]

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        """The folder's manifest, or None where it has none."""
        text = folder.read(MANIFEST)
        if text is None:
            return None
        damaged = DamageError(f"{folder.name}/{MANIFEST} is damaged: it does not match its own checksum")
        try:
            document = json.loads(text)
            newer = document["version"] > VERSION
        except (ValueError, TypeError, KeyError, RecursionError):
            raise damaged from None
        if newer:
            raise GridtoolError(
                f"{folder.name} has format version {document['version']}, and this gridtool reads up to "
                f"{VERSION}; upgrade gridtool"
            )
        if document.get("checksum") != _checksum(document):
            raise damaged
        return cls(folder, document)

    @property
    def kind(self) -> str:
        return str(self.document["kind"])

    @property
    def content(self) -> dict[str, Any]:
        """What the format that wrote the folder recorded about it."""
        content: dict[str, Any] = self.document["content"]
        return content

    @cached_property
    def objects(self) -> dict[str, list[Extent]]:
        """Each object's extents, in order."""
        data = self.folder.read(SUMS)
        if data is None or digest(data) != self.document["sums"]:
            raise DamageError(f"{self.folder.name}/{SUMS} is {'missing' if data is None else 'damaged'}")
        objects: dict[str, list[Extent]] = {}
        for extent in unpack_extents(data):
            objects.setdefault(extent.key, []).append(extent)
        return objects

    def vouches_for(self, key: str, data: Buffer) -> bool:
        """Whether `data` is the whole object `key` as it was written."""
        return self.objects.get(key) == [Extent(key, 0, len(data), block_sums(data))]


def write_manifest(root: Path, kind: str, content: dict[str, Any], extents: Iterable[Extent]) -> None:
    sums = pack_extents(sorted(extents))
    with replacing(root / SUMS) as file:
        file.write(sums)
    write_document(root, {"version": VERSION, "kind": kind, "content": content, "sums": digest(sums)})


def write_document(root: Path, document: dict[str, Any]) -> None:
    with replacing(root / MANIFEST) as file:
        file.write(to_json({**document, "checksum": _checksum(document)}))


def to_json(document: Any) -> bytes:
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def _checksum(document: dict[str, Any]) -> str:
    return digest(json.dumps({key: value for key, value in document.items() if key != "checksum"}).encode())
