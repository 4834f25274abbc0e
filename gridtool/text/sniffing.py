"""Whether a file is text, for the commands that take other things too."""

import os
from contextlib import suppress
from pathlib import Path

from gridtool.cache.sidecars import places_for
from gridtool.errors import DamageError
from gridtool.io.compression import compression_of, inner_suffix
from gridtool.io.kerchunk import are_references
from gridtool.io.signatures import binary_kind
from gridtool.io.source import ByteSource, Location
from gridtool.text.dialect import FORMAT_BY_SUFFIX
from gridtool.text.streams import form_of, head_of, suffix_of


def is_text(path: Location, file: ByteSource, head: bytes) -> bool:
    """Whether it is named as text, holds JSON records or has an index, and is no compressed grid."""
    if not (isinstance(path, Path) or path.scheme):  # in an archive
        return False
    suffix = inner_suffix(path)
    with suppress(DamageError):  # its name must tell, then
        if compression := compression_of(head):
            head = head_of(file, compression)
            if binary_kind(head) or are_references(head, suffix):
                return False
        if not binary_kind(head):
            suffix = suffix_of(file, form_of(file))
    return suffix in (".txt", *FORMAT_BY_SUFFIX) or has_index(path)


def has_index(path: Location) -> bool:
    return any(map(os.path.exists, places_for(path.absolute())))
