"""Zarr that another tool wrote or changed, read by xarray's conventions."""

import base64
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import zarr
from zarr.core.sync import sync

from gridtool.errors import DamageError, GridtoolError
from gridtool.formats.codecs import Chain, codec_of, refuse_code
from gridtool.formats.zarr.array import INDEX_CODECS, Encoding, ZarrArray, metadata_keys
from gridtool.formats.zarr.bucket import BucketStore
from gridtool.formats.zarr.listed import listed_store
from gridtool.formats.zarr.pcodec import NAME_V3, with_own_pcodec
from gridtool.formats.zarr.unlisted import UnlistedStore
from gridtool.io.files import walk
from gridtool.io.remote.objects import Prefix
from gridtool.io.source import Tree
from gridtool.lazy import cached_property
from gridtool.model.arrays import TEXT, Array, DType, Values
from gridtool.model.boxes import Box, Tiling, ceil_div, whole
from gridtool.model.dataset import Attrs, Dataset, Variable, base_name, group_of, look_up, path_in
from gridtool.model.packing import as_numbers, fill_value
from gridtool.store.typed import Json

_TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_BAD_METADATA = (
    ValueError,
    OverflowError,
    TypeError,
    LookupError,
    AttributeError,
    ImportError,
    NotImplementedError,
)
# An array or a group of zarr-python's, whose metadata differs with the format's version.
ZarrNode: TypeAlias = Any


def open_foreign(folder: Tree, store: Any = None) -> Dataset:
    """An array that cannot be read is listed with the cause, so that it stops only those who want it."""
    dims: dict[str, int] = {}
    variables, groups, unreadable = {}, {"": Attrs()}, {}
    nodes = _nodes(folder, store)
    arrays = {path: node for path, node in nodes if isinstance(node, zarr.Array)}
    # Where arrays disagree about a length, the coordinate is right.
    lengths = {
        path: it.shape[0] for path, it in arrays.items() if _dim_names(it) == [base_name(path)] and it.shape
    }
    for path, node in nodes:
        if isinstance(node, str):
            unreadable[path] = node
        elif isinstance(node, zarr.Group):
            groups[path] = _attrs(node)
        elif node.dtype.kind not in "biufcSUT" and not _time_attrs(node.dtype):
            unreadable[path] = "compound" if node.dtype.kind == "V" else node.dtype.name
        else:
            name = path or "data"
            try:
                own, data = _dims(name, node, dims, lengths), _array(folder, path, node)
                attrs = _with_fill(node, data) | _time_attrs(node.dtype)
            except _BAD_METADATA as error:
                unreadable[name] = _cause(error)
                continue
            dims.update(zip(own, node.shape, strict=True))
            variables[name] = Variable(own, data, attrs)
    return Dataset(folder.name, dims, variables, groups, unreadable=unreadable, files=(folder,))


def _cause(error: Exception) -> str:
    return f"unreadable: {' '.join(str(error).split()):.120}"


def _attrs(node: ZarrNode) -> Attrs:
    return {name: _typed(value) for name, value in node.attrs.items() if name != "_ARRAY_DIMENSIONS"}


def _store(folder: Tree) -> Any:
    if folder.knows_keys:
        return listed_store(folder)
    if isinstance(folder, Prefix):
        return BucketStore(folder)
    if not folder.can_list:
        return UnlistedStore(folder)
    return folder.path


def _nodes(folder: Tree, store: Any) -> list[tuple[str, ZarrNode]]:
    try:
        # It warns about files in the store that are not Zarr's.
        with warnings.catch_warnings(action="ignore"), folder.place.requesting(folder.name):
            store = _store(folder) if store is None else store
            # Consolidated metadata is a copy, and tools that add or resize an array leave it stale.
            if isinstance(root := zarr.open(store, mode="r"), zarr.Array):
                return [("", root)]
            root = zarr.open_group(store, mode="r", use_consolidated=False)
            return [("", root), *sorted(_members(folder, root), key=lambda it: (it[0].count("/"), it[0]))]
    except (*_BAD_METADATA, FileNotFoundError) as error:
        raise GridtoolError(f"{folder.name} has Zarr metadata that cannot be read ({error})") from None


def _members(folder: Tree, group: ZarrNode) -> Iterator[tuple[str, ZarrNode]]:
    """Every node below a group, or why it does not open. zarr-python's own walk stops at the first such."""
    markers = (".zarray", ".zgroup") if group.metadata.zarr_format == 2 else ("zarr.json",)

    async def listed() -> list[str]:
        return [name async for name in group.store.list_dir(group.path)]

    def member(name: str) -> ZarrNode:
        try:
            return group[name]
        except _BAD_METADATA as error:
            is_node = any(folder.read(path_in(group.path, f"{name}/{it}")) is not None for it in markers)
            return _cause(error) if is_node else None

    names = [name for name in sync(listed()) if name and name not in (*markers, ".zattrs", ".zmetadata")]
    for name, node in zip(names, folder.place.map(member, names), strict=True):
        if node is not None:
            yield path_in(group.path, name), node
        if isinstance(node, zarr.Group):
            yield from _members(folder, node)


def _dim_names(node: ZarrNode) -> Any:
    names = node.attrs.get("_ARRAY_DIMENSIONS") or getattr(node.metadata, "dimension_names", None)
    return list(names) if isinstance(names, list | tuple) else [None] * node.ndim


def _dims(name: str, node: ZarrNode, known: dict[str, int], coordinates: dict[str, int]) -> tuple[str, ...]:
    """The paths of an array's dimensions. Those that a group above has with the same length are shared."""
    paths, own = [], dict[str, int]()
    if len(names := _dim_names(node)) != node.ndim:
        raise ValueError(f"it names {len(names)} dimensions and has {node.ndim}")
    for axis, (dim, length) in enumerate(zip(names, node.shape, strict=True)):
        dim = base_name(dim or f"{name}_dim_{axis}")
        path = look_up(dim, group_of(name), known)
        if path is None or known[path] != length or dim == base_name(name):
            path = path_in(group_of(name), dim)
        if (usual := own.setdefault(path, known.get(path, coordinates.get(path, length)))) != length:
            raise ValueError(f"{dim} has length {length} in it and {usual} elsewhere")
        paths.append(path)
    return tuple(paths)


def _typed(value: object) -> object:
    """JSON numbers as NumPy's, like NetCDF's attributes."""
    items = value if isinstance(value, list) else [value]
    if items and all(type(item) in (int, float) for item in items) and np.array(value).dtype != object:
        return np.array(value)[()]
    return value


def _time_attrs(dtype: DType) -> Attrs:
    """What makes the integers inside NumPy's dates or durations CF times. Nothing for any other type."""
    unit, count = np.datetime_data(dtype) if dtype.kind in "Mm" else ("", 0)
    if count != 1 or unit not in _TIME_UNITS:
        return {}
    attrs: Attrs = {"_FillValue": np.array("NaT", dtype).astype("i8")[()]}
    if dtype.kind == "m":
        return attrs | {"units": _TIME_UNITS[unit], "dtype": "timedelta64[ns]"}
    return attrs | {"units": f"{_TIME_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}


def _with_fill(node: ZarrNode, data: Array) -> Attrs:
    """xarray masks format 2 by the array's fill value, and format 3 by an attribute, in base64 for floats."""
    attrs = _attrs(node)
    if node.dtype.kind not in "iuf":
        return attrs
    fill, own = attrs.pop("_FillValue", None), node.fill_value
    if "_ARRAY_DIMENSIONS" in node.attrs and node.metadata.zarr_format == 2 and own is not None:
        fill = own
    elif isinstance(fill, str) and re.fullmatch(r"[A-Za-z0-9+/]{11}=", fill):
        fill = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    # GDAL and others keep nodata only there. But 0 is the default, and 1 is what `zarr.ones` leaves.
    elif fill is None and own not in (None, 0, 1) and not (np.isnan(own) and "missing_value" in attrs):
        fill = own
    if fill is None:
        return attrs
    fill = as_numbers(fill)
    if "_Unsigned" in attrs and isinstance(fill, np.integer):
        fill = fill.astype(data.dtype)
    # One that the type cannot hold stays as it is, and masks nothing.
    held = fill_value(Variable((), data, {"_FillValue": fill}))
    return {"_FillValue": fill if held is None else held, **attrs}


def _array(folder: Tree, path: str, node: ZarrNode) -> Array:
    document = node.metadata.to_dict()
    chunks = document.get("chunks", ())
    if (all(node.shape) and not all(chunks)) or max(
        math.prod(filter(None, it)) for it in (node.shape, chunks)
    ) >= 2**60:
        raise ValueError("its shape or chunks are impossible")
    with suppress(LookupError):
        dtype, encoding = (_encoding_v2 if document["zarr_format"] == 2 else _encoding_v3)(document, node)
        if dtype.kind not in "UTMmO":
            fill = np.zeros((), dtype) if node.fill_value is None else node.fill_value
            return ZarrArray(folder, path, node.shape, dtype, encoding, fill)
    read_as = TEXT if node.dtype.kind in "UT" else np.dtype("i8") if node.dtype.kind in "Mm" else node.dtype
    return _LibraryArray(folder, path, node, read_as.newbyteorder("="))


def _encoding_v2(document: Json, node: ZarrNode) -> tuple[DType, Encoding]:
    """Raises LookupError for anything that only zarr-python reads."""
    configs = [dict(it) for it in (*(document["filters"] or ()), document["compressor"]) if it]
    for config in configs:  # first, so that zarr-python is not handed it either
        refuse_code(config)
    if document["order"] != "C":
        raise LookupError("order")
    chain = Chain(codec_of(it.pop("id"), **it) for it in configs)
    dtype = np.dtype(document["dtype"])
    return dtype, Encoding(node.chunks, with_own_pcodec(chain, dtype), document["dimension_separator"])


def _encoding_v3(document: Json, node: ZarrNode) -> tuple[DType, Encoding]:
    """Raises LookupError for anything that only zarr-python reads."""
    chunks, shard = tuple(document["chunk_grid"]["configuration"]["chunk_shape"]), None
    entries = document["codecs"]
    if [it["name"] for it in entries] == ["sharding_indexed"]:
        sharding = entries[0]["configuration"]
        if sharding["index_location"] != "end" or list(sharding["index_codecs"]) != INDEX_CODECS:
            raise LookupError("index")
        chunks, shard, entries = tuple(sharding["chunk_shape"]), chunks, sharding["codecs"]
    others = [it for it in entries if it["name"] != "bytes"]
    chain = Chain(codec_of(it["name"], **it.get("configuration", {})) for it in others)
    at = {it["name"]: n for n, it in enumerate(entries)}[
        NAME_V3 if entries[0]["name"] == NAME_V3 else "bytes"
    ]
    is_big = entries[at].get("configuration", {}).get("endian") == "big"
    dtype = node.dtype.newbyteorder(">" if is_big else "<")
    # zarr-python casts what a filter gives, while a chain passes on its bytes.
    given = [it.config.get("dtype", it.config.get("decode_dtype", dtype)) for it in chain[:at]]
    if document.get("storage_transformers") or (at and is_big) or any(dtype != it for it in given):
        raise LookupError("codecs")
    keys = document["chunk_key_encoding"]
    prefix = {"default": ("c",), "v2": ()}[keys["name"]]
    return dtype, Encoding(
        chunks, with_own_pcodec(chain, dtype), keys["configuration"]["separator"], prefix, shard
    )


class _LibraryArray(Array):
    is_chunked = True

    def __init__(self, folder: Tree, path: str, node: ZarrNode, dtype: DType) -> None:
        self.label, self.node, self.shape, self.dtype = f"{folder.name}: {path}", node, node.shape, dtype
        self.folder, self.path = folder, path
        folder.watch(path, metadata_keys(path))

    @cached_property
    def _is_regular(self) -> bool:
        return bool(self.node.metadata.to_dict().get("chunk_grid", {"name": "regular"})["name"] == "regular")

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling.regular(whole(self.shape), self.node.chunks) if self._is_regular else super().tiling

    def working_bytes(self, cells: int) -> int:
        return 3 * (cells + math.prod(self.tiling.largest)) * self.cell_bytes

    def _keys_under(self, box: Box) -> Iterator[str]:
        if not self._is_regular:
            yield from (str(it.relative_to(self.folder.path)) for it in walk(self.folder.path / self.path))
            return
        objects = self.node.shards or self.node.chunks
        spans = zip(box, objects, strict=True)
        indices = product(*(range(it.start // length, ceil_div(it.stop, length)) for it, length in spans))
        yield from (path_in(self.path, self.node.metadata.encode_chunk_key(index)) for index in indices)

    def read_into(self, box: Box, out: Values) -> None:
        self.folder.note(self.path, self._keys_under(box))
        try:
            with self.folder.place.requesting(self.folder.name):
                out[...] = self.node[box]
        except (ValueError, RuntimeError) as error:
            raise DamageError(f"{self.label} is damaged: {error}") from None
