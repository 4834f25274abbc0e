"""A tree that cannot be listed, as a store for zarr-python."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from gridtool.errors import GridtoolError, HiddenError
from gridtool.io.source import Buffer, Tree
from gridtool.model.dataset import path_in
from gridtool.store.typed import Json


class UnlistedStore(Store):
    """Consolidated metadata says which nodes there are.

    It is a copy that tools leave stale, so each node's own documents count where the server gives them.
    """

    supports_writes = supports_deletes = supports_partial_writes = False
    supports_listing = True

    def __init__(self, folder: Tree) -> None:
        super().__init__(read_only=True)
        self.folder, self._copies = folder, {} if folder.can_list else _consolidated(folder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnlistedStore) and other.folder is self.folder

    def _read(self, key: str, span: Any) -> Buffer:
        if span is None:
            data = self.folder.read(key)
            return json.dumps(self._copies[key]).encode() if data is None and key in self._copies else data
        if (file := self.folder.open(key)) is None:
            return None
        if isinstance(span, RangeByteRequest):
            start, stop = span.start, min(span.end, file.size)
        else:
            start = span.offset if isinstance(span, OffsetByteRequest) else max(0, file.size - span.suffix)
            stop = file.size
        return bytes(file.read(start, stop - start))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return key in self._copies or await asyncio.to_thread(self.folder.open, key) is not None

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        if not self._copies:
            raise GridtoolError(
                f"{self.folder.name} has no consolidated metadata, and {self.folder.place.noun} cannot be "
                "listed; give the URL of one array, or run zarr.consolidate_metadata on the store"
            )
        for key in self._copies:
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = path_in(prefix.strip("/"), "")
        for name in {key.removeprefix(folder).partition("/")[0] async for key in self.list_prefix(folder)}:
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def set_partial_values(self, key_start_values: Any) -> None:
        self._check_writable()


def _if_shown(folder: Tree, key: str) -> bytes | None:
    with suppress(HiddenError):
        return folder.read(key)
    return None


def _consolidated(folder: Tree) -> dict[str, Json]:
    """The copies of the metadata documents, by key."""
    if (text := _if_shown(folder, "zarr.json")) is not None:
        root = json.loads(text)
        if (copies := root.get("consolidated_metadata")) is None:
            return {}
        return {"zarr.json": root} | {f"{path}/zarr.json": it for path, it in copies["metadata"].items()}
    text = _if_shown(folder, ".zmetadata")
    return {} if text is None else dict(json.loads(text)["metadata"])
