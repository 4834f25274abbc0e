"""Read Parquet files into a dataset, a piece of a column at a time, with the types that they declare."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from gridtool.cache.folder import scratch_place
from gridtool.errors import GridtoolError
from gridtool.formats.table.arrays import Numbers, Strings
from gridtool.formats.table.columns import Column
from gridtool.formats.table.inference import EXACT_IN_FLOAT64, TIME_UNITS, TypedBlock, TypeInferrer
from gridtool.formats.table.labels import by_column, check_known
from gridtool.formats.table.names import label_names, variable_names
from gridtool.formats.table.options import ROW, Choice, Reading, Room
from gridtool.formats.table.source import missing_notes, share_memory
from gridtool.formats.table.spool import Spool
from gridtool.io.parquet import OVERFLOWN, local_copy, reading_parquet, scan
from gridtool.io.parquet_pages import Pages
from gridtool.io.places import SourceFile
from gridtool.io.source import Location
from gridtool.model.arrays import TEXT, InMemory
from gridtool.model.dataset import Attrs, Dataset, Variable, listing

_PIECE_ROWS = 1 << 19
_FLOAT_DIGITS = 15
_UNITS = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


@dataclass(frozen=True)
class _File:
    name: str
    path: str
    frame: pl.LazyFrame
    rows: int
    titles: dict[str, str]  # by variable
    types: dict[str, pl.DataType]
    pages: Pages

    def pieces(self, name: str) -> Iterator[pl.Series]:
        column = pl.nth(list(self.titles).index(name))
        with reading_parquet(self.name):
            self.pages.check(self.titles[name])
        for start in range(0, self.rows, _PIECE_ROWS):
            with reading_parquet(self.name):
                cells = self.frame.select(column).slice(start, _PIECE_ROWS).collect().to_series()
                if cells.dtype == pl.Datetime("ns") and (cells.to_physical() == OVERFLOWN).any():
                    # Spark's 96-bit timestamps reach further, often to 9999-12-31.
                    schema = {**self.frame.collect_schema(), cells.name: pl.Datetime("us")}
                    frame = scan(self.path, schema)
                    cells = frame.select(column).slice(start, _PIECE_ROWS).collect().to_series()
            yield cells


def open_parquet(
    paths: Sequence[Location], reading: Reading, choose: Callable[[list[str]], Choice], room: Room
) -> Dataset:
    """The files end to end, as one table. `choose` is given the names of its variables."""
    label = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and the other files"
    if reading.dialect or reading.decimal:
        option = next(iter(reading.dialect), "decimal").replace("_", "-")
        raise GridtoolError(f"{paths[0]} is Parquet, not text, so --{option} does not apply")
    sources = tuple(map(SourceFile, paths))
    with ExitStack() as copies:
        files = [_open(it, copies) for it in sources]
        if not (titles := files[0].titles):
            raise GridtoolError(f"{paths[0]} has no columns")
        for file in files:
            if odd := sorted(file.titles.keys() ^ titles.keys()):
                raise GridtoolError(
                    f"{paths[0]} and {file.name} cannot be joined: only one has column {listing(odd, 5)}"
                )
        choice = choose(list(titles))
        spool = Spool(room.folder, share_memory(label, room.cap_bytes, 1, 0)[1])
        variables, unreadable, columns, label_name = {}, {}, {}, label_names(titles, titles)
        shared = by_column(reading.labels, titles)
        for name in choice.wanted:
            kind = _common_type(files, name)
            if kind.is_nested() or kind in (pl.Binary, pl.Object):
                unreadable[name] = kind.base_type().__name__.lower()
                continue
            column = columns[name] = Column(
                name, name in choice.text or shared.get(name) == [], False, False, False
            )
            variable, labels = _ColumnReader(files, column, reading, spool).variable(kind, shared.get(name))
            if reading.labels is not None:
                check_known(name, labels, shared.get(name, []))
            attrs = {"long_name": titles[name]} if titles[name].strip() not in (name, "") else {}
            variables[name] = variable.with_attrs(attrs | ({"labels": label_name[name]} if labels else {}))
            if labels:
                dim = label_name[name]
                variables[dim] = Variable((dim,), InMemory(np.array(labels, TEXT)), {})
    for source in sources:
        source.check()
    dims = {ROW: sum(it.rows for it in files)} | {it.dims[0]: it.shape[0] for it in variables.values()}
    renamed = [f"{titles[it]!r} is {it}" for it in columns if titles[it].strip() not in (it, "")]
    notes = [f"among the columns, {listing(renamed, 6)}"] if renamed else []
    notes += missing_notes([columns[it] for it in choice.stacked if it in columns], variables, reading)
    return Dataset(label, dims, variables, {"": {}}, unreadable=unreadable, notes=tuple(notes), files=sources)


def parquet_rows(path: Path) -> tuple[list[str], list[tuple[object, ...]]]:
    """The header and the rows of a small file."""
    with reading_parquet(str(path)):
        Pages(str(path), str(path)).check()
        frame = pl.read_parquet(path.absolute(), glob=False)
    return frame.columns, frame.rows()


def _open(source: SourceFile, copies: ExitStack) -> _File:
    path = source.path or copies.enter_context(local_copy(source.open(), scratch_place(None)))
    with reading_parquet(source.name):
        pages, frame = Pages(path, source.name), scan(path)
        schema, rows = frame.collect_schema(), frame.select(pl.len()).collect().item()
    names = variable_names(schema.names())
    titles, types = dict(zip(names, schema, strict=True)), dict(zip(names, schema.dtypes(), strict=True))
    return _File(source.name, path, frame, rows, titles, types, pages)


def _family(kind: pl.DataType) -> object:
    """Types of one family can be joined."""
    if kind.is_integer() or kind.is_float():
        return "number"
    if isinstance(kind, pl.Datetime):
        return "date", kind.time_zone is None
    return "text" if kind in (pl.String, pl.Categorical, pl.Enum) else kind


def _common_type(files: list[_File], name: str) -> pl.DataType:
    typed = {it.types[name]: it.name for it in files if it.types[name] != pl.Null}
    if len(typed) < 2:
        return next(iter(typed), pl.Float64())
    first, *others = typed
    if odd := [it for it in others if _family(it) != _family(first)]:
        raise GridtoolError(
            f"{typed[first]} and {typed[odd[0]]} cannot be joined: "
            f"column {name} is {first} in one and {odd[0]} in the other; leave it out with --drop"
        )
    if _family(first) == "text":
        return pl.String() if pl.String() in typed else pl.Categorical()
    if isinstance(first, pl.Datetime):
        return pl.Datetime("ns" if any(getattr(it, "time_unit", "") == "ns" for it in typed) else "us")
    return pl.concat([pl.DataFrame(schema={name: it}) for it in typed], how="vertical_relaxed").dtypes[0]


def _as_text(cells: pl.Series) -> pl.Series:
    return cells.dt.to_string("%H:%M:%S%.f") if cells.dtype == pl.Time else cells.cast(pl.String)


@dataclass
class _ColumnReader:
    files: list[_File]
    column: Column
    reading: Reading
    spool: Spool

    def variable(self, kind: pl.DataType, shared: list[str] | None) -> tuple[Variable, list[str]]:
        """Also returns the labels, if its values are codes. `shared` are those of another split."""
        if shared and not self.column.is_forced_text:
            return self._codes(kind, shared)
        if self.column.is_forced_text or kind in (pl.String, pl.Time) or self._is_too_long(kind):
            inferrer = TypeInferrer(self.reading, self.spool)
            pieces = [inferrer.text(_as_text(it)) for it in self._pieces()]
            return Variable((ROW,), Strings(pieces, TEXT), {}), []
        if kind in (pl.Categorical, pl.Enum):
            return self._codes(kind)
        if kind.is_temporal():
            return self._times(kind), []
        is_float = kind.is_float() or (isinstance(kind, pl.Decimal) and bool(kind.scale))
        wide = pl.Float64 if is_float else pl.UInt64 if kind == pl.UInt64 else pl.Int64
        inferrer = TypeInferrer(self.reading, self.spool)
        for cells in self._pieces():
            if is_float:
                self._add(self._floats(inferrer, cells, kind))
            else:
                self._add(inferrer.integers(cells.cast(wide)))
        self.column.counts.update(number=1, fraction=is_float)
        variable = self.column.numbers(self.reading.fill_missing)
        own = np.dtype("i1") if kind == pl.Boolean else variable.dtype
        if kind.is_float() or (kind.is_integer() and kind != pl.Int128):
            own = pl.Series(dtype=kind).to_numpy().dtype
        fill = np.asarray(variable.attrs.get("missing_filled_with", 0))  # another split's may not fit
        is_vast = float(np.finfo("f4").max) < abs(float(fill)) < np.inf
        if (is_float and own.itemsize == 4 and not is_vast) or (
            variable.dtype.kind in "iu" and "_FillValue" not in variable.attrs and fill.astype(own) == fill
        ):
            variable.data.dtype = own
            variable = replace(variable, attrs={key: own.type(it) for key, it in variable.attrs.items()})
        return variable, []

    def _pieces(self) -> Iterator[pl.Series]:
        return (cells for file in self.files for cells in file.pieces(self.column.name))

    def _add(self, piece: TypedBlock) -> None:
        piece.first.clear()  # which tells how cells were spelled
        self.column.add(None, piece)

    def _floats(self, inferrer: TypeInferrer, cells: pl.Series, kind: pl.DataType) -> TypedBlock:
        if cells.dtype.is_integer() and (cells.cast(pl.Float64).abs() >= EXACT_IN_FLOAT64).any():
            raise GridtoolError(
                f"column {self.column.name} is floats in some files, and in others integers that a float "
                "would round; keep it with --text"
            )
        exact = cells.cast(pl.String) if cells.dtype.is_decimal() else cells
        return inferrer.floats(exact.cast(pl.Float32 if kind == pl.Float32 else pl.Float64).to_frame())[0]

    def _is_too_long(self, kind: pl.DataType) -> bool:
        """Whether it has numbers with more digits than any of NumPy's types holds."""
        if not kind.is_decimal() and kind != pl.Int128:
            return False
        if not getattr(kind, "scale", 0):
            return any((it.cast(pl.Float64).abs() >= 2.0**63).any() for it in self._pieces())
        digits = (
            _as_text(it).str.replace(".", "", literal=True).str.strip_chars("-0") for it in self._pieces()
        )
        return any((it.str.len_bytes() > _FLOAT_DIGITS).any() for it in digits)

    def _times(self, kind: pl.DataType) -> Variable:
        """Dates count from 1970 in UTC, in the largest unit that holds them all."""
        inferrer, is_span = TypeInferrer(Reading(), self.spool), kind == pl.Duration
        unit = getattr(kind, "time_unit", "us")
        is_fine = unit == "ns" and any(
            getattr(it.dtype, "time_unit", "") == "ns" and (it.to_physical() % 1000 != 0).any()
            for it in self._pieces()
        )
        for cells in self._pieces():
            counts = cells.cast(kind if is_span or is_fine else pl.Datetime("us"), strict=False).to_physical()
            if counts.null_count() > cells.null_count():
                raise GridtoolError(
                    f"column {self.column.name} has {_UNITS[unit]}, and dates too far from 1970 to count "
                    "in them; keep it with --text"
                )
            piece = inferrer.integers(counts)
            if not (is_span or is_fine):
                steps = (it for it in TIME_UNITS.values() if not (counts % it != 0).any())
                piece.kind, piece.step = "date", next(steps)
            self._add(piece)
        variable = self.column.numbers(self.reading.fill_missing)
        if is_span:
            return variable.with_attrs({"units": _UNITS[unit]})
        fine = {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
        return variable.with_attrs(fine) if is_fine else variable

    def _codes(self, kind: pl.DataType, shared: list[str] | None = None) -> tuple[Variable, list[str]]:
        uses = Counter[str]()
        for cells in self._pieces():
            uses.update(dict(cells.cast(pl.String).drop_nulls().alias("").value_counts().iter_rows()))
        listed = kind.categories.to_list() if isinstance(kind, pl.Enum) else sorted(uses)
        labels = [it for it in listed if it not in self.reading.missing]
        used = [it for it in labels if it in uses]
        if shared:
            check_known(self.column.name, used, labels := shared)
        inferrer, dtype = TypeInferrer(Reading(), self.spool), np.dtype("i2" if len(labels) < 2**15 else "i4")
        for cells in self._pieces():
            known = cells.cast(pl.String).cast(pl.Enum(used), strict=False)
            codes = known.cast(pl.String).cast(pl.Enum(labels)).to_physical()
            self._add(inferrer.integers(codes.cast(pl.Int64)))
        fill = -1
        attrs: Attrs = {"_FillValue": dtype.type(fill)} if self.column.has_gaps else {}
        commonest = max(used, key=uses.__getitem__, default=None)
        label = self.column.label_to_fill(self.reading.fill_missing, labels, commonest) if attrs else None
        if label is not None:
            fill, attrs = labels.index(label), {"missing_filled_with": label}
        return Variable((ROW,), Numbers(self.column.pieces, dtype, fill), attrs), labels
