"""What a gridded dataset holds, whatever it is stored in.

Variables, dimensions and groups are named by their paths: `t2m` in the root group, `forecast/t2m` below it.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from gridtool.io.files import LOCAL
from gridtool.io.source import Place
from gridtool.model.arrays import Array, DType
from gridtool.model.boxes import Shape

# Values are text, lists of text, NumPy scalars and arrays, or bytes where the text is not UTF-8.
Attrs = dict[str, Any]


# The variable and the dimension that `--stack` makes.
STACK, CHANNEL = "data", "channel"


class StringAttr(str):
    """Text that NetCDF stores as type `string` rather than `char`."""


@dataclass(frozen=True)
class EnumType:
    path: str
    labels: dict[str, int]


@dataclass(frozen=True, slots=True)
class Variable:
    dims: tuple[str, ...]
    data: Array
    attrs: Attrs
    enum: EnumType | None = None
    big_endian: bool = False  # how NetCDF-4 stored it
    physical: bool = False  # known to need no masking or scaling

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.data.cell_bytes

    @property
    def form(self) -> Hashable:
        """A cheap way to skip the files of a series that describe it alike, since those share `attrs`."""
        return self.dims, self.data.dtype, id(self.attrs), self.enum and str(self.enum), self.physical

    def text(self, attr: str) -> str:
        """An attribute that should be text, or "" where it is absent or something else."""
        value = self.attrs.get(attr)
        return value.strip() if isinstance(value, str) else ""

    def with_attrs(self, attrs: Attrs) -> Self:
        return replace(self, attrs=self.attrs | attrs)

    def without_attrs(self, *keys: str) -> Self:
        return replace(self, attrs={key: it for key, it in self.attrs.items() if key not in keys})


class Origin(Protocol):
    """A file or a store that values come from."""

    place: Place

    @property
    def version(self) -> tuple[int, ...]:
        """Differs between two openings if it was rewritten in between."""

    @property
    def sightings(self) -> tuple[tuple[str, Any], ...]:
        """The paths and stamps of the files that describe it, where its place is watched."""

    def check(self) -> None:
        """Raise if it is no longer what was opened."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Dataset:
    name: str  # what messages call it
    dims: dict[str, int]
    variables: dict[str, Variable]
    groups: dict[str, Attrs]  # the root group is ""
    unlimited: frozenset[str] = frozenset()
    unreadable: dict[str, str] = field(default_factory=dict)  # the kind of type, by variable
    notes: tuple[str, ...] = ()
    files: tuple[Origin, ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(variable.nbytes for variable in self.variables.values())

    @property
    def place(self) -> Place:
        """The slowest that its files are in."""
        return max((file.place for file in self.files), key=lambda it: it.latency_s, default=LOCAL)

    @property
    def file_count(self) -> int:
        """An origin that stands for many files, as an index does, has their number as its length."""
        return sum(len(it) if isinstance(it, Sized) else 1 for it in self.files)

    def coordinate(self, dim: str) -> Variable | None:
        own = self.variables.get(dim)
        return own if own and own.dims == (dim,) else None

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def with_variables(self, variables: dict[str, Variable]) -> Self:
        """With these added, or in place of those of their names."""
        return replace(self, variables=self.variables | variables)

    def close(self) -> None:
        """Release the open files. A later read opens them again."""
        for file in self.files:
            file.close()


def same_attr(a: object, b: object) -> bool:
    if isinstance(a, np.ndarray | np.generic) and isinstance(b, np.ndarray | np.generic):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    return not isinstance(a, np.ndarray) and not isinstance(b, np.ndarray) and bool(a == b)


def same_attrs(a: Attrs, b: Attrs) -> bool:
    return a.keys() == b.keys() and all(same_attr(value, b[key]) for key, value in a.items())


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def group_of(path: str) -> str:
    return path.rpartition("/")[0]


def path_in(group: str, name: str) -> str:
    return f"{group}/{name}" if group else name


def look_up(name: str, group: str, paths: Mapping[str, object]) -> str | None:
    """The path that `name` means inside `group`: its own, or that of the nearest group above."""
    while (path := path_in(group, name).lstrip("/")) not in paths:
        if not group:
            return None
        group = group_of(group)
    return path


def matching(name: str, paths: Mapping[str, object]) -> list[str]:
    """The paths that a user means by `name`: that very path, and that name in every group."""
    return [path for path in paths if name.lstrip("/") in (path, base_name(path))]


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short where there are many."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more if names else "none"
