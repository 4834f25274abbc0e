"""`gridtool.json` and `gridtool.sums`: what a folder that gridtool wrote holds, and its checksums."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.atomic import replacing
from gridtool.io.files import Buffer, Folder
from gridtool.io.hashing import digest
from gridtool.lazy import cached_property
from gridtool.sizes import GiB, MiB, format_size
from gridtool.store.checksums import Extent, block_sums, is_inside, pack_extents, unpack_extents
from gridtool.store.forms import COUNT, check_form, fits

MANIFEST = "gridtool.json"
SUMS = "gridtool.sums"
# In a bucket, which cannot rename, this says that a store is still being written.
MARKER = "gridtool.partial"
VERSION = 1
MOST_BYTES = {MANIFEST: 256 * MiB, SUMS: 2 * GiB}

_APPENDING = {"removed": [str], "replaced": [str], "redefined": [str], "sums": str}
_FORM = {
    "version": (VERSION,),
    "kind": ("zarr", "raw", "pack"),
    "content": dict,
    "sums": str,
}


@dataclass(frozen=True)
class Manifest:
    folder: Folder
    document: dict[str, Any]

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        """The folder's manifest, or None where it has none."""
        text = _read_within_limit(folder, MANIFEST)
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
            is_intact = document.get("checksum") == _checksum(document)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise damaged from None
        if newer:
            raise GridtoolError(
                f"{folder.name} has format version {document['version']}, and this gridtool reads up to "
                f"{VERSION}; upgrade gridtool"
            )
        if not is_intact:
            raise damaged
        manifest = cls(folder, document)
        manifest.check(_FORM)
        if "appending" in document:
            manifest.check({"appending": _APPENDING | {"extended": {...: _is_two_offsets}}})
        if "metadata" in manifest.content:
            manifest.check({"content": {"metadata": dict}})
        if not all(map(is_inside, [*manifest.unsettled, *manifest.content.get("metadata", ())])):
            raise DamageError(f"{folder.name}/{MANIFEST} names an object outside the store")
        return manifest

    def check(self, form: dict[str, Any]) -> None:
        try:
            check_form(self.document, form)
        except ValueError as error:
            raise DamageError(f"{self.folder.name}/{MANIFEST} is damaged: {error}") from None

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
        return {*appending["replaced"], *appending["extended"], *appending["removed"]} if appending else ()

    def current(self) -> "Manifest":
        """The manifest as it is now, which an append may have moved on."""
        return self.read(self.folder) or self

    @cached_property
    def objects(self) -> dict[str, list[Extent]]:
        """Each object's extents, in order."""
        data = _read_within_limit(self.folder, SUMS)
        if data is None or digest(data) not in (
            self.document["sums"],
            self.document.get("appending", {}).get("sums"),
        ):
            raise DamageError(f"{self.folder.name}/{SUMS} is {'missing' if data is None else 'damaged'}")
        objects: dict[str, list[Extent]] = {}
        try:
            for extent in unpack_extents(data):
                own = objects.setdefault(extent.key, [])
                if extent.offset != (own[-1].stop if own else 0):
                    raise DamageError(f"the checksum records of {extent.key[:80]!r} do not join up")
                own.append(extent)
        except DamageError as error:
            raise DamageError(f"{self.folder.name}/{SUMS} is damaged: {error}") from None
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
    _write_within_limit(root / SUMS, sums)
    write_document(root, {"version": VERSION, "kind": kind, "content": content, "sums": digest(sums)})


def write_document(root: Path, document: dict[str, Any]) -> None:
    _write_within_limit(root / MANIFEST, to_json({**document, "checksum": _checksum(document)}))


def _write_within_limit(path: Path, data: bytes) -> None:
    if len(data) > (most := MOST_BYTES[path.name]):
        raise GridtoolError(f"{path.name} would pass its limit of {format_size(most)}; split the dataset")
    with replacing(path) as file:
        file.write(data)


def _read_within_limit(folder: Folder, key: str) -> bytes | None:
    # In a bucket, asking for the size first would slow every opening by a request.
    if not folder.is_remote and (size := folder.size_of(key)) > MOST_BYTES[key]:
        raise DamageError(
            f"{folder.name}/{key} has {format_size(size)}, past the limit of {format_size(MOST_BYTES[key])}"
        )
    return folder.read(key)


def _is_two_offsets(value: Any) -> bool:
    return fits(value, [COUNT]) and len(value) == 2


def to_json(document: Any) -> bytes:
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def _checksum(document: dict[str, Any]) -> str:
    return digest(json.dumps({key: value for key, value in document.items() if key != "checksum"}).encode())
