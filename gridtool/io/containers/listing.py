"""What a zip or a tar holds, and where. A member's name is only ever a key, never a path on disk."""

import io
import posixpath
import stat
import struct
from typing import IO

from msgspec import Struct

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.compression import SUFFIXES as STREAM_SUFFIXES
from gridtool.io.compression import compression_of, decompressed
from gridtool.io.containers.tar_headers import usual_files
from gridtool.io.source import Buffer, ByteSource
from gridtool.sizes import KiB, MiB

SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", *STREAM_SUFFIXES)
STORED, SPARSE = "stored", "sparse"

_ZIP_METHODS = {0: STORED, 8: "deflate", 12: "bzip2", 93: "zstd", 95: "xz"}
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_MOST_HOPS = 16


class Entry(Struct, frozen=True, gc=False):
    method: str  # STORED, SPARSE or a kind of compression
    offset: int  # in a zip, that of the header before the data
    length: int
    size: int | None  # once unpacked, if the container tells
    crc: int | None = None  # only a zip has one
    runs: tuple[tuple[int, int], ...] = ()  # where the bytes of a sparse file belong, and how many
    refusal: str = ""  # why it cannot be read
    link: str | None = None  # the key that it leads to, where that is not in the archive
    is_repeat: bool = False  # it hides an earlier member of its name
    zip_name: bytes = b""  # no checksum covers it, but the header before the data repeats it

    @property
    def header_bytes(self) -> int:
        """In a zip, up to the end of its name."""
        return _LOCAL_HEADER.size + len(self.zip_name)

    def span(self, file: ByteSource, name: str, ahead: Buffer = None) -> range:
        """Where its bytes are in the container. `ahead` are those from its offset on, if they are at hand."""
        start = self.offset
        if self.crc is not None:
            header = bytes(ahead[: self.header_bytes] if ahead else file.read(start, self.header_bytes))
            mark, *lengths = _LOCAL_HEADER.unpack_from(header)
            if mark != b"PK\x03\x04":
                raise DamageError(f"{name} is damaged: it is not where the zip's directory says")
            repeated = header[_LOCAL_HEADER.size :].replace(b"\\", b"/")
            if repeated != self.zip_name.replace(b"\\", b"/") or lengths[0] != len(self.zip_name):
                raise DamageError(
                    f"{name} is damaged: a name in the zip's directory is not the one beside the data"
                )
            start += _LOCAL_HEADER.size + sum(lengths)
        return range(start, start + self.length)


def container_kind(head: bytes) -> str | None:
    """ "zip", "tar" or a kind of compression."""
    if head[257:263] in (b"ustar\0", b"ustar ") or _has_tar_checksum(head):
        return "tar"
    return "zip" if head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK00PK")) else compression_of(head)


def _has_tar_checksum(head: bytes) -> bool:
    """The oldest tars have no signature."""
    stated = head[148:156]
    return stated[6:] == b"\0 " and stated[:6] == b"%06o" % (sum(head[:512]) - sum(stated) + 8 * ord(" "))


def list_entries(kind: str, file: ByteSource) -> dict[str, Entry]:
    """By key. That of a compressed file's one member is empty."""
    if kind not in ("zip", "tar"):
        return {"": Entry(kind, 0, file.size, None)}
    with io.BufferedReader(_Reader(file), 16 * KiB) as reader:
        entries = _list_zip(file, reader) if kind == "zip" else _list_tar(file, reader)
    return {key: _followed(it, entries) if it.link else it for key, it in entries.items() if key}


def _list_zip(file: ByteSource, reader: IO[bytes]) -> dict[str, Entry]:
    import zipfile

    try:
        members = zipfile.ZipFile(reader).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise DamageError(f"{file.name} is truncated or damaged: the zip's directory is unreadable") from None
    _check_count(file, len(members))
    entries: dict[str, Entry] = {}
    for it in members:
        if it.orig_filename.endswith("/") and not it.file_size:
            continue
        key, method, refusal = _key(it.filename), _ZIP_METHODS.get(it.compress_type, ""), ""
        # A zip that was cut just after a stored zip shows that one's directory.
        if it is members[0] and min(each.header_offset for each in members) not in (0, 4):
            raise DamageError(f"{file.name} is truncated or damaged: the zip's directory does not fit it")
        zip_name = it.orig_filename.encode("utf-8" if it.flag_bits & 0x800 else "cp437")
        if not key or it.filename.endswith("/"):
            # It is never read, and may be a file whose name is damaged.
            Entry(method, it.header_offset, 0, 0, it.CRC, zip_name=zip_name).span(file, file.name)
            continue
        if key in entries:
            raise GridtoolError(f"{file.name} holds two files named {key}; unpack it, and give them names")
        if it.flag_bits & 1:
            refusal = "is encrypted; unpack it first"
        elif not method:
            refusal = f"is compressed by zip's method {it.compress_type}; unpack it first"
        elif method == STORED and it.compress_size != it.file_size:
            raise DamageError(f"{file.name}/{key} is damaged: the zip gives it two sizes")
        entry = Entry(
            method,
            it.header_offset,
            it.compress_size,
            it.file_size,
            it.CRC,
            refusal=refusal,
            zip_name=zip_name,
        )
        if stat.S_ISLNK(it.external_attr >> 16) and not refusal and it.compress_size < 4 * KiB:
            span = entry.span(file, name := f"{file.name}/{key}")
            stored = bytes(file.read(span.start, len(span)))
            target = stored if method == STORED else next(decompressed(method, file, name, span), b"")
            entry = _link(posixpath.dirname(key), target.decode(errors="replace"))
        entries[key] = entry
    return entries


def _check_count(file: ByteSource, count: int) -> None:
    """A damaged length in the directory hides the members after it, and zipfile does not notice."""
    tail = bytes(file.read(start := max(0, file.size - 65 * KiB), file.size - start))
    at = tail.rfind(b"PK\x05\x06")
    if int.from_bytes(tail[at + 10 : at + 12], "little") not in (count & 0xFFFF, 0xFFFF):
        raise DamageError(f"{file.name} is damaged: the zip's directory lacks some of its files")


def _list_tar(file: ByteSource, reader: IO[bytes]) -> dict[str, Entry]:
    import tarfile

    entries: dict[str, Entry] = {}  # of two with one name the later counts, as for `tar -x`
    start: int | None = 0
    while start is not None:
        reader.seek(start)
        for name, offset, size in usual_files(reader):
            key = _key(name)
            entries[key] = Entry(STORED, offset, size, size, is_repeat=key in entries)
        try:
            with tarfile.open(fileobj=reader, mode="r:") as tar:
                for it in tar:
                    key = _key(it.name)
                    if it.issym() or it.islnk():
                        link = _link(posixpath.dirname(key) if it.issym() else "", it.linkname)
                        entries[key] = entries.get(link.link or "", link) if it.islnk() else link
                    elif it.isreg():
                        runs: tuple[tuple[int, int], ...] = tuple(it.sparse or ())  # type: ignore[arg-type]
                        method = STORED if it.sparse is None else SPARSE
                        entries[key] = Entry(
                            method, it.offset_data, it.size, it.size, runs=runs, is_repeat=key in entries
                        )
                end = tar.offset
        except (tarfile.TarError, ValueError) as error:
            raise DamageError(f"{file.name} is truncated or damaged{_after(entries)} ({error})") from None
        # tarfile takes a cut or a damaged header for the end. After the real end, another tar may follow.
        start = _first_filled_block(file, end)
        if end + 512 > file.size or (start is not None and start < end + 1024):
            raise DamageError(f"{file.name} is truncated or damaged{_after(entries)}")
        if start is not None and start > end + MiB + 1024:
            raise DamageError(f"{file.name} is damaged{_after(entries)}: it has a hole")
    # A header that has slid by a byte can still pass its checksum, with another name.
    if file.size % 512:
        raise DamageError(f"{file.name} is truncated or damaged: a tar is made of whole blocks of 512 bytes")
    return entries


def _after(entries: dict[str, Entry]) -> str:
    return f" in or after {next(reversed(entries))}" if entries else ""


def _first_filled_block(file: ByteSource, start: int) -> int | None:
    for at in range(start, file.size, MiB):
        block = bytes(file.read(at, min(MiB, file.size - at)))
        if rest := len(block.lstrip(b"\0")):
            return (at + len(block) - rest) // 512 * 512
    return None


def _key(name: str) -> str:
    return "/".join([part for part in name.replace("\\", "/").split("/") if part not in ("", ".")])


def _link(folder: str, target: str) -> Entry:
    key = posixpath.normpath(posixpath.join(folder, target))
    return Entry(STORED, 0, 0, 0, refusal=f"is a link to {target}, which is no file of the archive", link=key)


def _followed(entry: Entry, entries: dict[str, Entry]) -> Entry:
    for _ in range(_MOST_HOPS):
        entry = entries.get(entry.link, entry) if entry.link else entry
    return entry


class _Reader(io.RawIOBase):
    def __init__(self, file: ByteSource) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._file.size)[whence]) < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def readinto(self, buffer: Buffer) -> int:
        if count := max(0, min(len(buffer), self._file.size - self._position)):
            self._file.read_into(self._position, memoryview(buffer)[:count])
        self._position += count
        return count
