"""`NAME.parity`: the parity cells, between two copies of an index that says what they protect."""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import xxhash
from msgspec import Meta

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.access import common_access
from gridtool.io.atomic import flush, replacing
from gridtool.io.files import Folder, OpenFile
from gridtool.io.lock import Lock
from gridtool.io.source import Buffer
from gridtool.parity.codes import DATA_CELLS, Code, Coder
from gridtool.parity.stripes import ALIGNMENT, MAX_CELL_BYTES, Stripes
from gridtool.runtime.threads import Progress, thread_map
from gridtool.sizes import GiB
from gridtool.store.checksums import is_inside
from gridtool.store.integrity import parity_path as parity_path
from gridtool.store.manifest import MANIFEST, SUMS, Manifest
from gridtool.store.typed import Record, check_version, from_json, plain

VERSION = 1
MAGIC = b"gridtool parity\n"
_LABEL = struct.Struct("<16sIQQ")  # magic, version, bytes of the description and of the cells' sums
_SEAL_BYTES = _LABEL.size + 16
_SUM_BYTES = 8
_MOST_DESCRIPTION_BYTES = GiB
_STRIPES_A_FLUSH = 32


class _Description(Record, frozen=True):
    code: str
    parity_cells: int
    cell_bytes: Annotated[int, Meta(gt=0, le=MAX_CELL_BYTES, multiple_of=ALIGNMENT)]
    copies: dict[str, bytes]  # stored as base64


class _AsProtected(Folder):
    """The dataset's folder, but with the manifest that it had when it was protected."""

    def __init__(self, path: Path, copies: dict[str, bytes]) -> None:
        super().__init__(path)
        self._copies = copies

    def read(self, key: str) -> bytes | None:
        return self._copies.get(key)

    def size_of(self, key: str) -> int:
        return len(self._copies.get(key, b""))


class Parity:
    """`copies` are the manifest and the Zarr metadata, which are small and are kept whole."""

    def __init__(self, dataset: Path, code: Code, copies: dict[str, bytes], cell_bytes: int | None) -> None:
        self.dataset, self.path, self.code, self.copies = dataset, parity_path(dataset), code, copies
        manifest = Manifest.read(_AsProtected(dataset, copies))
        if not manifest or not {*copies} <= {MANIFEST, SUMS, *manifest.objects}:
            raise DamageError(f"{self.path} does not describe a dataset")
        self.manifest = manifest
        sizes = {key: own[-1].stop for key, own in manifest.objects.items() if key not in copies}
        self.stripes = Stripes(sizes, cell_bytes)
        self._sums_bytes = self.stripes.count * code.width * _SUM_BYTES
        self._cells_bytes = self.stripes.count * code.parity_cells * self.stripes.cell_bytes

    def _describe(self) -> bytes:
        it = _Description(self.code.name, self.code.parity_cells, self.stripes.cell_bytes, self.copies)
        if len(text := json.dumps(plain(it)).encode()) > _MOST_DESCRIPTION_BYTES:
            raise GridtoolError(f"{self.dataset} has more metadata than parity can hold; split the dataset")
        return zlib.compress(text)

    def write(self, check: Callable[[], None], progress: Progress | None, lock: Lock | None = None) -> None:
        """`check` has the last word before the file is published.

        pyeclib holds Python's global lock, so one thread encodes, while others write.
        """
        stripes, folder, description = self.stripes, self.manifest.folder, self._describe()
        coder, sums, size = Coder(self.code, stripes.cell_bytes), bytearray(), stripes.cell_bytes
        buffer = coder.new_stripe()
        view = memoryview(buffer).cast("B")
        start = _SEAL_BYTES + len(description) + self._sums_bytes

        def encoded() -> Iterator[tuple[int, list[memoryview]]]:
            for stripe in range(stripes.count):
                for number, cell in enumerate(stripes.cells_in(stripe)):
                    stripes.read_into(folder, cell, view[number * size :])
                cells = coder.encode(buffer)
                sums.extend(b"".join(map(xxhash.xxh3_64_digest, cells)))
                yield stripe, cells[DATA_CELLS:]

        def store(job: tuple[int, list[memoryview]]) -> None:
            stripe, cells = job
            write_at(file.fileno(), b"".join(cells), start + stripe * len(cells) * size)
            if stripe % _STRIPES_A_FLUSH == _STRIPES_A_FLUSH - 1 and hasattr(os, "posix_fadvise"):
                # Starts the disk early, and frees what is written: reused pages are faster than new ones.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        with replacing(self.path, common_access(self.dataset).for_derived_file(), lock) as file:
            for done, _ in enumerate(thread_map(store, encoded(), workers=2), start=1):
                if progress:
                    progress(stripes.total_bytes * done // stripes.count, stripes.total_bytes)
            label, index = _LABEL.pack(MAGIC, VERSION, len(description), len(sums)), description + sums
            seal = label + xxhash.xxh3_128_digest(label + index)
            write_at(file.fileno(), seal + index, 0)
            write_at(file.fileno(), index + seal, start + self._cells_bytes)
            check()
        flush(self.path.parent)


class StoredParity(Parity):
    def __init__(self, dataset: Path) -> None:
        path = parity_path(dataset)
        garbled = DamageError(f"{path} is damaged past use; remove it, and run gridtool protect again")
        if not path.is_file():
            raise garbled
        self.file = OpenFile(path, str(path))
        indexes = [_read_index(self.file, at_end) for at_end in (False, True)]
        if not (index := indexes[0] or indexes[1]):
            raise garbled
        description, self._sums = index
        self._indexes_agree = indexes[0] == indexes[1]
        self._index_bytes = _SEAL_BYTES + len(description) + len(self._sums)
        try:
            text = zlib.decompressobj().decompress(description, _MOST_DESCRIPTION_BYTES)
            it = from_json(text, _Description)
            super().__init__(dataset, Code(it.code, it.parity_cells), it.copies, it.cell_bytes)
        except (zlib.error, ValueError, LookupError, GridtoolError):
            raise garbled from None
        if len(self._sums) != self._sums_bytes or not all(map(is_inside, self.copies)):
            raise garbled

    def matches(self, stripe: int, number: int, cell: bytes) -> bool:
        at = (stripe * self.code.width + number) * _SUM_BYTES
        return xxhash.xxh3_64_digest(cell) == self._sums[at : at + _SUM_BYTES]

    def sound_cell(self, stripe: int, number: int) -> bytes | None:
        """A cell of data or parity, or None where it is damaged."""
        size = self.stripes.cell_bytes
        if number < DATA_CELLS:
            buffer = memoryview(bytearray(size))
            self.stripes.read_into(self.manifest.folder, self.stripes.cells_in(stripe)[number], buffer)
            cell = bytes(buffer)
        else:
            at = self._index_bytes + (stripe * self.code.parity_cells + number - DATA_CELLS) * size
            cell = self.file.read(at, size) if at + size <= self.file.size else b""
        return cell if self.matches(stripe, number, cell) else None

    def is_sound(self, workers: int | None) -> bool:
        def stripe_is_sound(stripe: int) -> bool:
            return all(self.sound_cell(stripe, number) for number in range(DATA_CELLS, self.code.width))

        is_whole = self._indexes_agree and self.file.size == 2 * self._index_bytes + self._cells_bytes
        return is_whole and all(thread_map(stripe_is_sound, range(self.stripes.count), workers))

    def protects(self, manifest: Manifest) -> bool:
        return manifest.checksum == self.manifest.checksum


def _read_index(file: OpenFile, at_end: bool) -> tuple[bytes, bytes] | None:
    if file.size < _SEAL_BYTES:
        return None
    seal = file.read(file.size - _SEAL_BYTES if at_end else 0, _SEAL_BYTES)
    magic, version, description_bytes, sums_bytes = _LABEL.unpack_from(seal)
    length = description_bytes + sums_bytes
    if magic != MAGIC or _SEAL_BYTES + length > file.size:
        return None
    index = file.read(file.size - _SEAL_BYTES - length if at_end else _SEAL_BYTES, length)
    if xxhash.xxh3_128_digest(seal[: _LABEL.size] + index) != seal[_LABEL.size :]:
        return None
    check_version(file.name, version, VERSION)
    return index[:description_bytes], index[description_bytes:]


def write_at(descriptor: int, data: Buffer, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count
