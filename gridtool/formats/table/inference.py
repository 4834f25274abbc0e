"""Type one block of one column, and note what was seen, so that the whole column can be judged later."""

import re
from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import polars as pl
from msgspec import Struct

from gridtool.formats.table.options import Reading
from gridtool.formats.table.spool import Spool, Spooled
from gridtool.model.arrays import Values
from gridtool.text.fields import FLOAT32_OVERFLOW, MINUS_SIGNS, NO_NUMBER

EXACT_IN_FLOAT32 = 2**24
EXACT_IN_FLOAT64 = 2**53
# Dates are parsed as microseconds. Each of these is a whole number of the next.
TIME_UNITS = {"days": 86_400_000_000, "seconds": 1_000_000, "milliseconds": 1000, "microseconds": 1}

_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-5][0-9](\.[0-9]{1,6}0{0,3})?)?"
_DATE = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}({_CLOCK}(Z|[+-][0-9]{{2}}(:?[0-9]{{2}})?)?)?$"
_ZONE = r"(:[0-9.]+)(Z|[+-][0-9:]+)$"
_DATE_PARTS = re.compile(r"(.{10})(?:(.)(.{5})(?:(:..)(\.[0-9]{3}|\.[0-9]{6})?)?(Z|[+-].+)?)?")
# As in 1,234 or 1.234, where the mark may also be one that groups thousands.
_UNCLEAR = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_PADDED = r"^[+-]?0[0-9]"
_NOT_ZERO = r"^[^eE]*[1-9]"
# As in 12.5 mm, -3°C or 4 m/s2, but not 2nd.
_QUANTITY = (
    rf"^[-+{MINUS_SIGNS}]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?"
    r"(\s*[\p{L}°%‰][\p{L}°/·]{0,11}[23²³]?|\s+[\p{L}°][^\s]{0,11}( \S{1,4}[0-9])?)$"
)
_ORDINAL = r"^[0-9]+(st|nd|rd|th)\b"


@dataclass(slots=True)
class TypedBlock:
    rows: int
    kind: str = "empty"  # or "integer", "point", "comma", "date" or "text"
    # How many cells have each trait, and the row and text of the first, where it was read as text.
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    values: Spooled | None = None  # numbers; for text, each row's place among the distinct texts
    absent: Spooled | None = None  # which integers or dates are missing
    span: tuple[int, int] = (0, 0)  # of integers and dates
    step: int = TIME_UNITS["days"]  # the largest unit that counts all its dates
    token: str | None = None  # a spelling of missing that it uses
    texts: "DistinctTexts | None" = None

    def see(self, trait: str, cells: pl.Series, where: pl.Series) -> int:
        if count := int(where.sum()):
            self.counts[trait] = count
            self.first[trait] = (row := where.fill_null(False).arg_max() or 0), cells[row]
        return count


class DistinctTexts(Struct, frozen=True):
    """The distinct texts of a piece in the order of their first rows, as UTF-8 end to end."""

    count: int
    edges: Spooled
    data: Spooled
    longest: int


class TypeInferrer:
    def __init__(self, reading: Reading, spool: Spool) -> None:
        self.spool, self.decimal = spool, reading.decimal
        self.tokens = [token.strip() for token in reading.missing]
        spelled = pl.Series(self.tokens, dtype=pl.String).str.replace(",", ".", literal=True)
        # -999 stands for -999.0 as well.
        self.sentinels = spelled.cast(pl.Float64, strict=False).drop_nulls().to_list()

    def floats(self, frame: pl.DataFrame) -> list[TypedBlock]:
        """Columns that polars has read as floats, all at once, since tables can be wide."""
        matrix = frame.to_numpy(order="fortran").T
        if self.sentinels:
            matrix = np.where(np.isin(matrix, self.sentinels), np.nan, matrix)
        runs = self.spool.put_rows(matrix)
        return [
            TypedBlock(frame.height, "point", Counter(number=frame.height - nulls, **size), values=run)
            for run, nulls, size in zip(runs, frame.null_count().row(0), _sizes(matrix), strict=True)
        ]

    def integers(self, numbers: pl.Series, piece: TypedBlock | None = None) -> TypedBlock:
        piece = piece or TypedBlock(len(numbers), counts=Counter(number=numbers.count()))
        piece.kind = "integer"
        exact = [int(it) for it in self.sentinels if abs(it) < 2**53 and it == int(it)]
        self._keep_exactly(piece, numbers, exact)
        if max(map(abs, piece.span)) > EXACT_IN_FLOAT64:  # another block may have fractions
            cells = numbers.cast(pl.String)
            self._see_long(piece, cells, cells, numbers.cast(pl.Float64))
        return piece

    def text(self, cells: pl.Series, piece: TypedBlock | None = None) -> TypedBlock:
        piece = piece or TypedBlock(len(cells))
        cells = cells.fill_null("")
        distinct = cells.unique(maintain_order=True)
        places = np.arange(len(distinct), dtype=np.min_scalar_type(len(distinct)))
        if len(distinct) < len(cells):
            places = places[cells.cast(pl.Enum(distinct)).to_physical().to_numpy()]
        lengths = distinct.str.len_bytes().to_numpy()
        edges = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
        data = np.frombuffer(distinct.str.join().cast(pl.Binary).item(), np.uint8)
        piece.kind, piece.values = "text", self.spool.put(places)
        put = self.spool.put
        piece.texts = DistinctTexts(len(distinct), put(edges), put(data), int(lengths.max()))
        return piece

    def any(self, written: pl.Series, delimiter: str) -> TypedBlock:
        piece = TypedBlock(len(written))
        if self._plain_dates(piece, written):
            return piece
        if delimiter == "," and not self.decimal and self._plain_floats(piece, written):
            return piece
        cells = written.str.strip_chars()
        is_token = cells.is_in([*NO_NUMBER, *self.tokens])
        piece.token = next(iter(cells.filter(is_token & (cells != "")).head(1)), None)
        cells = cells.set(is_token.fill_null(False), None)
        if not cells.count():
            return piece
        plain = self._plain(cells, delimiter)
        numbers = plain.cast(pl.Float64, strict=False)
        piece.see("number", cells, numbers.is_not_nan())
        is_stray = numbers.is_null() & cells.is_not_null()
        if piece.counts["number"]:
            spelled = cells.set(~numbers.is_not_nan().fill_null(False), None)
            self._see_spelling(piece, spelled, plain, may_have_commas=delimiter != "," and not self.decimal)
            self._see_losses(piece, spelled, plain, numbers)
        if not piece.see("stray", cells, is_stray):
            return self._numbers(piece, plain.set(numbers.is_nan().fill_null(False), None), numbers)
        strays = cells.filter(is_stray)
        piece.counts["word"] = int(strays.str.contains(r"\p{L}").sum())
        piece.counts["other stray"] = int((strays != strays[0]).sum())
        if piece.counts["word"] and piece.see("quantity", cells, is_stray & cells.str.contains(_QUANTITY)):
            piece.counts["quantity"] -= int(strays.str.contains(_ORDINAL).sum())
        if piece.see("date", cells, cells.str.contains(_DATE)) == cells.count() and self._dates(piece, cells):
            return piece
        return self.text(written, piece)

    def _plain_floats(self, piece: TypedBlock, cells: pl.Series) -> bool:
        """The commonest column, in a few calls rather than dozens."""
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            return False
        values = numbers.to_numpy()
        if (np.abs(values) >= EXACT_IN_FLOAT64).any() or cells.str.contains(_PADDED).any():
            return False
        if not values.all() and cells.filter(numbers == 0).str.contains(_NOT_ZERO).any():
            return False
        if fractions := int(np.count_nonzero(np.modf(values)[0] ** 2 > 0)):
            piece.counts.update(number=numbers.count(), fraction=fractions)
            _see_twins(piece, cells, numbers)
            self._numbers(piece, cells, numbers)
        return bool(fractions)

    def _plain_dates(self, piece: TypedBlock, cells: pl.Series) -> bool:
        """Dates that are all laid out like the first. polars parses a fixed width many times faster."""
        first = next(iter(cells.drop_nulls().head(1)), "")
        if not (re.fullmatch(_DATE, first) and (parts := _DATE_PARTS.fullmatch(first))):
            return False
        _, gap, clock, seconds, fraction, zone = parts.groups("")
        spelled = "%Y-%m-%d" + gap + "%H:%M" * bool(clock) + ":%S" * bool(seconds)
        spelled += f"%.{len(fraction) - 1}f" * bool(fraction) + zone
        layout = re.sub("[0-9]", "[0-9]", re.escape(first.removesuffix(zone))).replace(":[0-9]", ":[0-5]")
        if not cells.str.contains(f"^{layout}{re.escape(zone)}$").all() or cells.is_in(self.tokens).any():
            return False
        times = cells.str.strptime(pl.Datetime("us"), spelled, strict=False, cache=False).to_physical()
        if times.count() < cells.count():
            return False
        for trait in ("stray", "date", *["zoned"] * bool(zone)):
            piece.see(trait, cells, cells.is_not_null())
        piece.counts["word"] = cells.count() * any(map(str.isalpha, first))
        piece.counts["other stray"] = int((cells != first).sum())
        self._keep_dates(piece, times - _ahead_of_utc(pl.Series([zone])).item() if zone else times)
        return True

    def _plain(self, cells: pl.Series, delimiter: str) -> pl.Series:
        """Numbers as Python spells them. Digits are taken as grouped only if the user has named the mark."""
        if cells.str.contains(minus := f"[{MINUS_SIGNS}]").any():
            cells = cells.str.replace_all(minus, "-")
        if self.decimal:
            groups = f"[{'.' if self.decimal == ',' else ','}' \u00a0\u202f\u2019]"
            is_grouped = cells.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{self.decimal}]\d*)?$")
            cells = cells.str.replace_all(groups, "").zip_with(is_grouped.fill_null(False), cells)
        if self.decimal == ",":
            cells = cells.str.replace(".", "!", literal=True)
        if self.decimal == "," or (not self.decimal and delimiter != ","):
            cells = cells.str.replace(",", ".", literal=True)
        return cells

    def _see_spelling(
        self, piece: TypedBlock, numbers: pl.Series, plain: pl.Series, may_have_commas: bool
    ) -> None:
        is_fraction = ~plain.str.contains(r"^[+-]?[0-9]+$") & numbers.is_not_null()
        if piece.see("fraction", numbers, is_fraction) and may_have_commas:
            is_clear = ~numbers.str.contains(_UNCLEAR)
            for trait, mark in (("point", "."), ("comma", ",")):
                if piece.see(trait, numbers, has_mark := numbers.str.contains(mark, literal=True)):
                    piece.see(f"clear {trait}", numbers, has_mark & is_clear)

    def _see_losses(self, piece: TypedBlock, cells: pl.Series, plain: pl.Series, numbers: pl.Series) -> None:
        """The cells that a float would not keep: 007.1, an id of 18 digits, or 475E590003."""
        counts = cells.is_not_null() & ~numbers.is_in(self.sentinels)
        piece.see("padded", cells, counts & plain.str.contains(_PADDED))
        self._see_long(piece, cells, plain, numbers)
        if piece.counts["fraction"]:
            _see_twins(piece, cells, numbers)
        # A missing 0 does not stand for a number that only vanishes.
        is_extreme = (counts & numbers.is_infinite()) | (numbers == 0)
        if is_extreme.any():
            piece.see("out of range", cells, is_extreme & plain.str.contains(_NOT_ZERO))

    def _see_long(self, piece: TypedBlock, cells: pl.Series, plain: pl.Series, numbers: pl.Series) -> None:
        """The first number written in full that a float would round. pandas and R write floats exactly."""
        is_long = (numbers.abs() >= float(EXACT_IN_FLOAT64)) & ~numbers.is_in(self.sentinels)
        if not is_long.any():
            return
        rows = (is_long & ~plain.str.contains("[a-zA-Z]")).arg_true()
        for row, text in zip(rows, plain.gather(rows), strict=True):
            if Decimal(text) != Decimal.from_float(float(text)):
                piece.first["long"] = row, cells[row]
                return

    def _numbers(self, piece: TypedBlock, plain: pl.Series, numbers: pl.Series) -> TypedBlock:
        if not piece.counts["fraction"]:
            for dtype in (pl.Int64, pl.UInt64):
                if (exact := plain.cast(dtype, strict=False)).count() == plain.count():
                    return self.integers(exact, piece)
            piece.counts["huge"] = 1
        values = numbers.to_numpy()
        piece.kind = "comma" if piece.counts["comma"] or self.decimal == "," else "point"
        values = np.where(np.isin(values, self.sentinels), np.nan, values)
        piece.counts.update(_sizes(values[None])[0])
        if piece.counts["vast"]:
            is_large = pl.Series(np.abs(values) >= FLOAT32_OVERFLOW)
            piece.see("overflow", plain, is_large & ~plain.str.contains("(?i)inf"))
        piece.values = self.spool.put(values)
        return piece

    def _dates(self, piece: TypedBlock, cells: pl.Series) -> bool:
        """Whether they all are real dates, which are then kept, in UTC."""
        local = cells.str.replace(_ZONE, "${1}").str.replace(" ", "T", literal=True)
        for length, rest in ((10, "T00:00"), (16, ":00")):
            local = (local + rest).zip_with((local.str.len_bytes() == length).fill_null(False), local)
        times = local.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False).to_physical()
        if times.count() < cells.count():
            return False
        zones = cells.str.extract(_ZONE, 2)
        if piece.see("zoned", cells, zones.is_not_null()):
            times -= _ahead_of_utc(zones)
        self._keep_dates(piece, times)
        return True

    def _keep_dates(self, piece: TypedBlock, times: pl.Series) -> None:
        values = self._keep_exactly(piece, times, [])
        piece.kind, piece.step = "date", next(it for it in TIME_UNITS.values() if not (values % it).any())

    def _keep_exactly(self, piece: TypedBlock, numbers: pl.Series, sentinels: list[int]) -> Values:
        has_nulls = numbers.null_count()
        values = (numbers.fill_null(0) if has_nulls else numbers).to_numpy().copy()
        if has_nulls or sentinels:
            absent = numbers.is_null().to_numpy() | np.isin(values, sentinels)
            if absent.any():
                values[absent] = 0
                piece.absent = self.spool.put(absent)
        piece.values, piece.span = self.spool.put(values), (int(values.min()), int(values.max()))
        return values


def _ahead_of_utc(zones: pl.Series) -> pl.Series:
    """In microseconds."""
    digits = zones.str.replace("Z", "+00").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64)
    minutes = digits.sign() * (digits.abs() // 100 * 60 + digits.abs() % 100)
    return minutes.fill_null(0) * 60_000_000


def _see_twins(piece: TypedBlock, cells: pl.Series, numbers: pl.Series) -> None:
    """Such as the sections 1.1 and 1.10, or the parts 12E3 and 120E2. 1 beside 1.0 is no sign of codes."""
    if numbers.n_unique() < cells.n_unique():
        is_telling = cells.str.contains(r"[.,]0*[1-9]|[0-9][eE]")
        piece.see("twin", cells, is_telling & cells.is_first_distinct() & ~numbers.is_first_distinct())


def _sizes(rows: Values) -> list[dict[str, int]]:
    """As float32, a large number may be another integer, and a vast one is infinite."""
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    if (has_gaps := np.isnan(largest)).any():
        largest = np.fmax(np.fmax.reduce(rows, 1), -np.fmin.reduce(rows, 1))
    limits = {"large": EXACT_IN_FLOAT32, "inexact": EXACT_IN_FLOAT64, "vast": FLOAT32_OVERFLOW}
    return [
        {trait: 1 for trait, limit in limits.items() if size >= limit} | ({"gap": 1} if has_gap else {})
        for size, has_gap in zip(largest.tolist(), has_gaps.tolist(), strict=True)
    ]


def logged_decimals(written: pl.Series, tokens: list[str]) -> set[int]:
    """How many decimals the numbers have, with -1 for any that is not written as a logger's 05.3 is."""
    cells = written.drop_nulls().str.strip_chars()
    cells = cells.filter(~cells.is_in([*NO_NUMBER, *tokens]))
    decimals = cells.str.extract(r"^(?:-[0-9]|[+-]?(?:0[0-9]|[1-9][0-9]+))[.,]([0-9]+)$").str.len_bytes()
    return set(decimals.cast(pl.Int64).fill_null(-1).unique())
