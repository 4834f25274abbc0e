"""What form a text file has, by its content, and a stream of its text if that has no positions."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from gridtool.io.compression import SUFFIXES, compression_of, decompressed
from gridtool.io.files import OpenFile
from gridtool.io.signatures import HEAD_BYTES, PARQUET_START
from gridtool.io.source import ByteSource
from gridtool.runtime.forks import check_unforked
from gridtool.sizes import MiB
from gridtool.text.json_array import array_lines, is_array, may_be_array

JSONL_SUFFIXES = (".jsonl", ".ndjson")


class Form(NamedTuple):
    compression: str | None = None
    holds: str = "text"  # or "JSON array" or "Parquet", which both become JSONL


def inner_suffix(name: object) -> str:
    """That of `a.CSV.gz` is `.csv`."""
    path = PurePath(str(name).lower())
    return (PurePath(path.stem) if path.suffix in SUFFIXES else path).suffix


def form_of(source: ByteSource, format: str | None = None) -> Form:
    """`format` is the one that the user named, if any."""
    head = bytes(source.read(0, min(source.size, HEAD_BYTES)))
    if head.startswith(PARQUET_START):
        return Form(None, "Parquet")
    compression = compression_of(head)
    if format == "lines" or not (compression or may_be_array(head)):
        return Form(compression)
    is_jsonl = format == "jsonl" if format else inner_suffix(source.name) in JSONL_SUFFIXES
    holds_array = is_array(_blocks(source, compression, 16 * HEAD_BYTES), is_jsonl)
    return Form(compression, "JSON array" if holds_array else "text")


def decoded(
    source: ByteSource, format: str | None = None, form: Form | None = None
) -> Iterator[bytes] | None:
    """The plain text, in blocks of a few MiB at most, or None if `source` is a local file of just that."""
    form = form or form_of(source, format)
    if form == Form() and isinstance(source, OpenFile):
        return None
    if form.holds == "Parquet":
        check_unforked(source.name)
        from gridtool.text.parquet_rows import parquet_lines

        return parquet_lines(source)
    blocks = _blocks(source, form.compression, MiB if isinstance(source, OpenFile) else 8 * MiB)
    return array_lines(blocks, source.name) if form.holds == "JSON array" else blocks


def _blocks(source: ByteSource, compression: str | None, read_bytes: int) -> Iterator[bytes]:
    if compression:
        return decompressed(compression, source, source.name, read_bytes=read_bytes)
    return (
        bytes(source.read(at, min(read_bytes, source.size - at))) for at in range(0, source.size, read_bytes)
    )
