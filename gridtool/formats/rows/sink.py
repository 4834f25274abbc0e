"""Write CSV or Parquet.

A row needs every variable, and a source is read fastest a variable at a time. So the parts go into one plain
file for each, which survives an interruption, and `finish` makes rows of those, a batch at a time.
"""

import errno
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import mul
from pathlib import Path

import numpy as np
import polars as pl

import gridtool.formats.table.source  # noqa: F401 (it mends what importing polars does to Ctrl-C)
from gridtool.formats.rows.cells import speller
from gridtool.formats.rows.shape import Column, cell_dims, spells_text, table_of
from gridtool.formats.sink import Chunks, Sink
from gridtool.formats.strided import Strides, c_steps
from gridtool.io.places import SourceFile
from gridtool.io.source import Location
from gridtool.model.arrays import TEXT, Array, Values
from gridtool.model.boxes import Box, blocks_of, shape_of
from gridtool.model.dataset import CHANNEL, Dataset, listing
from gridtool.model.layout import Layout
from gridtool.sizes import MiB
from gridtool.store.checksums import Extent, ExtentWriter
from gridtool.store.typed import Json

_BATCH_CELLS = 1 << 19
_CSV_CELL_BYTES = 11
_DATE = "%Y-%m-%d %H:%M:%S%.f"
# How a cell begins that a spreadsheet would run.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NEGATIVE = r"^-\d+(\.\d+)?$"  # which is no formula, and may be a decimal too long for a float


class _Staged(Array):
    def __init__(self, path: Path, like: Array) -> None:
        self.file, self.shape, self.dtype = SourceFile(path), like.shape, like.dtype
        self.strides = Strides(0, c_steps(self.shape, self.dtype.itemsize), self.dtype)

    def read_into(self, box: Box, out: Values) -> None:
        self.strides.read_into(self.file.open(), box, out)


class RowSink(Sink):
    def __init__(self, dataset: Dataset, layouts: dict[str, Layout], recipe: Json) -> None:
        self.table, self.whole = table_of(dataset), dataset
        names = [it.name for it in self.table.columns if it.name in dataset.variables]
        kept = replace(dataset, variables={name: dataset.variables[name] for name in names})
        if left_out := self.table.left_out:
            kept = kept.noting(f"the table has no place for {listing(left_out, 6)}")
        super().__init__(kept, {name: layouts[name] for name in names}, recipe)
        staged = (name for name, it in kept.variables.items() if it.dtype != TEXT and it.dims and it.nbytes)
        self._keys = {name: str(number) for number, name in enumerate(staged)}
        self.batch_rows = max(1024, _BATCH_CELLS // len(self.table.columns))

    @abstractmethod
    def write_rows(self, path: Path, frames: Iterable[pl.DataFrame]) -> None: ...

    @abstractmethod
    def has_rows(self, path: Path, frames: Iterable[pl.DataFrame]) -> bool: ...

    def write(self, root: Path, name: str, part: Box, chunks: Chunks) -> list[Extent]:
        if name not in self._keys:
            return []
        variable = self.dataset.variables[name]
        steps = c_steps(variable.shape, variable.dtype.itemsize)
        with ExtentWriter(root, self._keys[name], sum(map(mul, (it.start for it in part), steps))) as writer:
            for _, values in chunks:
                writer.write(np.ascontiguousarray(values).ravel().view(np.uint8))
        return [writer.extent]

    def finish(self, root: Path, extents: list[Extent]) -> None:
        staged = {
            name: _Staged(root / key, self.whole.variables[name].data) for name, key in self._keys.items()
        }
        try:
            self.write_rows(root / self.product, self._frames(staged))
        except pl.exceptions.PolarsError as error:
            raise OSError(errno.EIO, f"writing failed, perhaps on a full disk ({error})") from None
        finally:
            for it in staged.values():
                it.file.close()

    def describes(self, dest: Location) -> bool:
        """A table has nothing but its values."""
        return dest.is_file()

    def has_values_of(self, dest: Location) -> bool:
        return self.has_rows(Path(str(dest)), self._frames({}))

    def _frames(self, staged: Mapping[str, Array]) -> Iterator[pl.DataFrame]:
        """At least one, even if it has no rows."""
        arrays = {name: staged.get(name, it.data) for name, it in self.dataset.variables.items()}
        spellers = {name: speller(self.whole, name, it) for name, it in arrays.items()}
        dims, shape = list(self.table.dims), tuple(self.table.dims.values())

        def cells_of(column: Column, box: Box, read: dict[str, Values]) -> pl.Series:
            name, spans = column.name, dict(zip(dims, box, strict=True))
            if name not in arrays:
                return _spread(pl.Series(np.arange(spans[name].start, spans[name].stop)), [name], spans)
            array, own = arrays[name], list(self.whole.variables[name].dims)
            if name not in read:
                lengths = zip(own, array.shape, strict=True)
                read[name] = array.read(tuple(spans.get(dim, slice(0, n)) for dim, n in lengths))
            values = read[name]
            if column.channel is not None:
                values = values.take(column.channel, own.index(CHANNEL))
            elif values.dtype.kind == "S" and spells_text(self.whole, name):
                values = values.view(f"S{values.shape[-1]}")
            own = [dim for dim in cell_dims(self.whole, name) if dim in spans]
            return _spread(spellers[name](np.ravel(values)), own, spans)

        nothing = [tuple(slice(0, 0) for _ in shape)]
        for box in blocks_of(shape, self.batch_rows) if all(shape) else nothing:
            read: dict[str, Values] = {}
            yield pl.DataFrame({it.title: cells_of(it, box, read) for it in self.table.columns})


def _spread(cells: pl.Series, own: list[str], spans: dict[str, slice]) -> pl.Series:
    """Cells along the dimensions `own`, repeated and ordered to give one for each row."""
    if own == list(spans):
        return cells
    lengths = dict(zip(spans, shape_of(tuple(spans.values())), strict=True))
    places = np.arange(len(cells), dtype=np.uint32).reshape([lengths[dim] for dim in own])
    places = places.transpose([own.index(dim) for dim in spans if dim in own])
    places = places.reshape([length if dim in own else 1 for dim, length in lengths.items()])
    return cells.gather(np.broadcast_to(places, tuple(lengths.values())).flatten())


class CsvSink(RowSink):
    kind, product = "csv", "whole.csv"
    finishing_bytes = 32 * MiB

    def product_bytes(self) -> int:
        return math.prod(self.table.dims.values()) * len(self.table.columns) * _CSV_CELL_BYTES

    def write_rows(self, path: Path, frames: Iterable[pl.DataFrame]) -> None:
        with path.open("wb") as file:
            file.writelines(_csv(frames))

    def has_rows(self, path: Path, frames: Iterable[pl.DataFrame]) -> bool:
        with path.open("rb") as file:
            return all(file.read(len(it)) == it for it in _csv(frames)) and not file.read(1)


def _csv(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for number, frame in enumerate(frames):
        if not number:
            titles = pl.Series(frame.columns)
            is_plain = titles.str.contains(r"^[\pL_][\w./]*$")
            yield (",".join(titles.zip_with(is_plain, _quoted(titles))) + "\n").encode()
        texts = [_quoted(it.cast(pl.String)) for it in frame if it.dtype in (pl.String, pl.Enum)]
        texts += [_date_texts(it) for it in frame if it.dtype == pl.Datetime and _repeats(it)]
        yield (
            frame.with_columns(texts)
            .write_csv(
                include_header=False,
                quote_style="never",
                datetime_format=_DATE,
                null_value='""' if frame.width == 1 else "",  # readers skip an empty line
            )
            .encode()
        )


def _repeats(cells: pl.Series) -> bool:
    return len(cells) > 1 and cells[:2].n_unique() == 1


def _date_texts(dates: pl.Series) -> pl.Series:
    """Each is spelled once for the rows that share it."""
    distinct = dates.rle().struct.field("value").dt.to_string(_DATE)
    return distinct.gather(dates.rle_id()).alias(dates.name)


def _quoted(texts: pl.Series) -> pl.Series:
    """Quotes tell the id 00123 from a number, and an apostrophe tells =A1 from a formula."""
    safe = texts.zip_with(texts.str.contains(_NEGATIVE), texts.str.replace(_FORMULA, "'${1}"))
    return ('"' + safe.str.replace_all('"', '""', literal=True) + '"').alias(texts.name)


class ParquetSink(RowSink):
    kind, product = "parquet", "whole.parquet"
    finishing_bytes = 64 * MiB

    def product_bytes(self) -> int:
        """What repeats takes next to nothing."""
        return self.dataset.nbytes

    def write_rows(self, path: Path, frames: Iterable[pl.DataFrame]) -> None:
        """polars cannot add to a file, but streams many into one."""
        batches = []
        for number, frame in enumerate(frames):
            batches.append(path.with_name(f"batch-{number}"))
            frame.write_parquet(batches[-1], compression="lz4", statistics=False)
        rows = pl.scan_parquet(batches, glob=False, hive_partitioning=False, low_memory=True)
        rows.sink_parquet(path, row_group_size=self.batch_rows)
        for it in batches:
            it.unlink()

    def has_rows(self, path: Path, frames: Iterable[pl.DataFrame]) -> bool:
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            stored, start = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False), 0
            for frame in frames:
                found = stored.slice(start, frame.height).collect()
                if found.schema != frame.schema or not found.equals(frame):
                    return False
                start += frame.height
            return bool(stored.select(pl.len()).collect().item() == start)
        return False
