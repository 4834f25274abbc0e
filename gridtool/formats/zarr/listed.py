"""A tree whose keys are all at hand, as a store for zarr-python."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from gridtool.io.source import Tree


def listed_store(folder: Tree) -> MemoryStore:
    return MemoryStore(cast(Any, _Objects(folder)), read_only=True)


class _Objects(Mapping[str, cpu.Buffer]):
    """Each is read when it is asked for."""

    def __init__(self, folder: Tree) -> None:
        self._folder, self._sizes = folder, folder.sizes()

    def __getitem__(self, key: str) -> cpu.Buffer:
        if (data := self._folder.read(key)) is None:
            raise KeyError(key)
        return cpu.Buffer.from_bytes(data)

    def __contains__(self, key: object) -> bool:
        return key in self._sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)
