"""The fields of many GRIB files as one table."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from gridtool.errors import GridtoolError
from gridtool.formats.grib.checks import check_points
from gridtool.formats.grib.headers import Header
from gridtool.formats.grib.products import Product, Span, product_of, text, without_parameter_and_level
from gridtool.formats.grib.scan import Scan, scan
from gridtool.formats.grib.sections import CorruptError
from gridtool.formats.grib.window import Window
from gridtool.io.places import SourceFile
from gridtool.io.source import Location
from gridtool.model.arrays import Values

# From a pole to the equator. The finest Gaussian grid in use has half as many.
_MOST_PARALLELS = 16_000
_WIDEST_MAP_METRES = 80e6  # twice round the Earth


@dataclass(frozen=True)
class Part:
    """One file, with all that takes time to find out about it."""

    file: SourceFile
    table: Values
    headers: list[Header]
    products: list[Product]


def read_part(path: Location) -> Part:
    with closing(SourceFile(path)) as file:
        return part_of(file, scan(file))


def part_of(file: SourceFile, found: Scan) -> Part:
    if not found.headers:
        raise GridtoolError(f"{file.name} holds no GRIB message")
    firsts = found.fields[np.unique(found.fields["header"], return_index=True)[1]]
    products, grids = [], set()
    for header, entry in zip(found.headers, firsts, strict=True):
        try:
            # After a damaged local section, ecCodes looks for the grid in another place.
            if (grid := (header.grid, text(without_parameter_and_level(header), "gridType"))) not in grids:
                grids.add(grid)
                _check_grid(file, header, entry)
            products.append(product_of(header))
        except CorruptError as error:
            raise error.at(file.name, int(entry["offset"])) from None
    return Part(file, found.fields, found.headers, products)


def _check_grid(file: SourceFile, header: Header, entry: Values) -> None:
    """Memory is taken for the points before any is decoded, so more points than bits must be borne out."""
    if not _can_be_located(header):
        raise CorruptError("its Gaussian grid is not one of the Earth")
    if header.points <= 0:
        raise CorruptError("ecCodes finds no points in its grid")
    if header.points > 8 * entry["length"]:
        check_points(Window(file).reader(int(entry["offset"])), int(entry["number"]), header.points)
        if header.get("edition", int) == 1 and not _fits_its_extent(header):
            raise CorruptError(f"its grid has no room for {header.points:,} points")


def _fits_its_extent(header: Header) -> bool:
    """GRIB 1 has no count for a constant field or second-order packing, so only the spacing can tell."""

    def number(key: str) -> float:
        value = header.get(key, float)
        return float(value) if value is not None and abs(value) < 2**31 - 1 else 0  # else it is missing

    columns, rows = number("Nx") - 1, number("Ny") - 1
    if metres := max(columns * number("DxInMetres"), rows * number("DyInMetres")):
        return metres <= _WIDEST_MAP_METRES
    if text(header, "gridType").endswith("_gg") and rows >= 2 * number("N") > 0:
        return False
    width, height = (
        number(f"{it}OfLastGridPointInDegrees") - number(f"{it}OfFirstGridPointInDegrees")
        for it in ("longitude", "latitude")
    )
    width = (-width if number("iScansNegatively") else width) % 360
    # Increments are rounded to thousandths of a degree, and a row may go round a little more than once.
    sides = (columns, "i", width if width > 2 else 360), (rows, "j", abs(height))
    return not number("ijDirectionIncrementGiven") or all(
        steps * number(f"{it}DirectionIncrementInDegrees") <= 2 * span + 1 for steps, it, span in sides
    )


def _can_be_located(header: Header) -> bool:
    """ecCodes ends the process at a wild longitude or row length, and takes minutes over many parallels."""
    if not text(header, "gridType").endswith("_gg"):
        return True
    if (rows := header.get("pl", int)) is not None and np.min(rows) < 2:
        return False
    ends = [header.get(f"longitudeOf{it}GridPointInDegrees", float) or 0 for it in ("First", "Last")]
    return bool(max(map(abs, ends)) <= 720 and (header.get("N", int) or 0) <= _MOST_PARALLELS)


class Fields:
    """`rows` are positions in the table. Each array here has an entry for each field."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.files = [part.file for part in parts]
        self.headers: list[Header] = []
        self.products: list[Product] = []
        self.table = np.concatenate([part.table for part in parts])
        numbers: dict[bytes, int] = {}
        start = 0
        for count, part in enumerate(parts):
            for header, product in zip(part.headers, part.products, strict=True):
                if numbers.setdefault(header.message, len(numbers)) == len(self.headers):
                    self.headers.append(header)
                    self.products.append(product)
            own = self.table[start : (start := start + len(part.table))]
            own["file"] = count
            own["header"] = np.array([numbers[it.message] for it in part.headers])[own["header"]]
        self.header: Values = self.table["header"].copy()
        self.runs = self._runs()  # in seconds since 1970, as are the valid times
        self.valid = self._after([it.end for it in self.products])
        self.starts = self._after([it.start for it in self.products])
        self.positions = numbered(it.position for it in self.products)[self.header]

    def headers_of(self, rows: Values) -> list[int]:
        return list(np.unique(self.header[rows]).tolist())

    def products_of(self, rows: Values) -> list[Product]:
        return [self.products[it] for it in self.headers_of(rows)]

    def each(self, rows: Values, ask: Callable[[int], object]) -> Values:
        """For each of the rows, what `ask` says of the number of its header."""
        headers, which = np.unique(self.header[rows], return_inverse=True)
        return np.array([ask(it) for it in headers.tolist()])[which]

    def slots(self, rows: Values) -> Values:
        """Equal for fields that would take one place in a variable."""
        return ranks(self.positions[rows], self.runs[rows], self.valid[rows])

    def where(self, row: int) -> str:
        entry = self.table[row]
        return f"{self.files[entry['file']].name} (offset {entry['offset']})"

    def _runs(self) -> Values:
        times = self.table["time"].copy()
        if len(rows := np.flatnonzero(np.isnat(times))):
            times[rows] = self.each(rows, lambda it: _nominal_time(self.headers[it]))
        return np.asarray(times.astype("i8"))

    def _after(self, spans: list[Span]) -> Values:
        seconds, months = np.array(spans, "i8")[self.header].T
        if months.any():
            month = self.runs.astype("M8[s]").astype("M8[M]")
            seconds = seconds + ((month + months.astype("m8[M]")).astype("M8[s]") - month).astype("i8")
        return np.asarray(self.runs + seconds)


def _nominal_time(header: Header) -> np.datetime64:
    """A climatology has no year, and perhaps no day."""
    month, day, hour = (header.get(key, int) or 0 for key in ("month", "day", "hour"))
    start = np.datetime64(f"1900-{month if 1 <= month <= 12 else 1:02}-01", "s")
    return start + np.timedelta64(24 * (day - 1) * (1 <= day <= 31) + hour * (hour < 24), "h")


def numbered(items: Iterable[Hashable]) -> Values:
    """A number for each item, which is the same for equal ones."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(it, len(numbers)) for it in items], "i8")


def ranks(*columns: Values) -> Values:
    """Each row's place among the distinct rows, sorted by the first column and then by the next."""
    order = np.lexsort(columns[::-1])
    is_new = np.zeros(len(order), bool)
    for column in columns:
        values = column[order]
        is_new[1:] |= values[1:] != values[:-1]
    found = np.empty(len(order), "i8")
    found[order] = np.cumsum(is_new)
    return found


def repeats(*columns: Values) -> int:
    """How many rows equal an earlier one."""
    return len(columns[0]) - 1 - int(ranks(*columns).max())


def occurrences(keys: Values) -> Values:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    found = np.empty(len(keys), "i8")
    found[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return found


def partition(rows: Values, labels: Values) -> dict[str, Values]:
    """The rows of each label, sorted by label."""
    order = np.argsort(labels, kind="stable")
    names, starts = np.unique(labels[order], return_index=True)
    return dict(zip(names.tolist(), np.split(rows[order], starts[1:]), strict=True))
