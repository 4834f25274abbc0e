"""An open index: its header, its row for each file, and its blobs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from xxhash import xxh3_64_intdigest

from gridtool.errors import GridtoolError
from gridtool.formats.index.names import Names
from gridtool.formats.index.pages import Body, Pages, Span, damaged
from gridtool.formats.index.records import ROW, SPAN, Header, Identity, Row
from gridtool.io.places import place_of
from gridtool.io.source import Location
from gridtool.io.stamp import changed_error
from gridtool.store.typed import from_json

# What making sense of arbitrary bytes can raise.
_NONSENSE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def home_of(index: Location, modified_ns: int) -> int:
    """What a copy of an index loses, if the copies of its files lose their times or ETags."""
    return modified_ns if isinstance(index, Path) else xxh3_64_intdigest(ascii(str(index)).encode())


class Catalog:
    def __init__(self, where: Location, header: Header, body: Body | Pages) -> None:
        self.name, self.where, self.names = str(where), where.absolute(), Names(where)
        self.header, self.body, self.count = header, body, header.rows.length // ROW.size
        self.is_copy = isinstance(body, Pages) and header.home != home_of(where, body.file.stamp.modified_ns)

    @classmethod
    def open(cls, where: Location) -> Self:
        if not (file := place_of(where).open(where)):
            raise GridtoolError(f"{where} is not a file")
        pages = Pages(file)
        try:
            header = from_json(pages.header, Header)
        except ValueError:
            raise damaged(where) from None
        if header.bytes != pages.nbytes or not ROW.size <= header.rows.length <= pages.nbytes:
            raise damaged(where)
        return cls(where, header, pages)

    def __reduce__(self) -> tuple[object, ...]:
        return _reopened, (self.where, self.header.digest)

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """A checksum shows only that it is as it was written, perhaps by someone else."""
        try:
            yield
        except _NONSENSE:
            raise damaged(self.name) from None

    def blob(self, span: Span) -> bytes:
        return bytes(self.body.read(*span))

    def row(self, number: int) -> Row:
        if not 0 <= number < self.count:
            raise damaged(self.name)
        *identity, name_at, name_bytes, at, length = ROW.unpack(
            self.body.read(self.header.rows.offset + number * ROW.size, ROW.size)
        )
        if length <= 0 or length % SPAN.size:
            raise damaged(self.name)
        spans = list(map(Span._make, SPAN.iter_unpack(self.body.read(at, length))))
        if sum(it.length for it in set(spans)) > self.header.bytes:  # they would overlap
            raise damaged(self.name)
        name = self.blob(Span(name_at, name_bytes)).decode(errors="surrogateescape")
        return Row(name, Identity(*identity), spans)

    def blobs(self, row: Row) -> list[bytes]:
        found = {span: self.blob(span) for span in set(row.spans)}
        return [found[span] for span in row.spans]


def _reopened(where: Location, digest: str) -> Catalog:
    if (catalog := Catalog.open(where)).header.digest != digest:
        raise changed_error(str(where))
    return catalog
