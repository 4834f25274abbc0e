"""Write a dataset as references that plain xarray opens, or say why they cannot express it."""

import base64
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import numcodecs
import numpy as np
from numcodecs.compat import ensure_bytes

from gridtool.errors import GridtoolError
from gridtool.formats.chunked import ENTRY
from gridtool.formats.codecs import Chain, codec_of
from gridtool.formats.index.names import scheme_of
from gridtool.formats.references.targets import mark_of
from gridtool.formats.references.tracing import ChunkGrid, InexpressibleError, chunk_grid
from gridtool.formats.zarr.attrs import blocking_attrs, portable_attrs
from gridtool.formats.zarr.metadata import documents_v2
from gridtool.io.atomic import replacing
from gridtool.io.places import SourceFile
from gridtool.io.source import PLACES
from gridtool.io.web.files import CopiedFile
from gridtool.model import roles
from gridtool.model.arrays import InMemory, Values
from gridtool.model.dataset import Dataset, Variable, listing, path_in
from gridtool.model.layout import Compression, Layout
from gridtool.model.packing import fill_value
from gridtool.runtime.threads import Progress
from gridtool.sizes import KiB, MiB
from gridtool.store.typed import Json

_START = b'{"version":1,"written_by":"gridtool",'
# A coordinate up to the first size is always copied into the references, and up to the second if need be.
_SMALL_BYTES, _MOST_INLINE_BYTES = MiB, 64 * MiB
_INSTEAD = "write a .gidx index instead, or convert"


class Written(NamedTuple):
    status: Literal["built", "rebuilt", "current", "missing", "stale"]
    nbytes: int
    notes: list[str]


def write_references(
    dataset: Dataset, out: Path, check: bool = False, progress: Progress | None = None
) -> Written:
    """A file that holds these very references is left alone. With `check`, any file is."""
    before = _earlier(out)
    text, notes = _Writer(dataset).text(progress)
    for file in dataset.files:
        file.check()
    if text == before:
        return Written("current", len(text), notes)
    if check:
        return Written("missing" if before is None else "stale", len(before or b""), notes)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as partial:
        partial.write(text)
    return Written("built" if before is None else "rebuilt", len(text), notes)


def _earlier(out: Path) -> bytes | None:
    if not out.exists():
        return None
    if out.is_file():
        with out.open("rb") as file:
            if _START.startswith(start := file.read(len(_START))):
                return start + file.read()
    raise GridtoolError(
        f"{out} exists and is not references that gridtool wrote; remove it or give another --out"
    )


class _Writer:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.fields = dataset, set(roles.fields(dataset))
        self.refs: Json = {}
        self.marks: dict[str, list[int]] = {}

    def text(self, progress: Progress | None) -> tuple[bytes, list[str]]:
        dataset, grids = self.dataset, {}
        for name, kind in dataset.unreadable.items():
            raise GridtoolError(
                f"{dataset.name}: references cannot express {name} ({kind}); pass --drop {name}"
            )
        for name, variable in dataset.variables.items():
            try:
                grids[name] = self._add(name, variable)
            except InexpressibleError as error:
                raise GridtoolError(f"references cannot express {name}: {error}; {_INSTEAD}") from None
            if progress:
                progress(len(grids), len(dataset.variables))
        if len(schemes := {scheme_of(url) or "local" for url in self.marks}) > 1:
            places = listing(sorted(schemes))
            raise GridtoolError(f"fsspec follows references to one kind of place, not {places}; {_INSTEAD}")
        refs = {key: json.dumps(it) for key, it in self._documents(grids).items()} | self.refs
        rest = json.dumps({"refs": refs, "marks": self.marks}, separators=(",", ":"))
        return _START + rest[1:].encode() + b"\n", list(self._notes())

    def _add(self, name: str, variable: Variable) -> ChunkGrid:
        data = variable.data
        is_label = name not in self.fields or len(data.shape) < 2 or data.dtype.kind in "OS"
        if (
            not all(data.shape)
            or isinstance(data, InMemory)
            or (is_label and variable.nbytes <= _SMALL_BYTES)
        ):
            return self._inline(name, variable)
        try:
            return self._refer(name, variable, chunk_grid(data))
        except InexpressibleError:
            # References to so many tiny chunks would be as large as their values.
            is_fine = data.tile_bytes < 2 * KiB and math.prod(data.tiling.counts) > 256
            if (is_label or is_fine) and variable.nbytes <= _MOST_INLINE_BYTES:
                return self._inline(name, variable)
            raise

    def _inline(self, name: str, variable: Variable) -> ChunkGrid:
        chain = Chain([codec_of("zlib", level=1)] if variable.nbytes > 256 else [])
        if all(variable.shape):
            key = ".".join("0" * len(variable.shape)) or "0"
            self.refs[f"{name}/{key}"] = _as_text(b"".join(chain.encode(variable.data.read())))
        chunks = tuple(max(1, it) for it in variable.shape)
        return ChunkGrid(chunks, variable.dtype, chain, np.zeros(0, ENTRY), [], [])

    def _refer(self, name: str, variable: Variable, grid: ChunkGrid) -> ChunkGrid:
        urls = [_url_of(file) for file in grid.files]
        _try_plain_codecs(grid)
        blanks = [_blank_chunk(grid, it, variable) for it in grid.fills]
        unwritten = grid.table["offset"][grid.table["length"] == 0]
        if np.take([len(it) for it in blanks], unwritten).sum() > _MOST_INLINE_BYTES:
            raise InexpressibleError(
                "many of its chunks were never written, and _FillValue does not stand for them"
            )
        keys = map(".".join, product(*(map(str, range(it)) for it in grid.table.shape)))
        for key, (file, _, offset, length) in zip(keys, grid.table.reshape(-1).tolist(), strict=True):
            if found := (urls[file], offset, length) if length else blanks[offset]:
                self.refs[f"{name}/{key}"] = found
        for url, file in zip(urls, grid.files, strict=True):
            if url not in self.marks:
                if isinstance(file.open(), CopiedFile):
                    raise GridtoolError(
                        f"the server of {url} gives no byte ranges, so references cannot be used"
                    )
                self.marks[url] = mark_of(file)
        return grid

    def _documents(self, grids: dict[str, ChunkGrid]) -> dict[str, Json]:
        plain = Compression.parse("none")
        layouts = {name: Layout(it.chunks, it.chunks, plain) for name, it in grids.items()}
        # The consolidated copy shares these dictionaries, so it changes with them.
        documents = documents_v2(self.dataset, layouts)
        for name, grid in grids.items():
            array = documents[f"{name}/.zarray"]
            filters = [*(array["filters"] or ()), *_configs(grid.chain)]
            array |= {"dtype": grid.dtype.str, "filters": filters or None}
        owners = self.dataset.groups | {name: it.attrs for name, it in self.dataset.variables.items()}
        for path, attrs in owners.items():  # unlike other readers of Zarr, Python's take NaN
            for key in sorted(attrs.keys() - portable_attrs(attrs).keys() - {"_FillValue"}):
                documents[path_in(path, ".zattrs")][key] = attrs[key].tolist()
        return {".zgroup": documents[".zgroup"], **documents}

    def _notes(self) -> Iterator[str]:
        for name, variable in self.dataset.variables.items():
            for key in sorted(blocking_attrs(self.dataset, name)):
                yield f"{name}:{key} would stop xarray, so it is named original_{key}"
            if "_FillValue" in variable.attrs and fill_value(variable) is None:
                yield f"left out {name}:_FillValue, which is not a number that the variable can hold"
            if variable.enum:
                yield f"left out the labels of {name}, since Zarr has no enums"


def _as_text(data: bytes) -> str:
    return "base64:" + base64.b64encode(data).decode()


def _url_of(file: SourceFile) -> str:
    if file.place.noun != PLACES[scheme_of(file.name)].noun:  # a place may have come from another process
        raise InexpressibleError(f"{file.name} is inside an archive or a compressed file")
    if not file.path and file.name.endswith("?..."):
        raise InexpressibleError(f"the query of {file.name} may be a secret, and they would have to hold it")
    return file.path or file.name


def _configs(chain: Chain) -> list[Json]:
    """A level means nothing to a reader, and files may differ in it."""
    return [{key: it for key, it in codec.config.items() if key != "level"} for codec in chain]


def _try_plain_codecs(grid: ChunkGrid) -> None:
    """numcodecs does not undo all that HDF5 does, such as a shuffle of cells with a checksum after them."""
    file, _, offset, length = grid.table.item(int(grid.table["length"].argmax()))
    if not length or not grid.chain:
        return
    data, ours = bytes(grid.files[file].open().read(offset, length)), np.empty(grid.chunks, grid.dtype)
    try:
        grid.chain.decode(data, ours)
    except GridtoolError as error:
        raise type(error)(f"{grid.files[file].name} is damaged at byte {offset:,}: {error}") from None
    with suppress(Exception):  # whatever stops it
        for config in reversed(_configs(grid.chain)):
            data = numcodecs.get_codec(config).decode(data)
        if ensure_bytes(data) == ours.tobytes():
            return
    raise InexpressibleError(
        f"numcodecs cannot undo its filters ({listing(it.config['id'] for it in grid.chain)})"
    )


def _blank_chunk(grid: ChunkGrid, value: Values, variable: Variable) -> str:
    """What to store for a chunk that is `value` throughout. Readers take an absent one for `_FillValue`."""
    if (fill := fill_value(variable)) is not None and fill.tobytes() == value.tobytes():
        return ""
    data = np.full(grid.chunks, value, grid.dtype)
    try:
        for config in _configs(grid.chain):
            data = numcodecs.get_codec(config).encode(data)
    except ValueError:
        raise InexpressibleError(
            "numcodecs cannot apply its filters to chunks that were never written"
        ) from None
    return _as_text(ensure_bytes(data))
