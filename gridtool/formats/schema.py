"""A dataset's description as JSON that loses nothing: the `content` of a store's manifest."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.codecs import MAX_CHUNK_BYTES
from gridtool.model.arrays import TEXT, Array, DType, Values, View
from gridtool.model.boxes import Box, Shape, ceil_div
from gridtool.model.dataset import Attrs, Dataset, EnumType, StringAttr, Variable
from gridtool.model.layout import Compression, Layout
from gridtool.model.roles import bounds_of, has_dates, is_duration, summaries
from gridtool.sizes import GiB
from gridtool.store.checksums import BLOCK_BYTES, is_inside
from gridtool.store.content import StoredDataset, StoredEnum, StoredLayout, StoredVariable
from gridtool.store.manifest import MANIFEST, SUMS, Manifest
from gridtool.store.revisions import hold_to_revision
from gridtool.store.typed import Json

_MOST_AXES = 32
_MOST_NESTING = 64


def describe(dataset: Dataset) -> StoredDataset:
    groups = {path: encode_attrs(attrs) for path, attrs in dataset.groups.items()}
    variables = {name: describe_variable(it) for name, it in dataset.variables.items()}
    return StoredDataset(dataset.dims, sorted(dataset.unlimited), groups, variables)


def describe_variable(it: Variable) -> StoredVariable:
    enum = StoredEnum(it.enum.path, it.enum.labels) if it.enum else None
    attrs = encode_attrs(it.attrs)
    return StoredVariable(tuple(it.dims), dtype_name(it.dtype), attrs, enum, bool(it.big_endian))


def restored_variable(entry: StoredVariable, data: Array, attrs: Attrs, physical: bool = False) -> Variable:
    enum = EnumType(entry.enum.path, entry.enum.labels) if entry.enum else None
    return Variable(entry.dims, data, attrs, enum, entry.big_endian, physical)


def describe_layout(layout: Layout) -> StoredLayout:
    return StoredLayout(tuple(layout.chunks), tuple(layout.part), str(layout.compression), layout.order)


def stored_layouts(manifest: Manifest) -> dict[str, Layout]:
    return {
        name: Layout(it.chunks, it.part, Compression.parse(it.codec), it.order)
        for name, it in manifest.grid.layouts.items()
    }


def stored_dataset(
    manifest: Manifest,
    open_array: Callable[[Manifest, str, Shape, DType, Layout], Array],
    is_raw: bool = False,
) -> Dataset:
    """The dataset that a manifest describes."""
    folder, schema = manifest.folder, manifest.grid.dataset
    folder.opened_as = schema
    hold_to_revision(manifest)
    try:
        layouts, variables = stored_layouts(manifest), {}
        for name in [*schema.variables, *filter(None, schema.groups)]:
            if not is_inside(name):
                raise ValueError(f"{name[:80]!r} lies outside the store")
        if layouts.keys() != schema.variables.keys() or "" not in schema.groups:
            raise ValueError("its variables, layouts and groups do not agree")
        for name, entry in schema.variables.items():
            shape, dtype = tuple(schema.dims[dim] for dim in entry.dims), parse_dtype(entry.dtype)
            if not _is_possible(manifest, shape, dtype, layouts[name], is_raw):
                raise ValueError(f"the store cannot hold the shape or the chunks of {name!r}")
            array = open_array(manifest, name, shape, dtype, layouts[name])
            variables[name] = restored_variable(entry, array, decode_attrs(entry.attrs), is_raw)
        groups = {path: decode_attrs(attrs) for path, attrs in schema.groups.items()}
    except DamageError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, GridtoolError) as error:
        raise DamageError(f"{folder.name}/{MANIFEST} does not describe a dataset ({error!s:.160})") from None
    unlimited = frozenset(schema.unlimited)
    dataset = Dataset(folder.name, schema.dims, variables, groups, unlimited, files=(folder,))

    def guard(name: str, check: Callable[[], None]) -> None:
        variables[name] = replace(variables[name], data=_Guarded(variables[name].data, check))

    for name, it in list(variables.items()):
        if len(it.dims) < 2 and (has_dates(it) or is_duration(it)):
            for path in (name, *bounds_of(dataset, name)):
                guard(path, partial(_check_units, manifest, name))
    for name in summaries(dataset):
        guard(name, partial(_check_lengths, manifest, name))
    return dataset


def _is_possible(manifest: Manifest, shape: Shape, dtype: DType, layout: Layout, is_raw: bool) -> bool:
    chunks, part = layout.chunks, layout.part
    nbytes = math.prod(shape) * dtype.itemsize
    if not len(shape) == len(chunks) == len(part) <= _MOST_AXES:
        return False
    if math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        return False
    if not is_raw and (
        any(outer % inner for outer, inner in zip(part, chunks, strict=True))
        or math.prod(chunks) * dtype.itemsize > MAX_CHUNK_BYTES
        or math.prod(part) * dtype.itemsize > 2 * MAX_CHUNK_BYTES
    ):
        return False
    if nbytes < GiB or (stored := manifest.folder.size_of(SUMS)) is None:
        return True
    # Every block or part has a sum of 8 bytes, so a shape that was made up shows before memory is set aside.
    sums = nbytes // BLOCK_BYTES if is_raw and dtype != TEXT else math.prod(map(ceil_div, shape, part))
    return 8 * sums <= stored


class _Guarded(View):
    """A variable that an append may replace under a reader, who must not miss that."""

    def __init__(self, base: Array, check: Callable[[], None]) -> None:
        super().__init__(base)
        self.check, self.codec_name = check, base.codec_name

    def read_into(self, box: Box, out: Values) -> None:
        try:
            self.base.read_into(box, out)
        finally:
            self.check()


def _check_units(manifest: Manifest, name: str) -> None:
    """An append may count times anew in a finer unit."""
    now = manifest.current()
    before, after = (it.grid.dataset.variables[name] for it in (manifest, now))
    is_changing = now.appending and name in now.appending.redefined
    if is_changing or (before.dtype, before.attrs["units"]) != (after.dtype, after.attrs["units"]):
        raise GridtoolError(
            f"an append is changing or has changed the units of {name} in {now.folder.name}; "
            "let it finish, and open the store again"
        )


def _check_lengths(manifest: Manifest, name: str) -> None:
    if manifest.current().grid.dataset.dims != manifest.grid.dataset.dims:
        raise GridtoolError(f"an append has changed {name} in {manifest.folder.name}; open the store again")


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == TEXT else dtype.str[1:] if dtype.kind == "S" else dtype.name


@lru_cache(256)
def parse_dtype(name: str) -> DType:
    if name == "string":
        return TEXT
    # NumPy would also take objects, whose bytes are addresses.
    if not re.fullmatch(r"bool|(u?int|float|complex|S)[1-9]\d*|(datetime|timedelta)64(\[\w+\])?", name):
        raise ValueError(f"{name!r} is not a type that gridtool stores")
    return np.dtype(name)


def encode_attrs(attrs: Attrs) -> Json:
    return {name: _encode(value) for name, value in attrs.items()}


def decode_attrs(attrs: Json) -> Attrs:
    return {name: _decode(value) for name, value in attrs.items()}


def _encode(value: object) -> Any:
    """Plain text stays as it is; any other value becomes `{type: value}`."""
    if isinstance(value, str):
        return {"string": str(value)} if isinstance(value, StringAttr) else value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcMm":
        return {value.dtype.name: plain_json(value)}
    return {"json": plain_json(_shallow(value))}


def _decode(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    ((kind, value),) = entry.items()
    if kind == "string":
        return StringAttr(value)
    if kind == "bytes":
        return bytes.fromhex(value)
    return _shallow(value) if kind == "json" else np.array(value, parse_dtype(kind))[()]


def _shallow(value: object, levels: int = _MOST_NESTING) -> object:
    if isinstance(value, dict | list | tuple):
        if not levels:
            raise GridtoolError(f"an attribute is nested past the limit of {_MOST_NESTING} levels")
        for item in value.values() if isinstance(value, dict) else value:
            _shallow(item, levels - 1)
    return value


def plain_json(value: object) -> Any:
    """A value as strict JSON, which has no NaN or infinity: those become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
