"""Byte counts as people write them."""

import re

from gridtool.errors import GridtoolError

KiB = 1024
MiB = 1024 * KiB
GiB = 1024 * MiB

_PREFIXES = "kmgtp"


def parse_size(size: int | str) -> int:
    """Bytes in `size`: a number, or text such as `512MB` (powers of 1000) or `2GiB` (powers of 1024)."""
    match = re.fullmatch(rf"(\d+\.?\d*|\.\d+) *(?:([{_PREFIXES}])(i?))?b?", str(size).strip().lower())
    if not match:
        raise GridtoolError(f"{size!r} is not a size; write it like 512MB or 2GiB")
    number, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return round(float(number) * (1024.0 if binary else 1000.0) ** power)


def format_size(nbytes: float) -> str:
    """Three significant digits, in powers of 1000."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"
