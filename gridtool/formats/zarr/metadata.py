"""The JSON documents that make a folder of chunks a Zarr store."""

import base64
import struct

from gridtool.formats.schema import dtype_name, plain_json
from gridtool.formats.zarr.array import INDEX_CODECS, Encoding, compressor_of
from gridtool.formats.zarr.attrs import array_attrs, portable_attrs
from gridtool.formats.zarr.pcodec import NAME_V3
from gridtool.model.arrays import TEXT
from gridtool.model.dataset import Dataset, Variable, base_name, group_of, path_in
from gridtool.model.layout import Layout
from gridtool.model.packing import fill_value
from gridtool.store.typed import Json

_BYTES, _CRC32C = INDEX_CODECS


def documents_v3(dataset: Dataset, layouts: dict[str, Layout]) -> dict[str, Json]:
    """The documents by key. The root's comes last, and holds a copy of the others."""
    nodes: dict[str, Json] = {
        path: {"zarr_format": 3, "node_type": "group", "attributes": portable_attrs(attrs)}
        for path, attrs in dataset.groups.items()
    }
    for name, variable in dataset.variables.items():
        nodes[name] = _array_v3(variable, layouts[name], array_attrs(dataset, name))

    def with_members(group: str) -> Json:
        # xarray warns about any group that it opens without consolidated metadata.
        prefix = path_in(group, "")
        below = {
            path.removeprefix(prefix): nodes[path]
            for path in sorted(nodes, key=_family)
            if path and path.startswith(prefix)
        }
        consolidated = {"kind": "inline", "must_understand": False, "metadata": below}
        return {**nodes[group], "consolidated_metadata": consolidated}

    documents = {path: nodes[path] for path in dataset.variables}
    documents |= {group: with_members(group) for group in reversed(dataset.groups)}
    return {path_in(path, "zarr.json"): document for path, document in documents.items()}


def _family(path: str) -> tuple[int, str]:
    """zarr-python 3.1 loses nodes unless consolidated metadata lists each group's members side by side."""
    return path.count("/"), group_of(path)


def _array_v3(variable: Variable, layout: Layout, attrs: Json) -> Json:
    dtype, fill = variable.dtype, fill_value(variable)
    shard = Encoding.of_ours(3, dtype, layout).shard
    codecs: list[Json] = [{"name": "vlen-utf8", "configuration": {}} if dtype == TEXT else _BYTES]
    settings = dict(compressor_of(layout.compression, dtype).config)
    if settings.pop("id") == "pcodec":  # which takes the cells themselves, in place of `bytes`
        codecs = [{"name": NAME_V3, "configuration": settings}]
    elif layout.compression.name != "none":
        codecs.append({"name": "blosc", "configuration": settings | {"shuffle": "shuffle"}})
    codecs.append(_CRC32C)
    if shard:
        sharding = {"chunk_shape": layout.chunks, "codecs": codecs, "index_codecs": INDEX_CODECS}
        codecs = [{"name": "sharding_indexed", "configuration": {**sharding, "index_location": "end"}}]
    if fill is not None:
        # xarray masks by this attribute, and wants a float as base64.
        as_text = base64.b64encode(struct.pack("<d", fill)).decode()
        attrs = {**attrs, "_FillValue": as_text if dtype.kind == "f" else int(fill)}
    as_bytes = {"name": "null_terminated_bytes", "configuration": {"length_bytes": dtype.itemsize}}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": variable.shape,
        "data_type": as_bytes if dtype.kind == "S" else dtype_name(dtype),
        "dimension_names": _distinct_names(variable),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard or layout.chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": [0, 0] if dtype.kind == "c" else plain_json(padding(variable)),
        "codecs": codecs,
        "attributes": attrs,
    }


def _distinct_names(variable: Variable) -> list[str]:
    """tensorstore refuses an array that repeats a dimension, so the second `x` shows as `x:2`."""
    names = [base_name(dim) for dim in variable.dims]
    return [
        f"{name}:{n}" if (n := names[: axis + 1].count(name)) > 1 else name for axis, name in enumerate(names)
    ]


def documents_v2(dataset: Dataset, layouts: dict[str, Layout]) -> dict[str, Json]:
    """The documents by key. The last holds a copy of the others."""
    documents: dict[str, Json] = {}
    for name, variable in dataset.variables.items():
        layout, dims = layouts[name], [base_name(dim) for dim in variable.dims]
        compressor = compressor_of(layout.compression, variable.dtype).config
        compressor.pop("typesize", None)  # which older readers refuse
        documents[f"{name}/.zattrs"] = {**array_attrs(dataset, name), "_ARRAY_DIMENSIONS": dims}
        documents[f"{name}/.zarray"] = {
            "zarr_format": 2,
            "shape": variable.shape,
            "chunks": layout.chunks,
            "dtype": variable.dtype.str,
            # xarray masks by this, so it is null unless the source has one.
            "fill_value": plain_json(fill_value(variable)),
            "order": "C",
            "filters": [{"id": "vlen-utf8"}] if variable.dtype == TEXT else None,
            "compressor": None if layout.compression.name == "none" else compressor,
            "dimension_separator": ".",
        }
    for path, attrs in reversed(dataset.groups.items()):
        documents[path_in(path, ".zattrs")] = portable_attrs(attrs)
        documents[path_in(path, ".zgroup")] = {"zarr_format": 2}
    copies = {key: documents[key] for key in sorted(documents, key=lambda key: _family(group_of(key)))}
    return {**documents, ".zmetadata": {"zarr_consolidated_format": 1, "metadata": copies}}


def padding(variable: Variable) -> object:
    """What stands in the cells of an edge chunk that lie outside the array."""
    if (fill := fill_value(variable)) is not None:
        return fill
    return "" if variable.dtype.kind in "OS" else variable.dtype.type(0)
