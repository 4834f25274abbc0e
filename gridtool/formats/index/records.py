"""What a grid index stores. docs/formats.md has the meanings."""

# ruff: noqa: RUF012 (msgspec copies an empty default)

import json
import struct
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from gridtool.formats.index.pages import Span
from gridtool.model.arrays import TEXT, DType, Values
from gridtool.model.boxes import Shape
from gridtool.store.content import StoredDataset, StoredVariable
from gridtool.store.typed import Count, Json, Record, from_json, plain

_Length = Annotated[int, Meta(ge=0, lt=2**48)]
_Step = Annotated[int, Meta(ge=1, lt=2**48)]
Lengths = Annotated[tuple[_Length, ...], Meta(max_length=32)]
Steps = Annotated[tuple[_Step, ...], Meta(max_length=32)]

ROW = struct.Struct("<qqqQQqqqq")
SPAN = struct.Struct("<qq")
PIECE = struct.Struct("<qqq")


class Header(Record, frozen=True):
    bytes: Count  # of the body
    rows: Span
    places: list[str]  # the schemes of the names; "" is that of a relative one
    options: Json
    digest: str = ""  # of the body
    sources: Span = Span(0, 0)
    joined: Span = Span(0, 0)
    home: int = 0


class Identity(NamedTuple):
    """What tells a file from a changed one."""

    size: int
    modified_ns: int
    changed_ns: int
    tag: int  # of its ETag, where it has no times
    sample: int  # a hash of some or all of its bytes, or 0


class Row(NamedTuple):
    name: str
    identity: Identity
    spans: list[Span]  # of the blobs that say what its header did


class Outline(Record, frozen=True):
    """A file's first blob."""

    format: Literal["netcdf", "grib"]
    dims: dict[str, _Length] = {}
    unlimited: list[str] = []
    groups: dict[str, Json] = {}
    unreadable: dict[str, str] = {}
    notes: list[str] = []


class Storage(Record, frozen=True):
    """A variable of a NetCDF file, and what its blob holds."""

    variable: StoredVariable
    kind: Literal["label", "values", "chunks", "strides", "library"]
    is_hdf5: bool = False
    chunks: Steps | None = None
    is_swapped: bool = False  # stored big-endian
    codecs: list[Json] = []
    digest: str = ""  # of the values of a variable that a join compares


class Piece(NamedTuple):
    """An array: the span of its node, and the number of the file that a `Leaf` under it means."""

    offset: int
    length: int
    file: int


class Numbers(Record, frozen=True):
    """A range, or else integers in a blob."""

    range: tuple[int, int, int] | None = None
    blob: Span = Span(0, 0)


class Leaf(Record, frozen=True, tag="file"):
    variable: str


class Held(Record, frozen=True, tag="values"):
    shape: Lengths
    dtype: str
    blob: Span


class Join(Record, frozen=True, tag="join"):
    shape: Lengths
    dtype: str
    axis: Count
    edges: Numbers
    pieces: Span
    kinds: list[Count]  # pieces that need as much memory as any
    tiles: list[Numbers]
    is_chunked: bool


class Take(Record, frozen=True, tag="take"):
    base: Span
    positions: list[Numbers]
    interleaved: Count | None = None


class Axes(Record, frozen=True, tag="axes"):
    base: Span
    shape: Lengths
    axes: list[Count | None]


class Unpack(Record, frozen=True, tag="unpack"):
    """With `preliminary`, the stored values stay, and those that are missing are taken from there."""

    base: Span
    dtypes: tuple[str, str, str]  # stored, physical, arithmetic
    missing: Span
    scale: float | None
    offset: float | None
    preliminary: Piece | None = None


class Messages(Record, frozen=True, tag="fields"):
    shape: Lengths
    grid: Steps
    table: Span
    backward_rows: list[tuple[Count, list[tuple[Count, Count]]]]


Node = Leaf | Held | Join | Take | Axes | Unpack | Messages


class Description(Record, frozen=True):
    """The joined dataset."""

    dataset: StoredDataset
    arrays: dict[str, Piece]
    physical: list[str]
    unreadable: dict[str, str]
    notes: list[str]
    # What may be done to it, with the result of doing that to the files: nothing, opening it, cutting it too,
    # or also choosing and renaming its variables.
    serves: Literal["nothing", "opening", "cutting", "picking"]
    text_bytes: dict[str, Count] = {}  # the memory that a cell takes, which only reading could tell


def blob_of(record: object) -> bytes:
    return json.dumps(plain(record), separators=(",", ":")).encode()


def blob_of_values(values: Values) -> bytes:
    return blob_of(values.ravel().tolist()) if values.dtype == TEXT else values.tobytes()


def values_of(blob: bytes, shape: Shape, dtype: DType) -> Values:
    cells = np.array(from_json(blob, list[str]), TEXT) if dtype == TEXT else np.frombuffer(blob, dtype)
    return cells.reshape(shape)
