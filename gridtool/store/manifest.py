"""`gridtool.json` and `gridtool.sums`: what a folder that gridtool wrote holds, and its checksums."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self, TypeVar

from gridtool.errors import DamageError, GridtoolError, HiddenError
from gridtool.io.atomic import replacing
from gridtool.io.hashing import digest
from gridtool.io.places import open_tree
from gridtool.io.source import Buffer, Location, Tree
from gridtool.lazy import cached_property
from gridtool.sizes import GiB, MiB, format_size
from gridtool.store.checksums import Extent, block_sums, is_inside, pack_extents, unpack_extents
from gridtool.store.content import GridContent, PackContent
from gridtool.store.typed import Count, Json, Record, Versioned, check_version, plain, to_json, typed

MANIFEST = "gridtool.json"
SUMS = "gridtool.sums"
# In a bucket, which cannot rename, this says that a store is still being written.
MARKER = "gridtool.partial"
# In a store whose old values are being overwritten, this folder holds what it takes to finish.
PENDING = ".gridtool.pending"
# Version 2 adds pcodec. Whatever does without it is written as version 1.
VERSION = 2
PACK_VERSION = 2
MOST_BYTES = {MANIFEST: 256 * MiB, SUMS: 2 * GiB}

T = TypeVar("T")


class Appending(Record, frozen=True):
    """What an append or an update in progress is about to change."""

    removed: list[str]
    replaced: list[str]
    extended: dict[str, tuple[Count, Count]]  # the length of each one's header, and where its new tail starts
    redefined: list[str]
    sums: str
    # If the staged files are lost, a rerun must still be able to check those that have arrived.
    extents: str | None = None
    patched: dict[str, list[tuple[Count, Count]]] | None = None  # the bytes that change in `extended` files
    revises: bool = False  # whether old cells change


class _Document(Record, frozen=True):
    version: Literal[1, 2]
    kind: str  # the name of a format
    content: Json
    sums: str
    checksum: str
    appending: Appending | None = None
    revision: Count = 0


class Manifest:
    def __init__(self, folder: Tree, document: Json) -> None:
        self.folder = folder
        it = self.checked(document, _Document)
        self.kind, self.appending, self._content = it.kind, it.appending, it.content
        self.version = it.version
        self.revision = it.revision  # how many edits have changed old cells
        self.sums = it.sums  # the digest of that file
        self.checksum = it.checksum  # of the whole manifest, so it changes with any byte of the dataset
        # The digests of the objects that describe the dataset to other readers.
        self.metadata = self.checked(it.content.get("metadata", {}), dict[str, str])
        if not all(map(is_inside, [*self.unsettled, *self.metadata])):
            raise DamageError(f"{folder.name}/{MANIFEST} names an object outside the store")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Manifest) and (self.folder, self.checksum) == (other.folder, other.checksum)

    @classmethod
    def at(cls, place: Location) -> Self | None:
        return cls.read(open_tree(place)) if not isinstance(place, Path) or place.is_dir() else None

    @classmethod
    def read(cls, folder: Tree) -> Self | None:
        """The folder's manifest, or None where it has none."""
        name = f"{folder.name}/{MANIFEST}"
        try:
            text = _read_within_limit(folder, MANIFEST)
        except HiddenError:
            return None
        if text is None:
            if folder.open(SUMS):
                raise DamageError(f"{name} is missing, though {SUMS} shows that gridtool wrote one")
            return None
        damaged = DamageError(f"{name} is damaged: it does not match its own checksum")
        try:
            document = json.loads(text)
            version = typed(document, Versioned).version
            is_intact = document.get("checksum") == _checksum(document)
        except (ValueError, RecursionError):
            raise damaged from None
        check_version(folder.name, version, VERSION)
        if not is_intact:
            raise damaged
        return cls(folder, document)

    def checked(self, value: object, kind: type[T]) -> T:
        """A part that the manifest leaves open, such as the recipe, as a `kind`."""
        try:
            return typed(value, kind)
        except ValueError as error:
            raise DamageError(f"{self.folder.name}/{MANIFEST} is damaged: {error}") from None

    @cached_property
    def grid(self) -> GridContent:
        return self.checked(self._content, GridContent)

    @cached_property
    def pack(self) -> PackContent:
        version = self.checked(self._content, Versioned).version
        check_version(self.folder.name, version, PACK_VERSION, "pack version")
        return self.checked(self._content, PackContent)

    @property
    def unsettled(self) -> Collection[str]:
        """The objects that an append in progress may already have changed."""
        it = self.appending
        return {*it.replaced, *it.extended, *it.removed} if it else ()

    def announcing(self, appending: Appending) -> Json:
        """The document of this same dataset, with an append under way."""
        return {**self.document(self.revision + appending.revises), "appending": plain(appending)}

    def document(self, revision: int) -> Json:
        known = {"version": self.version, "kind": self.kind, "content": self._content, "sums": self.sums}
        return known | {"revision": revision} if revision else known

    def current(self) -> "Manifest":
        """The manifest as it is now, which an append may have moved on."""
        return self.read(self.folder) or self

    @cached_property
    def objects(self) -> dict[str, list[Extent]]:
        """Each object's extents, in order."""
        data = _read_within_limit(self.folder, SUMS)
        if data is None or digest(data) not in (self.sums, self.appending and self.appending.sums):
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


def write_manifest(root: Path, kind: str, content: Record, extents: Iterable[Extent]) -> None:
    """Of extents that start at one place, the last one counts."""
    sums = pack_extents(sorted({(extent.key, extent.offset): extent for extent in extents}.values()))
    _write_within_limit(root / SUMS, sums)
    layouts = content.layouts.values() if isinstance(content, GridContent) else ()
    version = 2 if any(it.codec.startswith("pcodec") for it in layouts) else 1
    write_document(root, {"version": version, "kind": kind, "content": plain(content), "sums": digest(sums)})


def write_document(root: Path, document: Json) -> None:
    _write_within_limit(root / MANIFEST, to_json({**document, "checksum": _checksum(document)}))


def _write_within_limit(path: Path, data: bytes) -> None:
    if len(data) > (most := MOST_BYTES[path.name]):
        raise GridtoolError(f"{path.name} would pass its limit of {format_size(most)}; split the dataset")
    with replacing(path) as file:
        file.write(data)


def _read_within_limit(folder: Tree, key: str) -> bytes | None:
    if (size := folder.size_of(key) or 0) > MOST_BYTES[key]:
        raise DamageError(
            f"{folder.name}/{key} has {format_size(size)}, past the limit of {format_size(MOST_BYTES[key])}"
        )
    return folder.read(key)


def _checksum(document: Json) -> str:
    return digest(json.dumps({key: value for key, value in document.items() if key != "checksum"}).encode())
