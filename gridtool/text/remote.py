"""Text at a URL or in a bucket. It is fetched once, into frames, which hold for as long as its stamp does."""

from pathlib import Path

from xxhash import xxh3_128_digest

from gridtool.errors import GridtoolError
from gridtool.io.source import Address
from gridtool.text.file import StoredStamp, TextFile


class RemoteFile(TextFile):
    """Every request is on condition that the object is the one first seen, so there is nothing to watch."""

    def __init__(self, url: Address, index_dir: Path | None = None) -> None:
        if not (source := url.own_place.open(url)):
            raise GridtoolError(f"{url}: no such object; for many, give a glob such as 'data/*.jsonl.gz'")
        self.path = self.absolute_path = url
        self.index_dir = index_dir and index_dir.expanduser().absolute()
        self.source, self.size, self.seen = source, source.size, source.stamp
        self.tag = xxh3_128_digest(ascii(tuple(source.stamp)).encode())  # in place of a hash of its bytes
        self.stamp = StoredStamp(source.size, int.from_bytes(self.tag[:7]), int.from_bytes(self.tag[7:14]))

    def require_unwritten(self) -> None:
        pass
