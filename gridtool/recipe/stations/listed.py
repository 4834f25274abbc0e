"""A list of stations, from a table or from Python. Each is a name, a latitude and a longitude."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gridtool.errors import GridtoolError

Station = list[Any]  # as JSON has it

_UNIT = r"(deg(rees?)?|dd|dec(imal)?)?"
_OWNER = r"(station|stn|site|decimal|geo)?"
# Each column's usual names, best first, in lower case and with letters alone.
_LATITUDE = ("lat(itude)?", rf"{_OWNER}lat(itude)?{_UNIT}(n|north)?")
_LONGITUDE = ("lon|long|lng|longitude", rf"{_OWNER}(lon|long|lng|longitude){_UNIT}(e|east)?")
_NAME = (
    "name",
    "(station|stn|site|place|point|location|city)name",
    "station|stn|site|point",
    "(station|stn|site|point|location)?(id|code|no|number)",
    "place|location|city|town|label|(wmo|icao|iata)(id|code)?",
)
_FORMS = "give a table's path, {name: (latitude, longitude)} or a list of (latitude, longitude)"


def stations_of(given: Any) -> list[Station]:
    if isinstance(given, str | os.PathLike):
        source, rows = os.fspath(given), _rows_of_file(Path(given))
    else:
        source, rows = "points", _rows_of_object(given)
    if not rows:
        raise GridtoolError(f"{source} lists no station")
    return [_station(source, number, *row) for number, row in enumerate(rows, 1)]


def _rows_of_file(path: Path) -> list[Sequence[Any]]:
    from gridtool.text.records import RecordFile

    if not path.is_file():
        raise GridtoolError(
            f"--points {path}: no such file; give a table with latitude and longitude columns"
        )
    with path.open("rb") as stream:
        if stream.read(5) == b"PAR1\x15":
            from gridtool.formats.table.parquet import parquet_rows

            return _rows(str(path), *parquet_rows(path))
    # A first station with no position must not pass for a row of units.
    file = RecordFile(path, {"format": "csv", "header": True, "units": False}, private=True)
    table, count = file.header.dialect.table, file.header.records
    assert table
    records = table.split_all([it for run in file.run(0, count) for it in run] if count else [])
    rows = _rows(str(path), file.names() or [], records)
    return rows[1:] if rows and re.match(r"\W*(deg|°)", str(rows[0][1]).lower()) else rows


def _rows_of_object(given: Any) -> list[Sequence[Any]]:
    try:
        if hasattr(given, "keys"):  # a mapping or a data frame
            keys = list(given.keys())
            if _column(keys, _LATITUDE) is not None and _column(keys, _LONGITUDE) is not None:
                return _rows("points", keys, zip(*(given[key] for key in keys), strict=True))
            rows: list[Sequence[Any]] = [(name, *given[name]) for name in keys]
        else:
            rows = [_row_of(it) for it in given]
    except (TypeError, ValueError):
        rows = [()]
    if any(len(it) != 3 for it in rows):
        raise GridtoolError(f"points: {_FORMS}")
    return rows


def _row_of(place: Any) -> Sequence[Any]:
    if isinstance(place, Mapping):
        return _rows("points", list(place), [list(place.values())])[0]
    return () if isinstance(place, str) else (None, *place) if len(place) == 2 else tuple(place)


def _rows(source: str, header: Sequence[Any], records: Iterable[Sequence[Any]]) -> list[Sequence[Any]]:
    columns = [_column(header, it) for it in (_NAME, _LATITUDE, _LONGITUDE)]
    if None in columns[1:]:
        raise GridtoolError(
            f"{source} needs columns named latitude and longitude, or lat and lon; "
            f"it has {', '.join(map(str, header)):.200}"
        )
    return [
        [None if at is None or at >= len(record) else record[at] for at in columns]
        for record in records
        if any(map(_text, record))  # a spreadsheet saves rows that were emptied
    ]


def _column(header: Sequence[Any], patterns: Sequence[str]) -> int | None:
    names = [re.sub(r"[\W_]", "", str(it).lower()) for it in header]
    return next((at for it in patterns for at, name in enumerate(names) if re.fullmatch(it, name)), None)


def _station(source: str, number: int, name: Any, latitude: Any, longitude: Any) -> Station:
    name = _text(name)
    north, east = _degrees(latitude, "NS"), _degrees(longitude, "EW")
    who = f"{source}: station {name or number}"
    if not (_text(latitude) and _text(longitude)):
        raise GridtoolError(f"{who} has no {'longitude' if _text(latitude) else 'latitude'}")
    if not abs(north) <= 90:
        advice = "are latitude and longitude swapped?" if abs(east) <= 90 < abs(north) <= 360 else ""
        raise GridtoolError(
            f"{who} has latitude {str(latitude)!r}; {advice or 'give degrees from -90 to 90'}"
        )
    if not abs(east) <= 360:
        raise GridtoolError(f"{who} has longitude {str(longitude)!r}; give degrees from -180 to 360")
    return [name or place_text(north, east), north, east]


def _text(cell: Any) -> str:
    """Parquet has None in an empty cell, and a data frame NaN."""
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell).strip()


def _degrees(cell: Any, sides: str) -> float:
    """NaN if it is no number. No angle has thousands, so a comma is a decimal mark."""
    text = str(cell).strip().upper().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if sided := re.fullmatch(rf"([\d.]+)\s*°?\s*([{sides}])", text):
        text = "-" * (sided[2] == sides[1]) + sided[1]
    try:
        return float(text.removesuffix("°"))
    except ValueError:
        return math.nan


def place_text(latitude: float, longitude: float) -> str:
    return f"{abs(latitude):.8g}{'NS'[latitude < 0]} {abs(longitude):.8g}{'EW'[longitude < 0]}"
