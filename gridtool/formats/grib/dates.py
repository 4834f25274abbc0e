"""Take the reference times out of many fields' headers at once, which leaves most headers the same."""

from typing import NamedTuple

import numpy as np

from gridtool.formats.grib.sections import NO_BITMAP, Sections, integers, joined_1, joined_2
from gridtool.model.arrays import Values

_EPOCH = np.datetime64("2000-01-01", "s")
# ECMWF's local definitions for monthly means, whose `forecastMonth` is worked out from the date.
_MONTHLY = (12, 16)
_SPECTRAL = (50, 60, 70, 80)  # GRIB 1's kinds of grid
# GRIB 2 product templates that have no date, and where the others that we know have their interval's end.
_INSTANTS = (0, 1, 2, 5, 6, 7, 15, 40, 41, 48)
_INTERVAL_ENDS = {8: 34, 9: 47, 10: 35, 11: 37, 12: 36, 42: 36, 43: 39}


class HeaderLayout(NamedTuple):
    """The lengths of a header's parts, which lie end to end in a row of bytes."""

    start: int  # 0 in GRIB 1
    identification: int
    local: int
    grid: int
    product: int

    @staticmethod
    def spans(edition: int, sections: Sections) -> tuple[slice, ...]:
        return (slice(0, 8 if edition == 2 else 0), *sections[:4])

    def split(self, rows: Values) -> list[Values]:
        return np.split(rows, np.cumsum(self[:-1]), axis=-1)

    def take_times(self, rows: Values) -> Values:
        """The reference times, or NaT. Rows that mean the same at any date are moved to the epoch."""
        _, identification, local, _, product = self.split(rows)
        return _take_2(identification, local, product) if self.start else _take_1(product)

    def message(self, row: bytes) -> bytes:
        """A whole message with this header, and one value throughout."""
        start, identification, local, grid, product = map(bytes, self.split(np.frombuffer(row, np.uint8)))
        if not start:
            # The data's flags must agree with a spectral grid, and with its representation mode.
            flags = 0 if not grid or grid[5] not in _SPECTRAL else 0xC0 if grid[13:14] == b"\2" else 0x80
            return joined_1(product, grid, bytes([0, 0, 24, flags]) + bytes(20))
        packing = b"\0\0\0\x15\5" + grid[6:10] + bytes(12)
        rest = bytes([0, 0, 0, 6, 6, NO_BITMAP, 0, 0, 0, 5, 7])
        return joined_2(start, identification, local, grid, product, packing, rest)


def _take_1(product: Values) -> Values:
    year, *rest = product[:, 12:17].astype(np.int64).T
    century = product[:, 24].astype(np.int64)
    times = dates_from(np.where(year == 255, 0, (century - 1) * 100 + year), *rest, np.zeros_like(year))
    moves = ~np.isnat(times) & ~np.isin(product[:, 40:41], _MONTHLY).any(axis=1)
    product[moves, 12:17], product[moves, 24] = (100, 1, 1, 0, 0), 20
    product[:, 7] &= 0x80  # no bitmap
    product[:, 26:28] = 0  # no decimal scale
    return times


def _take_2(identification: Values, local: Values, product: Values) -> Values:
    times, templates = _dates_at(identification, 12), integers(product, 7, 2)
    may_move = ~np.isnat(times) & ~np.isin(local[:, 6:7], _MONTHLY).any(axis=1)
    moves = may_move & np.isin(templates, _INSTANTS)
    for template in _INTERVAL_ENDS.keys() & set(templates.tolist()):
        if (at := _INTERVAL_ENDS[template]) + 7 <= product.shape[1]:
            lead = _dates_at(product, at) - times
            own = may_move & (templates == template) & (abs(lead) < np.timedelta64(300_000, "D"))
            product[own, at : at + 7] = _date_bytes(_EPOCH + lead[own])
            moves |= own
    identification[moves, 12:19] = _date_bytes(np.array([_EPOCH]))
    return times


def dates_from(*parts: Values) -> Values:
    """From the year down to the second. NaT for a date that no calendar has."""
    year, month, day, hour, minute, second = parts
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    is_real = (year > 0) & (year < 10_000) & (month > 0) & (month < 13) & (days.astype("M8[M]") == months)
    is_real &= (hour < 24) & (minute < 60) & (second < 60)
    times = days + (hour * 3600 + minute * 60 + second).astype("m8[s]")
    return np.where(is_real, times, np.datetime64("NaT", "s"))


def _dates_at(section: Values, at: int) -> Values:
    return dates_from(integers(section, at, 2), *section[:, at + 2 : at + 7].astype(np.int64).T)


def _date_bytes(times: Values) -> Values:
    months, days = times.astype("M8[M]"), times.astype("M8[D]")
    year, month = np.divmod(months.astype(np.int64) + 1970 * 12, 12)
    day, second = (days - months).astype(np.int64), (times - days).astype(np.int64)
    return np.stack(
        [year >> 8, year & 255, month + 1, day + 1, second // 3600, second // 60 % 60, second % 60], 1
    )
