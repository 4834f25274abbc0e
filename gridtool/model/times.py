"""CF times as instants: whole microseconds in their calendar, which compare exactly across epochs."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import cftime
import numpy as np

from gridtool.model.arrays import DType, Values
from gridtool.model.dataset import Variable

SECOND = 1_000_000
DAY = 86_400 * SECOND
# Stands for a missing time.
NO_TIME = -(2**63)
# The first day on which the standard and the proleptic Gregorian calendar agree.
GREGORIAN_START = 2_299_161 * DAY

_UNITS: dict[str, tuple[str, int | Fraction]] = {
    "days": (r"d(ays?)?", DAY),
    "hours": (r"h((ou)?rs?)?", 3600 * SECOND),
    "minutes": (r"min(ute)?s?", 60 * SECOND),
    "seconds": (r"s(ec(ond)?s?)?", SECOND),
    "milliseconds": (r"ms|m(illi)?sec(ond)?s?", 1000),
    "microseconds": (r"us|microsec(ond)?s?", 1),
    "nanoseconds": (r"ns|nanosec(ond)?s?", Fraction(1, 1000)),
    "weeks": (r"w(eeks?)?", 7 * DAY),
    # These have a length only in the 360-day calendar, so whatever the file says, they are counted in that.
    "months": (r"mon(th)?s?", 30 * DAY),
    "years": (r"y(ea)?rs?", 360 * DAY),
}
_CALENDARS = {"": "standard", "gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_DATE = re.compile(
    r"(-?\d{1,6})(?:[-/](\d\d?)(?:[-/](\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.0*)?)?)?Z?)?)?)?"
)

_EPOCH = re.compile(
    r"(?P<year>-?\d{1,4})(-(?P<month>\d\d?)(-(?P<day>\d\d?)"
    r"((?P<gap>T|_|,?\s+)(?P<hour>\d\d?)(:?(?P<minute>\d\d?)(:?(?P<second>\d\d?(\.\d*)?))?)?"
    r"(?P<utc>\s*(Z|UTC|GMT))?((\s*(?P<sign>[+-])|\s+)(?P<zone>\d\d?):?(?P<zone_minute>\d\d)?)?)?)?)?"
)
# For WRF's `2020-01-31_06:00:00` and the spellings of ISO 8601.
# Matched against a text's layout, in which every digit is a 0.
_LAYOUT = re.compile(
    r" *(?P<year>0000)(?P<dash>[-/]?)(?P<month>00)(?:(?P=dash)(?P<day>00)"
    r"(?:[T_ ]?(?P<hour>00)(?:[:_]?(?P<minute>00)(?:[:_]?(?P<second>00)(?:[.,](?P<fraction>0{1,6})0*)?)?)?"
    r" ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zone>00):?(?P<zone_minute>00)?)?)?)?[ \x00]*"
)


@dataclass(frozen=True)
class Clock:
    """What a time variable's numbers mean."""

    unit: Fraction  # in microseconds
    epoch: int  # as an instant
    calendar: str

    def are_times(self, numbers: Values) -> Values:
        """Which numbers are no undeclared fill. xarray writes a missing time as the least int64."""
        # Beyond 100,000 years, an instant would overflow.
        return np.asarray((abs(numbers.astype(np.float64)) < 3e18 / self.unit) & (numbers != NO_TIME))

    def instants(self, numbers: Values) -> Values:
        """The instant of each number that is a time."""
        if numbers.dtype.kind != "f":
            elapsed = numbers.astype(np.int64) * self.unit.numerator // self.unit.denominator
            return np.asarray(elapsed + self.epoch)
        wholes = np.floor(numbers.astype(np.float64))
        fractions = np.rint((numbers - wholes) * float(self.unit)).astype(np.int64)
        exact = self.instants(wholes.astype(np.int64)) + fractions
        # A float that is as near to a whole second as its precision allows means that second.
        rounded = (exact + SECOND // 2) // SECOND * SECOND
        is_noise = abs(rounded - exact) <= np.spacing(abs(numbers)).astype(np.float64) * float(self.unit)
        return np.asarray(np.where(is_noise, rounded, exact))

    def numbers(self, instants: Values, dtype: DType) -> Values | None:
        """The numbers of type `dtype` for `instants`, or None if it cannot hold them exactly."""
        wholes, rest = np.divmod((instants - self.epoch) * self.unit.denominator, self.unit.numerator)
        exact = wholes + rest / self.unit.numerator if dtype.kind == "f" else wholes
        numbers = np.asarray(exact).astype(dtype)
        is_exact = (self.instants(numbers.astype(exact.dtype)) == instants).all()
        return numbers if is_exact else None

    def finer(self) -> list[tuple[str, "Clock"]]:
        """The same clock in each shorter unit, longest first."""
        shorter = {name: it for name, (_, it) in _UNITS.items() if 1 <= it < DAY and it < self.unit}
        return [(name, replace(self, unit=Fraction(unit))) for name, unit in shorter.items()]

    def dates(self, instants: Values) -> Any:
        """As `datetime64` in the usual calendars, else as cftime objects."""
        if self.calendar in ("standard", "proleptic_gregorian") and (instants >= GREGORIAN_START).all():
            return (instants - instant_at(1970, calendar="standard")).astype("datetime64[us]")
        since_2000 = instants - instant_at(2000, calendar=self.calendar)
        return cftime.num2date(since_2000, "microseconds since 2000-01-01", self.calendar)

    def text(self, instant: int) -> str:
        if self is BARE_NUMBERS:
            return f"time {instant / SECOND:.15g}"
        date = str(self.dates(np.array([instant]))[0])
        return date.replace("T", " ").removesuffix(".000000").removesuffix(":00")

    def period(self, text: str) -> tuple[int, int]:
        """The first instant of a date such as `2020-02` or `2020-02-30T06`, and the first one after it."""
        match = _DATE.fullmatch(_with_dashes(text.strip().upper()))
        if not match:
            raise ValueError("write dates like 2020, 2020-01-31 or 2020-01-31T06:00")
        fields = [int(field) for field in match.groups() if field]
        start = instant_at(*fields, calendar=self.calendar)
        if len(fields) > 2:
            return start, start + (DAY, 3600 * SECOND, 60 * SECOND, SECOND)[len(fields) - 3]
        years, month = divmod(fields[1] if len(fields) == 2 else 12, 12)
        return start, instant_at(fields[0] + years, month + 1, calendar=self.calendar)


# For times that can be compared, but not decoded.
BARE_NUMBERS = Clock(Fraction(SECOND), 0, "")


def with_counting(bounds: Variable, times: Variable) -> Variable:
    """Bounds take from their times whichever of the units and the calendar they lack."""
    counting = {key: times.attrs[key] for key in ("units", "calendar") if key in times.attrs}
    return replace(bounds, attrs=counting | bounds.attrs)


def elapsed_clock(variable: Variable) -> Clock | None:
    """For numbers in a unit of time, such as `hours`, that count from no date."""
    return _parse(f"{variable.text('units')} since 2000-01-01", "") if variable.dtype.kind in "iuf" else None


def duration_of(text: str) -> int:
    """Such as `-6h` or `1.5 days`, in microseconds. Months and years have no one length."""
    if match := re.fullmatch(r"([+-]?\d+(?:\.\d+)?) *([a-z]+)", text.strip().lower()):
        for name, (spellings, unit) in _UNITS.items():
            if re.fullmatch(spellings, match[2]) and name not in ("months", "years"):
                return round(Fraction(match[1]) * unit)
    raise ValueError(f"{text} is no duration")


def clock_of(variable: Variable) -> Clock | None:
    """None for anything but numbers that count from a date in a known calendar."""
    return _parse(variable.text("units"), variable.text("calendar")) if variable.dtype.kind in "iuf" else None


def has_time_unit(variable: Variable) -> bool:
    """Spelled in full and with no date, as xarray writes a duration's."""
    return variable.text("units") in _UNITS


def text_clock(variable: Variable) -> Clock | None:
    """For times written as text, of which only the calendar matters."""
    return _parse("seconds since 2000-01-01", variable.text("calendar") or "proleptic_gregorian")


@lru_cache(maxsize=256)
def _parse(units: str, calendar: str) -> Clock | None:
    match = re.fullmatch(r"(\w+)\s+since\s+(.+)", units, re.IGNORECASE)
    names = [name for name, (it, _) in _UNITS.items() if match and re.fullmatch(it, match[1].lower())]
    if not match or not names:
        return None
    name, calendar = names[0], calendar.lower()
    calendar = "360_day" if name in ("months", "years") else _CALENDARS.get(calendar, calendar)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about years before 1
            epoch = cftime.num2date(0, f"days since {_spelled_out(match[2])}", calendar)
            return Clock(Fraction(_UNITS[name][1]), _instant_of(epoch), calendar)
    except (ValueError, TypeError, OverflowError):
        return None


def unambiguous_units(units: str) -> str:
    """Time units that xarray reads as gridtool does. It takes a zone without a sign for the time of day."""
    unit, since, date = units.partition(" since ")
    return unit + since + _spelled_out(date.strip())


def _spelled_out(date: str) -> str:
    """cftime wants a month and a day, and silently ignores a lone hour and zones unlike `+06:00`."""
    epoch = _EPOCH.fullmatch(re.sub(r"(?<=\d[:-]) +", "", _with_dashes(date)))  # Fortran pads with spaces
    if not epoch:
        return date
    text = f"{epoch['year']}-{epoch['month'] or '01'}-{epoch['day'] or '01'}"
    if epoch["hour"]:
        clock = [epoch["hour"], epoch["minute"] or "00", epoch["second"]]
        text += ("T" if epoch["gap"] == "T" else " ") + ":".join(filter(None, clock))
    if epoch["zone"]:
        return f"{text} {epoch['sign'] or '+'}{int(epoch['zone']):02}:{epoch['zone_minute'] or '00'}"
    return text + (epoch["utc"] or "")


def _with_dashes(date: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)(?=$|[T ])", r"\1-\2-\3", date)


def instant_at(*fields: int, calendar: str) -> int:
    """From a year, then perhaps a month, a day, an hour and so on."""
    year, month, day, hour, minute, second = list(fields) + [1, 1, 1, 0, 0, 0][len(fields) :]
    try:
        return _instant_of(cftime.datetime(year, month, day, hour, minute, second, calendar=calendar))
    except ValueError:
        raise ValueError(f"the {calendar} calendar has no such date") from None


def _instant_of(date: Any) -> int:
    seconds = (date.hour * 60 + date.minute) * 60 + date.second
    return int(date.toordinal() * DAY + seconds * SECOND + date.microsecond)


def step_slack(usual: int, precision: float) -> float:
    """How far a step may be from the usual one without being a break."""
    # Instruments' clocks jitter, months are uneven, and float32 days are a few minutes apart.
    return max(usual * (0.11 if usual >= 28 * DAY else 0.02), min(2 * precision, 0.4 * usual))


def instants_of_text(texts: Values, calendar: str) -> Values:
    """From strings, or from rows of characters. What is no date gives `NO_TIME`."""
    if texts.dtype.kind != "S":
        texts = np.array([text.encode() for text in texts.tolist()], "S")
    codes = np.ascontiguousarray(texts).view(np.uint8).reshape(len(texts), -1)
    layouts = np.where(codes - np.uint8(48) < 10, np.uint8(48), codes)
    instants, pending = np.full(len(texts), NO_TIME), np.ones(len(texts), bool)
    # A variable has one layout or a few, so all the texts of a layout are read together.
    while pending.any():
        layout = layouts[pending.argmax()]
        match = _LAYOUT.fullmatch(layout.tobytes().decode("latin-1"))
        if not match or not (match["dash"] or match["day"]):
            break
        rows = (layouts == layout).all(axis=1)
        instants[rows] = _instants_of_layout(codes[rows], match, calendar)
        pending &= ~rows
    return instants


def _instants_of_layout(codes: Values, layout: re.Match[str], calendar: str) -> Values:
    def field(name: str, absent: int = 0) -> Values:
        if not layout[name]:
            return np.full(len(codes), absent)
        digits = codes[:, slice(*layout.span(name))].astype(np.int64) - 48
        return np.asarray(digits @ 10 ** np.arange(digits.shape[1])[::-1])

    days = field("year") * 10_000 + field("month") * 100 + field("day", 1)
    dates, which = np.unique(days, return_inverse=True)
    midnights = np.array([_midnight(date, calendar) for date in dates.tolist()])[which]
    hour, minute, second = map(field, ("hour", "minute", "second"))
    ahead = (field("zone") * 60 + field("zone_minute")) * (-1 if layout["sign"] == "-" else 1)
    since = ((hour * 60 + minute - ahead) * 60 + second) * SECOND
    since += field("fraction") * 10 ** (6 - len(layout["fraction"] or ""))
    is_time = (midnights != NO_TIME) & (hour <= 24) & (minute < 60) & (second <= 60)
    return np.where(is_time, midnights + since, NO_TIME)


@lru_cache(maxsize=1024)
def _midnight(date: int, calendar: str) -> int:
    with suppress(ValueError):  # such as WRF's 0000-00-00, for what is static
        return instant_at(date // 10_000, date // 100 % 100, date % 100, calendar=calendar)
    return NO_TIME
