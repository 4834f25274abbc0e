"""The calls that reading makes to Icechunk. Their arguments and results pickle."""

import json
import posixpath
import re
import threading
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.files import OpenFile
from gridtool.io.icechunk.repository import (
    RECORDS,
    TRUSTED,
    in_our_words,
    library,
    open_repository,
    snapshot_id,
)
from gridtool.io.source import Buffer, Location

R = TypeVar("R")

_CHUNK = re.compile(r"(?:(.*)/)?c((?:/\d+)+)", re.DOTALL)


@cache
def _loop() -> Any:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="gridtool-icechunk", daemon=True).start()
    return loop


def wait_for(call: Callable[..., Awaitable[R]], *arguments: object) -> R:
    """An Icechunk store has only coroutines."""

    import asyncio

    async def run() -> R:
        return await call(*arguments)

    return asyncio.run_coroutine_threadsafe(run(), _loop()).result()


class Reader:
    """Of one session."""

    def __init__(
        self, name: str, session: Any, trusted: tuple[str, ...] = (), folder: Path | None = None
    ) -> None:
        # Since version 2, Icechunk tells where a chunk lies. Reading it from there is quicker.
        self._folder = folder if hasattr(session, "get_chunk_payload") else None
        self._name, self._session, self._store, self._trusted = name, session, session.store, trusted
        self._metadata: dict[str, Any] = {}

    @classmethod
    def at(cls, where: Location, ref: str, trusted: tuple[str, ...], is_id: bool) -> "Reader":
        repository = open_repository(where, trusted=trusted)
        with in_our_words(where):
            if not (found := ref if is_id else snapshot_id(repository, ref)):
                known = [*sorted(repository.list_branches()), *sorted(repository.list_tags())]
                some = ", ".join(known[:10]) + ", ..." * (len(known) > 10)
                raise GridtoolError(f"{where} has no branch, tag or snapshot {ref!r}; --ref can be {some}")
            folder = where if isinstance(where, Path) else None
            reader = cls(str(where), repository.readonly_session(snapshot_id=found), trusted, folder)
            reader._metadata = repository.lookup_snapshot(found).metadata or {}
        return reader

    def record_name(self, key: str) -> str | None:
        """Of an object that gridtool keeps beside the repository's own, if gridtool made this commit."""
        names = self._metadata.get(RECORDS)
        name = names.get(key) if isinstance(names, dict) else None
        return f"{RECORDS}/{name}" if isinstance(name, str) and name.isalnum() else None

    def snapshot_id(self) -> str:
        return str(self._session.snapshot_id)

    def get(self, key: str, span: tuple[int, int] | None = None) -> Buffer:
        from zarr.abc.store import RangeByteRequest
        from zarr.core.buffer.cpu import buffer_prototype

        with in_our_words(self._name):
            if (data := self._from_file(key, span)) is not None:
                return data
            try:
                found = wait_for(self._store.get, key, buffer_prototype, span and RangeByteRequest(*span))
            except library().IcechunkError as error:
                self._refuse_untrusted(str(error))
                raise
        return None if found is None else found.as_numpy_array()

    def _from_file(self, key: str, span: tuple[int, int] | None) -> Buffer:
        """None unless it is a chunk in a file of the repository's own."""
        if not (self._folder and (parts := _CHUNK.fullmatch(key))):
            return None
        chunk = self._session.get_chunk_payload(f"/{parts[1] or ''}", [*map(int, parts[2].split("/")[1:])])
        if not hasattr(chunk, "id"):
            return None
        start, stop = span or (0, chunk.length)
        try:
            file = OpenFile(f"{self._folder}/chunks/{chunk.id}", f"chunks/{chunk.id}", ahead=False)
        except FileNotFoundError:
            raise DamageError(f"chunks/{chunk.id} is missing") from None
        return file.read(chunk.offset + start, stop - start)

    def _refuse_untrusted(self, error: str) -> None:
        if "authoriz" not in error:
            return
        for prefix in sorted(self._session.config.virtual_chunk_containers or (), key=len, reverse=True):
            if not prefix.startswith(self._trusted) and prefix in "".join(error.replace("|", "").split()):
                raise GridtoolError(
                    f"{self._name} has virtual chunks in {prefix}; if you trust it to read there, "
                    f"set {TRUSTED}={prefix}"
                ) from None

    def size(self, key: str) -> int | None:
        with in_our_words(self._name):
            size = wait_for(self._store.getsize, key)
            return int(size) if size or wait_for(self._store.exists, key) else None

    def names_in(self, folder: str) -> list[str]:
        async def names() -> list[str]:
            return [name async for name in self._store.list_dir(folder)]

        with in_our_words(self._name):
            return wait_for(names)


class Writer(Reader):
    """Of a session that takes changes."""

    def put(self, key: str, data: Buffer) -> None:
        from zarr.core.buffer.cpu import buffer_prototype

        wait_for(self._store.set, key, buffer_prototype.buffer.from_bytes(data))

    def delete(self, key: str) -> None:
        """An array's chunks go with its metadata."""
        wait_for(self._store.delete, key)

    def metadata(self, group: str = "") -> dict[str, bytes]:
        """The documents of a node and all below it, found without listing any chunk."""
        if (found := self.get(key := posixpath.join(group, "zarr.json"))) is None:
            return {}
        documents = {key: bytes(found)}
        for name in self.names_in(group) if json.loads(documents[key])["node_type"] == "group" else ():
            documents |= self.metadata(posixpath.join(group, name)) if name != "zarr.json" else {}
        return documents
