"""Extending the index of a file that has gained bytes at its end, to just what a fresh scan would give."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_digest, xxh3_128_hexdigest

from gridtool.runtime.threads import Progress
from gridtool.text.dialect import Dialect
from gridtool.text.file import BlockPass, TextFile, full_hash
from gridtool.text.gidx import Header, IndexWriter, TextIndex
from gridtool.text.scanner import Starts, scan_lines
from gridtool.text.table_scanner import scan_table

GROWN = "has grown since it was indexed; `gridtool index` extends the index"


def scan(file: TextFile, dialect: Dialect, blocks: BlockPass) -> Iterator[Starts]:
    if dialect.table:
        return scan_table(file, dialect, blocks)
    return blocks.map(partial(scan_lines, file, dialect))


def splits_alike(shorter: Dialect, longer: Dialect) -> bool:
    """Whether the records of the one start where the first records of the other do."""
    return shorter.stop <= longer.stop and replace(shorter, stop=longer.stop) == longer


class Growth(Struct, frozen=True):
    """An index of the first part of a file, whose bytes have been found unchanged."""

    index: TextIndex
    full_hash: str  # of the file as it is now, in the index's blocks
    may_escape: bool  # whether a backslash may stand before a quote

    def resume(self, dialect: Dialect) -> int | None:
        """Where a scan can go on, if anywhere: at the last record, which may have been half written."""
        # Whether backslashes are escapes is judged from all rows together.
        is_in_doubt = self.may_escape and dialect.table and dialect.table.may_escape
        old = self.index.header
        if is_in_doubt or not old.records or not splits_alike(old.dialect, dialect):
            return None
        return self.index.span(old.records - 1)[0]

    def extend(self, file: TextFile, header: Header, writer: IndexWriter, workers: int | None) -> None:
        old, resume = self.index.header, self.resume(header.dialect)
        assert resume is not None

        def rest(file: TextFile, dialect: Dialect) -> Iterator[Starts]:
            blocks = BlockPass(file, header.block_bytes, workers, start=resume)
            return scan(file, dialect.from_row(resume), blocks)

        for offsets in self.index.batches():
            writer.add(offsets[offsets < resume])
        skipped = old.skipped - sum(it.skipped for it in rest(file.up_to(old.stamp.size), old.dialect))
        for starts in rest(file, header.dialect):
            writer.add(starts.offsets)
            skipped += starts.skipped
        is_hashed = header.block_bytes == old.block_bytes
        writer.finish(self.full_hash if is_hashed else full_hash(file, header.block_bytes, workers), skipped)


def find_growth(
    file: TextFile, index: TextIndex, workers: int | None, progress: Progress | None
) -> Growth | None:
    """None unless `file` begins with the bytes that were indexed. One pass hashes both old and new."""
    old = index.header
    size, table = old.stamp.size, old.dialect.table
    if file.is_framed or size >= file.size or index.is_outdated or not index.is_sound():
        return None
    if xxh3_128_hexdigest(file.up_to(size).sample()) != old.sample_hash:
        return None

    def look(offset: int, block: memoryview) -> tuple[bytes, bool]:
        cut = xxh3_64_digest(block[: size - offset]) if 0 < size - offset < len(block) else b""
        if not (table and table.may_escape and ord("\\") in block.obj):  # type: ignore[operator]
            return cut, False
        units = old.dialect.units(block)
        after = np.flatnonzero(units == ord("\\")) + 1
        return cut, bool(((after == units.size) | (units.take(after, mode="clip") == ord('"'))).any())

    blocks = BlockPass(file, old.block_bytes, workers, progress)
    cuts, escapes = zip(*blocks.map(look), strict=True)
    digests = blocks.digests[: size // old.block_bytes]
    if xxh3_128_hexdigest(b"".join([*digests, *cuts])) != old.full_hash:
        return None
    return Growth(index, blocks.full_hash(), any(escapes))
