"""`gridtool.json` and `gridtool.sums`: what a folder that gridtool wrote holds, and its checksums."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gridtool.errors import DamageError, GridtoolError
from gridtool.lazy import cached_property
from gridtool.storage.atomic import replacing
from gridtool.storage.checksums import Extent, block_sums, digest, is_inside, pack_extents, unpack_extents
from gridtool.storage.files import Buffer, Folder

MANIFEST = "gridtool.json"
SUMS = "gridtool.sums"
# In a bucket, which cannot rename, this says that a store is still being written.
MARKER = "gridtool.partial"
VERSION = 1


@dataclass(frozen=True)
class Manifest:
    folder: Folder
    document: dict[str, Any]

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        """The folder's manifest, or None where it has none."""
        text = folder.read(MANIFEST)
        if text is None and folder.open(SUMS):
            raise DamageError(
                f"{folder.name}/{MANIFEST} is missing, though {SUMS} shows that gridtool wrote one"
            )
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

    @property
    def unsettled(self) -> Collection[str]:
        """The objects that an append in progress may already have changed."""
        appending = self.document.get("appending")
        keys = {*appending["replaced"], *appending["extended"], *appending["removed"]} if appending else ()
        if not all(map(is_inside, keys)):
            raise DamageError(f"{self.folder.name}/{MANIFEST} names an object outside the store")
        return keys

    def current(self) -> "Manifest":
        """The manifest as it is now, which an append may have moved on."""
        return self.read(self.folder) or self

    @cached_property
    def objects(self) -> dict[str, list[Extent]]:
        """Each object's extents, in order."""
        data = self.folder.read(SUMS)
        if data is None or digest(data) not in (
            self.document["sums"],
            self.document.get("appending", {}).get("sums"),
        ):
            raise DamageError(f"{self.folder.name}/{SUMS} is {'missing' if data is None else 'damaged'}")
        objects: dict[str, list[Extent]] = {}
        for extent in unpack_extents(data):
            objects.setdefault(extent.key, []).append(extent)
        return objects

    def vouches_for(self, key: str, data: Buffer) -> bool:
        """Whether `data` is the whole object `key` as it was written."""
        extents = [Extent(key, 0, len(data), block_sums(data))]
        with suppress(DamageError):
            if self.objects.get(key) == extents:
                return True
        current = self.current()
        return key in current.unsettled or current.objects.get(key) == extents


def write_manifest(root: Path, kind: str, content: dict[str, Any], extents: Iterable[Extent]) -> None:
    """Of extents that start at one place, the last one counts."""
    sums = pack_extents(sorted({(extent.key, extent.offset): extent for extent in extents}.values()))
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
