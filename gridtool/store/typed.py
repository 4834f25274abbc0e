"""Stored JSON as typed records. A checksum shows only that it is as it was written, not that it makes sense.

The text itself is `json`'s to read and write: checksums are taken over its spelling, and msgspec's own
refuses the lone surrogates that names and attributes may hold.
"""

import json
from typing import Annotated, Any, SupportsIndex, TypeVar

import msgspec
from msgspec import Meta

from gridtool.errors import GridtoolError

T = TypeVar("T")
# An object of no fixed form, which whoever takes a value out of it must check.
Json = dict[str, Any]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its fields are stored in order, but for those that have their defaults. Unknown ones are ignored."""


class Versioned(Record, frozen=True):
    """What is read first, since the other fields of a newer version may be anything."""

    version: Count


def check_version(name: object, found: int, known: int, what: str = "format version", also: str = "") -> None:
    if found > known:
        raise GridtoolError(
            f"{name} has {what} {found}, and this gridtool reads up to {known}; upgrade gridtool{also}"
        )


def typed(value: object, kind: type[T], strict: bool = True) -> T:
    """`value` as a `kind`, or else a ValueError that names the first field that does not fit.

    Options are stored as they were given, so they are not read strictly: 1 may stand for True.
    """
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ValueError(f"a field is missing, of the wrong type or out of range ({error!s:.160})") from None


def from_json(text: str | bytes, kind: type[T], strict: bool = True) -> T:
    try:
        return typed(json.loads(text), kind, strict)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def plain(record: object) -> Any:
    """`record` as the dicts and lists that it is stored as."""
    return msgspec.to_builtins(record, enc_hook=_as_builtin)


def to_json(document: object) -> bytes:
    return json.dumps(document, allow_nan=False, default=plain).encode() + b"\n"


def _as_builtin(value: object) -> object:
    """NumPy's text and numbers are not Python's own, which alone msgspec takes."""
    for builtin in (str, float):
        if isinstance(value, builtin):
            return builtin(value)
    if isinstance(value, SupportsIndex):
        return int(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")
