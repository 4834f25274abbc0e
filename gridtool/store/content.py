"""The `content` of a manifest: what a store or a pack says of itself. docs/formats.md has the meanings."""

from typing import Annotated, Literal

from msgspec import Meta

from gridtool.store.typed import Count, Json, Record

_Length = Annotated[int, Meta(ge=1, lt=2**48)]
_Instant = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Pixels = Annotated[int, Meta(ge=1, lt=10_000)]


class StoredEnum(Record, frozen=True):
    path: str
    labels: dict[str, int]


class StoredVariable(Record, frozen=True):
    dims: tuple[str, ...]
    dtype: str
    attrs: Json
    enum: StoredEnum | None = None
    big_endian: bool = False


class StoredDataset(Record, frozen=True):
    dims: dict[str, Annotated[int, Meta(ge=0, lt=2**48)]]
    unlimited: list[str]
    groups: dict[str, Json]
    variables: dict[str, StoredVariable]


class StoredLayout(Record, frozen=True):
    chunks: tuple[_Length, ...]
    part: tuple[_Length, ...]
    codec: str
    order: Literal["C", "F"]


class StoredLineage(Record, frozen=True):
    derived: dict[str, dict[str, Json]]  # by variable, channel and option; the steps know the values
    step: Count
    selected: list[tuple[_Instant, _Instant]]
    complete: bool


class StoredFingerprints(Record, frozen=True):
    of: list[str]
    steps: str


class StoredTerms(Record, frozen=True):
    times: str
    hashes: str


class StoredMoments(Record, frozen=True):
    of: list[str]
    stops: list[Count]
    values: str


class GridContent(Record, frozen=True):
    dataset: StoredDataset
    layouts: dict[str, StoredLayout]
    recipe: Json  # the recipe's steps know its form
    zarr_format: Literal[2, 3] | None = None
    metadata: dict[str, str] | None = None  # the digest of each of Zarr's own documents
    lineage: StoredLineage | None = None
    fingerprints: StoredFingerprints | None = None
    moments: StoredMoments | None = None
    codec: str | None = None  # as it was asked for, if the layouts do not show that
    terms: dict[str, StoredTerms] | None = None


class IndexFacts(Record, frozen=True):
    bytes: Count
    buckets: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    key_bytes: Count
    labels: str  # a digest, as is `classes`
    classes: str


class PackChoices(Record, frozen=True):
    """The options that chose a pack's files and classes, which a comparison with its source repeats."""

    follow_links: bool = False
    skip_bad: bool = False
    classes_from: bool = False
    group: bool = False
    group_by: Literal["suffix", "folder"] | None = None


NO_CHOICES = PackChoices()  # left out of a manifest only as this very object


class Part(Record, frozen=True):
    """One of the files that a sample of a grouped pack may have."""

    name: str
    picture: Literal["photo", "mask"] | None = None
    dtype: Annotated[str, Meta(pattern="^[<|][uif][1248]$")] | None = None  # if it is stored as pixels
    channels: Count = 0  # with 0 there is no such axis


class Regrouped(Record, frozen=True):
    origin: str  # the manifest's checksum as it was first packed
    order: str  # a digest of the records' numbers as they lie


class PackContent(Record, frozen=True):
    version: Count
    records: Count
    bytes: Count
    shards: Count
    resize: tuple[_Pixels, _Pixels] | None
    index: IndexFacts
    choices: PackChoices = NO_CHOICES
    regrouped: Regrouped | None = None
    parts: tuple[Part, ...] = ()
