"""What a header says that its fields are, and where among their variable's they belong."""

import re
import weakref
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gridtool.formats.grib.headers import Header, header_of
from gridtool.formats.grib.sections import CorruptError, parse, reader

# Code table 4.4, in seconds or in months.
_SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 10800, 11: 21600, 12: 43200, 13: 1, 14: 900, 15: 1800, 254: 1}
# GRIB 1 numbers seconds and parts of an hour differently.
_SECONDS_1 = {0: 60, 13: 900, 14: 1800, 15: 1, 254: 1}
_WHOLE_HOURS = (1, 2, 10, 11, 12)
_MONTHS = {3: 1, 4: 12, 5: 120, 6: 360, 7: 1200}
# Code table 4.7, and ECMWF's types for the same in GRIB 1.
_OF_MEMBERS = {0: "mean", 1: "wmean", 2: "std", 3: "nstd", 4: "spread", 7: "iqr", 8: "ensmin", 9: "ensmax"}
_TYPES_OF_MEMBERS = {"em": "mean", "es": "spread"}
_PLAIN_TEMPLATES = {0: 34, 1: 37, 8: 58, 11: 61}  # with their least lengths
_HALVES = 4096  # of headers, that are remembered
# Each of these makes another quantity of a parameter. The value is how it starts in a name.
_QUALIFIERS = {
    "percentileValue": "p",
    "quantileValue": "q",
    "clusterNumber": "cluster",
    "constituentType": "constituent",
    "aerosolType": "aerosol",
    "sourceSinkChemicalPhysicalProcess": "process",
    "modeNumber": "mode",
    "partitionNumber": "partition",
    "tileIndex": "tile",
    "attributeOfTile": "attribute",
    "spatialProcessing": "spatial",
}
_RANGES = {
    "size": ("FirstSize", "SecondSize"),
    "wavelength": ("FirstWavelength", "SecondWavelength"),
    "period": ("LowerWavePeriodLimit", "UpperWavePeriodLimit"),
    "wavenumber": ("CentralWaveNumber",),
}


class Span(NamedTuple):
    """A length of time. Months have no fixed number of seconds."""

    seconds: int = 0
    months: int = 0


class Position(NamedTuple):
    """Where a field is, apart from its time."""

    number: int
    level: float
    direction: int
    frequency: int


@dataclass(frozen=True, slots=True)
class Product:
    name: str
    grid: bytes
    # What sets it apart from others of its name, each as a word for a suffix or "". The level type is first.
    traits: tuple[tuple[str, str], ...]
    position: Position
    is_member: bool  # it has a number in an ensemble, if only 0
    layer: str  # its two surfaces, if it has two
    start: Span
    end: Span
    data_type: str
    expver: str
    is_era5: bool

    @property
    def level_type(self) -> str:
        return self.traits[0][1]


_known: weakref.WeakKeyDictionary[Header, Product] = weakref.WeakKeyDictionary()


def product_of(header: Header) -> Product:
    if header not in _known:
        _known[header] = _read(header)
    return _known[header]


def text(header: Header, key: str) -> str:
    value = header.get(key, str)
    return value if isinstance(value, str) and value not in ("unknown", "undef", "~", "MISSING") else ""


def word(value: object) -> str:
    """A value as part of a name, in which 0.25 is `0p25` and -5 is `m5`."""
    if isinstance(value, int | float | np.number):
        number = np.format_float_positional(float(value), 12, fractional=False, trim="-")
        return number.replace("-", "m").replace(".", "p")
    return re.sub(r"\W+", "_", str(value), flags=re.ASCII).strip("_")


def _read(header: Header) -> Product:
    """Headers multiply as parameters, levels, leads and members do, so ecCodes is asked of each half."""
    timing = without_parameter_and_level(header)
    number, (start, end) = timing.get("number", int), _interval(timing)
    rest = _quantity(_without_lead_and_member(header.message))
    position = rest.position._replace(number=number or 0)
    return replace(rest, position=position, is_member=number is not None, start=start, end=end)


@lru_cache(maxsize=_HALVES)
def _quantity(message: bytes) -> Product:
    """All but the lead and the member."""
    header = header_of(message)
    level_type = text(header, "typeOfLevel") or f"level{_level_codes(header)}"
    data_type = text(header, "dataType")
    traits = {
        "level": level_type,
        "statistic": word(text(header, "stepType")),
        "members": _TYPES_OF_MEMBERS.get(data_type, ""),
        **_qualifiers(header),
        "parameter": f"param{header.get('paramId', int)}",
    }
    position = Position(
        0,
        header.get("level", float) or 0.0,
        header.get("directionNumber", int) or header.get("waveDirectionNumber", int) or 0,
        header.get("frequencyNumber", int) or header.get("waveFrequencyNumber", int) or 0,
    )
    return Product(
        _name(header),
        header.grid,
        tuple((key, it) for key, it in traits.items() if it),
        position,
        False,
        _layer(header),
        Span(),
        Span(),
        data_type,
        text(header, "expver"),
        text(header, "class") in ("ea", "l5"),
    )


def _template(message: bytes) -> tuple[int | None, int]:
    """The number of a GRIB 2 product's template, if it is plain and whole, and where the section starts."""
    edition, _, (sections, *_) = parse(reader(message))
    at, stop = sections.product.start, sections.product.stop
    template = int.from_bytes(message[at + 7 : at + 9])
    is_plain = edition == 2 and template in _PLAIN_TEMPLATES and stop - at >= _PLAIN_TEMPLATES[template]
    return template if is_plain else None, at


def _without_lead_and_member(message: bytes) -> bytes:
    (template, at), own = _template(message), bytearray(message)
    if template in (0, 1):
        own[at + 18 : at + 22] = bytes(4)
    if template in (1, 11):
        own[at + 35] = 0
    return bytes(own)


def without_parameter_and_level(header: Header) -> Header:
    """Stands for `header` in its lead, member and grid."""
    (template, at), own = _template(header.message), bytearray(header.message)
    if template is None:
        return header
    own[6] = own[at + 9] = own[at + 10] = 0
    own[at + 22 : at + 34] = b"\1" + b"\xff" * 11
    return _kept_header(bytes(own))


_kept_header = lru_cache(maxsize=_HALVES)(header_of)


def _name(header: Header) -> str:
    if name := text(header, "cfVarName") or text(header, "shortName"):
        return name.replace("/", "_")
    is_old = header.get("edition", int) == 1
    keys = ("table2Version", "indicatorOfParameter") if is_old else ("discipline", "parameterCategory")
    codes = [header.get(key, int) for key in (*keys, *["parameterNumber"][is_old:])]
    return "_".join(map(str, ["param", *codes]))


def _level_codes(header: Header) -> str:
    keys = ("indicatorOfTypeOfLevel", "typeOfFirstFixedSurface", "typeOfSecondFixedSurface")
    return "_".join(str(code) for key in keys if (code := header.get(key, int)) not in (None, 255))


def _layer(header: Header) -> str:
    if header.get("edition", int) == 1:
        ends = [header.get(key, float) for key in ("topLevel", "bottomLevel")]
        return "to".join(map(word, ends)) if ends[0] != ends[1] else ""
    if (second := _scaled(header, "SecondFixedSurface")) is None:
        return ""
    is_layer = header.get("typeOfSecondFixedSurface", int) != 255
    return f"{word(_scaled(header, 'FirstFixedSurface') or 0)}to{word(second)}" if is_layer else ""


def _scaled(header: Header, name: str) -> float | None:
    value = header.get(f"scaledValueOf{name}", int)
    if not isinstance(value, int) or abs(value) == 2**31 - 1:
        return None
    factor = header.get(f"scaleFactorOf{name}", int) or 0
    return float(f"{value}e{-factor if abs(factor) < 127 else 0}")


def _qualifiers(header: Header) -> dict[str, str]:
    if header.get("edition", int) == 1 or header.get("productDefinitionTemplateNumber") in _PLAIN_TEMPLATES:
        return {}
    found = {}
    if (derived := header.get("derivedForecast", int)) is not None:
        found["members"] = _OF_MEMBERS.get(derived, f"derived{derived}")
    if (kind := header.get("probabilityType", int)) is not None:
        low, high = (word(_scaled(header, it)) for it in ("LowerLimit", "UpperLimit"))
        tests = {0: f"lt_{low}", 1: f"gt_{high}", 2: f"{low}to{high}", 3: f"gt_{low}", 4: f"lt_{high}"}
        found["probability"] = "prob_" + tests.get(kind, f"type{kind}_{low}_{high}").replace("_None", "")
    for key, prefix in _QUALIFIERS.items():
        if (value := header.get(key, int)) is not None:
            found[key] = f"{prefix}{word(value)}"
    for prefix, names in _RANGES.items():
        if any(ends := [_scaled(header, name) for name in names]):
            # Sizes and wavelengths are in metres, and are spoken of in micrometres and nanometres.
            scale, unit = {"size": (1e6, "um"), "wavelength": (1e9, "nm")}.get(prefix, (1, ""))
            found[prefix] = prefix + "to".join(word(it * scale) for it in ends if it) + unit
    return found


def _interval(header: Header) -> tuple[Span, Span]:
    """When a field starts and ends, after its reference time."""

    def get(key: str) -> Any:
        return header.get(key, int)

    def span(count: int | None, unit: int | None) -> Span:
        return Span((count or 0) * _SECONDS.get(unit or 0, 0), (count or 0) * _MONTHS.get(unit or 0, 0))

    # ecCodes takes every month for 30 days.
    unit = get("indicatorOfUnitOfTimeRange")
    if get("edition") == 1 and unit not in _WHOLE_HOURS:
        return _interval_1(header, unit)
    range_unit = get("indicatorOfUnitForTimeRange") if get("edition") == 2 else None
    if unit in _MONTHS or (isinstance(range_unit, int) and range_unit in _MONTHS):
        start, length = span(get("forecastTime"), unit), span(get("lengthOfTimeRange"), range_unit)
        return start, Span(start.seconds + length.seconds, start.months + length.months)
    unit = get("stepUnits")
    return span(get("startStep"), unit), span(get("endStep"), unit)


def _interval_1(header: Header, unit: int) -> tuple[Span, Span]:
    """In GRIB 1, ecCodes gives parts of an hour in no one unit, and ends the process at an unknown one."""
    kind, start, end = (header.get(key, int) or 0 for key in ("timeRangeIndicator", "P1", "P2"))
    if kind == 10:  # one number in both octets
        start = end = 256 * start + end
    elif kind not in (2, 3, 4, 5):
        start, end = 0 if kind == 0 and text(header, "stepType") == "accum" else start, start
    seconds, months = _SECONDS_1.get(unit, 0), _MONTHS.get(unit, 0)
    if (start or end) and not (seconds or months):
        raise CorruptError(f"its unit of time, {unit}, is not one of GRIB 1's")
    return Span(start * seconds, start * months), Span(end * seconds, end * months)
