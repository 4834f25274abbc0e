"""Times written as text: WRF's `2020-01-31_06:00:00`, and the spellings of ISO 8601."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np

from gridtool.model.arrays import Values
from gridtool.model.times import NO_TIME, SECOND, instant_at

# Matched against a text's layout, in which every digit is a 0.
_LAYOUT = re.compile(
    r" *(?P<year>0000)(?P<dash>[-/]?)(?P<month>00)(?:(?P=dash)(?P<day>00)"
    r"(?:[T_ ]?(?P<hour>00)(?:[:_]?(?P<minute>00)(?:[:_]?(?P<second>00)(?:[.,](?P<fraction>0{1,6})0*)?)?)?"
    r" ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<zone>00):?(?P<zone_minute>00)?)?)?)?[ \x00]*"
)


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
        instants[rows] = _instants(codes[rows], match, calendar)
        pending &= ~rows
    return instants


def _instants(codes: Values, layout: re.Match[str], calendar: str) -> Values:
    def field(name: str, absent: int = 0) -> Values:
        if not layout[name]:
            return np.full(len(codes), absent)
        digits = codes[:, slice(*layout.span(name))].astype(np.int64) - 48
        return np.asarray(digits @ 10 ** np.arange(digits.shape[1])[::-1])

    dates, which = np.unique(
        field("year") * 10_000 + field("month") * 100 + field("day", 1), return_inverse=True
    )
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
