"""Compressed streams: which kind some bytes are, and what they decompress to, a block at a time."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Protocol

from gridtool.errors import DamageError
from gridtool.io.source import Buffer, ByteSource
from gridtool.sizes import KiB, MiB

SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd begins with a frame to be skipped
}
SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")

# Small enough to stay in the processor's cache until it is used.
_BLOCK_BYTES = 512 * KiB
# What tar pads with. A longer run is a hole, as a download that stopped leaves in its file.
_MOST_PADDING_BYTES = 10 * KiB
_DEFLATE_RATIO = 1032  # that it cannot exceed


class _Decompressor(Protocol):
    """Of one stream. Python's own have this interface."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: Buffer, max_length: int, /) -> bytes: ...


def compression_of(head: bytes) -> str | None:
    return next((kind for kind, signature in SIGNATURES.items() if re.match(signature, head)), None)


def inner_suffix(name: object) -> str:
    """That of `a.CSV.gz` is `.csv`. `name` is a path, or a URL as it is shown."""
    path = PurePath(str(name).lower().removesuffix("?..."))
    return (PurePath(path.stem) if path.suffix in SUFFIXES else path).suffix


def decompressed(
    kind: str, file: ByteSource, name: str, span: range | None = None, read_bytes: int = MiB
) -> Iterator[bytes]:
    """All the streams in `file`, or in a `span` of it. `kind` may also be "deflate", as in a zip.

    Python's file objects will not do: they take a damaged later stream for padding, and end early.
    """
    span = range(file.size) if span is None else span
    blocks = (file.read(at, min(read_bytes, span.stop - at)) for at in span[::read_bytes])
    data: Buffer = next(blocks, b"")
    while True:
        stream, error_type = _decompressor(kind)
        while not stream.eof:
            try:
                block = stream.decompress(data, _BLOCK_BYTES)
            except error_type as error:
                raise DamageError(f"{name} is damaged: its {kind} data does not decode ({error})") from None
            data = b""
            if block:
                yield block
            elif not stream.eof and stream.needs_input and not len(data := next(blocks, b"")):
                raise DamageError(f"{name} is truncated: its {kind} data ends early")
        if kind == "deflate":
            return
        # Zeros may pad a stream. ISA-L wants the next header in one piece.
        rest = stream.unused_data
        while len(rest) < _MOST_PADDING_BYTES + 4 * KiB and len(more := next(blocks, b"")):
            rest += bytes(more)
        data = rest.lstrip(b"\0")
        if len(rest) - len(data) > _MOST_PADDING_BYTES:
            raise DamageError(f"{name} is damaged: it has a run of zeros where {kind} data should be")
        if not data:
            return


def least_size(kind: str, file: ByteSource) -> int:
    """What the file says that one of its streams decompresses to, or 0."""
    if kind == "gzip":
        stated = int.from_bytes(file.read(max(0, file.size - 4), min(4, file.size)), "little")
        return stated if stated <= file.size * _DEFLATE_RATIO else 0
    if kind == "zstd":
        with suppress(zstd_module().ZstdError):
            return (
                zstd_module().get_frame_info(bytes(file.read(0, min(file.size, 18)))).decompressed_size or 0
            )
    return 0


def crc32(data: Buffer, before: int = 0) -> int:
    from isal import isal_zlib

    return isal_zlib.crc32(data, before)


def _decompressor(kind: str) -> tuple[_Decompressor, type[Exception]]:
    """A new one, and what it raises."""
    if kind == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if kind == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    if kind == "zstd":
        # The default refuses what `zstd --long=31` writes.
        longest = {zstd_module().DecompressionParameter.window_log_max: 31}
        return zstd_module().ZstdDecompressor(options=longest), zstd_module().ZstdError
    from isal import igzip_lib

    flag = igzip_lib.DECOMP_GZIP if kind == "gzip" else igzip_lib.DECOMP_DEFLATE
    return igzip_lib.IgzipDecompressor(flag), igzip_lib.IsalError  # type: ignore[return-value]


def zstd_module() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
