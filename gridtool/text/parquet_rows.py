"""A Parquet file as JSONL, a row a line."""

import io
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack

import polars as pl

from gridtool.cache.folder import scratch_place
from gridtool.errors import GridtoolError
from gridtool.io.files import OpenFile
from gridtool.io.parquet import OVERFLOWN, local_copy, reading_parquet, scan
from gridtool.io.parquet_pages import Pages
from gridtool.io.source import ByteSource
from gridtool.sizes import MiB

_BATCH_ROWS, _BLOCK_BYTES = 4096, MiB
# polars writes null for NaN and the infinities. So floats among those go through it as marked strings.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}([^"]*)"'.encode())
_SPELLINGS = {"inf": "Infinity", "-inf": "-Infinity"}


def parquet_lines(source: ByteSource) -> Iterator[bytes]:
    with ExitStack() as stack:
        if isinstance(source, OpenFile):
            path = f"/dev/fd/{source.fd}"
        else:
            path = stack.enter_context(local_copy(source, scratch_place(None)))
        with reading_parquet(source.name):
            Pages(path, source.name).check()
            for batch in _with_far_dates(path).collect_batches(chunk_size=_BATCH_ROWS, lazy=True):
                rows = max(1, int(batch.height * _BLOCK_BYTES // (batch.estimated_size() + 1)))
                yield from (_lines(it, source.name) for it in batch.iter_slices(rows))


def _with_far_dates(path: str) -> pl.LazyFrame:
    """Spark's 96-bit timestamps reach further than nanoseconds count, often to 9999-12-31."""
    frame = scan(path)
    schema = dict(frame.collect_schema())
    for number, (name, kind) in enumerate(schema.items()):
        overflows = (pl.nth(number).to_physical() == OVERFLOWN).any()
        if kind == pl.Datetime("ns") and frame.select(overflows).collect(engine="streaming").item():
            schema[name] = pl.Datetime("us")
    return scan(path, schema)


def _lines(rows: pl.DataFrame, name: str) -> bytes:
    try:
        pl.DataFrame([_plain(it).alias(it.name) for it in rows]).write_ndjson(out := io.BytesIO())
    except OverflowError:
        raise GridtoolError(
            f"{name}: a nested 96-bit timestamp is too far from 1970 to read; write it in microseconds"
        ) from None
    text = out.getvalue()
    return _MARKED.sub(rb"\1", text) if _MARK.encode() in text else text


def _plain(cells: pl.Series) -> pl.Series:
    """`cells` in the types that JSON has."""
    kind = cells.dtype
    if isinstance(kind, pl.Struct):
        fields = pl.DataFrame([_plain(it).alias(it.name) for it in cells.struct.unnest()]).to_struct()
        return pl.select(pl.when(cells.is_not_null()).then(fields)).to_series() if kind.fields else cells
    if isinstance(kind, pl.BaseExtension):
        return _plain(cells.ext.storage())
    if isinstance(kind, pl.Map):
        return _plain(cells.map.entries())
    if isinstance(kind, pl.Array):
        return _plain(cells.arr.to_list())
    if isinstance(kind, pl.List):
        items = cells.explode(empty_as_null=False, keep_nulls=False)
        if (plain := _plain(items)).dtype == items.dtype:
            return cells
        lengths = cells.list.len()
        starts = lengths.fill_null(0).cum_sum() - lengths
        places = pl.int_ranges(starts, starts + lengths, eager=True)
        return places.list.eval(pl.lit(plain).gather(pl.element()))
    if kind.is_float() and not cells.is_finite().all():
        return _MARK + cells.cast(pl.String).replace(_SPELLINGS)
    if kind == pl.Binary:
        return cells.bin.encode("base64")
    if isinstance(kind, pl.Datetime):
        if kind.time_unit == "ns" and (cells.to_physical() == OVERFLOWN).any():
            raise OverflowError  # polars takes another unit for a whole column only
        utc = cells.to_physical().cast(pl.Datetime(kind.time_unit))
        return utc.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("Z" if kind.time_zone else ""))
    return cells
