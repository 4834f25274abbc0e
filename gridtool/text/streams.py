"""What form a text file has, by its content, and a stream of its text if that has no positions."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from gridtool.errors import DamageError, GridtoolError
from gridtool.io.compression import SUFFIXES, compression_of, decompressed, inner_suffix
from gridtool.io.files import OpenFile
from gridtool.io.kerchunk import are_references
from gridtool.io.signatures import HEAD_BYTES, PARQUET_START, binary_kind
from gridtool.io.source import ByteSource
from gridtool.runtime.forks import check_unforked
from gridtool.sizes import KiB, MiB
from gridtool.text.json_array import array_lines, is_array, may_be_array, take

_LONGEST_SIGNATURE = 10


class Form(NamedTuple):
    compression: str | None = None
    holds: str = "text"  # or "JSON array" or "Parquet", which both become JSONL


def form_of(source: ByteSource, format: str | None = None) -> Form:
    """`format` is the one that the user named, if any."""
    head = bytes(source.read(0, min(source.size, HEAD_BYTES)))
    if len(head) < _LONGEST_SIGNATURE and b"\n" not in head and _is_named_as_packed(source):
        raise DamageError(f"{source.name} is truncated: it ends within its first bytes")
    form = Form(compression_of(head))
    if head.startswith(PARQUET_START):
        form = Form(None, "Parquet")
    elif format != "lines" and (form.compression or may_be_array(head)):
        suffix = f".{format}" if format else inner_suffix(source.name)
        is_at_hand = isinstance(source, OpenFile) and not form.compression  # every opening looks this far
        if is_array(_peek(source, form.compression), suffix, 32 * MiB if is_at_hand else MiB):
            form = form._replace(holds="JSON array")
    if format == "csv" and form.holds != "text":
        raise GridtoolError(f"{source.name}: is {form.holds} data, not CSV; its records are read as jsonl")
    return form


def _is_named_as_packed(source: ByteSource) -> bool:
    return source.name.lower().removesuffix("?...").endswith((*SUFFIXES, ".parquet"))


def suffix_of(source: ByteSource, form: Form) -> str:
    """The one that its plain text would have. A `.json` file of one document a line is JSONL."""
    if form.holds != "text":
        return ".jsonl"
    if (suffix := inner_suffix(source.name)) != ".json":
        return suffix
    head = head_of(source, form.compression)
    first, ending, _ = head.decode(json.detect_encoding(head), "replace").lstrip().partition("\n")
    try:
        is_document = bool([json.loads(first, parse_int=str)] if ending else first.startswith(("{", "[")))
    except (ValueError, RecursionError):
        return suffix
    return ".jsonl" if is_document and not are_references(head, suffix) else suffix


def head_of(source: ByteSource, compression: str | None) -> bytes:
    """The first bytes, decompressed."""
    return take(_peek(source, compression), HEAD_BYTES)[:HEAD_BYTES]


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
    if kind := binary_kind(head_of(source, form.compression)):  # before all of it is decoded in vain
        raise GridtoolError(f"{source.name}: is {kind}")
    blocks = _blocks(source, form.compression, MiB if isinstance(source, OpenFile) else 8 * MiB)
    return array_lines(blocks, source.name) if form.holds == "JSON array" else blocks


def _peek(source: ByteSource, compression: str | None) -> Iterator[bytes]:
    return _blocks(source, compression, HEAD_BYTES if isinstance(source, OpenFile) else 256 * KiB)


def _blocks(source: ByteSource, compression: str | None, read_bytes: int) -> Iterator[bytes]:
    if compression:
        return decompressed(compression, source, source.name, read_bytes=read_bytes)
    return (
        bytes(source.read(at, min(read_bytes, source.size - at))) for at in range(0, source.size, read_bytes)
    )
