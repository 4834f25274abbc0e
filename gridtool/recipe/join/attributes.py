"""Make a variable, with a value for each step, of a numeric attribute that differs between files.

The owner names it among its `coordinates`, so it is kept, renamed and cut along with the owner.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from gridtool.model.arrays import Array, DType, InMemory, Values
from gridtool.model.boxes import Box, whole
from gridtool.model.dataset import Dataset, Variable, base_name, same_attr
from gridtool.model.joined import repeated
from gridtool.model.packing import EXTENT_ATTRS, PACKING_ATTRS
from gridtool.model.roles import referenced_by
from gridtool.recipe.choose import drop, with_coordinates

# On such a variable, the name of the attribute that it was.
_WAS = "source_attribute"
# The join settles these by rules of their own.
_SETTLED = (*PACKING_ATTRS, *EXTENT_ATTRS, "units", "flag_values", "flag_masks", "GeoTransform")
# What only sums up one file's values, or tells how they were stored.
_SUMMARY = re.compile(
    r"_.*|(actual|data|statistics)_(range|min(imum)?|max(imum)?|mean|stddev)", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class _PerStep:
    """Stands in for the value of an attribute that an earlier join has made a variable."""

    name: str
    variable: Variable


def spread_attributes(dataset: Dataset) -> dict[str, tuple[str, str]]:
    """The variables that were attributes, each with its owner and the attribute's name."""
    marked = {name: it.text(_WAS) for name, it in dataset.variables.items() if it.text(_WAS)}
    return {
        name: (owner, marked[name])
        for owner in (dataset.variables if marked else ())
        for name in referenced_by(dataset, owner, ("coordinates",))
        if name in marked
    }


def as_attributes(dataset: Dataset, dim: str | None) -> Dataset:
    """Turn them back into attributes, so that a joined dataset joins with files like any other file."""
    found = {
        it: of for it, of in spread_attributes(dataset).items() if dataset.variables[it].dims[:1] == (dim,)
    }
    if not found:
        return dataset
    rest = drop(dataset, list(found))
    variables = dict(rest.variables)
    for name, (owner, key) in found.items():
        variables[owner] = variables[owner].with_attrs({key: _PerStep(name, dataset.variables[name])})
    return replace(rest, variables=variables)


def without_origin(variable: Variable) -> Variable:
    """As an ordinary variable, for one that varies with more than the step."""
    return variable.without_attrs(_WAS)


def with_attribute_variables(datasets: Sequence[Dataset], dim: str | None) -> tuple[list[Dataset], list[str]]:
    """Give each dataset a variable for each attribute that differs among them. Returns notes too."""
    datasets = [as_attributes(it, dim) for it in datasets]
    datasets = [replace(it, variables=dict(it.variables), dims=dict(it.dims)) for it in datasets]
    taken, notes = {name for it in datasets for name in (*it.variables, *it.dims)}, []
    for owner in dict.fromkeys(name for it in datasets for name in it.variables):
        files = [it for it in datasets if owner in it.variables]
        forms = {it.variables[owner].form: it.variables[owner] for it in files}
        for key in differing_attributes(list(forms.values())):
            stepped = [replace(it, dims={dim or "": 1} | it.dims) for it in files]
            attribute, path = SpreadAttribute(owner, key, stepped, dim or ""), ""
            for file, data in zip(files, attribute.pieces, strict=True):
                file.variables[owner] = file.variables[owner].without_attrs(key)
                if is_summary(key) or any(owner in it.dims for it in (file, files[0])):
                    continue
                path, own = attribute.variable(data, taken)
                if dim not in file.dims:
                    own = replace(own, dims=own.dims[1:], data=InMemory(data.read()[0, ...]))
                file.dims.update(zip(own.dims, own.shape, strict=True))
                file.variables[owner] = with_coordinates(file.variables[owner], base_name(path))
                file.variables[path] = own
            if path and not attribute.earlier:
                notes.append(f"{owner}:{key} differs between the files; {path} holds it for each")
            taken.add(path)
    return list(datasets), notes


def differing_attributes(pieces: Sequence[Variable]) -> list[str]:
    """The numeric attributes that no one value is true of."""
    keys = dict.fromkeys(key for it in pieces for key in it.attrs if key not in _SETTLED)
    if any("grid_mapping_name" in it.attrs for it in pieces):  # which must agree, and may omit defaults
        return []
    return [key for key in keys if _differ([it.attrs.get(key) for it in pieces])]


def is_summary(key: str) -> bool:
    return bool(_SUMMARY.fullmatch(key))


def _differ(values: list[Any]) -> bool:
    if any(isinstance(it, _PerStep) for it in values):
        return True
    if all(same_attr(values[0], it) for it in values[1:]):
        return False
    first, *others = numbers = [_numbers(it) for it in values]
    return any(map(len, numbers)) and not all(_same_numbers(first, it) for it in others)


def _numbers(value: Any) -> Values:
    """Those of an attribute, which may be written as text. Anything else has none."""
    if isinstance(value, str):
        for kind in (np.int64, np.float64):
            with suppress(ValueError, OverflowError):
                return np.array(value.replace(",", " ").replace("_", "?").split(), kind)
    numbers = np.ravel(value)
    return numbers if numbers.dtype.kind in "iufb" else np.empty(0, np.int64)


def _same_numbers(a: Values, b: Values) -> bool:
    """One file may hold in float32 what another holds in float64."""
    if a.dtype.kind == b.dtype.kind == "f":
        narrower = min(a.dtype, b.dtype)
        with np.errstate(over="ignore"):
            a, b = a.astype(narrower), b.astype(narrower)
    return np.array_equal(a, b, equal_nan=True)


class SpreadAttribute:
    """The attribute `key` of variable `owner`, in each of `files`."""

    def __init__(self, owner: str, key: str, files: Sequence[Dataset], dim: str) -> None:
        self.owner, self.key, self.dim = owner, key, dim
        values = [it.variables[owner].attrs.get(key) for it in files]
        self.earlier = next((it for it in values if isinstance(it, _PerStep)), None)
        arrays = [
            it.variable.data if isinstance(it, _PerStep) else repeated(InMemory(_numbers(it)), n)
            for it, n in zip(values, (file.dims.get(dim, 0) for file in files), strict=True)
        ]
        self.width = max(it.shape[1] if len(it.shape) > 1 else 1 for it in arrays)
        self.dtype = _exact_dtype(values)
        self.fill = self.dtype.type("nan" if self.dtype.kind == "f" else np.iinfo(self.dtype).max)
        self.pieces = [_Padded(it, self.width, self.fill) for it in arrays]

    def variable(self, data: Array, taken: Collection[str]) -> tuple[str, Variable]:
        """A name that is not `taken`, and the variable."""
        wanted = self.earlier.name if self.earlier else f"{self.owner}_" + re.sub(r"\W", "_", self.key)
        names = (wanted + f"_{number}" * (number > 1) for number in count(1))
        name = next(it for it in names if it not in taken and f"{it}_index" not in taken)
        meaning = f"{self.key} of {base_name(self.owner)}"
        attrs = {"long_name": meaning, _WAS: self.key, "_FillValue": self.fill}
        return name, Variable((self.dim, f"{name}_index")[: len(data.shape)], data, attrs)


def _exact_dtype(values: list[Any]) -> DType:
    """Always float64, so that later steps fit too, unless that would round an integer."""
    for it in values:
        if isinstance(it, _PerStep) and it.variable.dtype.kind != "f":
            return it.variable.dtype
    numbers = [own for it in values if len(own := _numbers(it))]
    top = max((abs(n) for it in numbers for n in it.tolist()), default=0)
    if all(it.dtype.kind in "iu" for it in numbers) and top > 2**53:
        return np.dtype(np.int64 if top < 2**63 else np.uint64)
    return np.dtype(np.float64)


class _Padded(Array):
    """Rows of numbers filled up to `width`. Rows of one number are that number."""

    def __init__(self, base: Array, width: int, fill: np.generic) -> None:
        self.base, self.fill, self.dtype = base, fill, fill.dtype
        self.shape = (base.shape[0], width) if width > 1 else base.shape[:1]

    def working_bytes(self, cells: int) -> int:
        return self.base.working_bytes(cells) + 8 * cells

    def read_into(self, box: Box, out: Values) -> None:
        rows = self.base.read((box[0], *whole(self.base.shape[1:]))).reshape(len(out), -1)
        rows, cells = rows[:, box[1]] if len(box) > 1 else rows, out if len(box) > 1 else out[:, None]
        cells[...] = self.fill
        cells[:, : rows.shape[1]] = rows
